"""The events that act on running pods: unresponsive and resize."""

from typing import Any

from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.cluster.resize import resize
from ksim.world.events.object_verbs import find_target
from ksim.world.events.occurrence import Occurrence
from ksim.world.events.overrides import Overrides


class PodVerbs:
    """Their target is a pod, or a workload for all its pods."""

    def __init__(self, cluster: Cluster, overrides: Overrides) -> None:
        self._cluster, self._overrides = cluster, overrides

    def unresponsive(self, occurrence: Occurrence) -> None:
        if (target := find_target(occurrence)) is not None:
            silent = target in self._cluster.unresponsive
            self._overrides.set((self._write_unresponsive, target), silent, True, occurrence.undos)

    def _write_unresponsive(self, target: Record[Any] | Pod, silent: bool) -> None:
        if silent:
            self._cluster.unresponsive[target] = None
        else:
            self._cluster.unresponsive.pop(target, None)
        for pod in _pods_of(target):
            for watch in self._cluster.on.pod_answers:
                watch(pod)

    def resize(self, occurrence: Occurrence) -> None:
        event, target = occurrence.event, find_target(occurrence)
        assert event.resources is not None
        for pod in [pod for pod in _pods_of(target) if pod.active] if target else ():
            try:
                resize(self._cluster, pod, event.container, event.resources)
            except Forbidden as refusal:
                occurrence.refuse(f"pod {pod} cannot be resized: {refusal}")


def _pods_of(target: Record[Any] | Pod) -> list[Pod]:
    if isinstance(target, Pod):
        return [target]
    return [*target.pods, *(pod for child in target.children for pod in _pods_of(child))]
