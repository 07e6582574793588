"""Lets pods that need part of a GPU share one, and gives every GPU pod its devices."""

from collections.abc import Iterable

import numpy as np

from ksim.api.scenario.arrivals import GPU_MILLI
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.quantity import GPU
from ksim.cluster.gpus import WHOLE, Need, SharingSize, free_devices, fullest_fitting
from ksim.cluster.records import Node, Pod
from ksim.cluster.template import Template
from ksim.scheduler.framework.builtin import BuiltIn, On
from ksim.scheduler.framework.interface import Reads, Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.gpu.devices import check_countable, device_table
from ksim.scheduler.plugins.gpu.score import GpuScore


def check_enabled(scenario: Scenario) -> None:
    """Refuse a profile that would drop the plugin along with all the defaults."""
    config = scenario.scheduler_configuration
    for profile in config.profiles if config else ():
        for point in (profile.plugins.filter, profile.plugins.multi_point):
            if any(entry.name == GpuShare.__name__ for entry in point.enabled):
                break
            if any(entry.name == "*" for entry in point.disabled):
                advice = f"the profile {profile.scheduler_name} disables `*`. Enable GpuShare there by name."
                raise scenario.error(("scheduler", "gpuSharing"), advice)


class GpuShare(BuiltIn):
    """The snapshot's column of GPUs counts whole ones only, so NodeResourcesFit asks less than this."""

    reads = Reads.NODE_LOAD
    wakes_on = On.POD_GONE | On.NODE
    asks_for_room = True

    def __init__(self) -> None:
        self.cluster.admission.recounters.append(self._recounted)
        self.cluster.on.pod_bound.append(self._on_bound)
        self.cluster.on.node_added.append(check_countable)
        self.cluster.on.node_changed.append(check_countable)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        need = Need.of(pod.template.size)
        if not need.gpus:
            return ()
        short = np.count_nonzero(device_table(nodes) >= need.milli, axis=1) < need.gpus
        lack = "wholly free GPUs" if need.milli == WHOLE else "room on any one GPU"
        return (Rejection(short, f"node(s) didn't have enough {lack}"),)

    def describe(self, pod: Pod, node: NodeInfo) -> str:
        need, free = Need.of(pod.template.size), free_devices(node.record, node.pods)
        if need.milli == WHOLE:
            return f"{free.count(WHOLE)} GPUs are wholly free, and the pod needs {need.gpus}"
        return f"the emptiest GPU has {max([0, *free])} thousandths free, and the pod needs {need.milli}"

    def reserve(self, pod: Pod, node: NodeInfo) -> None:
        if pod.requests[GPU]:
            self._assign(pod, node.record, self._nominated_ahead(pod, node.record))

    def unreserve(self, pod: Pod, node: NodeInfo) -> None:
        pod.devices = ()

    def _on_bound(self, pod: Pod) -> None:
        """A pod that came with its node has passed no scheduler. Without devices, its kubelet refuses it."""
        if pod.devices or pod.node is None or not pod.requests[GPU]:
            return
        self._assign(pod, pod.node, [])
        if not pod.devices and pod.started is not None:
            self.cluster.warn(
                "The running pods of a node do not fit its GPUs when each in turn takes the fullest one "
                "with room",
                str(pod.node),
                "They stay, and overfill a GPU.",
            )

    def _assign(self, pod: Pod, node: Node, ahead: list[Pod]) -> None:
        # Any other pod there has no GPU, or is about to be refused.
        holders = [
            other for other in node.held if other is not pod and (other.devices or other.started is not None)
        ]
        free = free_devices(node, [*holders, *ahead])
        need = Need.of(pod.template.size)
        pod.devices = fullest_fitting(free, need)
        if pod.devices and need.milli < WHOLE and (policy := GpuScore.of(pod.template.rules)):
            pod.devices = (policy.device_for(pod, node, free),)
        self.snapshot.touch(node)

    def _nominated_ahead(self, pod: Pod, node: Node) -> list[Pod]:
        if not self.snapshot.peers.nominations:
            return []
        nominated = (other for other in self.cluster.pending if other.nominated is node)
        return [other for other in nominated if other.priority >= pod.priority]

    def _recounted(self, template: Template) -> Template:
        given, size = template.rules.annotations.get(GPU_MILLI), template.size
        if given is None or given == str(WHOLE) or isinstance(size, SharingSize):
            return template
        if not (given.isdecimal() and len(given) <= 3 and int(given) and size.requests[GPU] == 1):
            if given != "0" or size.requests[GPU]:
                self.cluster.warn(
                    f"A pod that requests {size.requests[GPU]} {GPU} has the annotation {GPU_MILLI}: "
                    f'{given!r}, which is left out. To share a GPU, request 1 and give from "1" to "999".'
                )
            return template
        size = SharingSize(size, int(given))
        column = self.snapshot.index(GPU)
        size.columns = tuple(pair for pair in self.snapshot.columns_of(size) if pair[0] != column)
        return Template(template.rules, size)
