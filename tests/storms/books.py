"""An observer's own account of a run. It hears what the cluster announces, and works out the rest itself."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from ksim.cluster.protocols import Trend
from ksim.engine.clock import Hold, Phase, Waker
from tests.storms.workloads import GPU, GPU_MILLI


class Violation(AssertionError):
    """Its arguments are the rule that was broken, and how."""

    @property
    def rule(self):
        return self.args[0]

    def __str__(self):
        return ": ".join(self.args)


def require(holds, rule, *details):
    if not holds:
        raise Violation(rule, " ".join(map(str, details)))


def requests_of(pod, sharing):
    """Return what it takes of a node: the most that its containers hold at once, its ports and one pod."""
    held, peak = Counter(), Counter()
    for one in pod.template.size.containers:
        if one.role.value == "init":
            peak |= held + Counter(one.requests)
        else:
            held += Counter(one.requests)
    total = held | peak
    total["pods"] = 1
    total["ports"] = sum(bool(one.ports) for one in pod.template.rules.spec.containers)
    if sharing and total[GPU] == 1 and GPU_MILLI in pod.annotations:
        total[GPU] = int(pod.annotations[GPU_MILLI]) / 1000
    return +total


@dataclass(eq=False)
class Entry:
    """One pod's life."""

    pod: object
    requests: Counter
    created: float
    node: object = None
    assumed: float | None = None
    """Since when it holds room on a node that it waits to be bound to."""
    scheduled: float | None = None
    started: float | None = None
    terminating: float | None = None
    ended: float | None = None
    ready: bool = False
    cpu: dict = field(default_factory=dict)
    """The trend of each running container, from `read` on."""
    read: float = 0.0
    served: float = 0.0
    """Core-seconds."""
    running: float = 0.0
    """Seconds in which a container ran."""
    first_ran: float | None = None
    last_ran: float | None = None
    resizes: list = field(default_factory=list)
    """When its request changed while it was bound, and by how many millicores."""

    def requested(self, stop):
        """Return the core-seconds that it had requested on its node by then."""
        if self.scheduled is None:
            return 0
        before = sum(change * (min(moment, stop) - self.scheduled) for moment, change in self.resizes)
        return (self.requests["cpu"] * (stop - self.scheduled) - before) / 1000

    @property
    def active(self):
        return self.terminating is None and self.ended is None

    def integrate(self, now):
        seconds = now - self.read
        if self.cpu:
            self.served += (
                sum(one.value + one.slope * seconds / 2 for one in self.cpu.values()) * seconds / 1000
            )
            self.running += seconds
            self.last_ran = now
        self.read = now


