"""The plugin surface: upstream's extension points, as methods that a class may override."""

import math
from collections.abc import Iterable, Sequence
from enum import Flag
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ksim.api.base import StrictModel
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.scheduler.framework.nodes import NodeInfo, Nodes

MAX_NODE_SCORE = 100
Scores = Ints


class Reads(Flag):
    """What a plugin's answers depend on, beside the pod's spec and labels."""

    NODE_LABELS = 1
    """A node's name, labels, taints and allocatable resources."""
    NODE_LOAD = 2
    """Also what is requested on the node."""
    OTHER_PODS = 4
    """Also which pods are on the nodes."""
    ANYTHING = 15
    """Also the time, random draws, the pod's name and history, or the plugin's own state."""


class PluginArgs(StrictModel):
    """The base of a plugin's `Args`. A field `cpu_per_gpu` is written `cpuPerGpu` in YAML."""


class Rejection(NamedTuple):
    """The nodes that a filter rules out for one reason."""

    mask: Mask
    reason: str
    resolvable: bool = True
    """Whether taking pods off such a node could help."""


class Only(NamedTuple):
    """PreFilter's answer that no other nodes need be tried."""

    names: Sequence[str]


class Wait(NamedTuple):
    """Hold the pod's room until `scheduler.allow(pod)`. After `timeout` seconds it is rejected."""

    timeout: float


class Delay(NamedTuple):
    """Hold the pod's room for this long, and then go on."""

    seconds: float


class Preemption(NamedTuple):
    """Evict the victims, so that the waiting pod fits on the node."""

    node: NodeInfo
    victims: Sequence[Pod]


Answer = str | Wait | Delay | None


class Handle(Protocol):
    """What a plugin may ask of the scheduler."""

    @property
    def now(self) -> float: ...

    def allow(self, pod: Pod) -> None:
        """Let a pod go on that this plugin told to Wait."""

    def reject(self, pod: Pod, reason: str) -> None:
        """Send a pod that holds room, and is not yet bound, back to the queue."""

    def activate(self, pod: Pod) -> None:
        """Try a pending pod again in this instant."""


class Plugin:
    """Override the methods that you need. Where a string may be returned, it is the reason for refusing."""

    reads: Reads = Reads.ANYTHING
    Args: ClassVar[type[PluginArgs]] = PluginArgs

    args: Any
    random: np.random.Generator
    scheduler: Handle

    def queue_key(self, pod: Pod) -> Any:
        """QueueSort: return a number or a tuple. The lowest goes first, and equal ones by waiting longest."""

    def pre_enqueue(self, pod: Pod) -> str | None:
        """PreEnqueue: keep the pod out of the queue. Asked again when the pod or the cluster changes."""

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | Only | None:
        """PreFilter: once for each attempt, with all nodes."""

    def filter(self, pod: Pod, node: NodeInfo) -> str | bool | None:
        """Filter, for one node: return None or True to let it pass."""

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        """Filter, for many nodes at once."""
        return ()

    def post_filter(self, pod: Pod, cluster: Any) -> Preemption | None:
        """PostFilter: no node passed. `cluster` is a `ksim.ClusterView`."""

    def pre_score(self, pod: Pod, nodes: Nodes) -> None:
        """PreScore: once for each attempt, with the nodes that will be scored."""

    def score(self, pod: Pod, node: NodeInfo) -> int:
        """Score, for one node. After `normalize_score` it must be from 0 to 100."""
        return 0

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        """Score, for many nodes at once. None skips this plugin."""

    def normalize_score(self, pod: Pod, scores: Scores) -> Scores:
        return scores

    def reserve(self, pod: Pod, node: NodeInfo) -> str | None:
        """Reserve: the pod now holds its room on the node."""

    def unreserve(self, pod: Pod, node: NodeInfo) -> None:
        """Unreserve: it gave the room up without being bound."""

    def permit(self, pod: Pod, node: NodeInfo) -> Answer:
        """Permit: the first step towards binding."""

    def pre_bind(self, pod: Pod, node: NodeInfo) -> Answer:
        """PreBind: after all have permitted it."""

    def bind(self, pod: Pod, node: NodeInfo) -> Answer:
        """Bind: the last step. The pod is bound when none refuses or waits."""

    def post_bind(self, pod: Pod, node: NodeInfo) -> None:
        """PostBind: it is bound."""


POINTS = {
    "queue_sort": ("queue_key",),
    "pre_enqueue": ("pre_enqueue",),
    "pre_filter": ("pre_filter",),
    "filter": ("filter", "filter_nodes"),
    "post_filter": ("post_filter",),
    "pre_score": ("pre_score",),
    "score": ("score", "score_nodes"),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit",),
    "pre_bind": ("pre_bind",),
    "bind": ("bind",),
    "post_bind": ("post_bind",),
}
"""The methods by which a plugin takes part in each extension point."""


def overrides(plugin: type[Plugin], *methods: str) -> bool:
    return any(getattr(plugin, method) is not getattr(Plugin, method) for method in methods)


def scaled_to_best(scores: Scores, *, reverse: bool = False) -> Scores:
    """Upstream's DefaultNormalizeScore."""
    highest = int(scores.max())
    scaled = scores * MAX_NODE_SCORE // highest if highest else scores
    return MAX_NODE_SCORE - scaled if reverse else scaled


def retry_time(now: float, seconds: float, planned: float | None) -> float:
    """Return when to ask a policy again that has called `retry_in`. Its earliest wish counts."""
    if not 0 < seconds < math.inf:
        raise ValueError(f"retry_in({seconds!r}): give a finite number of seconds above 0")
    time = now + max(float(seconds), 1e-6)
    return min(time, planned or time)
