"""Measured use from the replies of Prometheus' `query_range`: a series for each container of each pod."""

import gzip
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ksim.api.errors import InputError
from ksim.api.kubernetes.workloads import ordinal_of
from ksim.api.notes import Notes
from ksim.api.scenario.usage import Samples, UsageSeries
from ksim.api.values.curves import Curve
from ksim.api.values.quantity import CPU, MEMORY
from ksim.inputs.data.dates import FileClock
from ksim.inputs.data.pod_usage import LEFT_OUT, PodIndex
from ksim.inputs.read.sources import Source

_QUERIES = {
    CPU: "rate(container_cpu_usage_seconds_total{%s}[5m])",
    MEMORY: "max_over_time(container_memory_working_set_bytes{%s}[5m])",
}
STEP = 300
"""The seconds that the queries look back. At this step they miss nothing."""

_LAST_TIME = 1e11
_PLAUSIBLE = {CPU: (0.0, 1e5), MEMORY: (1e5, np.inf)}
"""Bounds on the greatest value of a file, which catch the one given for the other."""
_LONGEST_GAP = 900.0
_EACH, _TOTAL = "each", "total"
_OWNER_LABELS = ("namespace", "owner", "container", "of")
"""Those of a saved result's series."""

_Key = tuple[str, str, str]
"""Namespace, owner and container."""


class _Series(NamedTuple):
    labels: Mapping[str, str]
    samples: Samples


_parsed: "WeakKeyDictionary[Source, list[_Series]]" = WeakKeyDictionary()
"""Weeks of samples take seconds to parse, and each change to a Scenario assembles it again."""


class Replies:
    """The replies that a Scenario names, by resource, joined into a series for each owner's container."""

    def __init__(self, sources: Mapping[str, Source], index: PodIndex, notes: Notes) -> None:
        self._sources, self._index, self._notes = sources, index, notes
        self._pods: dict[_Key, dict[str, tuple[Samples, ...]]] = {}
        self._joined: dict[str, dict[tuple[_Key, str], Samples]] = {}
        """By resource: the use of each pod, and for CPU that of all together."""
        for resource, source in sources.items():
            self._join(resource, source)

    def _join(self, resource: str, source: Source) -> None:
        joined = self._joined[resource] = {}
        by_pod: dict[_Key, dict[str, list[Samples]]] = {}
        for labels, samples in _read(source, resource):
            if key := self._trace(labels):
                if "pod" in labels:
                    by_pod.setdefault(key, {}).setdefault(labels["pod"], []).append(samples)
                else:
                    joined[key, labels["of"]] = samples
                    self._pods.setdefault(key, {})[resource] = (joined.get((key, _EACH), samples),)
        for key, copies in by_pod.items():
            pods = {name: _highest(series) for name, series in copies.items()}
            self._pods.setdefault(key, {})[resource] = tuple(pods.values())
            if resource == CPU:
                joined[key, _EACH], joined[key, _TOTAL] = _mean_and_total(key[1], pods)
            else:
                joined[key, _EACH] = _highest(list(pods.values()))
        if not joined:
            raise InputError(f"{source.name}: this has no pod of the input. Take it from the same cluster.")

    def _trace(self, labels: Mapping[str, str]) -> _Key | None:
        namespace, container = labels.get("namespace"), labels["container"]
        if "pod" not in labels:
            return labels["namespace"], labels["owner"], container
        found = self._index.find(namespace, "Pod", labels["pod"])
        if found is None:
            self._notes.warn(LEFT_OUT, f"Pod/{labels['pod']}")
        elif container not in self._index.containers[found[:2]]:
            self._notes.warn(LEFT_OUT, f"the container {container} of {found.owner}")
        else:
            return found.namespace, found.owner, container
        return None

    def series(self, clock: FileClock, *, replay: bool) -> list[tuple[UsageSeries, str]]:
        """Return the series of each container, and the file that it is from."""
        name = next(iter(self._sources.values())).name
        every = [samples for joined in self._joined.values() for samples in joined.values()]
        first, last = min(times[0] for times, _ in every), max(times[-1] for times, _ in every)
        origin = clock.origin_for(name, first if replay else last)
        if replay and last < origin:
            advice = "Remove `startTime` to play them."
            self._notes.warn("All samples are from before time 0, so the last ones hold", name, advice)

        def curve(resource: str, key: _Key, of: str) -> Curve | None:
            samples = self._joined.get(resource, {}).get((key, of))
            return samples and Samples(np.round(samples.times - origin, 6), samples.values).curve()

        found = []
        for key, pods in sorted(self._pods.items()):
            since_origin = {
                resource: tuple(Samples(times - origin, values) for times, values in series)
                for resource, series in pods.items()
            }
            curves = curve(CPU, key, _EACH), curve(MEMORY, key, _EACH), curve(CPU, key, _TOTAL)
            found.append(
                (UsageSeries(*key, *curves, since_origin, is_past=not replay and last <= origin), name)
            )
        return found

    def as_read(self) -> dict[str, bytes]:
        """Return gzipped replies that give the same run. Their series are by owner, and in ksim's units."""
        return {
            resource: gzipped_reply(
                (dict(zip(_OWNER_LABELS, (*key, of), strict=True)), np.column_stack(samples).tolist())
                for (key, of), samples in joined.items()
            )
            for resource, joined in self._joined.items()
        }


def query_for(resource: str, namespace: str | None = None) -> str:
    selector = 'container!="",container!="POD"' + (f",namespace={json.dumps(namespace)}" if namespace else "")
    return f"max by (namespace, pod, container) ({_QUERIES[resource] % selector})"


