"""`rightsize`: chooses on the earlier days, and reports on the later ones."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.api.scenario.templates import Tree
from ksim.api.values.units import parse_share
from ksim.cluster.size import Role
from ksim.inputs import derive
from ksim.scheduler import PluginSource
from ksim.simulation import run
from ksim.studies.display import some
from ksim.studies.output import as_yaml
from ksim.studies.plugins import Plugins
from ksim.studies.rightsizing import advice
from ksim.studies.rightsizing.advice import Advice
from ksim.studies.rightsizing.findings import Change, Drawn, Figures, Findings
from ksim.studies.rightsizing.manifests import Manifests, Plan, changed_containers, resources_of
from ksim.studies.rightsizing.nodes import Counts
from ksim.studies.rightsizing.plays import (
    EVICTIONS,
    OOM_KILLS,
    PENDING,
    REFUSED,
    Outcome,
    Play,
    Player,
    Stretch,
)
from ksim.studies.rightsizing.pools import Pool, adopting_the_rest, pools_of
from ksim.studies.rightsizing.proposal import has_enough
from ksim.studies.rightsizing.ranking import shares_of_saving
from ksim.studies.rightsizing.search import BASELINES, HARMS, Harms, Search, Testbed
from ksim.studies.rightsizing.workloads import (
    DAY,
    RESOURCES,
    LeftAlone,
    Period,
    Settings,
    Workload,
    workloads_of,
)
from ksim.studies.workers import open_workers

_STRATEGIES = ("ksim", *BASELINES)
_WARM_UP = 6 * 3600.0
"""Time for the node autoscaler to take away what it can."""
_MOST_REPAIRS = 4
_WORTH_PROCESSES = 100_000
"""Samples. Fewer are played before a process has started."""
_HOURS_A_MONTH = 730
_POINTS_DRAWN = 200


def rightsize(
    scenario: Scenario,
    *,
    out: str | os.PathLike[str] | None = None,
    strategy: str = "ksim",
    headroom: str = "10%",
    top: int = 5,
    plugins: Iterable[PluginSource] = (),
    jobs: int | None = None,
) -> Advice:
    """Advise on requests, limits and HPA targets from the Scenario's `usage`, and play the advice.

    The advice must hold when use is higher by `headroom`. The `top` changes are also played alone.
    """
    if strategy not in _STRATEGIES:
        raise InputError(f"strategy: there is no {strategy!r}. {suggest(strategy, _STRATEGIES)}")
    try:
        share = parse_share(headroom)
    except ValueError as error:
        raise InputError(f"headroom: {error}") from None
    if share > 1 or top < 0:
        raise InputError("Give a headroom of at most 100%, and a `top` of 0 or more.")
    if not scenario.usage:
        raise InputError(
            "Advice needs measured use. Add usage: {cpu: cpu.json, memory: memory.json} to the Scenario."
        )
    if out is not None:
        advice.check_usable(out)
    if any(series.is_past for series in scenario.usage):
        scenario = derive(scenario, set={"usage.replay": True})
    period, held = Period.of(scenario.usage), Plugins(plugins)
    today, new_pools, pools = _today(scenario, plugins)
    if jobs is None and len(scenario.usage) * period.end / period.step < _WORTH_PROCESSES:
        jobs = 1
    with open_workers(jobs, None) as workers:
        player = Player(scenario.usage, held, workers)
        testbed = Testbed(today, pools, period, share, Manifests(today, new_pools), player)
        found = _Advising(scenario, testbed, strategy).advise(top)
    if out is not None:
        found.save(out)
    return found


def _today(scenario: Scenario, plugins: Iterable[PluginSource]) -> tuple[Scenario, list[Tree], list[Pool]]:
    """Return the input less what only its own run needs, the pools that it lacked, and all pools."""
    dropped = dict.fromkeys(("usage", "events", "expect", "measure"))
    today = derive(replace(scenario, strict=False), EMPTY_SCENARIO | dropped | {"duration": 0})
    start = run(today, plugins=plugins)
    if new_pools := adopting_the_rest(today, start):
        today = derive(today, EMPTY_SCENARIO | {"nodePools": new_pools})
        start = run(today, plugins=plugins)
    if not (pools := pools_of(today, start)):
        raise InputError("Advice needs nodes. Add `nodes` to the dump, or `nodePools` to the Scenario.")
    return today, new_pools, pools


class _Advising:
    """One call of `rightsize`."""

    def __init__(self, scenario: Scenario, testbed: Testbed, strategy: str) -> None:
        self._scenario, self._testbed, self._strategy = scenario, testbed, strategy
        end = testbed.period.end
        days = math.floor(end / DAY + 0.02)
        self._until = end - max(days // 4, 1) * DAY if days >= 3 else end
        self._window = Stretch(self._until if self._until < end else 0.0, end, _WARM_UP)
        found = list(workloads_of(scenario, testbed.period, sum(pool.size for pool in testbed.pools)))
        self._workloads = {item.key: item for item in found if isinstance(item, Workload)}
        self._left_alone = [item for item in found if isinstance(item, LeftAlone)]

    def advise(self, top: int) -> Advice:
        testbed = self._testbed
        search = Search(testbed, list(self._workloads.values()), self._strategy, self._until)
        if self._strategy not in BASELINES:
            search.settle()
        plays = [Play(testbed.today, {}, self._window), Play(search.scenario, search.counts, self._window)]
        before, first = testbed.player.play("Playing today's settings and the advice", plays)
        after = self._repaired(search, before, first)
        changed = {load.key: (load, new) for load, new in search.plan.items() if new.differs(load.today)}
        shares = shares_of_saving(changed, before, after, testbed.pools)
        plan = dict(changed[key] for key in shares)
        files = {advice.CHANGES: self._overlay(plan, search.counts)}
        figures, alone = [_figures(before), _figures(after)], None
        if 0 < top < len(plan):
            alone, files[advice.TOP] = self._alone(search.plan, list(plan)[:top])
        spare, changes = self._spare(search), []
        nodes, money = _saving(figures, spare, sum(shares.values()))
        for rank, (workload, settings) in enumerate(plan.items(), 1):
            patches = testbed.manifests.patches(rank, workload, settings)
            files |= {f"{advice.PATCHES}/{name}": as_yaml(patch) for name, patch in patches.items()}
            share = shares[workload.key]
            changes.append(_change(workload, settings, share * nodes, money and share * money, list(patches)))
        component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
        listed = [{"path": name} for change in changes for name in change["patches"]]
        files[f"{advice.PATCHES}/kustomization.yaml"] = as_yaml(component | {"patches": listed})
        findings = Findings(
            format=advice.FORMAT,
            ksim=version("ksim-kubernetes"),
            strategy=self._strategy,
            headroom=testbed.headroom,
            chosen_on={"from": 0.0, "until": self._until},
            reported_on={"from": self._window.start, "until": self._window.end},
            before=figures[0],
            after=figures[1],
            first_try=None if after is first else _figures(first),
            spare_nodes=sum(count for _, count in spare) if spare else None,
            top=top if alone else 0,
            top_alone=alone,
            changes=changes,
            left_alone=[item._asdict() for item in (*self._left_alone, *self._unadvised(search.plan))],
            warnings=list(dict.fromkeys(self._warnings(before, first, after))),
            assumed=after.assumed,
        )
        return Advice(findings, self._drawn(shares), files)

    def _repaired(self, search: Search, before: Outcome, after: Outcome) -> Outcome:
        """Advice that is known to do harm is not handed out, even if only the later days show it."""
        for _ in range(0 if self._strategy in BASELINES else _MOST_REPAIRS):
            harms = after.harms(before)
            search.show_later_days(harms)
            if not harms or not search.back_off(harms):
                break
            play = Play(search.scenario, search.counts, self._window)
            (after,) = self._testbed.player.play("Playing the advice again", [play])
        return after

    def _spare(self, search: Search) -> list[tuple[Pool, int]]:
        """Return the nodes that could go with today's requests."""
        testbed, plan = self._testbed, {workload: workload.today for workload in search.plan}
        if not testbed.shrunk(search.counts):
            return []
        counts = testbed.fewest_nodes(plan, testbed.under(plan))
        return [(pool, pool.size - counts[pool.name]) for pool in testbed.pools if pool.name in counts]

    def _overlay(self, plan: Plan, counts: Counts) -> str:
        return as_yaml(*self._testbed.manifests.overlay(plan, self._testbed.shrunk(counts)))

    def _alone(self, plan: Plan, chosen: Sequence[Workload]) -> tuple[Figures, str]:
        testbed = self._testbed
        plan = {
            workload: settings if workload in chosen else workload.today
            for workload, settings in plan.items()
        }
        scenario = testbed.under(plan)
        counts = testbed.fewest_nodes(plan, scenario)
        (outcome,) = testbed.player.play("Playing the top changes", [Play(scenario, counts, self._window)])
        return _figures(outcome), self._overlay(plan, counts)

    def _unadvised(self, plan: Plan) -> Iterator[LeftAlone]:
        for workload, settings in plan.items():
            if settings.notes and not settings.differs(workload.today):
                yield LeftAlone(*workload.key, None, "; ".join(settings.notes))
            for container in workload.injected:
                yield LeftAlone(*workload.key, container.name, "it is injected, so no patch reaches it")
            for old, new in zip(workload.size.containers, settings.containers, strict=True):
                lacking = [
                    resource
                    for resource in RESOURCES
                    if not ((use := workload.use.get((old.name, resource))) and has_enough(use))
                    if old.requests.get(resource) == new.requests.get(resource)
                ]
                if lacking and old.role is not Role.INIT:
                    why = f"too little data on {' and '.join(lacking)}: it takes a day"
                    yield LeftAlone(*workload.key, old.name, why)

    def _warnings(self, before: Outcome, first: Outcome, after: Outcome) -> Iterator[str]:
        if harms := after.harms(before):
            yield f"The advice does harm: {_described(harms)}."
        if after is not first and self._window.start:
            yield (
                f"The days that it had not seen brought {_described(first.harms(before))}. That was mended "
                "with their data, so only the first try is an estimate for new days. Consider more headroom."
            )
        if self._scenario.spec.events:
            yield "The Scenario's events are not played."
        yield from (*self._scenario.warnings, *before.warnings, *after.warnings)

    def _drawn(self, keys: Iterable[tuple[str, str]]) -> list[Drawn]:
        """Return the highest use of any pod in each slice of the period, for the report."""
        drawn = []
        for key in keys:
            for (container, resource), use in self._workloads[key].use.items():
                firsts = np.unique(
                    np.linspace(0, len(use.highest), _POINTS_DRAWN, endpoint=False).astype(int)
                )
                highest = np.fmax.reduceat(use.highest, firsts).round()
                values = [None if math.isnan(value) else value for value in highest.tolist()]
                drawn.append(
                    Drawn(
                        namespace=key[0], owner=key[1], container=container, resource=resource, highest=values
                    )
                )
        return drawn


