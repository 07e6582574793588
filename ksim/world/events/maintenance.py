"""The events that take time: draining nodes, and removing them with notice."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Stuck
from ksim.engine.clock import Phase
from ksim.world.cloud.pools import PoolCloud
from ksim.world.events.drain import Drain, Drains
from ksim.world.events.node_verbs import NodeVerbs, choose
from ksim.world.events.occurrence import Occurrence


@dataclass(slots=True, eq=False)
class _Replacement:
    """An order for a node like this one, which joins `boot` seconds after the cloud has one."""

    node: Node
    since: float
    boot: float = 0.0
    on_wait: Callable[[str | None], object] = bool
    """Told what it waits for."""
    on_joined: Callable[[], object] = bool


class Maintenance:
    """The verbs `drain` and `remove`, and the new nodes that follow them."""

    def __init__(self, cluster: Cluster, cloud: PoolCloud, nodes: NodeVerbs) -> None:
        self.cloud, self.nodes, self.drains = cloud, nodes, Drains(cluster)
        self._clock = cluster.clock
        self._on_notice: dict[Node, None] = {}
        self._unsupplied: dict[Node, Stuck] = {}
        cluster.on.stuck.append(self._unsupplied.values)

    def drain(self, occurrence: Occurrence) -> None:
        _RollingDrain(self, occurrence).start()

    def remove(self, occurrence: Occurrence) -> None:
        nodes, notice = choose(occurrence, lambda node: node not in self._on_notice), occurrence.event.notice
        if not nodes or not notice:
            self._terminate(occurrence, nodes)
            return
        self._on_notice |= dict.fromkeys(nodes)
        unowned = [node for node in nodes if not (self.cloud.owner and self.cloud.owner.interrupt(node))]
        for node in unowned:
            self.nodes.set_cordoned(node, True, None)
        drains = [Drain(self.drains, occurrence, node, force=True) for node in unowned]
        occurrence.expect(notice)
        self._clock.at(self._clock.now + notice, partial(self._end_notice, occurrence, nodes), drains)

    def _end_notice(self, occurrence: Occurrence, nodes: list[Node], drains: list[Drain]) -> None:
        for drain in drains:
            drain.stop()
        for node in nodes:
            self._on_notice.pop(node, None)
        self._terminate(occurrence, nodes)

    def _terminate(self, occurrence: Occurrence, nodes: list[Node]) -> None:
        for node in nodes:
            if occurrence.undos is not None and node.removed is None:
                occurrence.undos.append(partial(self._bring_back, node))
            self.cloud.terminate(node, "Interrupted" if occurrence.event.notice else "Deleted")
        occurrence.done()

    def _bring_back(self, node: Node) -> None:
        self._clock.soon(partial(self.order, _Replacement(node, self._clock.now)), Phase.FIRST)

    def order(self, replacement: _Replacement) -> None:
        node = replacement.node
        if shortage := self.cloud.shortage(node.pool, node.zone, node.labels):
            self._unsupplied[node] = Stuck(f"replacement of {node}", replacement.since, shortage.why)
            replacement.on_wait(f"no replacement: {shortage.why}")
            self.cloud.on_restock.append(partial(self.order, replacement))
            return
        self._unsupplied.pop(node, None)
        if replacement.boot:
            replacement.on_wait("its replacement is not Ready yet")
            self._clock.at(self._clock.now + replacement.boot, self._join, replacement)
        else:
            self._join(replacement)

    def _join(self, replacement: _Replacement) -> None:
        replacement.on_wait(None)
        self.cloud.launch_like(replacement.node)
        replacement.on_joined()


class _RollingDrain:
    """One `drain` event over all its nodes: first the `surge` of new ones, then `parallel` at a time."""

    def __init__(self, maintenance: Maintenance, occurrence: Occurrence) -> None:
        self._maintenance, self._occurrence = maintenance, occurrence
        self._event, self._clock = occurrence.event, occurrence.clock
        self._queue = deque(choose(occurrence, lambda node: not node.unschedulable))
        self._unreplaced = dict.fromkeys(self._queue if self._event.then == "replace" else ())
        self._drains: dict[Node, Drain] = {}
        """Those that are under way, and those that failed."""
        self._waits: dict[Node, str | None] = {}
        self._running = 0
        """How many tasks of this stage have not ended."""
        self._next_stage: Callable[[], object] = self._drain_all

    def start(self) -> None:
        spare = list(self._unreplaced)[: self._event.surge]
        self._run([partial(self._replace, node, self._end_task) for node in spare])

    def _drain_all(self) -> None:
        self._next_stage = self._finish
        self._run([self._drain_next] * min(self._event.parallel, len(self._queue)))

    def _finish(self) -> None:
        if self._drains:
            self._occurrence.outcome = next(iter(self._drains.values())).outcome
        self._occurrence.done()

    def _run(self, tasks: list[Callable[[], object]]) -> None:
        self._running = len(tasks)
        for task in tasks:
            self._clock.soon(task, Phase.FIRST)
        if not tasks:
            self._next_stage()

    def _end_task(self) -> None:
        self._clock.soon(self._count_ended)

    def _count_ended(self) -> None:
        self._running -= 1
        if not self._running:
            self._clock.soon(self._next_stage)

    def _drain_next(self) -> None:
        while self._queue and self._queue[0].removed is not None:
            self._unreplaced.pop(self._queue.popleft(), None)
        if not self._queue:
            self._end_task()
            return
        node, drains, force = self._queue.popleft(), self._maintenance.drains, self._event.force
        self._maintenance.nodes.set_cordoned(node, True, self._occurrence.undos)
        self._drains[node] = Drain(drains, self._occurrence, node, force, self._explain, self._follow_up)
        self._explain()

    def _follow_up(self, drain: Drain) -> None:
        node = drain.node
        self._occurrence.expect()
        if drain.outcome == "done":
            del self._drains[node]
            if self._event.then == "uncordon":
                self._maintenance.nodes.set_cordoned(node, False, None)
            elif self._event.then is not None:
                self._maintenance.cloud.terminate(node, "Deleted")
                # Under `surge` its own replacement is there already, and the room goes to the next in line.
                if self._unreplaced:
                    replaced = node if node in self._unreplaced else next(iter(self._unreplaced))
                    self._replace(replaced, partial(self._move_on, node))
                    return
        self._move_on(node)

    def _move_on(self, node: Node) -> None:
        self._explain()
        self._unreplaced.pop(node, None)
        self._drain_next()

    def _replace(self, node: Node, then: Callable[[], object]) -> None:
        del self._unreplaced[node]
        boot = self._maintenance.cloud.draw_provision_time(node)
        self._occurrence.expect(boot)
        self._maintenance.order(
            _Replacement(node, self._clock.now, boot, partial(self._note_wait, node), then)
        )

    def _note_wait(self, node: Node, why: str | None) -> None:
        self._waits[node] = why
        if why is None:
            del self._waits[node]
        self._explain()

    def _explain(self) -> None:
        self._occurrence.action.blocker = "\n".join(self._blockers()) or None

    def _blockers(self) -> Iterator[str]:
        """A budget or a failure says more than a pod that is merely on its way out."""
        drains = sorted(
            self._drains.values(), key=lambda drain: drain.outcome == "done" and not drain.refused
        )
        yield from (f"{node}: {why}" for node, why in self._waits.items())
        yield from (f"{drain.node}: {why}" for drain in drains for why in drain.blockers)
