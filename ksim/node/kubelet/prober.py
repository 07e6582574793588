"""When a container's probes next change anything. Of their ticks, only those that count are looked at."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from ksim.api.kubernetes.pod import Probe
from ksim.cluster.size import Probes
from ksim.engine.clock import rounded
from ksim.engine.grid import next_tick

_MOMENT = 1e-6


class Silence(NamedTuple):
    """A time in which a program does not answer."""

    start: float
    end: float
    hangs: bool
    """Whether a probe waits for its timeout. One that finds no listener fails at once."""


class Failure(NamedTuple):
    """A probe gives up on its container."""

    time: float
    kind: str
    probe: Probe


class Results(NamedTuple):
    """What the probes find over one run of a container."""

    started: float
    """When the start-up probe passes."""
    readiness: Sequence[float]
    """When it turns Ready, then not, and so on."""
    failure: Failure | None


def run_probes(
    probes: Probes, began: float, pod_began: float, silences: Sequence[Silence], up: float | None
) -> Results:
    """`began` is the container's start. `up` is when it is Ready, if that is known without its probes."""
    started, failure = began if up is None else up, None
    if up is None and (probe := probes.startup):
        first = _first_tick(probe, pod_began, began + probe.initial_delay_seconds + _MOMENT)
        started, passed = next(_changes(probe, first, silences, None), (inf, True))
        if not passed:
            return Results(inf, (), Failure(started, "startup", probe))
    if started == inf:
        return Results(inf, (), None)
    if (probe := probes.liveness) and silences and silences[-1].end > started:
        first = _first_tick(probe, pod_began, max(began + probe.initial_delay_seconds, started) + _MOMENT)
        failure = next(
            (Failure(time, "liveness", probe) for time, _ in _changes(probe, first, silences, True)), None
        )
    readiness = [started] if up is not None or probes.readiness is None else []
    if probe := probes.readiness:
        # The kubelet probes at once when it finds a container started, and counts the period from then.
        first = _first_tick(probe, started, began + probe.initial_delay_seconds if up is None else up)
        readiness += [time for time, _ in _changes(probe, first, silences, up is not None)]
    return Results(started, readiness, failure)


def _first_tick(probe: Probe, origin: float, earliest: float) -> float:
    return next_tick(max(earliest, origin), probe.period_seconds, origin)


def _changes(
    probe: Probe, first: float, silences: Sequence[Silence], passing: bool | None
) -> Iterator[tuple[float, bool]]:
    """Yield each time at which enough results in a row overturn the probe's verdict, and the new verdict."""
    tick, last, run = first, None, 0
    while tick < inf:
        silence = next((silence for silence in silences if tick < silence.end), None)
        answers = silence is None or tick < silence.start
        done = tick + probe.timeout_seconds if silence and silence.hangs and not answers else tick
        last, run = answers, run + 1 if answers is last else 1
        if answers is not passing and run >= (
            probe.success_threshold if answers else probe.failure_threshold
        ):
            passing = answers
            yield rounded(done), answers
        if answers is not passing:
            tick = max(tick + probe.period_seconds, done)
        elif silence is None or (until := silence.start if answers else silence.end) == inf:
            return
        else:
            tick = next_tick(max(until, done), probe.period_seconds, first)
