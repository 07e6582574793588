"""Finds the least, or greatest, value at which a scenario's `expect` holds."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from ksim.api.errors import InputError, SimulationError
from ksim.api.phrases import counted
from ksim.api.scenario.loaded import Scenario
from ksim.results.expect import Verdict, describe
from ksim.scheduler import PluginSource
from ksim.studies.display import Sheet, View
from ksim.studies.grid import Seeds, Value, case_of, seeds_of, split_unit
from ksim.studies.plugins import Plugins
from ksim.studies.runner import Runner, StudyFolder
from ksim.studies.study import Run, Sweep, all_passed
from ksim.studies.workers import open_workers

Bound = int | float | str


@dataclass(frozen=True)
class _Scale:
    """The values from one bound to the other, in steps of the last digit written."""

    low: Decimal
    step: Decimal
    unit: str
    count: int

    @classmethod
    def of(cls, path: str, low: Bound, high: Bound) -> "_Scale":
        first, last = (split_unit(str(bound)) for bound in (low, high))
        if first is None or last is None or first[1] != last[1]:
            raise InputError(
                f"vary: {path}: {low}..{high} is not a range. "
                "Write two numbers in the same unit, such as 1..50, 0.5..4.0 or 100m..2000m."
            )
        start, stop = first[0], last[0]
        if start > stop:
            raise InputError(f"vary: {path}: {low} is above {high}. Swap them.")
        step = Decimal(10) ** -max(len(str(bound).partition(".")[2]) for bound in (start, stop))
        return cls(start, step, first[1], int((stop - start) / step) + 1)

    def __getitem__(self, index: int) -> Bound:
        number = self.low + index * self.step
        if self.unit:
            return f"{number:f}{self.unit}"
        return int(number) if self.step == 1 else float(number)


@dataclass(frozen=True, repr=False)
class Sizing:
    """Get one from `ksim.size`."""

    path: str
    greatest: bool
    value: Bound | None
    """The answer, or None if `expect` holds at no value that was tried."""
    beyond: Bound | None
    """The next value, at which it breaks. None if the answer is the end of the range."""
    evidence: Sweep
    """Every run that was tried, by rising value."""

    def to_dict(self) -> dict[str, object]:
        """As `ksim size --json` prints it."""
        evidence = [
            {
                "value": runs[0].values[self.path],
                "passed": all_passed(runs),
                "runs": [
                    {key: dict(run.summary)[key] for key in ("seed", "passed", "expectations")}
                    for run in runs
                ],
            }
            for runs in self.evidence.cases.values()
        ]
        head = {"path": self.path, "greatest": self.greatest, "value": self.value, "beyond": self.beyond}
        return {**head, "evidence": evidence, "warnings": self.evidence.warnings}

    def _view(self) -> View:
        rows = [self._row(runs) for runs in self.evidence.cases.values()]
        sheet = Sheet("Values tried", (self.path, "Holds for", "", "At worst"), rows, words=(2, 3))
        return View(self._answer(), [sheet], self.evidence.warnings)

    def _answer(self) -> list[str]:
        cases = list(self.evidence.cases.values())
        most, other = ("greatest", "least") if self.greatest else ("least", "greatest")
        seeds = f"all {len(cases[0])} seeds" if len(cases[0]) > 1 else "the one seed tried"
        if self.value is None:
            safe, risky = (cases[0], cases[-1]) if self.greatest else (cases[-1], cases[0])
            hint = (
                f"It holds at {risky[0].case}: ask for the {other} value."
                if all_passed(risky)
                else "Widen the range."
            )
            return [f"There is no answer: `expect` breaks even at {safe[0].case}. {hint}"]
        answer = f"The {most} {self.path} at which `expect` holds for {seeds} is {self.value}."
        if self.beyond is None:
            return [answer, "That is the end of the range, so the true answer may lie beyond it."]
        return [answer, f"At {self.beyond} it breaks."]

    def _row(self, runs: list[Run]) -> tuple[str, ...]:
        value = runs[0].values[self.path]
        held = sum(run.summary["passed"] for run in runs)
        verdicts = [(run.seed, verdict) for run in runs for verdict in run.summary["expectations"]]
        seed, verdict = min(verdicts, key=lambda pair: (pair[1]["passed"], _slack(pair[1])))
        mark = "answer" if value == self.value else ""
        return (
            str(value),
            f"{held} of {counted(len(runs), 'seed')}",
            mark,
            f"seed {seed}: {describe(verdict)}",
        )

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


def size(
    scenario: Scenario,
    *,
    vary: Mapping[str, tuple[Bound, Bound]],
    greatest: bool = False,
    seeds: Seeds = 1,
    plugins: Iterable[PluginSource] = (),
    jobs: int | None = None,
    cluster: str | None = None,
) -> Sizing:
    """Find the least value at which `expect` holds for every seed. It must hold on one side of it only.

    `vary` gives one path and its bounds: `{"nodePools.general.count": (1, 50)}`. The rest is as for `sweep`.
    """
    path, scale = _range(vary)
    if not scenario.spec.expect:
        raise InputError("The Scenario has no `expect`, so every value would do. Add what must hold.")
    seeds, held = seeds_of(scenario, seeds), Plugins(plugins)
    tried: dict[int, Sweep] = {}

    def index_of(rank: int) -> int:
        return scale.count - 1 - rank if greatest else rank

    with open_workers(jobs, cluster) as workers:
        runner = Runner(StudyFolder(None), workers, held)
        ends = [{path: scale[end]} for end in (0, scale.count - 1)]
        runner.check(runner.plan([case_of(scenario, point, point) for point in ends], seeds))

        def holds(rank: int) -> bool:
            if (index := index_of(rank)) not in tried:
                tried[index] = _try(runner, scenario, {path: scale[index]}, seeds)
            return all_passed(tried[index].runs)

        # Bisection tries both the answer and the value before it.
        rank = bisect_left(range(scale.count), True, key=holds)
        if rank == scale.count:
            holds(0)  # If it holds at this end, the question was asked the wrong way round.
    value, beyond = (scale[index_of(at)] if 0 <= at < scale.count > rank else None for at in (rank, rank - 1))
    return Sizing(
        path, greatest, value, beyond, Sweep(run for index in sorted(tried) for run in tried[index].runs)
    )


def _range(vary: Mapping[str, tuple[Bound, Bound]]) -> tuple[str, _Scale]:
    match list(vary.items()):
        case [(path, (low, high))]:
            return path, _Scale.of(path, low, high)
    raise InputError("vary: give one path with its two bounds, such as {'nodePools.general.count': (1, 50)}.")


def _try(runner: Runner, scenario: Scenario, point: Mapping[str, Value], seeds: list[int]) -> Sweep:
    planned = runner.plan([case_of(scenario, point, point)], seeds)
    runner.play(planned, "Trying {}={}".format(*next(iter(point.items()))))
    study = runner.study(planned)
    if study.failures:
        # A crash says nothing of whether `expect` holds, and the search would go the wrong way.
        run = study.failures[0]
        raise SimulationError(f"{run.case}, seed {run.seed}: {run.error}")
    return study


def _slack(verdict: Verdict) -> float:
    """Return how far inside its bounds the value is, as a share of the bound."""
    value, bounds = verdict["value"], ((verdict["min"], 1), (verdict["max"], -1))
    if value is None:
        return -math.inf
    return min(side * (value - bound) / (abs(bound) or 1) for bound, side in bounds if bound is not None)