def gzipped_reply(series: Iterable[tuple[Mapping[str, str], object]]) -> bytes:
    """Return a whole reply, from the labels and the samples of each series."""
    result = ",\n".join(
        json.dumps({"metric": labels, "values": pairs}, separators=(",", ":")) for labels, pairs in series
    )
    reply = f'{{"status":"success","data":{{"resultType":"matrix","result":[\n{result}\n]}}}}\n'
    return gzip.compress(reply.encode(), compresslevel=1, mtime=0)


def _read(source: Source, resource: str) -> Iterator[_Series]:
    """Yield the series of containers, in ksim's units."""
    if source not in _parsed:
        _parsed[source] = _parse(source)
    advice = f"Save the reply to: {query_for(resource)}"
    found = [
        series
        for series in _parsed[source]
        # The pod's own cgroup has no container, and its sandbox is POD.
        if series.labels.get("container", "") not in ("", "POD")
        and ("pod" in series.labels or series.labels.keys() >= {*_OWNER_LABELS})
        and len(series.samples.times)
    ]
    if not found:
        raise InputError(f"{source.name}: no series has the labels `pod` and `container`. {advice}")
    if any(series.labels.get("__name__", "").endswith("_total") for series in found):
        raise InputError(f"{source.name}: this is a counter, and not its rate. {advice}")
    most = max((samples.values.max() for labels, samples in found if "pod" in labels), default=None)
    if most is not None and not _PLAUSIBLE[resource][0] <= most <= _PLAUSIBLE[resource][1]:
        unit = "cores" if resource == CPU else "bytes"
        raise InputError(f"{source.name}: values up to {most:g} are not {resource} in {unit}. {advice}")
    for labels, (times, values) in found:
        scaled = "pod" in labels and resource == CPU
        yield _Series(labels, Samples(times, values * 1000 if scaled else values))


def _parse(source: Source) -> list[_Series]:
    problem = "this is not a reply of Prometheus' query_range"
    try:
        reply = json.loads(source.data, object_hook=_as_series)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise InputError(f"{source.name}: {problem}: {error}. Save one reply, as it comes.") from None
    match reply:
        case {"status": "error", "error": error}:
            raise InputError(f"{source.name}: this holds an error of Prometheus: {error}")
        case {"data": {"resultType": "matrix", "result": list(result)}} if all(
            isinstance(series, _Series) for series in result
        ):
            return result
    raise InputError(f"{source.name}: {problem}. Save the reply of /api/v1/query_range, as it comes.")


def _as_series(tree: dict[str, Any]) -> object:
    """Turn each series into arrays as soon as it is parsed, or weeks of samples would fill the memory."""
    if not isinstance(tree.get("metric"), dict) or "values" not in tree:
        return tree
    times, values = (
        np.fromiter((float(pair[column]) for pair in tree["values"]), np.float64) for column in (0, 1)
    )
    if (np.abs(times) > _LAST_TIME).any():
        raise ValueError("a time is not in Unix seconds")
    valid = np.isfinite(times) & np.isfinite(values) & (values >= 0)
    labels = {key: str(value) for key, value in tree["metric"].items() if value}
    return _Series(labels, _highest([Samples(times[valid], values[valid])]))


def _highest(series: Sequence[Samples]) -> Samples:
    """Return the greatest value at each time. Two scrapers give a container twice, and it counts once."""
    if len(series) == 1 and (np.diff(series[0].times) > 0).all():
        return series[0]
    moments, at = np.unique(np.concatenate([times for times, _ in series]), return_inverse=True)
    highest = np.zeros(len(moments))
    np.maximum.at(highest, at, np.concatenate([values for _, values in series]))
    return Samples(moments, highest)


def _mean_and_total(owner: str, pods: Mapping[str, Samples]) -> tuple[Samples, Samples]:
    """A pod that misses samples in mid-life is taken to have kept in step with its siblings."""
    moments, at = np.unique(np.concatenate([times for times, _ in pods.values()]), return_inverse=True)
    present = np.bincount(at)
    measured = np.bincount(at, np.concatenate([values for _, values in pods.values()])).astype(np.float64)
    counts, totals = present.copy(), measured.copy()
    kind, _, name = owner.partition("/")
    ordinals = {pod: ordinal_of(name, pod) or 0 for pod in pods} if kind == "StatefulSet" else {}
    outranked = np.zeros(len(moments), dtype=bool)
    for pod in sorted(pods, key=lambda pod: -ordinals.get(pod, 0)):
        times, values = pods[pod]
        seen = np.searchsorted(moments, times)
        if seen[-1] - seen[0] >= len(seen):
            missing = np.setdiff1d(np.arange(seen[0], seen[-1]), seen, assume_unique=True)
            if ordinals:
                # These names come back. The highest ones go first, so a long gap in those is a scale-down.
                after = np.searchsorted(times, moments[missing])
                missing = missing[outranked[missing] | (times[after] - times[after - 1] <= _LONGEST_GAP)]
            last = np.searchsorted(seen, missing) - 1
            siblings = (measured[seen[last]] - values[last]) / np.maximum(present[seen[last]] - 1, 1)
            part = np.divide(values[last], siblings, out=np.ones(len(missing)), where=siblings > 0)
            mean = measured[missing] / present[missing]
            totals[missing] += np.minimum(part * mean, np.maximum(mean, values.max()))
            counts[missing] += 1
        outranked[seen] = True
    return Samples(moments, totals / counts), Samples(moments, totals)
