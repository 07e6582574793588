"""The events that take time: draining nodes, and removing them with notice."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Stuck
from ksim.world.cloud import PoolCloud
from ksim.world.drain import Drain, Drains
from ksim.world.node_verbs import NodeVerbs, choose
from ksim.world.turn import Steps, Turn


class Maintenance:
    def __init__(self, cluster: Cluster, cloud: PoolCloud, nodes: NodeVerbs) -> None:
        self.cloud, self.nodes, self.drains = cloud, nodes, Drains(cluster)
        self._clock = cluster.clock
        self._doomed: dict[Node, None] = {}
        self._unsupplied: dict[Node, Stuck] = {}
        cluster.on.stuck.append(self._unsupplied.values)

    def drain(self, turn: Turn) -> Steps:
        return _Rollout(self, turn).run()

    def remove(self, turn: Turn) -> Steps:
        nodes = choose(turn, lambda node: node not in self._doomed)
        if nodes and turn.event.notice:
            yield from self._give_notice(turn, nodes, turn.event.notice)
        for node in nodes:
            if turn.undos is not None and node.removed is None:
                turn.undos.append(partial(self._bring_back, node))
            self.cloud.terminate(node)

    def _give_notice(self, turn: Turn, nodes: list[Node], notice: float) -> Steps:
        for node in nodes:
            self._doomed[node] = None
            self.nodes.set_cordoned(node, True, None)
        drains = [self.drains.start(turn, node, force=True, on_change=lambda: None) for node in nodes]
        turn.expect(notice)
        yield self._clock.sleep(notice)
        for drain in drains:
            self._doomed.pop(drain.node, None)
            drain.stop()

    def _bring_back(self, node: Node) -> None:
        self._clock.process(self.replace(node, lambda _: None, 0.0))

    def replace(self, node: Node, on_wait: Callable[[str | None], object], boot: float) -> Steps:
        """Add a node like this one, `boot` seconds after the cloud has one."""
        since = self._clock.now
        while shortage := self.cloud.shortage(node.pool, node.zone):
            self._unsupplied[node] = Stuck(f"replacement of {node}", since, shortage.why)
            on_wait(f"no replacement: {shortage.why}")
            yield self.cloud.restocked
        self._unsupplied.pop(node, None)
        if boot:
            on_wait("its replacement is not Ready yet")
            yield self._clock.sleep(boot)
        on_wait(None)
        self.cloud.launch_like(node)


class _Rollout:
    """One `drain` event, over all its nodes."""

    def __init__(self, maintenance: Maintenance, turn: Turn) -> None:
        self._with, self._turn, self._event = maintenance, turn, turn.event
        self._queue = deque(choose(turn, lambda node: not node.unschedulable))
        self._unreplaced = dict.fromkeys(self._queue if self._event.then == "replace" else ())
        self._drains: dict[Node, Drain] = {}
        """Those that are under way, and those that failed."""
        self._waits: dict[Node, str | None] = {}

    def run(self) -> Steps:
        clock = self._turn.clock
        if spare := list(self._unreplaced)[: self._event.surge]:
            yield clock.all_of([clock.process(self._replace(node)) for node in spare])
        workers = min(self._event.parallel, len(self._queue))
        if workers:
            yield clock.all_of([clock.process(self._work()) for _ in range(workers)])
            self._turn.outcome = next((drain.outcome for drain in self._drains.values()), "done")

    def _work(self) -> Steps:
        turn = self._turn
        while self._queue:
            node = self._queue.popleft()
            if node.removed is None:
                self._with.nodes.set_cordoned(node, True, turn.undos)
                drain = self._with.drains.start(turn, node, force=self._event.force, on_change=self._explain)
                self._drains[node] = drain
                self._explain()
                yield drain.over
                turn.expect()
                if drain.outcome == "done":
                    del self._drains[node]
                    yield from self._follow_up(node)
                self._explain()
            self._unreplaced.pop(node, None)

    def _follow_up(self, node: Node) -> Steps:
        if self._event.then == "uncordon":
            self._with.nodes.set_cordoned(node, False, None)
        elif self._event.then is not None:
            self._with.cloud.terminate(node)
            # Under `surge` its own replacement is there already, and the room goes to the next in line.
            if self._unreplaced:
                yield from self._replace(node if node in self._unreplaced else next(iter(self._unreplaced)))

    def _replace(self, node: Node) -> Steps:
        del self._unreplaced[node]
        boot = self._with.cloud.draw_provision_time(node)
        self._turn.expect(boot)
        yield from self._with.replace(node, partial(self._note_wait, node), boot)

    def _note_wait(self, node: Node, why: str | None) -> None:
        self._waits[node] = why
        if why is None:
            del self._waits[node]
        self._explain()

    def _explain(self) -> None:
        self._turn.action.blocker = "\n".join(self._blockers()) or None

    def _blockers(self) -> Iterator[str]:
        """A budget or a failure says more than a pod that is merely on its way out."""
        drains = sorted(
            self._drains.values(), key=lambda drain: drain.outcome == "done" and not drain.refused
        )
        yield from (f"{node}: {why}" for node, why in self._waits.items())
        yield from (f"{drain.node}: {why}" for drain in drains for why in drain.blockers)