class Books:
    """It calls its checks at a binding, at a deletion, and once an instant has settled."""

    def __init__(self, cluster, meter):
        self.cluster, self.meter, self.clock = cluster, meter, cluster.clock
        self.spec = cluster.scenario.spec
        self.all, self.live, self.waiting = {}, {}, {}
        self.nodes, self.held, self.lives = {}, {}, {}
        self.at_binding, self.at_deletion, self.at_rest = [], [], []
        self.areas = Counter()
        """Integrals over time of what `_levels` counts."""
        self.seen = Counter()
        self.last_empty = -inf
        """When a node last came to a cluster that had none."""
        self._last = 0.0, {}
        self._stirred = {}
        self._waker = Waker(self.clock, Phase.SAMPLING, self._rest, lambda: "the books")
        for name, watchers in ((name, getattr(cluster.on, name)) for name in _HEARD):
            watchers.append(getattr(self, f"_{name}"))
        for name in (*_HEARD, "pod_serving", "pod_unschedulable", "node_changed", "node_health", "desired"):
            getattr(cluster.on, name).append(lambda *_: self._waker.wake())

    def _pod_created(self, pod):
        require(pod not in self.all, "life", pod, "was created twice")
        entry = Entry(pod, requests_of(pod, self.spec.scheduler.gpu_sharing), self.clock.now)
        # A dump's pod comes with a past, which nothing announces.
        entry.started, entry.terminating, entry.ready = pod.started, pod.terminating, pod.ready
        self.all[pod] = self.live[pod] = self.waiting[pod] = entry

    def _pod_bound(self, pod):
        require(pod in self.waiting, "life", pod, "was bound though it was not waiting")
        entry = self.waiting.pop(pod)
        require(pod.node_name in self.nodes, "life", pod, "was bound to a node that is gone")
        entry.node, entry.scheduled = self.nodes[pod.node_name], self.clock.now
        self.held[entry.node][pod] = entry
        for check in self.at_binding:
            check(self, entry)

    def _pod_started(self, pod):
        entry = self.all[pod]
        require(entry.node and entry.ended is None, "life", pod, "started on no node")
        if entry.started is None:
            entry.started = self.clock.now

    def _pod_updated(self, pod, _):
        entry, requests = self.all[pod], requests_of(pod, self.spec.scheduler.gpu_sharing)
        if entry.node and requests != entry.requests:
            entry.resizes.append((self.clock.now, requests["cpu"] - entry.requests["cpu"]))
        entry.requests = requests

    def _pod_ready(self, pod):
        self.all[pod].ready = pod.ready

    def _pod_terminating(self, pod):
        entry = self.live[pod]
        if entry.terminating is None:
            entry.terminating = self.clock.now
            if entry.ended is None:
                for check in self.at_deletion:
                    check(self, entry)

    def _pod_ended(self, pod):
        entry = self.live[pod]
        require(entry.ended is None, "life", pod, "ended twice")
        entry.ended = self.clock.now
        del (self.held[entry.node] if entry.node else self.waiting)[pod]
        self._pod_use(pod)
        self.seen[pod.reason or pod.phase] += 1

    def _pod_removed(self, pod):
        require(self.live.pop(pod).ended is not None, "life", pod, "was removed without ending")

    def _pod_use(self, pod):
        entry = self.all[pod]
        if entry.first_ran is None and self.meter.trend(pod, "cpu"):
            entry.first_ran = entry.last_ran = self.clock.now
        self._stirred[pod] = None
        self._waker.wake()

    def _node_added(self, node):
        require(node.name not in self.nodes, "life", node, "was added twice")
        if not self.nodes and self.clock.now:
            self.last_empty = self.clock.now
        self.nodes[node.name], self.held[node], self.lives[node] = node, {}, [self.clock.now, None]

    def _node_removed(self, node):
        del self.nodes[node.name]
        self.lives[node][1] = self.clock.now

    def _rest(self):
        stirred, self._stirred = self._stirred, {}
        for pod in stirred | self.live:
            self._read(self.all[pod])
        for pod, entry in self.waiting.items():
            if pod.assumed is None:
                entry.assumed = None
            elif entry.assumed is None:
                entry.assumed = self.clock.now
        self._add_areas()
        self._last = self.clock.now, self._levels()
        for check in self.at_rest:
            check(self)

    def _read(self, entry):
        now = self.clock.now
        entry.integrate(now)
        running = self.meter.use(entry.pod)
        entry.cpu = {name: Trend(*self.meter.trend(entry.pod, "cpu", name)) for name in running}
        until = min((one.until for one in entry.cpu.values()), default=inf)
        if until < inf:
            self.clock.at(max(until, now + 1e-6), self._pod_use, entry.pod, hold=Hold.BACKGROUND)

    def _levels(self):
        lasting = [one for one in self.live.values() if one.pod.top.desired is not None]
        return {
            "ready_nodes": sum(node.ready == "True" for node in self.nodes.values()),
            "ready": sum(one.ready and one.active for one in lasting),
            "serving": sum(one.pod.serving for one in lasting),
            "pending_pods": len(self.waiting),
        }

    def _add_areas(self):
        since, levels = self._last
        for name, level in levels.items():
            self.areas[name] += level * (self.clock.now - since)

    def close(self):
        self._add_areas()
        for entry in self.all.values():
            entry.integrate(self.clock.now)


_HEARD = (
    *("pod_created", "pod_bound", "pod_started", "pod_ready", "pod_terminating", "pod_ended", "pod_removed"),
    *("pod_use", "pod_updated", "node_added", "node_removed"),
)
