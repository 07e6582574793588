"""Whether a node takes a pod that is bound to it, and whom it stops for a critical one."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ksim.api.node import MEMORY_PRESSURE, Taint
from ksim.api.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY, PODS, is_extended
from ksim.api.workloads import MIRROR
from ksim.cluster.records import Pod
from ksim.kubelet.pod_worker import PodWorker

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet

_CRITICAL_PRIORITY = 2_000_000_000
_UNEXPECTED = "UnexpectedAdmissionError"

Shortfall = dict[str, int]


class Rejection(NamedTuple):
    reason: str
    message: str


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _CRITICAL_PRIORITY or MIRROR in pod.annotations


def _request(pod: Pod, resource: str) -> int:
    return 1 if resource == PODS else pod.requests[resource]


def judge(kubelet: "Kubelet", pod: Pod, others: Sequence[PodWorker]) -> Rejection | list[PodWorker]:
    """Return why the pod is refused, or else the pods that must stop first."""
    node, critical = kubelet.node, is_critical(pod)
    if kubelet.pressure and not critical and not _bears_pressure(pod):
        return Rejection("Evicted", "The node had condition: [MemoryPressure].")
    resources = dict.fromkeys([PODS, CPU, MEMORY, EPHEMERAL_STORAGE, *sorted(pod.requests)])
    if pod.devices:  # It has been given room on shared GPUs.
        resources.pop(GPU, None)
    used = {name: sum(_request(one.pod, name) for one in others) for name in resources if _request(pod, name)}
    over = {name: _request(pod, name) + amount - node.allocatable[name] for name, amount in used.items()}
    short = {name: amount for name, amount in over.items() if amount > 0}
    for name in short:
        if is_extended(name) and node.allocatable[name]:
            free = max(node.allocatable[name] - used[name], 0)
            cause = f"devices unavailable for {name}. Requested: {_request(pod, name)}, Available: {free}"
            return Rejection(
                _UNEXPECTED, f"Allocate failed due to requested number of {cause}, which is unexpected"
            )
    if short and not critical:
        name = next(iter(short))
        figures = f"requested: {_request(pod, name)}, used: {used[name]}, capacity: {node.allocatable[name]}"
        return Rejection(f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}")
    return _misplaced(kubelet, pod, others) or _victims(pod, others, short)


def _bears_pressure(pod: Pod) -> bool:
    taint = Taint(key=MEMORY_PRESSURE, effect="NoSchedule")
    return pod.template.size.qos != "BestEffort" or pod.template.rules.nodes.tolerates(taint)


def _misplaced(kubelet: "Kubelet", pod: Pod, others: Sequence[PodWorker]) -> Rejection | None:
    node, rules = kubelet.node, pod.template.rules
    taken = (port for one in others for port in one.pod.template.rules.host_ports)
    if not rules.nodes.selects(node.name, node.labels):
        reason, cause = "NodeAffinity", "didn't match Pod's node affinity/selector"
    elif any(port.conflicts_with(own) for port in taken for own in rules.host_ports):
        reason, cause = "NodePorts", "didn't have free ports for the requested pod ports"
    elif rules.nodes.untolerated(node.taints, "NoExecute") and MIRROR not in pod.annotations:
        reason, cause = "TaintToleration", "had taints that the pod didn't tolerate"
    else:
        return None
    return Rejection(reason, f"Predicate {reason} failed: node(s) {cause}")


def _victims(pod: Pod, others: Sequence[PodWorker], short: Shortfall) -> Rejection | list[PodWorker]:
    """Take as few Guaranteed pods as possible, then as few Burstable, then as few BestEffort."""
    if not short:
        return []
    able = [one for one in others if not is_critical(one.pod) or one.pod.priority < pod.priority]
    if _left(short, able):
        return Rejection(_UNEXPECTED, "preemption: no set of running pods found to reclaim resources")
    best_effort, burstable, guaranteed = (
        [one for one in able if one.pod.template.size.qos == qos]
        for qos in ("BestEffort", "Burstable", "Guaranteed")
    )
    guaranteed = _fewest(guaranteed, _left(short, best_effort + burstable))
    burstable = _fewest(burstable, _left(short, best_effort + guaranteed))
    return _fewest(best_effort, _left(short, burstable + guaranteed)) + burstable + guaranteed


def _left(short: Shortfall, gone: Iterable[PodWorker]) -> Shortfall:
    pods = [one.pod for one in gone]
    left = {name: amount - sum(_request(pod, name) for pod in pods) for name, amount in short.items()}
    return {name: amount for name, amount in left.items() if amount > 0}


def _fewest(candidates: list[PodWorker], short: Shortfall) -> list[PodWorker]:
    def distance(worker: PodWorker) -> tuple[float, int, int]:
        squares = sum((amount / short[name]) ** 2 for name, amount in _left(short, [worker]).items())
        return squares, worker.pod.requests[MEMORY], worker.pod.requests[CPU]

    chosen: list[PodWorker] = []
    while short:
        chosen.append(min((one for one in candidates if one not in chosen), key=distance))
        short = _left(short, chosen[-1:])
    return chosen
