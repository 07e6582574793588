"""One playing of an event: what its verb is handed."""

from collections.abc import Callable
from dataclasses import dataclass

from ksim.api.scenario.events import Event
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action
from ksim.engine.clock import Clock
from ksim.world.events.overrides import Undos


@dataclass(slots=True, eq=False)
class Occurrence:
    """An event with `every` or `after` may occur many times, and several occurrences may overlap."""

    cluster: Cluster
    index: int
    """Of the event, in the Scenario."""
    event: Event
    draw_key: tuple[object, ...]
    """Names its random draws."""
    repeats: bool
    """The event has `every`, or comes `after` one that has."""
    action: Action
    lasts: float | None
    """What was drawn for the event's `for`, if it has one."""
    undos: Undos | None
    """None if the event has no `for`."""
    on_done: Callable[["Occurrence"], object]
    outcome: str = "done"

    @property
    def clock(self) -> Clock:
        return self.cluster.clock

    def done(self) -> None:
        """A verb that takes time says so when it has finished."""
        self.on_done(self)

    def expect(self, seconds: float = 0.0) -> None:
        """Note progress, which keeps a run without `duration` from being taken for a loop."""
        if not self.repeats:
            self.clock.expect(self.clock.now + seconds)

    def skip(self, why: str) -> None:
        """It found nothing to act on. A repeat may well not, but for a one-off that is worth a warning."""
        self.outcome, self.action.blocker = "skipped", why
        if not self.repeats:
            self.warn(f"at {self.clock.now:g}s {why}, so `{self.event.do}` did nothing.")

    def refuse(self, why: str) -> None:
        """The API server or kubectl turned down a part of it. The rest goes on."""
        self.outcome, self.action.blocker = "refused", "\n".join(filter(None, [self.action.blocker, why]))

    def warn(self, message: str) -> None:
        self.cluster.warn(f"{self.cluster.scenario.locate(('events', self.index))}: {message}")
