"""Settles on a plan: proposes, plays, and backs off wherever the play is worse than today's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ksim.api.kubernetes.policy import ResourceQuota
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.size import Size
from ksim.inputs import derive
from ksim.studies.rightsizing import baselines
from ksim.studies.rightsizing.constraints import Quota, admissible, has_ratio, within_limit_ranges
from ksim.studies.rightsizing.manifests import Manifests, Plan
from ksim.studies.rightsizing.nodes import Counts, NodeSearch, busiest_moment
from ksim.studies.rightsizing.plays import (
    EVICTIONS,
    OOM_KILLS,
    PENDING,
    REFUSED,
    UNSERVED,
    Outcome,
    Play,
    Player,
    Stretch,
)
from ksim.studies.rightsizing.pools import Pool
from ksim.studies.rightsizing.proposal import MOST_STEPS_BACK, Caution, Proposal
from ksim.studies.rightsizing.workloads import ABOUT_A_DAY, DAY, RESOURCES, Key, Period, Settings, Workload

BASELINES = {"krr": baselines.krr, "vpa": baselines.vpa}
HARMS = {
    OOM_KILLS: "OOM kills",
    EVICTIONS: "evictions",
    UNSERVED: "unserved CPU",
    PENDING: "Pending pods",
    REFUSED: "refused pods",
}

_WARM_UP = 3600.0
_MOST_ROUNDS = 12

Harms = Sequence[tuple[str, Key]]


@dataclass(frozen=True)
class Testbed:
    """What every plan is played on. `today` is the input, less its `usage`."""

    today: Scenario
    pools: Sequence[Pool]
    period: Period
    headroom: float
    manifests: Manifests
    player: Player

    @property
    def node(self) -> Mapping[str, int]:
        """The allocatable of a node of the largest pool."""
        allocatable = max(self.pools, key=lambda pool: pool.size).allocatable
        return {resource: allocatable.get(resource) or 1 for resource in RESOURCES}

    @property
    def counts(self) -> Counts:
        return {pool.name: pool.size for pool in self.pools if not pool.autoscaled}

    def shrunk(self, counts: Counts) -> Counts:
        return {name: count for name, count in counts.items() if count < self.counts[name]}

    def under(self, plan: Plan) -> Scenario:
        """The count that is given here only makes the pods start unbound. Each play gives its own."""
        return derive(self.today, self.manifests.overlay(plan, self.counts))

    def fewest_nodes(self, plan: Plan, scenario: Scenario) -> Counts:
        """Less than a day would not show the daily peak."""
        return self.node_search(plan, scenario).fewest() if self.period.end >= ABOUT_A_DAY else self.counts

    def node_search(self, plan: Plan, scenario: Scenario) -> NodeSearch:
        growth = 1 + self.headroom
        moment = busiest_moment(plan, self.node, self.period.step, growth)
        return NodeSearch(self.player, scenario, self.pools, moment, growth)


class Search:
    """Holds the plan so far. It sees the use before `until`, and later use only where it is shown it."""

    def __init__(self, testbed: Testbed, workloads: Sequence[Workload], strategy: str, until: float) -> None:
        self._testbed, self._strategy, self._until = testbed, strategy, until
        self._whole = {workload.key: workload for workload in workloads}
        self._seen = {workload.key: workload.before(until) for workload in workloads}
        quotas = {quota.namespace for quota in testbed.today.of(ResourceQuota)}
        self._cautions = {
            key: Caution(testbed.headroom, under_quota=key[0] in quotas, tight_limits=has_ratio(workload))
            for key, workload in self._seen.items()
        }
        self._given_up: set[Key] = set()
        self._backed_off: dict[Key, dict[str, None]] = {}
        self._today: dict[Stretch, Outcome] = {}
        self._propose()
        self.counts = testbed.fewest_nodes(self.plan, self.scenario)

    def _propose(self) -> None:
        self.plan: dict[Workload, Settings] = {}
        for _, keys in groupby(sorted(self._seen), key=lambda key: key[0]):
            self.plan |= self._of_namespace([self._seen[key] for key in keys])
        self.scenario = self._testbed.under(self.plan)

    def _of_namespace(self, workloads: Sequence[Workload]) -> Plan:
        plan = {workload: self._settings(workload) for workload in workloads}
        if self._strategy in BASELINES or not self._cautions[workloads[0].key].under_quota:
            return plan
        quota = Quota(self._testbed.today, workloads)
        if any(section == "limits" for section, _ in quota.exceeded(plan)):
            plan = {workload: self._settings(workload, tight_limits=True) for workload in workloads}
        return quota.fitted(plan)

    def _settings(self, workload: Workload, *, tight_limits: bool = False) -> Settings:
        caution = self._cautions[workload.key]
        if workload.key in self._given_up:
            settings = workload.today
        elif self._strategy in BASELINES:
            settings = BASELINES[self._strategy](workload)
            settings = settings._replace(containers=within_limit_ranges(workload, settings.containers))
        else:
            caution = replace(caution, tight_limits=True) if tight_limits else caution
            settings = Proposal(workload, caution, self._testbed.node).settings()
        if harms := self._backed_off.get(workload.key):
            settings = settings.noting(f"backed off after {' and '.join(harms)}")
        return admissible(workload, settings)

    def settle(self) -> None:
        """Back off until the busiest day does no harm with headroom on top, and the others as they were."""
        starts = np.arange(0, self._until, DAY).tolist()
        days = [Stretch(start, min(start + DAY, self._until), _WARM_UP) for start in starts]
        cpu = [
            use.total for load in self._seen.values() for (_, name), use in load.use.items() if name == CPU
        ]
        peak = np.atleast_1d(np.sum(cpu, axis=0)).argmax() * self._testbed.period.step
        busiest = days.pop(int(peak // DAY))._replace(growth=1 + self._testbed.headroom)
        for stretches, title in (([busiest], "Playing the busiest day"), (days, "Playing the other days")):
            for _ in range(_MOST_ROUNDS):
                harms = self._harms(stretches, title)
                stretches = list(harms)
                if not harms or not self.back_off([harm for found in harms.values() for harm in found]):
                    break

    def _harms(self, stretches: Sequence[Stretch], title: str) -> dict[Stretch, Harms]:
        """An autoscaled pool grows from its least, which packs it tightest. Today is played where needed."""
        testbed = self._testbed
        least = {pool.name: pool.fewest for pool in testbed.pools if pool.autoscaled}
        plays = [Play(self.scenario, {**least, **self.counts}, stretch) for stretch in stretches]
        played = zip(stretches, testbed.player.play(title, plays), strict=True)
        doubtful = {stretch: outcome for stretch, outcome in played if outcome.harms(None)}
        unknown = [stretch for stretch in doubtful if stretch not in self._today]
        plays = [Play(testbed.today, {}, stretch) for stretch in unknown]
        self._today |= zip(unknown, testbed.player.play("Playing today's settings", plays), strict=True)
        harms = {stretch: outcome.harms(self._today[stretch]) for stretch, outcome in doubtful.items()}
        return {stretch: found for stretch, found in harms.items() if found}

    def show_later_days(self, harms: Harms) -> None:
        self._seen |= {
            key: self._whole[key].before(self._testbed.period.end) for _, key in harms if key in self._whole
        }

    def back_off(self, harms: Harms) -> bool:
        """Take one step towards today's settings. Return False if there is none left."""
        before = dict(self._cautions), set(self._given_up), self.counts
        lacking_room = [(kind, key) for kind, key in harms if kind in (PENDING, REFUSED)]
        # A pod that has no node serves nothing, so mending that may mend the rest.
        if lacking_room:
            self._make_room(lacking_room)
        else:
            self._request_more(harms)
        if before == (self._cautions, self._given_up, self.counts):
            return False
        self._propose()
        self.counts = self._testbed.node_search(self.plan, self.scenario).enough(self.counts)
        return True

    def _changed(self) -> dict[Key, tuple[Workload, Settings]]:
        return {load.key: (load, new) for load, new in self.plan.items() if new.differs(load.today)}

    def _add_nodes(self) -> bool:
        shrunk, today = self._testbed.shrunk(self.counts), self._testbed.counts
        more = {name: min(math.ceil(count * 1.05), today[name]) for name, count in shrunk.items()}
        self.counts = {**self.counts, **more}
        return bool(shrunk)

    def _make_room(self, harms: Harms) -> None:
        refused = {key[0] for kind, key in harms if kind == REFUSED}
        if not refused and self._add_nodes():
            return
        changed = {key: change for key, change in self._changed().items() if not refused or key[0] in refused}
        raised = {
            key
            for key, (workload, settings) in changed.items()
            if any(
                Size(settings.containers).requests[name] > workload.size.requests[name] for name in RESOURCES
            )
        }
        harmed = {key for _, key in harms}
        for key in raised & harmed or raised or changed.keys() & harmed or changed:
            self._backed_off.setdefault(key, {})[HARMS[REFUSED if refused else PENDING]] = None
            if key in raised and self._cautions[key].may_raise:
                self._cautions[key] = replace(self._cautions[key], may_raise=False)
            else:
                self._given_up.add(key)

    def _request_more(self, harms: Harms) -> None:
        changed = self._changed()
        steps = {(key, CPU if kind == UNSERVED else MEMORY): kind for kind, key in harms}
        # What was not changed, and still suffers, is crowded by its neighbours.
        crowded = {resource: kind for (key, resource), kind in steps.items() if key not in changed}
        if crowded and not self._add_nodes():
            steps |= {(key, resource): kind for key in changed for resource, kind in crowded.items()}
        for (key, resource), kind in steps.items():
            if key in changed:
                self._backed_off.setdefault(key, {})[HARMS[kind]] = None
                if self._cautions[key].steps_back[resource] < MOST_STEPS_BACK:
                    self._cautions[key] = self._cautions[key].stepped_back(resource)
                else:
                    self._given_up.add(key)
