"""Use that was measured for each pod, by `kubectl top pods` or the metrics API, and whose pods those are."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

from ksim.api.errors import InputError
from ksim.api.kubernetes.batch import CronJob
from ksim.api.kubernetes.pod import Container, Pod, PodSpec
from ksim.api.notes import Notes
from ksim.api.values.quantity import CPU, MEMORY
from ksim.api.values.units import parse_millicores, parse_size
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.compose.owners import Owners
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document
from ksim.inputs.read.sources import Source

LEFT_OUT = "Measured use of what the input does not have is left out"

_TOP_HEADER = re.compile(r"^[A-Z ]*\bNAME +CPU\(cores\) .*", re.MULTILINE)
_TOP_ROW = re.compile(r"\s*(?:[a-z0-9][\w.-]*\s+){1,3}\d+m\s+\d+Mi\s*(?:\n|$)")
_HASH = "[bcdfghjklmnpqrstvwxz2456789]"
# How each controller names its pods, after its own name.
_POD_NAMES = (
    (("StatefulSet",), re.compile(r"(.+)-\d+")),
    (("CronJob", "Job"), re.compile(rf"(.+)-\d+-{_HASH}{{5}}")),
    (
        ("Deployment", "Rollout"),
        re.compile(rf"(.+)-(?:{_HASH}{{1,10}}-{_HASH}{{5}}|[0-9a-f]{{6,10}}-[a-z0-9]{{5}})"),
    ),
    (("ScaledJob",), re.compile(rf"(.+)-{_HASH}{{5}}-{_HASH}{{5}}")),
    (("DaemonSet", "Job", "ReplicaSet", "ReplicationController"), re.compile(rf"(.+)-{_HASH}{{5}}")),
)
_LONGEST_NAME, _RANDOM_LETTERS = 63, 5


class Sample(NamedTuple):
    """What one pod, or one container of it, used at one moment."""

    namespace: str | None
    pod: str
    container: str | None
    cpu: float
    """Millicores."""
    memory: float


class PodOwner(NamedTuple):
    """The top owner of a pod, and that pod's spec."""

    namespace: str
    owner: str
    spec: PodSpec


class PodIndex:
    """Traces a pod's name to its owner: through the dump, or else by how controllers name their pods."""

    def __init__(self, loaded: Loaded) -> None:
        owners = Owners(item for _, item in loaded)
        self.containers: dict[tuple[str, str], set[str]] = {}
        """By namespace and top owner."""
        self._by_name: dict[tuple[str, str], list[PodOwner]] = {}
        for _, item in loaded:
            holder = item.spec.job_template if isinstance(item, CronJob) else item
            spec = getattr(holder, "spec", None)
            tasks = (task.template for task in getattr(spec, "tasks", ()))
            for template in (item,) if isinstance(item, Pod) else (getattr(spec, "template", None), *tasks):
                if template is not None and isinstance(template.spec, PodSpec):  # Karpenter's is of a node.
                    found = PodOwner(item.namespace, owners.top(item), template.spec)
                    self._by_name.setdefault((item.kind, item.name), []).append(found)
                    if isinstance(item, Pod) and (maker := item.metadata.controller):
                        self._by_name.setdefault((maker.kind, maker.name), []).append(found)
                    names = (
                        container.name for container in (*found.spec.init_containers, *found.spec.containers)
                    )
                    self.containers.setdefault(found[:2], set()).update(names)

    def find(self, namespace: str | None, kind: str, name: str) -> PodOwner | None:
        """Without a namespace, the name must be in only one."""
        keys = [(kind, name)]
        if kind == "Pod":
            keys += self._makers(name)
        for key in keys:
            found = [pod for pod in self._by_name.get(key, ()) if namespace in (None, pod.namespace)]
            if found:
                return found[0] if len({pod.namespace for pod in found}) == 1 else None
        return None

    def _makers(self, pod: str) -> list[tuple[str, str]]:
        """Return who could have named a pod so. The longest name comes first: web-db before web."""
        makers = [(kind, m[1]) for kinds, form in _POD_NAMES if (m := form.fullmatch(pod)) for kind in kinds]
        if len(pod) == _LONGEST_NAME:  # The API server cut it short, to make room for the random letters.
            stem = pod[:-_RANDOM_LETTERS]
            makers += [
                (kind, name)
                for kind, name in self._by_name
                if kind != "Pod" and re.fullmatch(rf"{_HASH}*-?|\d*-?", stem[len(name) + 1 :])
                if stem.startswith(f"{name}-"[: len(stem)])
            ]
        return sorted(makers, key=lambda maker: -len(maker[1]))


