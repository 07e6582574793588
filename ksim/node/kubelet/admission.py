"""Whether a node takes a pod that is bound to it, and whom it stops for a critical one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ksim.api.kubernetes.node import MEMORY_PRESSURE, Taint
from ksim.api.kubernetes.workloads import MIRROR
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY, PODS, is_extended
from ksim.cluster.records import Node, Pod
from ksim.node.kubelet.pod_worker import PodWorker

CRITICAL_PRIORITY = 2_000_000_000
_UNEXPECTED = "UnexpectedAdmissionError"

Shortfall = dict[str, int]


class Rejection(NamedTuple):
    """Why a kubelet refuses a pod."""

    reason: str
    message: str


def is_critical(pod: Pod) -> bool:
    return pod.priority >= CRITICAL_PRIORITY or MIRROR in pod.template.rules.annotations


def _request(pod: Pod, resource: str) -> int:
    return 1 if resource == PODS else pod.requests[resource]


def under_pressure(pod: Pod, conditions: list[str]) -> Rejection | None:
    taint = Taint(key=MEMORY_PRESSURE, effect="NoSchedule")
    bears = pod.template.size.qos != "BestEffort" or pod.template.rules.nodes.tolerates(taint)
    if is_critical(pod) or (conditions == ["MemoryPressure"] and bears):
        return None
    return Rejection("Evicted", f"The node had condition: [{' '.join(conditions)}].")


def shortfall(worker: PodWorker) -> Rejection | Shortfall:
    """Return what its node lacks with it counted in. Only a critical pod gets room made for it."""
    pod, machine = worker.pod, worker.machine
    allocatable, short = machine.node.allocatable, {}
    for name in dict.fromkeys([PODS, CPU, MEMORY, EPHEMERAL_STORAGE, *sorted(pod.requests)]):
        asked, counted = _request(pod, name), allocatable[name] - machine.free(name)
        # An extended resource that the node does not list may be counted for the whole cluster.
        exempt = (name == GPU and pod.devices) or (is_extended(name) and name not in allocatable)
        if asked and counted > allocatable[name] and not exempt:
            short[name] = asked, counted - asked
    for name, (asked, used) in short.items():
        if is_extended(name) and allocatable[name]:
            free = max(allocatable[name] - used, 0)
            cause = f"devices unavailable for {name}. Requested: {asked}, Available: {free}"
            return Rejection(
                _UNEXPECTED, f"Allocate failed due to requested number of {cause}, which is unexpected"
            )
    for name, (asked, used) in () if is_critical(pod) else short.items():
        figures = f"requested: {asked}, used: {used}, capacity: {allocatable[name]}"
        return Rejection(f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}")
    return {name: asked + used - allocatable[name] for name, (asked, used) in short.items()}


def misplaced(node: Node, pod: Pod, others: Sequence[PodWorker]) -> Rejection | None:
    rules = pod.template.rules
    taken = (port for other in others for port in other.pod.template.rules.host_ports)
    if not rules.nodes.selects(node.name, node.labels):
        reason, cause = "NodeAffinity", "didn't match Pod's node affinity/selector"
    elif rules.host_ports and any(port.conflicts_with(own) for port in taken for own in rules.host_ports):
        reason, cause = "NodePorts", "didn't have free ports for the requested pod ports"
    elif rules.nodes.untolerated(node.taints, "NoExecute") and MIRROR not in rules.annotations:
        reason, cause = "TaintToleration", "had taints that the pod didn't tolerate"
    else:
        return None
    return Rejection(reason, f"Predicate {reason} failed: node(s) {cause}")


def victims(pod: Pod, others: Sequence[PodWorker], short: Shortfall) -> Rejection | list[PodWorker]:
    """Take as few Guaranteed pods as possible, then as few Burstable, then as few BestEffort."""
    able = [other for other in others if not is_critical(other.pod) or other.pod.priority < pod.priority]
    if _left(short, able):
        return Rejection(_UNEXPECTED, "preemption: no set of running pods found to reclaim resources")
    best_effort, burstable, guaranteed = (
        [other for other in able if other.pod.template.size.qos == qos]
        for qos in ("BestEffort", "Burstable", "Guaranteed")
    )
    guaranteed = _fewest(guaranteed, _left(short, best_effort + burstable))
    burstable = _fewest(burstable, _left(short, best_effort + guaranteed))
    return _fewest(best_effort, _left(short, burstable + guaranteed)) + burstable + guaranteed


def _left(short: Shortfall, gone: Iterable[PodWorker]) -> Shortfall:
    pods = [other.pod for other in gone]
    left = {name: amount - sum(_request(pod, name) for pod in pods) for name, amount in short.items()}
    return {name: amount for name, amount in left.items() if amount > 0}


def _fewest(candidates: list[PodWorker], short: Shortfall) -> list[PodWorker]:
    def distance(worker: PodWorker) -> tuple[float, int, int]:
        squares = sum((amount / short[name]) ** 2 for name, amount in _left(short, [worker]).items())
        return squares, worker.pod.requests[MEMORY], worker.pod.requests[CPU]

    chosen: list[PodWorker] = []
    while short:
        chosen.append(min((other for other in candidates if other not in chosen), key=distance))
        short = _left(short, chosen[-1:])
    return chosen
