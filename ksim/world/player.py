"""Plays the Scenario's events, each when its `at`, `every` or `after` says."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ksim.api.scenario.events import Event, Verb
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action
from ksim.engine.clock import Hold
from ksim.engine.draws import Stream
from ksim.world.cloud import PoolCloud
from ksim.world.layers import Layers
from ksim.world.maintenance import Maintenance
from ksim.world.node_verbs import NodeVerbs
from ksim.world.object_verbs import ObjectVerbs
from ksim.world.turn import Steps, Turn


@dataclass(slots=True)
class _Script:
    index: int
    event: Event
    key: object
    """Names its draws: its name, or else its place among the unnamed events of its verb."""
    gaps: Stream | None
    spans: Stream | None
    played: int = 0


class Player:
    def __init__(self, cluster: Cluster, cloud: PoolCloud) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        layers = Layers()
        self._nodes = nodes = NodeVerbs(cluster, cloud, layers)
        objects, maintenance = ObjectVerbs(cluster, cloud, layers, nodes), Maintenance(cluster, cloud, nodes)
        self._verbs: dict[Verb, Callable[[Turn], Steps | None]] = {
            "fail": nodes.fail,
            "partition": nodes.partition,
            "recover": nodes.recover,
            "cordon": nodes.cordon,
            "uncordon": nodes.uncordon,
            "drain": maintenance.drain,
            "add": nodes.add,
            "remove": maintenance.remove,
            "stockout": nodes.stockout,
            "taint": nodes.taint,
            "untaint": nodes.untaint,
            "label": nodes.label,
            "apply": objects.apply,
            "delete": objects.delete,
            "scale": objects.scale,
            "restart": objects.restart,
        }
        self._scripts: list[_Script] = []
        self._unnamed: Counter[Verb] = Counter()
        for event in cluster.scenario.spec.events:
            self._add(event)

    def _add(self, event: Event) -> _Script:
        self._unnamed[event.do] += not event.name
        key = event.name or (event.do, self._unnamed[event.do])
        gaps, spans = (
            self._cluster.stream("events", key, field, quantile=drawn.quantile) if drawn else None
            for field, drawn in (("every", event.every), ("for", event.for_))
        )
        self._scripts.append(_Script(len(self._scripts), event, key, gaps, spans))
        return self._scripts[-1]

    def add(self, event: Event) -> None:
        """Take on an event that has joined the Scenario in mid-run."""
        self._arm(self._add(event))

    def start(self) -> None:
        for node in self._cluster.nodes.values():
            self._nodes.fail_if_not_ready(node)
        for script in self._scripts:
            self._arm(script)

    def unplayed(self) -> Iterator[tuple[str, str]]:
        """Yield what has not happened, each with the event that it is about."""
        for script in self._scripts:
            if not script.played:
                where = self._cluster.scenario.locate(("events", script.index))
                why = ", as the one that it comes `after` had not finished" if script.event.after else ""
                yield f"The run ended before an event played{why}", f"`{script.event.do}` ({where})"

    def _arm(self, script: _Script) -> None:
        if script.event.at is not None:
            self._clock.expect(script.event.at)
            self._clock.at(script.event.at, self._begin, script)
        self._await_repeat(script)

    def _await_repeat(self, script: _Script) -> None:
        if script.gaps is not None:
            self._clock.at(self._clock.now + script.gaps.next(), self._repeat, script, hold=Hold.BACKGROUND)

    def _repeat(self, script: _Script) -> None:
        self._await_repeat(script)
        self._begin(script, repeats=True)

    def _begin(self, script: _Script, *, repeats: bool = False) -> None:
        self._clock.process(self._play(script, repeats))

    def _play(self, script: _Script, repeats: bool) -> Steps:
        event, clock = script.event, self._clock
        action = Action(event.name or None, event.do, clock.now)
        span = None if script.spans is None else script.spans.next()
        luck, script.played = (script.key, script.played), script.played + 1
        turn = Turn(self._cluster, script.index, event, luck, repeats, action, None if span is None else [])
        for watch in self._cluster.on.action:
            watch(action)
        yield from self._verbs[event.do](turn) or ()
        if span is not None:
            turn.expect(span)
            # Repeats never end, so their undoing holds the run only while it lets something move.
            yield clock.sleep(span, hold=Hold.RETRY if repeats else Hold.FOREGROUND)
            for undo in reversed(turn.undos or ()):
                undo()
        action.finished, action.outcome = clock.now, turn.outcome
        for follower in self._scripts:
            if event.name and follower.event.after == event.name:
                self._begin(follower, repeats=repeats)