def is_pod_metrics(document: Document) -> bool:
    return bool(document.tree["kind"] == "PodMetrics")


def of_pod_metrics(documents: Iterable[Document]) -> Iterator[Sample]:
    for document in documents:
        namespace, name = (trees.get(document.tree, "metadata", key) for key in ("namespace", "name"))
        for path, container in trees.items(document.tree, "containers"):
            with document.blamed(*path, "usage"):
                cpu, memory = (trees.get(container, "usage", key) or 0 for key in (CPU, MEMORY))
                use = parse_millicores(cpu), parse_size(memory)
            yield Sample(str(namespace or "default"), str(name), trees.name_of(container), *use)


def is_top(text: str) -> bool:
    return bool(_TOP_HEADER.search(text, 0, 2000) or _TOP_ROW.match(text))


def of_top(source: Source) -> Iterator[Sample]:
    """Read `kubectl top pods`, with or without `-A` and `--containers`."""
    header: list[str] = []
    for number, line in enumerate(source.text().splitlines(), 1):
        cells = line.split()
        if "CPU(cores)" in cells:
            header = cells
            if any("%" in cell for cell in cells):
                raise InputError(
                    f"{source.at(number)}: this is the use of nodes. Save `kubectl top pods -A`."
                )
        elif not header and _TOP_ROW.match(line):
            raise InputError(f"{source.at(number)}: the header is missing. Save it without --no-headers.")
        elif header and len(cells) > 2:  # `--sum` ends with two lines of two cells.
            try:
                if len(cells) != len(header) or not {"NAME", "MEMORY(bytes)"} <= {*header}:
                    raise ValueError(
                        f"this row does not have the columns {', '.join(header)}. Save it again."
                    )
                row = dict(zip(header, cells, strict=True))
                pod, container = (row["POD"], row["NAME"]) if "POD" in row else (row["NAME"], None)
                use = parse_millicores(row["CPU(cores)"]), parse_size(row["MEMORY(bytes)"])
            except ValueError as error:
                raise InputError(f"{source.at(number)}: {error}") from None
            yield Sample(row.get("NAMESPACE"), pod, container, *use)


def as_usage_table(samples: Iterable[Sample], pods: PodIndex, notes: Notes) -> bytes | None:
    """Return the mean over each owner's pods as a `usage` file, or None if no pod is known."""
    uses: dict[tuple[str, str, str], list[tuple[float, float]]] = {}
    for sample in samples:
        found = pods.find(sample.namespace, "Pod", sample.pod)
        if found is None:
            notes.warn(LEFT_OUT, f"Pod/{sample.pod}")
        elif sample.container is None:
            running = [
                *found.spec.containers,
                *(
                    container
                    for container in found.spec.init_containers
                    if container.restart_policy == "Always"
                ),
            ]
            shares = _split(sample.cpu, running, CPU), _split(sample.memory, running, MEMORY)
            for container, cpu, memory in zip(running, *shares, strict=True):
                uses.setdefault((*found[:2], container.name), []).append((cpu, memory))
        elif sample.container in pods.containers[found[:2]]:
            uses.setdefault((*found[:2], sample.container), []).append((sample.cpu, sample.memory))
        elif sample.container != "POD":  # The sandbox.
            notes.warn(LEFT_OUT, f"the container {sample.container} of {found.owner}")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("time", "namespace", "owner", "container", CPU, MEMORY))
    for key, pairs in uses.items():
        cpu, memory = map(fmean, zip(*pairs, strict=True))
        writer.writerow((0, *key, f"{cpu:.6f}m", round(memory)))
    return text.getvalue().encode() if uses else None


def _split(total: float, containers: list[Container], resource: str) -> list[float]:
    """Share a pod's use among its containers by request, none past its limit while another has room."""
    given = [(container.resources.requests, container.resources.limits) for container in containers]
    weights = [requests.get(resource, limits.get(resource, 0)) or 1e-3 for requests, limits in given]
    limits = [limits.get(resource) or total for _, limits in given]
    shares, weight_left = [0.0] * len(containers), sum(weights)
    *tighter, roomiest = sorted(range(len(containers)), key=lambda index: limits[index] / weights[index])
    for index in tighter:
        shares[index] = min(total * weights[index] / weight_left, limits[index])
        total, weight_left = total - shares[index], weight_left - weights[index]
    shares[roomiest] = max(total, 0.0)
    return shares
