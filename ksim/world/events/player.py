"""Plays the Scenario's events, each when its `at`, `every` or `after` says."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ksim.api.scenario.events import Event, Verb
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action
from ksim.engine.clock import Hold, Phase
from ksim.engine.draws import Stream
from ksim.world.cloud.pools import PoolCloud
from ksim.world.events.maintenance import Maintenance
from ksim.world.events.node_verbs import NodeVerbs
from ksim.world.events.object_verbs import ObjectVerbs
from ksim.world.events.occurrence import Occurrence
from ksim.world.events.overrides import Overrides, Undos
from ksim.world.events.pod_verbs import PodVerbs


@dataclass(slots=True, eq=False)
class _Schedule:
    """When one event occurs, and how often it has."""

    index: int
    event: Event
    key: object
    """Names its draws: its name, or else its place among the unnamed events of its verb."""
    gaps: Stream | None
    spans: Stream | None
    played: int = 0


class Player:
    """To add a verb, list its method here. It is handed an `Occurrence`."""

    def __init__(self, cluster: Cluster, cloud: PoolCloud) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        overrides = Overrides()
        self._nodes = nodes = NodeVerbs(cluster, cloud, overrides)
        objects, maintenance = (
            ObjectVerbs(cluster, cloud, overrides, nodes),
            Maintenance(cluster, cloud, nodes),
        )
        pods = PodVerbs(cluster, overrides)
        self._verbs: dict[Verb, Callable[[Occurrence], None]] = {
            "fail": nodes.fail,
            "partition": nodes.partition,
            "recover": nodes.recover,
            "cordon": nodes.cordon,
            "uncordon": nodes.uncordon,
            "add": nodes.add,
            "stockout": nodes.stockout,
            "taint": nodes.taint,
            "untaint": nodes.untaint,
            "label": nodes.label,
            "apply": objects.apply,
            "delete": objects.delete,
            "scale": objects.scale,
            "restart": objects.restart,
            "promote": objects.promote,
            "shutdown": nodes.shutdown,
            "unresponsive": pods.unresponsive,
            "resize": pods.resize,
        }
        self._slow_verbs: dict[Verb, Callable[[Occurrence], None]] = {
            "drain": maintenance.drain,
            "remove": maintenance.remove,
        }
        """These take time, and call `Occurrence.done` themselves."""
        self._schedules: list[_Schedule] = []
        self._unnamed: Counter[Verb] = Counter()
        for event in cluster.scenario.spec.events:
            self._add(event)

    def _add(self, event: Event) -> _Schedule:
        self._unnamed[event.do] += not event.name
        key = event.name or (event.do, self._unnamed[event.do])
        gaps, spans = (
            self._cluster.stream("events", key, field, quantile=drawn.quantile) if drawn else None
            for field, drawn in (("every", event.every), ("for", event.for_))
        )
        self._schedules.append(_Schedule(len(self._schedules), event, key, gaps, spans))
        return self._schedules[-1]

    def add(self, event: Event) -> None:
        """Take on an event that has joined the Scenario in mid-run."""
        self._arm(self._add(event))

    def start(self) -> None:
        for node in self._cluster.nodes.values():
            self._nodes.fail_if_not_ready(node)
        for schedule in self._schedules:
            self._arm(schedule)

    def unplayed(self) -> Iterator[tuple[str, str]]:
        """Yield what has not happened, each with the event that it is about."""
        for schedule in self._schedules:
            if not schedule.played:
                where = self._cluster.scenario.locate(("events", schedule.index))
                why = ", as the one that it comes `after` had not finished" if schedule.event.after else ""
                yield f"The run ended before an event played{why}", f"`{schedule.event.do}` ({where})"

    def _arm(self, schedule: _Schedule) -> None:
        if schedule.event.at is not None:
            self._clock.expect(schedule.event.at)
            self._clock.at(schedule.event.at, self._begin, schedule)
        self._await_repeat(schedule)

    def _await_repeat(self, schedule: _Schedule) -> None:
        if schedule.gaps is not None:
            self._clock.at(
                self._clock.now + schedule.gaps.next(), self._repeat, schedule, hold=Hold.BACKGROUND
            )

    def _repeat(self, schedule: _Schedule) -> None:
        self._await_repeat(schedule)
        self._begin(schedule, repeats=True)

    def _begin(self, schedule: _Schedule, *, repeats: bool = False) -> None:
        self._clock.soon(partial(self._play, schedule, repeats), Phase.FIRST)

    def _play(self, schedule: _Schedule, repeats: bool) -> None:
        event, draw_key = schedule.event, (schedule.key, schedule.played)
        schedule.played += 1
        action = Action(event.name or None, event.do, self._clock.now)
        lasts = None if schedule.spans is None else schedule.spans.next()
        undos: Undos | None = None if lasts is None else []
        occurrence = Occurrence(
            self._cluster, schedule.index, event, draw_key, repeats, action, lasts, undos, self._await_end
        )
        for watch in self._cluster.on.action:
            watch(action)
        if event.do in self._slow_verbs:
            self._slow_verbs[event.do](occurrence)
        else:
            self._verbs[event.do](occurrence)
            occurrence.done()

    def _await_end(self, occurrence: Occurrence) -> None:
        if occurrence.lasts is None:
            self._end(occurrence)
        else:
            occurrence.expect(occurrence.lasts)
            # Repeats never end, so their undoing holds the run only while it lets something move.
            hold = Hold.RETRY if occurrence.repeats else Hold.FOREGROUND
            self._clock.at(self._clock.now + occurrence.lasts, self._end, occurrence, hold=hold)

    def _end(self, occurrence: Occurrence) -> None:
        for undo in reversed(occurrence.undos or ()):
            undo()
        occurrence.action.finished, occurrence.action.outcome = self._clock.now, occurrence.outcome
        for follower in self._schedules:
            if occurrence.event.name and follower.event.after == occurrence.event.name:
                self._begin(follower, repeats=occurrence.repeats)
