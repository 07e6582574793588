"""Plays a scenario: to its end, or with pauses and forks."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Self

import simpy

from ksim import bootstrap, forking
from ksim.api.errors import InputError, SimulationError
from ksim.api.kubernetes.annotations import noting_annotations
from ksim.api.notes import Notes
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.api.values.units import parse_duration
from ksim.cluster.cluster import Cluster
from ksim.engine.clock import rounded
from ksim.inputs import derive
from ksim.results import Result
from ksim.results.expect import last_moment
from ksim.scheduler import PluginSource
from ksim.wiring import Components
from ksim.world.events.checks import EventChecker

Progress = Callable[[float, float | None], object]

_EVENTS_PER_STRIDE = 2000
_PATIENCE = 86_400.0


class Simulation:
    """One run of a scenario. It can be paused, looked at, forked and resumed."""

    _always_tick = False
    """For the tests that show that a sleeping loop misses nothing."""

    def __init__(
        self, scenario: Scenario, *, seed: int | None = None, plugins: Iterable[PluginSource] = ()
    ) -> None:
        seed = scenario.spec.seed if seed is None else _checked_seed(seed)
        self._duration = scenario.spec.end
        self._cluster = cluster = Cluster(scenario, seed, bootstrap.epoch_of(scenario))
        self._over = False
        self._retries_end, self._before_retries = 0.0, -1
        """The end of the latest round of retries, and the progress before it. A pause keeps both."""
        self._annotations_read: set[str] = set()
        self._playing = False
        with _rare_collections(), noting_annotations(self._annotations_read):
            self._parts = Components(cluster, plugins, self._always_tick)

    @property
    def env(self) -> simpy.Environment:
        """The SimPy environment. Processes added to it do not keep a run without `duration` going."""
        return self._cluster.clock

    def run(self, until: str | float | None = None, *, progress: Progress | None = None) -> None:
        """Play to the end, or pause once the instant `until` has settled.

        `progress(now, end)` is called now and then. `end` is None when it is not known.
        """
        end = self._end_of(until)
        self._playing = True
        try:
            with _rare_collections(), noting_annotations(self._annotations_read):
                if self._duration is None:
                    self._play_until_quiet(math.inf if end is None else end, progress)
                if end is not None:
                    self._play(end, progress)
        finally:
            self._playing = False
        self._over = end == self._duration
        if self._cluster.scenario.strict and (unplayed := self._never_played()):
            raise InputError(unplayed[0])

    def do(self, event: Mapping[str, object]) -> None:
        """Play a Scenario event in this instant, such as `{"do": "fail", "nodes": "web-0"}`.

        It joins the Scenario with this time as its `at`, so that a saved result holds it too.
        """
        cluster, before = self._cluster, self._cluster.scenario
        if timing := [key for key in ("at", "every", "after") if key in event]:
            raise InputError(f"do: the event is played now, so it takes no `{timing[0]}`. Remove it.")
        timed = {**event, "at": self.env.now}
        scenario = derive(before, EMPTY_SCENARIO | {"events": [timed]})
        if len(scenario.spec.events) == len(before.spec.events):
            raise InputError(f"do: there is already an event named {event['name']!r}. Rename this one.")
        cluster.scenario = scenario
        try:
            EventChecker(cluster, self._parts.cloud).check(len(before.spec.events))
        except InputError:
            cluster.scenario = before
            raise
        for watch in cluster.on.input_grew:
            watch()
        self._over, self._before_retries = False, -1
        self._parts.player.add(scenario.spec.events[-1])

    def fork(self) -> Self:
        """Return an independent copy at this instant. What is done to one never reaches the other."""
        return next(self._forks())

    def _forks(self) -> Iterator[Self]:
        """Yield copies of the instant at which the first is asked for. The state is written only once."""
        shared: list[object] = []
        with _rare_collections():
            data = forking.dumps(self._state(), shared)
        while True:
            yield self._made_from(data, shared)

    def _made_from(self, data: bytes, shared: list[object]) -> Self:
        copy = object.__new__(type(self))
        with _rare_collections():
            vars(copy).update(forking.loads(data, shared))
        return copy

    def __getstate__(self) -> bytes:
        with _rare_collections():
            return forking.dumps(self._state())

    def __setstate__(self, data: bytes) -> None:
        with _rare_collections():
            vars(self).update(forking.loads(data))

    def _state(self) -> dict[str, object]:
        if self._playing:
            raise SimulationError(
                "A simulation cannot be copied while it plays. Pause it with `run(until=...)`."
            )
        return vars(self)

    def result(self) -> Result:
        """Return all that has happened so far. It is marked as partial before the run has ended."""
        with _rare_collections():
            return self._parts.recorder.result(
                self._parts.cloud,
                partial=not self._over,
                plugins=self._parts.scheduler.fingerprints,
                unplayed=self._never_played(),
                annotations=frozenset(self._annotations_read),
            )

    def _never_played(self) -> tuple[str, ...]:
        """These are not the cluster's warnings, since a run that has ended can be played on."""
        notes, spec = Notes(), self._cluster.scenario.spec
        if self._over:
            advice = f"{'Set' if spec.duration is None else 'Raise'} `duration` to run for longer."
            for matter, subject in self._parts.unplayed.matters():
                notes.warn(matter, subject, advice)
            for policy in self._parts.scheduler.cycle.diagnoser.idle_policies():
                notes.warn(
                    "A preemption policy was never called, as no waiting pod could make room by evicting "
                    "pods of lower priority",
                    policy,
                    "Give the jobs PriorityClasses, or use `scheduler.jobPolicy`, which needs none.",
                )
            if last_moment(spec) > self.env.now:
                notes.warn("The window of an expectation goes past the end of the run.", advice=advice)
        return notes.warnings

    def _end_of(self, until: str | float | None) -> float | None:
        if until is not None:
            try:
                end = rounded(parse_duration(until))
            except ValueError as error:
                raise InputError(f"until: {error}") from None
            if end < self.env.now:
                raise InputError(f"until: {until} has passed. The clock is at {self.env.now:g}s.")
            return end if self._duration is None else min(end, self._duration)
        return self._duration

    def _play(self, end: float, progress: Progress | None) -> None:
        clock = self._cluster.clock
        while not clock.play(end, _EVENTS_PER_STRIDE, stop_when_quiet=False):
            if progress:
                progress(clock.now, self._duration)
        clock.skip_to(end)

    def _play_until_quiet(self, pause: float, progress: Progress | None) -> None:
        cluster, clock = self._cluster, self._cluster.clock
        while clock.now <= clock.horizon + _PATIENCE or pause < math.inf:
            if progress:
                progress(clock.now, None)
            if self._retries_end > pause:
                return
            if self._retries_end > clock.now:
                self._play(self._retries_end, progress)
            if not clock.play(pause, _EVENTS_PER_STRIDE, stop_when_quiet=True):
                continue
            retry = None if clock.foreground else clock.last_retry()
            if retry is None or cluster.progress == self._before_retries:
                return
            self._retries_end, self._before_retries = retry, cluster.progress
        self._play(clock.now, progress)
        cluster.warn(
            f"The run was stopped at {clock.now:.0f}s: over a day after its last event and finite work, "
            "the cluster was still not quiet. Set `duration` to say how long to run."
        )


def _checked_seed(seed: object) -> int:
    """Draws go by how a seed is written, so NumPy's integers become Python's."""
    if not isinstance(seed, Integral) or isinstance(seed, bool) or not 0 <= int(seed) < 2**63:
        raise InputError(f"seed: got {seed!r}. Write a whole number from 0 to 2**63 - 1.")
    return int(seed)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Pods hold no reference cycles, so Python's collector would only scan the live ones again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(2_000_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def run(scenario: Scenario, *, seed: int | None = None, plugins: Iterable[PluginSource] = ()) -> Result:
    """Play a scenario to its end."""
    simulation = Simulation(scenario, seed=seed, plugins=plugins)
    simulation.run()
    return simulation.result()
