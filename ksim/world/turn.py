"""One playing of an event: what its verb is handed."""

from collections.abc import Generator
from dataclasses import dataclass

import simpy

from ksim.api.scenario.events import Event
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action
from ksim.engine.clock import Clock
from ksim.world.layers import Undos

Steps = Generator[simpy.Event, object, None]


@dataclass(slots=True)
class Turn:
    cluster: Cluster
    index: int
    """Of the event, in the Scenario."""
    event: Event
    luck: tuple[object, ...]
    """Names this playing's random draws."""
    repeats: bool
    """The event has `every`, or comes `after` one that has."""
    action: Action
    undos: Undos | None
    """None if the event has no `for`."""
    outcome: str = "done"

    @property
    def clock(self) -> Clock:
        return self.cluster.clock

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
