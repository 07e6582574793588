"""The environment."""

import copy
from collections.abc import Iterable
from contextlib import suppress
from operator import call
from typing import Any, Literal, Self, SupportsInt, get_args

import gymnasium
import numpy as np
from numpy.typing import NDArray

from ksim.api.errors import InputError
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.units import parse_duration
from ksim.engine.clock import Clock, Phase, Waker
from ksim.gym.agents import Agent, AgentChoosesJobs, AgentChoosesVictims
from ksim.gym.observation import Observation, blank, space_of
from ksim.gym.penalty import Objective, Penalty
from ksim.inputs import derive, load
from ksim.inputs.loader import Input
from ksim.results import Result
from ksim.scheduler import PluginSource
from ksim.simulation import Simulation

Info = dict[str, Any]

_AGENTS: dict[str, type[Agent]] = {"job": AgentChoosesJobs, "victims": AgentChoosesVictims}
_STARTS_KEPT = 1024


class _Pause(BaseException):
    """Unwinds `Simulation.run` between two events, which leaves it ready to go on."""


class _Episode(Simulation):
    """A run that pauses whenever its agent has a question."""

    def __init__(
        self, scenario: Scenario, seed: int, plugins: list[PluginSource], objective: Objective
    ) -> None:
        super().__init__(scenario, seed=seed, plugins=plugins)
        dispatcher = self._parts.scheduler.jobs
        assert dispatcher is not None
        assert isinstance(dispatcher.policy, Agent)
        self._dispatcher, self.agent = dispatcher, dispatcher.policy
        self.agent.pause = _Brake(self._cluster.clock, self.agent).pull
        self.penalty = Penalty(self._cluster, objective)
        if warm_up := self.agent.args.warm_up:
            self._cluster.clock.at(warm_up, call, dispatcher.decide, Phase.SCHEDULER)

    def play_on(self, answer: int | None) -> None:
        if answer is not None:
            self.agent.answer = answer
            self._cluster.clock.soon(self._dispatcher.decide, Phase.SCHEDULER)
        with suppress(_Pause):
            self.run()


class _Brake:
    """Pauses a run once an instant has settled, if the question still stands."""

    def __init__(self, clock: Clock, agent: Agent) -> None:
        self._agent = agent
        self.pull = Waker(clock, Phase.SAMPLING, self._stop, agent.__repr__).wake

    def _stop(self) -> None:
        if self._agent.question is not None:
            raise _Pause


class JobEnv(gymnasium.Env[Observation, SupportsInt]):
    """An episode is a run of the scenario. Action `i` chooses the job in slot `i`, and the last one waits."""

    def __init__(
        self,
        scenario: Scenario | Input,
        *,
        choose: Literal["job", "victims"] = "job",
        objective: Objective = "completion_seconds",
        slots: int = 32,
        seeds: int | Iterable[int] = 100,
        warm_up: str | float = 0,
        plugins: Iterable[PluginSource] = (),
    ) -> None:
        for name, given, known in (
            ("choose", choose, _AGENTS),
            ("objective", objective, get_args(Objective)),
        ):
            if given not in known:
                raise InputError(f"{name}: got {given!r}. Write one of: {', '.join(known)}.")
        self._seeds = list(range(seeds) if isinstance(seeds, int) else seeds)
        if slots < 1 or not self._seeds:
            raise InputError(f"{'slots' if self._seeds else 'seeds'}: give at least one.")
        try:
            args = {"slots": slots, "warmUp": parse_duration(warm_up)}
        except ValueError as error:
            raise InputError(f"warm_up: {error}") from None
        agent, loaded = _AGENTS[choose], scenario if isinstance(scenario, Scenario) else load(scenario)
        self._scenario = derive(loaded, set={"scheduler.jobPolicy": {"name": agent.__name__, "args": args}})
        self._plugins, self._objective, self._slots = [*plugins, agent], objective, slots
        self._starts: dict[int, _Episode] = {}
        """By seed, the run at its first question."""
        self._episode: _Episode | None = None
        self._paid = 0.0
        self.action_space = gymnasium.spaces.Discrete(slots + 1)
        self.observation_space = space_of(slots)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """Fork the run of one of `seeds`, or that of `options["seed"]`, at its first choice."""
        super().reset(seed=seed)
        run_seed = (options or {}).get("seed", self._seeds[self.np_random.integers(len(self._seeds))])
        if (start := self._starts.get(run_seed)) is None:
            start = _Episode(self._scenario, run_seed, self._plugins, self._objective)
            start.play_on(None)
            if len(self._starts) < _STARTS_KEPT:
                self._starts[run_seed] = start
        self._episode, self._paid = start.fork(), 0.0
        return self._observe()

    def step(self, action: SupportsInt) -> tuple[Observation, float, bool, bool, Info]:
        """A masked action counts as waiting, or if that is masked too, as the first that is allowed."""
        episode, answer = self._running, int(action)
        if not 0 <= answer <= self._slots:
            raise InputError(f"action: got {answer}. Give a number from 0 to {self._slots}.")
        if question := episode.agent.question:
            if answer >= len(question.jobs) or not question.allowed[answer]:
                answer = self._slots if question.may_wait else int(question.allowed.argmax())
            episode.play_on(answer)
        before, self._paid = self._paid, episode.penalty.total
        over = episode.agent.question is None
        cut_off = over and self._scenario.spec.end is not None
        observation, info = self._observe()
        return observation, before - self._paid, over and not cut_off, cut_off, info

    def action_masks(self) -> NDArray[np.bool_]:
        """Return which actions are allowed, under the name that sb3-contrib looks for."""
        question, mask = self._running.agent.question, np.zeros(self._slots + 1, np.bool_)
        mask[-1] = question is None or question.may_wait
        if question is not None:
            mask[: len(question.jobs)] = question.allowed
        return mask

    def fork(self) -> Self:
        """Return an independent copy in mid-episode, to look ahead with."""
        other = copy.copy(self)
        other._episode, other.np_random = self._running.fork(), copy.deepcopy(self.np_random)
        return other

    def result(self) -> Result:
        """Return the episode so far, with the tables and metrics of any other run."""
        return self._running.result()

    @property
    def _running(self) -> _Episode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("There is no episode yet. Call reset() first.")
        return self._episode

    def _observe(self) -> tuple[Observation, Info]:
        episode = self._running
        question = episode.agent.question
        mask = self.action_masks().view(np.int8)
        seen = (question.observation if question else blank(self._slots)) | {"action_mask": mask}
        names = [job.name for job in question.jobs] if question else []
        return seen, {"time": episode.env.now, "jobs": names, "action_mask": mask}
