"""The numbers that behaviours give: fixed, drawn for each job, or changing with time."""

from array import array
from dataclasses import dataclass, field
from enum import Enum
from math import inf

from ksim.api.values.curves import Curve
from ksim.api.values.distributions import Distribution
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import TopOwner
from ksim.engine.draws import Stream
from ksim.engine.history import History


@dataclass(frozen=True, slots=True)
class Value:
    """A behaviour's number: `fixed`, unless it has `draws`."""

    fixed: float = 0.0
    draws: Stream | None = None

    def at(self, index: int) -> float:
        """Return it for the job or pod of this number."""
        return self.fixed if self.draws is None else self.draws.at(index)


class Draws:
    """Keeps one stream for each owner and field, which all its revisions share."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._streams: dict[object, Stream] = {}

    def value(self, distribution: Distribution, name: str, top: TopOwner, *more: object) -> Value:
        if distribution.constant is not None:
            return Value(distribution.constant)
        key = (name, top.namespace, top.label, *more)
        if (key, distribution) not in self._streams:
            self._streams[key, distribution] = self._cluster.stream(*key, quantile=distribution.quantile)
        return Value(draws=self._streams[key, distribution])


class Origin(Enum):
    """What a curve's time counts from."""

    RUN = "the start of the simulation"
    CONTAINER = "the container's latest start"
    VOLUME = "the container's first start, since a volume outlives restarts"


@dataclass(slots=True, eq=False)
class UseCurve:
    """How the use of a resource changes with time. Many containers share one, each with its own factor."""

    resource: str
    curve: Curve
    origin: Origin
    _read_at: float = field(default=-1.0, init=False)
    _reading: tuple[float, float, float] = field(default=(0.0, 0.0, inf), init=False)

    def at(self, time: float) -> tuple[float, float, float]:
        """Return its value, its slope and its next breakpoint. Containers mostly ask for the same time."""
        if time != self._read_at:
            self._read_at, self._reading = time, self.curve.piece_at(time)
        return self._reading


class Load(UseCurve):
    """The CPU wanted of a whole owner: `amount` times the curve. It reads as the part of one Ready pod."""

    __slots__ = ("amount", "backends", "changes", "counts", "since")

    def __init__(self, resource: str, curve: Curve, amount: float, since: float) -> None:
        super().__init__(resource, curve, Origin.RUN)
        self.amount, self.since = amount, since
        self.backends = 0
        """How many pods share it now."""
        self.changes, self.counts = History(array("d", [since])), History(array("d", [0]))
        """The history of `backends`."""

    def at(self, time: float) -> tuple[float, float, float]:
        if time != self._read_at:
            value, slope, until = self.curve.piece_at(time)
            pods = self.backends or inf
            self._read_at, self._reading = time, (value / pods, slope / pods, until)
        return self._reading

    def add_backends(self, change: int, now: float) -> None:
        self.backends += change
        self._read_at = -1.0
        self.changes.recent.append(now)
        self.counts.recent.append(self.backends)
