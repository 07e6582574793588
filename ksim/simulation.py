"""Wires the components onto one SimPy environment, and plays it."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import simpy

from ksim.api.errors import InputError
from ksim.api.loaded import Scenario
from ksim.api.units import parse_duration
from ksim.autoscaler import ClusterAutoscaler
from ksim.cluster import bootstrap
from ksim.cluster.clock import rounded
from ksim.cluster.cluster import Cluster
from ksim.controllers import start_controllers
from ksim.inputs import derive
from ksim.kubelet import Kubelets
from ksim.programs import Programs
from ksim.results import Recorder, Result
from ksim.scheduler import PluginSource, Scheduler
from ksim.scheduler.explain import Explainer
from ksim.scheduler.kernel import Kernel
from ksim.world import EventChecker, PoolCloud, start_world

Progress = Callable[[float, float | None], object]

_EVENTS_PER_STRIDE = 2000
_PATIENCE = 86_400.0


class Simulation:
    """One run of a scenario. It can be paused, looked at and resumed."""

    _always_tick = False
    """For the tests that show that a sleeping loop misses nothing."""

    def __init__(
        self, scenario: Scenario, *, seed: int | None = None, plugins: Iterable[PluginSource] = ()
    ) -> None:
        seed = scenario.spec.seed if seed is None else seed
        self._duration = scenario.spec.duration
        self._cluster = cluster = Cluster(scenario, seed, bootstrap.epoch_of(scenario))
        self._over = False
        self._retries_end, self._before_retries = 0.0, -1
        """The end of the latest round of retries, and the progress before it. A pause keeps both."""
        with _rare_collections():
            programs = Programs(cluster)
            self._meter = Kubelets(cluster, programs).meter
            self._recorder = Recorder(cluster, self._meter)
            start_controllers(cluster, self._meter, always_tick=self._always_tick)
            self._scheduler = Scheduler(cluster, plugins, programs)
            self._explainer = Explainer(self._scheduler, self._meter)
            cluster.on.stuck.append(self._explainer.stuck)
            cloud = PoolCloud(cluster)
            ClusterAutoscaler(cluster, self._scheduler, cloud, always_tick=self._always_tick)
            bootstrap.add_nodes(cluster, cloud.adopt)
            cloud.populate()
            bootstrap.add_objects(cluster)
            self._cloud, self._player = cloud, start_world(cluster, cloud)
        if self._duration is None:
            Kernel.expect(sum(one.count or 0 for one in scenario.spec.arrivals), len(cluster.nodes))

    @property
    def env(self) -> simpy.Environment:
        """The SimPy environment. Processes added to it do not keep a run without `duration` going."""
        return self._cluster.clock

    def run(self, until: str | float | None = None, *, progress: Progress | None = None) -> None:
        """Play to the end, or pause once the instant `until` has settled.

        `progress(now, end)` is called now and then. `end` is None when it is not known.
        """
        end = self._end_of(until)
        with _rare_collections():
            if self._duration is None:
                self._play_until_quiet(math.inf if end is None else end, progress)
            if end is not None:
                self._play(end, progress)
        self._over = end == self._duration

    def do(self, event: Mapping[str, object]) -> None:
        """Play a Scenario event in this instant, such as `{"do": "fail", "nodes": "web-0"}`.

        It joins the Scenario with this time as its `at`, so that a saved result holds it too.
        """
        cluster, before = self._cluster, self._cluster.scenario
        if timing := [key for key in ("at", "every", "after") if key in event]:
            raise InputError(f"do: the event is played now, so it takes no `{timing[0]}`. Remove it.")
        timed = {**event, "at": self.env.now}
        scenario = derive(before, {"apiVersion": "ksim/v1", "kind": "Scenario", "events": [timed]})
        if len(scenario.spec.events) == len(before.spec.events):
            raise InputError(f"do: there is already an event named {event['name']!r}. Rename this one.")
        cluster.scenario = scenario
        try:
            EventChecker(cluster, self._cloud).check(len(before.spec.events))
        except InputError:
            cluster.scenario = before
            raise
        for watch in cluster.on.input_grew:
            watch()
        self._over, self._before_retries = False, -1
        self._player.add(scenario.spec.events[-1])

    def result(self) -> Result:
        """Return all that has happened so far. It is marked as partial before the run has ended."""
        with _rare_collections():
            return self._recorder.result(partial=not self._over, plugins=self._scheduler.fingerprints)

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
