"""Keeps a run without `duration` going until the moments that its Scenario speaks of."""

from ksim.api.scenario.behaviors import Multiple
from ksim.api.values.curves import Curve
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import RUNNING, Pod, TopOwner

_NOTICED_WITHIN = 60.0
"""Kubelets and HPAs look at use now and then. What they then do keeps the run going by itself."""


def hold_until(cluster: Cluster, time: float) -> None:
    cluster.clock.expect(time)
    cluster.clock.at(time, bool, None)


class CurveReach:
    """Waits for the last change of each curve that a long-running pod follows, or for one round of it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, spec = cluster, cluster.scenario.spec
        self._margin = _NOTICED_WITHIN + spec.controllers.horizontal_pod_autoscaler_sync_period
        self._curves = [
            (behavior.match, length, use is not behavior.load)
            for behavior in spec.behaviors
            for use in (behavior.cpu, behavior.memory, behavior.ephemeral_storage, behavior.load)
            if use is not None
            and (length := _length(use.factor if isinstance(use, Multiple) else use.amount))
        ]
        """Each with whether it starts with the container, rather than with the run."""
        self._reached: set[tuple[int, TopOwner]] = set()
        measured = [
            _length(curve) for series in cluster.scenario.usage for curve in (series.cpu, series.memory)
        ]
        for entry in spec.external_metrics:
            measured += [_length(entry.value or entry.rate), *(outage.until for outage in entry.unavailable)]
        if any(measured):
            hold_until(cluster, max(measured) + self._margin)
        if self._curves:
            cluster.on.pod_started.append(self._on_started)
            for pod in cluster.pods.values():
                if pod.phase == RUNNING:
                    self._on_started(pod)

    def _on_started(self, pod: Pod) -> None:
        if pod.work is not None:
            return
        for number, (match, length, by_age) in enumerate(self._curves):
            about = pod.top.label, pod.namespace, pod.labels, pod.template.rules.priority_class
            if (number, pod.top) not in self._reached and match.matches(*about):
                self._reached.add((number, pod.top))
                start = self._cluster.clock.now if by_age else 0.0
                hold_until(self._cluster, start + length + self._margin)


def _length(curve: object) -> float:
    return (curve.repeat or curve.times[-1]) if isinstance(curve, Curve) else 0.0