def _described(harms: Harms) -> str:
    by_kind: dict[str, list[str]] = {}
    for kind, (namespace, owner) in harms:
        by_kind.setdefault(HARMS[kind], []).append(f"{owner} in {namespace}" if owner else namespace)
    return "; ".join(f"{kind} for {some(names)}" for kind, names in by_kind.items())


def _figures(outcome: Outcome) -> Figures:
    pools = {pool["pool"] or "": round(pool["node_hours"] / outcome.hours, 3) for pool in outcome.pools}
    costs = [pool["cost"] for pool in outcome.pools if pool["cost"] is not None]
    totals = {kind: round(sum(owners.values())) for kind, owners in outcome.risks.items()}
    return Figures(
        nodes=round(sum(pools.values()), 3),
        pools=pools,
        monthly_cost=round(sum(costs) / outcome.hours * _HOURS_A_MONTH, 2) if costs else None,
        oom_kills=totals[OOM_KILLS],
        evictions=totals[EVICTIONS],
        unserved_share=round(outcome.unserved_share, 6),
        pending_pods=totals[PENDING],
        refused_pods=totals[REFUSED],
    )


def _saving(
    figures: Sequence[Figures], spare: Sequence[tuple[Pool, int]], sign: float
) -> tuple[float, float | None]:
    """Return the nodes and the money that the changes share. With a negative `sign`, it is what they cost."""
    before, after = figures
    nodes = max(sign * (before["nodes"] - after["nodes"] - sum(count for _, count in spare)), 0)
    if before["monthly_cost"] is None or after["monthly_cost"] is None:
        return nodes, None
    unused = sum((pool.hourly_cost or 0) * count for pool, count in spare) * _HOURS_A_MONTH
    return nodes, max(sign * (before["monthly_cost"] - after["monthly_cost"] - unused), 0)


def _change(
    workload: Workload, settings: Settings, nodes: float, money: float | None, patches: list[str]
) -> Change:
    return Change(
        namespace=workload.key[0],
        owner=workload.key[1],
        nodes_saved=round(nodes, 3) + 0.0,
        monthly_saving=None if money is None else round(money, 2) + 0.0,
        containers=[
            {"name": new.name, "before": resources_of(old), "after": resources_of(new)}
            for old, new in changed_containers(workload, settings)
        ],
        hpa_targets=[
            {"resource": workload.metrics[place].name, "before": old, "after": settings.targets[place]}
            for place, old in workload.today.targets.items()
            if old != settings.targets[place]
        ],
        notes=list(settings.notes),
        patches=patches,
    )
