"""The series `gpu_fragmented`: the free GPUs that a typical pod of the run could not use."""

import numpy as np

from ksim.api.values.quantity import CPU, GPU
from ksim.cluster.cluster import Cluster
from ksim.cluster.fragmentation import Census, TypicalPods
from ksim.cluster.gpus import free_devices
from ksim.cluster.records import Node, Pod
from ksim.engine.history import History
from ksim.engine.series import Series

_STATES_AT_ONCE = 4096


class FragmentationLog:
    """Keeps each state of each GPU node, since which pods are typical is known only at the end."""

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._census = Census()
        self._states: dict[Node, History[list[tuple[float, int, list[int]]]]] = {}
        on = cluster.on
        on.pod_created.append(self._census.add)
        on.pod_bound.append(self._on_pod)
        on.pod_ended.append(self._on_pod)
        on.node_added.append(self._note)
        on.node_changed.append(self._note)
        on.node_removed.append(self._note)

    def _on_pod(self, pod: Pod) -> None:
        if pod.node is not None:
            self._note(pod.node)

    def _note(self, node: Node, _before: object = None) -> None:
        if node.allocatable[GPU] or node in self._states:
            cpu = node.allocatable[CPU] - sum(pod.requests[CPU] for pod in node.pods)
            devices = free_devices(node, node.pods) if node.removed is None else []
            self._states.setdefault(node, History([])).recent.append((self._clock.now, cpu, devices))

    def series(self) -> Series:
        typical = TypicalPods(self._census.counts)
        times, jumps = [np.zeros(0)], [np.zeros(0)]
        for node, history in self._states.items():
            states = history.whole()
            accepting, before = np.array(typical.accepting(node), np.bool_), 0
            for start in range(0, len(states), _STATES_AT_ONCE):
                moments, cpu, devices = zip(*states[start : start + _STATES_AT_ONCE], strict=True)
                width = max(map(len, devices))
                padded = np.array([line + [0] * (width - len(line)) for line in devices], np.int64)
                unusable = typical.unusable(padded, np.array(cpu), accepting)
                times.append(np.array(moments))
                jumps.append(np.diff(unusable, prepend=before))
                before = unusable[-1]
        steps = Series.of_changes(np.concatenate(times), np.concatenate(jumps))
        return Series(steps.times, typical.in_gpus(steps.values.astype(np.int64)))
