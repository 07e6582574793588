"""The Scenario's `patches`: edits of every matching pod, template and job of a trace."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ksim.api.base import as_written
from ksim.api.fields import FieldPath
from ksim.api.kubernetes.pod import Pod, PodSpec
from ksim.api.kubernetes.scheduling import PriorityClass
from ksim.api.notes import Notes
from ksim.api.scenario.arrivals import Arrivals
from ksim.api.scenario.data import TraceJobs
from ksim.api.scenario.spec import Patch, ScenarioSpec
from ksim.api.scenario.templates import Tree
from ksim.api.values.distributions import SHAPE_PARAMETERS, is_distribution
from ksim.api.values.quantity import format_amount, parse_amount
from ksim.api.values.units import is_share, parse_number, parse_share
from ksim.inputs.compose.first_requests import keep_first_requests, requests_of
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.compose.owners import Owners
from ksim.inputs.compose.paths import check_path, expand, parse_path
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place


class _Target(NamedTuple):
    """An object that has pod templates: a whole document, or the part of the Scenario at `root`."""

    document: Document
    root: FieldPath
    owner: str
    namespace: str


class _Edit(NamedTuple):
    keys: tuple[str, ...]
    value: object
    place: Place


class Patches:
    """The patches of one input."""

    def __init__(self, scenario: Document, spec: ScenarioSpec, loaded: Loaded) -> None:
        defaults = (item.name for _, item in loaded if type(item) is PriorityClass and item.global_default)
        default_class = next(defaults, "")
        self._scenario, self._arrivals, self._loaded = scenario, spec.arrivals, loaded
        self._patchers = [
            _Patcher(scenario, index, patch, default_class) for index, patch in enumerate(spec.patches)
        ]
        self._used: set[_Patcher] = set()

    def apply(self) -> set[Document]:
        """Edit the documents, and return those that changed."""
        scenario, owners = self._scenario, Owners(item for _, item in self._loaded)
        targets = [_Target(document, (), owners.top(item), item.namespace) for document, item in self._loaded]
        for index, stream in enumerate(self._arrivals):
            if stream.template is not None:
                root = ("arrivals", index, "template")
                scenario.tree = trees.put(scenario.tree, root, stream.template.raw)
                targets.append(_Target(scenario, root, stream.owner, stream.template.typical.namespace))
        changed: set[Document] = set()
        for patcher in self._patchers:
            if reached := [target.document for target in targets if patcher.apply(target)]:
                self._used.add(patcher)
                changed.update(reached)
        return changed

    def for_traces(self, traces: Mapping[str, TraceJobs]) -> dict[str, "TracePatches"]:
        """Return those that change some pod of a trace, by its stream."""
        found = {}
        for index, stream in enumerate(self._arrivals):
            if stream.name in traces:
                place = self._scenario.place_of(("arrivals", index, "trace"))
                pods = [Document(tree, place) for tree in _kinds_of_pods(stream, traces[stream.name])]
                targets = [_Target(pod, (), stream.owner, "default") for pod in pods]
                if patchers := [one for one in self._patchers if sum(map(one.apply, targets))]:
                    self._used.update(patchers)
                    found[stream.name] = TracePatches(stream.owner, place, patchers)
        return found

    def warn_of_unused(self, notes: Notes) -> None:
        for patcher in self._patchers:
            if patcher not in self._used:
                notes.warn("A patch changes no pod", f"patches.{patcher.name}")


def _kinds_of_pods(stream: Arrivals, jobs: TraceJobs) -> Iterator[Tree]:
    """Yield one for each that a `match` can tell apart."""
    resources = {"requests": dict.fromkeys(jobs.requests, 1), "limits": dict.fromkeys(jobs.limits, 1)}
    for service_class, app in dict.fromkeys(zip(jobs.service_class, jobs.app, strict=True)):
        pod = stream.trace_pod(service_class, app)
        yield trees.put(pod, ("spec", "containers", 0, "resources"), resources)


class TracePatches:
    """Patches the pods of one trace, which are made only during the run."""

    def __init__(self, owner: str, place: Place, patchers: list["_Patcher"]) -> None:
        self._owner, self._place, self._patchers = owner, place, patchers

    def __call__(self, tree: Tree) -> Pod:
        document = Document(tree, self._place)
        for patcher in self._patchers:
            patcher.apply(_Target(document, (), self._owner, "default"))
        with document.blamed():
            return Pod.model_validate(document.tree)

    def saved(self, scenario: Tree) -> Iterator[Tree]:
        """Yield them for this stream alone, since the objects are saved patched."""
        for patcher in self._patchers:
            given = scenario["patches"][patcher.index]
            yield {"match": {**given.get("match", {}), "owner": self._owner}, "set": given["set"]}


class _Patcher:
    """One patch, checked and ready to apply."""

    def __init__(self, scenario: Document, index: int, patch: Patch, default_class: str) -> None:
        self.index, self.name = index, patch.name or str(index)
        self._match = patch.match
        self._default_class = default_class
        self._edits = []
        for text, value in patch.set.items():
            at = ("patches", index, "set", text)
            with scenario.blamed(*at):
                keys = parse_path(text)
                check_path(PodSpec, keys)
                if is_share(value):
                    parse_share(value)
            self._edits.append(_Edit(keys, value, scenario.place_of(at)))

    def apply(self, target: _Target) -> bool:
        """Return whether anything was set."""
        document, root, owner = target.document, target.root, self._match.owner
        if owner is not None and not owner.matches(target.owner, target.namespace):
            return False  # Advice has a patch for each of thousands of containers.
        before = trees.get(document.tree, *root)
        for template in trees.pod_templates(before):
            if self._matches(target, trees.get(before, *template)):
                for edit in self._edits:
                    self._apply(edit, document, (*root, *template, "spec"))
        after = trees.get(document.tree, *root)
        if after is not before:
            document.tree = trees.put(document.tree, root, keep_first_requests(before, after))
        return after is not before

    def _matches(self, target: _Target, template: object) -> bool:
        given: Mapping[str, object] = trees.get(template, "metadata", "labels") or {}
        labels = {key: as_written(value) for key, value in given.items()}
        priority_class = trees.get(template, "spec", "priorityClassName") or self._default_class
        names = [trees.name_of(container) for _, container in trees.containers(template, ())]
        has_container = self._match.container in (None, *names)
        return has_container and self._match.matches(target.owner, target.namespace, labels, priority_class)

    def _apply(self, edit: _Edit, document: Document, at: FieldPath) -> None:
        spec = trees.get(document.tree, *at)
        for path in list(expand(spec, edit.keys, must_exist=False)):
            container = (
                trees.get(spec, *path[:2]) if path[0] in trees.CONTAINER_LISTS and len(path) > 1 else {}
            )
            if container is None or (
                container and self._match.container not in (None, trees.name_of(container))
            ):
                continue
            value = edit.value
            if is_share(value):
                is_request = path[2:4] == ("resources", "requests") and len(path) == 5
                old = requests_of(container).get(str(path[4])) if is_request else trees.get(spec, *path)
                if old is None:
                    continue
                resource = (
                    str(path[-1]) if path[-2:-1] in (("requests",), ("limits",), ("overhead",)) else None
                )
                with document.blamed(*at, *path):
                    value = _scaled(old, parse_share(value), resource)
            document.edit(at + path, value, edit.place)


def _scaled(old: Any, share: float, resource: str | None) -> Any:
    """Scale a value, or a distribution so that the same draw gives the scaled value."""
    if isinstance(old, list):
        return [_scaled(item, share, resource) for item in old]
    if isinstance(old, dict) and resource is None and not is_distribution(old):
        raise ValueError("a share scales one number. Name it in the patch's path, or end that with `.*`.")
    if isinstance(old, dict):
        fixed = (*SHAPE_PARAMETERS, "weights")
        return {key: value if key in fixed else _scaled(value, share, resource) for key, value in old.items()}
    if resource is None:
        return round(parse_number(old) * share)
    # Rounding a small request down to nothing would change the pod's QoS class.
    amount = parse_amount(resource, old) * share
    return format_amount(resource, max(round(amount), 1 if amount else 0))
