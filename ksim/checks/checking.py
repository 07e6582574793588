"""`ksim.check`: deals the trials out to workers, and puts together what they found."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ksim.api.errors import InputError, strict_error
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.scenario.behaviors import parse_multiple
from ksim.api.scenario.loaded import Scenario
from ksim.checks import accepting, fixes, folder
from ksim.checks.diffs import diffs
from ksim.checks.findings import TOGETHER, Finding, Owner, merged, new_or_worse, severity
from ksim.checks.judging import Hit
from ksim.checks.setting import Setting, assumption
from ksim.checks.trials import Played, play_load, play_share
from ksim.checks.verdict import Check, Fixes
from ksim.inputs import derive
from ksim.inputs.recipe import recipe_of
from ksim.results.summary import Assumption
from ksim.scheduler import PluginSource
from ksim.studies.plugins import Plugins
from ksim.studies.task import Setup, Task
from ksim.studies.workers import Workers, open_workers, play_all

_USUAL_SEEDS = 3
_LARGE_CLUSTER = 200
_NODES_PER_SHARE = 150


def check(
    scenario: Scenario,
    *,
    base: Scenario | None = None,
    load: str | float | None = None,
    accept: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    seeds: int | None = None,
    plugins: Iterable[PluginSource] = (),
    jobs: int | None = None,
    cluster: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Check:
    """Play the trials, and return what they take down. With `out`, also prove fixes and save all there."""
    if not isinstance(scenario, Scenario) or not isinstance(base, Scenario | None):
        raise InputError("check: give Scenarios, as `ksim.load` returns them.")
    if seeds is None:
        seeds = _USUAL_SEEDS if _size_of(scenario) < _LARGE_CLUSTER else 1
    if not isinstance(seeds, int) or seeds < 1:
        raise InputError(f"seeds: got {seeds!r}. Write 1 or more.")
    files = [accept] if isinstance(accept, str | os.PathLike) else accept
    listed = [acceptance for path in files for acceptance in accepting.read_acceptances(path)]
    acceptances = [*listed, *accepting.annotated_acceptances(scenario)]
    first, factor = scenario.spec.seed, _factor(load)
    with (
        nullcontext() if out is None else folder.reserved(Path(out), recipe_of(scenario).disk.files),
        open_workers(jobs, cluster) as workers,
    ):
        runner = _TrialRunner(workers, Plugins(plugins), range(first, first + seeds), factor)
        played = runner.play(scenario, "Trials")
        if scenario.strict and played.warnings:
            raise strict_error(played.warnings)
        found = shown = merged(hit.finding for hit in played.hits)
        if base is not None:
            known = merged(hit.finding for hit in runner.play(base, "Trials of the base").hits)
            shown = [
                finding
                for finding in new_or_worse(found, known)
                if not _is_bad_luck(finding, seeds, scenario, base)
            ]
        shown = [accepting.with_acceptance(finding, acceptances) for finding in _located(shown, scenario)]
        findings, proved = [finding for finding in shown if not finding.accepted], None
        if out is not None:
            findings, proved = _with_fixes(scenario, findings, played.hits, runner)
        if copied := [
            hit.finding.name for hit in played.hits if any(edit.requests for edit in hit.remedy.edits)
        ]:
            what = "A program that is offered a second replica may run twice at once"
            played.assumed.append(assumption(what, "accept its finding", list(dict.fromkeys(copied))))
        unused = [str(entry.owner) for entry in listed if not any(map(entry.covers, found))]
        answer = Check(
            findings=findings,
            accepted=[finding for finding in shown if finding.accepted],
            in_base=None if base is None else len(found) - len(shown),
            trials=dict(played.counts),
            seeds=list(runner.seeds),
            fixes=proved,
            assumed=played.assumed,
            warnings=[
                *played.warnings,
                *(f"{name} is accepted, but has no such finding." for name in unused),
            ],
        )
        if out is not None:
            folder.save(answer, Path(out))
    return answer


class _TrialRunner:
    """Plays all trials of a scenario. Each task settles the cluster once, and forks it for its share."""

    def __init__(self, workers: Workers, plugins: Plugins, seeds: range, load: float | None) -> None:
        self._workers, self._plugins, self.seeds, self._load = workers, plugins, seeds, load

    def _setup(self, scenario: Scenario, setting: Setting) -> Setup:
        return Setup(derive(replace(scenario, strict=False), setting.layer()), self._plugins)

    def play(self, scenario: Scenario, title: str) -> Played:
        setting, shares = Setting.of(scenario), 1 + _size_of(scenario) // _NODES_PER_SHARE
        setup = self._setup(scenario, setting)
        tasks = [
            Task(setup, seed, play=partial(play_share, setting, share, shares, self._load is None))
            for seed in self.seeds
            for share in range(shares)
        ]
        if self._load is not None:
            loaded = Setting.of(scenario, self._load)
            setup = self._setup(scenario, loaded)
            tasks += [Task(setup, seed, play=partial(play_load, loaded)) for seed in self.seeds]
        parts: list[Played] = play_all(self._workers, title, tasks)
        whole = Played(assumed=list(setting.assumed))
        for number, (task, part) in enumerate(zip(tasks, parts, strict=True)):
            # Every share of a seed has seen it settle.
            whole.hits += [hit for hit in part.hits if hit.finding.trial != "now" or number % shares == 0]
            whole.assumed += part.assumed
            whole.warnings += part.warnings
            if task.seed == self.seeds[0]:
                whole.counts.update(part.counts if number == 0 else part.counts | {"now": 0})
        return replace(whole, assumed=_distinct(whole.assumed), warnings=_one_of_each(whole.warnings))


def _with_fixes(
    scenario: Scenario, findings: list[Finding], hits: Sequence[Hit], runner: _TrialRunner
) -> tuple[list[Finding], Fixes]:
    def play(plan: fixes.Plan) -> list[Hit]:
        fixed = derive(replace(scenario, strict=False), plan.objects(scenario))
        return runner.play(fixed, "Trials with the fixes").hits

    keys = {finding.key for finding in findings}
    aims = sorted((hit for hit in hits if hit.finding.key in keys), key=lambda hit: severity(hit.finding))
    plan, after = fixes.prove(merged(hit.finding for hit in hits), aims, play)
    worst, objects = {hit.finding.key: hit for hit in reversed(aims)}, plan.objects(scenario)
    return (
        [fixes.with_proof(finding, worst[finding.key], plan, after) for finding in findings],
        Fixes(objects=objects, diffs=list(diffs(scenario, objects)) if objects else [], **plan.cost()),
    )


def _size_of(scenario: Scenario) -> int:
    counts = (pool.count.of(0) for pool in scenario.spec.node_pools if pool.count and pool.adopt is None)
    return len(scenario.of(Node)) + sum(counts)


def _factor(load: str | float | None) -> float | None:
    try:
        return None if load is None else parse_multiple(f"{str(load).strip().rstrip('xX')}x")
    except ValueError:
        raise InputError(f"load: got {load!r}. Write a multiple, such as 3x.") from None


def _distinct(assumed: Iterable[Assumption]) -> list[Assumption]:
    by_what: dict[str, Assumption] = {}
    for later in assumed:
        earlier = by_what.get(later["what"], later)
        subjects = list(dict.fromkeys((*earlier["subjects"], *later["subjects"])))
        by_what[later["what"]] = earlier | {"subjects": subjects}
    return list(by_what.values())


def _one_of_each(warnings: Iterable[str]) -> list[str]:
    """Forks give the same warning, each with the subjects that it met."""
    return list({warning.rpartition(": ")[0] or warning: warning for warning in warnings}.values())


def _indexes(scenario: Scenario) -> dict[Owner, int]:
    return {(obj.namespace, obj.label): index for index, obj in enumerate(scenario.objects)}


def _located(findings: Sequence[Finding], scenario: Scenario) -> list[Finding]:
    indexes, places = _indexes(scenario), recipe_of(scenario).places
    where: dict[Owner, tuple[str, int | None]] = {}
    # In the order of the input, since each change of file parses that file again.
    for workload in sorted(
        {finding.workload for finding in findings} & indexes.keys(), key=indexes.__getitem__
    ):
        place = places[indexes[workload]]
        line = str(place).removeprefix(place.source.name).lstrip(":")
        where[workload] = place.source.name, int(line) if line else None
    return [
        replace(finding, file=at[0], line=at[1]) if (at := where.get(finding.workload)) else finding
        for finding in findings
    ]


def _is_bad_luck(finding: Finding, seeds: int, scenario: Scenario, base: Scenario) -> bool:
    """Any change shuffles placement. That is not to blame for what a workload risked just as much before."""
    if finding.reason not in TOGETHER or len(finding.seeds) == seeds:
        return False

    def bearing(given: Scenario) -> list[object]:
        own = [obj for obj in given.objects if (obj.namespace, obj.label) == finding.workload]
        labels = [
            obj.spec.template.metadata.labels
            for obj in own
            if hasattr(obj, "spec") and hasattr(obj.spec, "template")
        ]
        budgets = [
            budget
            for budget in given.of(PodDisruptionBudget)
            if budget.namespace == finding.namespace and budget.spec.selector
            if any(map(budget.spec.selector.matches, labels))
        ]
        return [own, budgets, _size_of(given)]

    return bearing(scenario) == bearing(base)
