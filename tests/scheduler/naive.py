"""A scheduler that takes no short cut: one node at a time, one pod at a time, nothing kept between attempts.

It shares no code with ksim but the random streams, so that both settle ties alike.
"""

import math
from dataclasses import dataclass, field
from itertools import count, zip_longest

from ksim.engine.draws import Stream


@dataclass(eq=False)
class Node:
    name: str
    zone: str
    cpu: int
    memory: int
    slots: int
    pool: str
    taint: str | None
    pods: list = field(default_factory=list)


@dataclass(eq=False)
class Pod:
    name: str
    created: float
    app: str
    cpu: int
    memory: int
    priority: int
    runtime: float
    grace: int
    pool: str | None
    tolerant: bool
    spread: bool
    shuns: str | None
    uid: int = 0
    node: Node | None = None
    nominated: Node | None = None
    scheduled: float | None = None
    ends: float | None = None
    terminating: bool = False
    failures: int = 0
    failed_at: float = 0.0
    stamp: int = 0
    rejectors: frozenset = frozenset()


class NaiveScheduler:
    def __init__(self, nodes, pods, seed):
        zones = {
            zone: [node for node in nodes if node.zone == zone] for zone in (node.zone for node in nodes)
        }
        self.nodes = nodes
        self.order = [node for turn in zip_longest(*zones.values()) for node in turn if node]
        self.future = list(pods)
        self.active, self.backoff, self.unschedulable, self.news = [], [], [], []
        self.nominees, self.unstarted = [], []
        self.now, self.cursor, self.stamps = 0.0, 0, count()
        self.ties = Stream(seed, ("scheduler", "ties"))
        self.offsets = Stream(seed, ("plugin", "default-scheduler", "DefaultPreemption")).generator()

    def run(self, duration):
        while self.now <= duration:
            self.play_instant()
            moments = [pod.ends for node in self.nodes for pod in node.pods]
            moments += [pod.created for pod in self.future[:1]]
            self.now = min([*moments, (self.now // 30 + 1) * 30])

    def play_instant(self):
        if self.now % 30 == 0:
            self.requeue(lambda pod: self.now - pod.failed_at > 300)
        while self.future and self.future[0].created == self.now:
            self.future[0].stamp = next(self.stamps)
            self.active.append(self.future.pop(0))
        for node in self.nodes:
            for pod in [pod for pod in node.pods if pod.ends == self.now]:
                self.remove(pod)
        while self.news or self.active or self.backoff:
            news, self.news = self.news, []
            self.requeue(lambda pod, news=news: any(self.helps(pod, *one) for one in news))
            while self.active or self.backoff:
                self.attempt(self.pop())
            # A pod that is deleted before its kubelet has started it needs no grace period.
            for pod in [pod for pod in self.unstarted if pod.terminating and pod in pod.node.pods]:
                self.remove(pod)
            self.unstarted = []

    # The queue

    def backoff_end(self, pod):
        return math.floor(pod.failed_at + min(2 ** (pod.failures - 1), 10))

    def requeue(self, chosen):
        for pod in [pod for pod in self.unschedulable if chosen(pod)]:
            self.unschedulable.remove(pod)
            (self.backoff if self.backoff_end(pod) >= math.floor(self.now) else self.active).append(pod)

    def pop(self):
        if self.active:
            queue, pod = self.active, min(self.active, key=lambda pod: (-pod.priority, pod.stamp))
        else:
            queue = self.backoff
            pod = min(queue, key=lambda pod: (self.backoff_end(pod), -pod.priority, pod.stamp))
        queue.remove(pod)
        return pod

    def helps(self, pod, what, other):
        if "spread" in pod.rejectors and other.app == pod.app:
            return True
        if (
            "affinity" in pod.rejectors
            and what == "gone"
            and (pod.shuns == other.app or other.shuns == pod.app)
        ):
            return True
        return "fit" in pod.rejectors and what == "gone"

    def remove(self, pod):
        pod.node.pods.remove(pod)
        self.news.append(("gone", pod))

    def nominate(self, pod, node, taken=None):
        if pod.nominated is not None:
            self.nominees.remove(pod)
            if pod.nominated not in (node, taken):
                self.news.append(("gone", pod))
        pod.nominated = node
        if node is not None:
            self.nominees.append(pod)

    # Filters

    def rejector(self, pod, node, without=()):
        """Return the first filter that fails, and whether preemption could help."""
        ahead = [
            other
            for other in self.nominees
            if other.nominated is node and other.priority >= pod.priority and other is not pod
        ]
        return (ahead and self.check(pod, node, ahead, without)) or self.check(pod, node, [], without)

    def check(self, pod, node, added, removed):
        there = [other for other in node.pods if other not in removed] + added
        if node.taint == "NoSchedule" and not pod.tolerant:
            return "taint", False
        if pod.pool not in (None, node.pool):
            return "selector", False
        if (
            len(there) >= node.slots
            or sum(other.cpu for other in there) + pod.cpu > node.cpu
            or sum(other.memory for other in there) + pod.memory > node.memory
        ):
            return "fit", pod.cpu <= node.cpu and pod.memory <= node.memory
        if pod.spread:
            counts = {}
            for one in self.nodes:
                if pod.pool in (None, one.pool):
                    peers = sum(other.app == pod.app and not other.terminating for other in one.pods)
                    counts[one.zone] = counts.get(one.zone, 0) + peers
            counts[node.zone] += sum(other.app == pod.app for other in added)
            counts[node.zone] -= sum(other.app == pod.app for other in removed)
            if counts[node.zone] + 1 - min(counts.values()) > 1:
                return "spread", True
        if any(pod.shuns == other.app or other.shuns == pod.app for other in there):
            return "affinity", True
        return None

    # The cycle

    def attempt(self, pod):
        if pod.nominated is not None and not self.rejector(pod, pod.nominated):
            self.bind(pod, pod.nominated)
            return
        size = len(self.order)
        wanted = size if size < 100 else max(100, size * max(5, 50 - size // 125) // 100)
        feasible, failed = [], {}
        for step in range(size):
            node = self.order[(self.cursor + step) % size]
            if verdict := self.rejector(pod, node):
                failed[node] = verdict
            elif len(feasible) == wanted:
                break
            else:
                feasible.append(node)
        self.cursor = (self.cursor + len(feasible) + len(failed)) % size
        if feasible:
            self.bind(pod, self.best(pod, feasible))
            return
        pod.failures, pod.failed_at, pod.stamp = pod.failures + 1, self.now, next(self.stamps)
        pod.rejectors = frozenset(name for name, _ in failed.values())
        self.unschedulable.append(pod)
        self.preempt(pod, [node for node in self.nodes if failed[node][1]])

    def best(self, pod, nodes):
        if len(nodes) == 1:
            return nodes[0]
        shunned = [node.taint == "PreferNoSchedule" and not pod.tolerant for node in nodes]
        totals = []
        for node, is_shunned in zip(nodes, shunned, strict=True):
            cpu = sum(other.cpu for other in node.pods) + pod.cpu
            memory = sum(other.memory for other in node.pods) + pod.memory
            least = ((node.cpu - cpu) * 100 // node.cpu + (node.memory - memory) * 100 // node.memory) // 2
            balanced = int((1 - abs((cpu / node.cpu - memory / node.memory) / 2)) * 100)
            totals.append(least + balanced + 3 * (0 if is_shunned else 100))
        tied = [node for node, total in zip(nodes, totals, strict=True) if total == max(totals)]
        return tied[int(self.ties.next() * len(tied))]

    def bind(self, pod, node):
        self.nominate(pod, None, taken=node)
        pod.node, pod.scheduled, pod.ends = node, self.now, self.now + pod.runtime
        node.pods.append(pod)
        self.unstarted.append(pod)
        self.news.append(("bound", pod))

    # Preemption

    def preempt(self, pod, resolvable):
        if pod.nominated in resolvable and any(
            other.terminating and other.priority < pod.priority for other in pod.nominated.pods
        ):
            return
        found = {node: victims for node in resolvable if (victims := self.victims(pod, node))}
        if not found:
            self.nominate(pod, None)
            return
        offset = int(self.offsets.random() * len(resolvable))
        candidates = [node for node in resolvable[offset:] + resolvable[:offset] if node in found]

        def cost(node):
            first, victims = found[node][0], found[node]
            return (
                first.priority,
                sum(one.priority + 2**31 for one in victims),
                len(victims),
                -first.scheduled,
            )

        node = min(candidates[: max(100, len(resolvable) // 10)], key=cost)
        self.nominate(pod, node)
        for victim in found[node]:
            if not victim.terminating:
                victim.terminating, victim.ends = True, self.now + victim.grace
                if not victim.grace:
                    self.remove(victim)
        for other in [one for one in self.nominees if one.nominated is node and one.priority < pod.priority]:
            self.nominate(other, None)
            if other in self.unschedulable:
                self.unschedulable.remove(other)
                self.active.append(other)

    def victims(self, pod, node):
        lower = [other for other in node.pods if other.priority < pod.priority]
        lower.sort(key=lambda other: (-other.priority, other.scheduled, other.uid))
        if not lower or self.rejector(pod, node, lower):
            return []
        for other in list(lower):
            if not self.rejector(pod, node, [one for one in lower if one is not other]):
                lower.remove(other)
        return lower
