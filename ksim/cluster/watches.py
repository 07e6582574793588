"""Who is told of what. A watcher only takes note: it may record or enqueue, but calls no verb."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ksim.api.kubernetes.node import Taint
from ksim.cluster.records import Action, Node, Pod, Record, Stuck, Subject, TopOwner, Work
from ksim.cluster.size import Amounts
from ksim.cluster.template import Template

PodWatchers = list[Callable[[Pod], object]]
NodeWatchers = list[Callable[[Node], object]]


class NodeBefore(NamedTuple):
    """What a node was like before a change."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: Amounts
    ready: str


@dataclass(slots=True)
class Watches:
    """Append a function to a list. Each costs every pod a call, so subscribe only once there is a need."""

    pod_created: PodWatchers = field(default_factory=list)
    pod_prebound: PodWatchers = field(default_factory=list)
    """After `pod_created`, if it has a node already. That node may not exist."""
    pod_bound: PodWatchers = field(default_factory=list)
    """Also right after `pod_created`, for a pod that is created with a node."""
    pod_unschedulable: PodWatchers = field(default_factory=list)
    pod_attached: PodWatchers = field(default_factory=list)
    """`pod.unattached` was cleared."""
    pod_started: PodWatchers = field(default_factory=list)
    pod_ready: PodWatchers = field(default_factory=list)
    """`pod.ready` flipped."""
    pod_serving: PodWatchers = field(default_factory=list)
    """`pod.serving` flipped."""
    pod_restarted: PodWatchers = field(default_factory=list)
    pod_use: PodWatchers = field(default_factory=list)
    """A container started or stopped, or its use left its trend.

    It is not told when its part of a load changes, as a sibling turns Ready or not, or goes.
    """
    pod_updated: list[Callable[[Pod, Template], object]] = field(default_factory=list)
    """Its template changed. The old one comes along."""
    pod_resized: PodWatchers = field(default_factory=list)
    """It asks for other resources, in `pod.resize`."""
    pod_answers: PodWatchers = field(default_factory=list)
    """Its programs may have stopped answering, or answer again."""
    pod_terminating: PodWatchers = field(default_factory=list)
    """It got its deletion timestamp, or a shorter grace period."""
    pod_ended: PodWatchers = field(default_factory=list)
    """Once for every pod: it finished, or was removed before it did."""
    pod_finished: PodWatchers = field(default_factory=list)
    """After `pod_ended`, if its object stays."""
    pod_removed: PodWatchers = field(default_factory=list)
    """Once for every pod, after `pod_ended`."""

    node_added: NodeWatchers = field(default_factory=list)
    node_changed: list[Callable[[Node, NodeBefore], object]] = field(default_factory=list)
    node_health: NodeWatchers = field(default_factory=list)
    """`node.health` changed. The control plane finds out only through heartbeats."""
    node_shutdown: NodeWatchers = field(default_factory=list)
    """`node.shutting_down` was set."""
    node_removed: NodeWatchers = field(default_factory=list)

    desired: list[Callable[[TopOwner], object]] = field(default_factory=list)
    proposal: list[Callable[[Record[Any], Record[Any], int], object]] = field(default_factory=list)
    """An HPA, its target, and the replicas that its metrics ask for."""
    input_grew: list[Callable[[], object]] = field(default_factory=list)
    """An event joined `cluster.scenario` in mid-run. It may bring a kind that the input lacked."""
    work_closed: list[Callable[[Work], object]] = field(default_factory=list)
    work_paced: list[Callable[[Work, float, float | None], object]] = field(default_factory=list)
    """An attempt began or changed its pace: the seconds of work left, and its speed, or None as it stops."""
    action: list[Callable[[Action], object]] = field(default_factory=list)
    event: list[Callable[[Subject, str, object], object]] = field(default_factory=list)
    """Subject, reason and message. The message is hashable, and `str` gives its text."""

    stuck: list[Callable[[], Iterable[Stuck]]] = field(default_factory=list)
    """Asked when a result is made. They change nothing."""
    over_quota: list[Callable[[], Iterable[Subject]]] = field(default_factory=list)
    """Asked likewise, for the waiting Jobs and pods that no quota could ever admit."""
    notes: list[Callable[[Subject], Iterable[str]]] = field(default_factory=list)
    """Asked by `explain`, for sentences on a pod or a node. They change nothing."""
