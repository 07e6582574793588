"""`kubectl drain --ignore-daemonsets --delete-emptydir-data`, for one node.

kubectl asks again every 5 s when a budget refuses, and looks every second whether the pods are gone. Here a
drain sleeps until something has changed, and then acts at the moment at which kubectl next would.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import is_daemon, is_mirror
from ksim.cluster.eviction import Refusal, evict
from ksim.cluster.records import Health, Node, Pod, Stuck
from ksim.engine.clock import Phase, Timer
from ksim.engine.grid import next_tick
from ksim.engine.ticker import Ticker
from ksim.world.events.occurrence import Occurrence

_RETRY_PERIOD = 5.0
_POLL_PERIOD = 1.0


class Drains:
    """Tells the drains that are under way of the changes that they wait for."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.active: dict[Node, dict[Drain, None]] = defaultdict(dict)
        self.refused_by: dict[Budget, dict[Drain, None]] = defaultdict(dict)
        self._watching = False

    def add(self, drain: "Drain") -> None:
        if not self._watching:
            self._watch()
        self.active[drain.node][drain] = None

    def forget(self, drain: "Drain") -> None:
        del self.active[drain.node][drain]
        if not self.active[drain.node]:
            del self.active[drain.node]

    def _watch(self) -> None:
        self._watching = True
        on = self._cluster.on
        for watchers in (on.pod_created, on.pod_ready, on.pod_terminating, on.pod_ended):
            watchers.append(self._on_pod)
        on.pod_removed.append(self._on_removed)
        on.pod_updated.append(self._retry_all)
        on.desired.append(self._retry_all)
        on.stuck.append(self._report)
        self._cluster.store.watch(PodDisruptionBudget, self._retry_all)

    def _on_pod(self, pod: Pod) -> None:
        if self.refused_by:
            for budget in self._cluster.budgets.covering(pod):
                for drain in self.refused_by.pop(budget, ()):
                    drain.retry_soon()

    def _on_removed(self, pod: Pod) -> None:
        if self.active:
            self._on_pod(pod)
            if pod.node in self.active:
                for drain in self.active[pod.node]:
                    drain.note_gone(pod)

    def _retry_all(self, *_: object) -> None:
        while self.refused_by:
            for drain in self.refused_by.popitem()[1]:
                drain.retry_soon()

    def _report(self) -> Iterator[Stuck]:
        for node, drains in self.active.items():
            drain = next(iter(drains))
            if drain.blockers and (drain.refused or node.health is not Health.UP):
                yield Stuck(f"drain of {node}", drain.started, drain.blockers[0])


class Drain:
    """Begins to evict a node's pods as soon as it is made."""

    def __init__(
        self,
        drains: Drains,
        occurrence: Occurrence,
        node: Node,
        force: bool,
        on_change: Callable[[], object] = bool,
        on_over: Callable[["Drain"], object] = bool,
    ) -> None:
        self._drains, self._occurrence = drains, occurrence
        self._on_change, self._on_over = on_change, on_over
        self._clock = occurrence.clock
        self.node = node
        self.started = self._clock.now
        self._over = False
        self.outcome = "done"
        self.refused: dict[Pod, Refusal] = {}
        self._leaving: dict[Pod, None] = {}
        self._failures: list[str] = []
        self._expired = False
        self._deadline = self.started + (occurrence.event.timeout or math.inf)
        self._retries = Ticker(self._clock, _RETRY_PERIOD, self._evict_refused, Phase.WORLD, self.started)
        self._expiry: Timer | None = None
        drains.add(self)
        self._begin(force)

    @property
    def blockers(self) -> list[str]:
        """What it failed on, and what it waits for."""
        down = "" if self.node.health is Health.UP else ", and its node is down"
        waits = [f"pod {pod} cannot be evicted: {refusal}" for pod, refusal in self.refused.items()]
        waits += [f"pod {pod} is still Terminating{down}" for pod in self._leaving]
        return [*self._failures, *(() if self._expired else waits)]

    def _begin(self, force: bool) -> None:
        pods = [pod for pod in (*self.node.pods, *self.node.finished) if not _stays(pod)]
        bare = [pod for pod in pods if pod.owner is None and pod.ended is None]
        if bare and not force:
            self._fail(
                "refused",
                *(f"pod {pod} has no controller, so draining it takes `force: true`" for pod in bare),
            )
            self.stop()
            return
        if self._deadline < math.inf:
            self._occurrence.expect(self._deadline - self.started)
            self._expiry = self._at_next(self._deadline, _POLL_PERIOD, self._expire)
        # kubectl evicts all at once, so which request the API server sees first is chance.
        self._evict(self._occurrence.cluster.stream("evictions", self.node.name, self.started).shuffled(pods))

    def _at_next(self, time: float, period: float, action: Callable[[None], object]) -> Timer:
        return self._clock.at(next_tick(time, period, self.started), action, None, Phase.LOOPS)

    def _evict(self, pods: list[Pod]) -> None:
        self.refused = {}
        for pod in pods:
            refusal = None if pod.removed else evict(self._occurrence.cluster, pod)
            if refusal is None:
                self._occurrence.expect(pod.grace)
                if not pod.removed:
                    self._leaving[pod] = None
            elif refusal.retry:
                self.refused[pod] = refusal
            else:
                self._fail("refused", f"pod {pod} cannot be evicted: {refusal}")
        for refusal in self.refused.values():
            self._drains.refused_by[refusal.budgets[0]][self] = None
        self._on_change()
        self._poll_soon()

    def retry_soon(self) -> None:
        """A budget's status lags its pods, so a change at the very moment of a try is seen by the next."""
        due = self._retries.first_from(self._clock.now + 1e-6)
        if self.refused and due < self._deadline and not self._over:
            self._retries.request(due)

    def _evict_refused(self) -> None:
        self._evict(list(self.refused))

    def note_gone(self, pod: Pod) -> None:
        if pod in self._leaving:
            del self._leaving[pod]
            self._on_change()
            self._poll_soon()

    def _poll_soon(self) -> None:
        if not self.refused and not self._leaving:
            self._at_next(self._clock.now, _POLL_PERIOD, self.stop)

    def _expire(self, _: None) -> None:
        if blockers := self.blockers:
            self._fail("timed out", *blockers[len(self._failures) :])
            self._expired = True
            # A refused eviction sleeps out its 5 s before it looks at the time.
            self._at_next(self._deadline, _RETRY_PERIOD if self.refused else _POLL_PERIOD, self.stop)

    def _fail(self, outcome: str, *why: str) -> None:
        if not self._failures:
            self.outcome = outcome
        self._failures += why

    def stop(self, _: None = None) -> None:
        if not self._over:
            self._retries.cancel()
            if self._expiry is not None:
                self._expiry.cancel()
            self._drains.forget(self)
            self._over = True
            self._clock.at(self._clock.now, self._on_over, self)


def _stays(pod: Pod) -> bool:
    return (is_daemon(pod) and pod.ended is None) or is_mirror(pod)
