"""Gathers remedies into one set of changes, and plays the trials again until that set is proved."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ksim.api.kubernetes.node import HOSTNAME, Node
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import CPU, MEMORY, format_amount
from ksim.checks.diffs import identity_of
from ksim.checks.findings import Finding, Owner, merged, new_or_worse
from ksim.checks.judging import Hit
from ksim.checks.remedies import Edit, Shortage

_MOST_ROUNDS = 6
_ROUNDS_THAT_ADD = 4


@dataclass(frozen=True)
class Plan:
    """A set of changes to the input."""

    edits: dict[Owner, dict[str, Edit]] = field(default_factory=dict)
    """Each workload's, by their text."""
    nodes: dict[str, Shortage] = field(default_factory=dict)
    """By kind of node. Here each is a whole number."""
    first_lacking: dict[str, float] = field(default_factory=dict, compare=False)
    """The shortage that each kind was first added for."""

    def objects(self, scenario: Scenario) -> list[Tree]:
        """Return what `fixes.yaml` holds."""
        objects: dict[object, Tree] = {}
        for edit in self._all_edits():
            key = identity_of(edit.tree)
            objects[key] = _combined(objects.get(key), edit.tree)
        pools = [_grown(scenario, shortage) for shortage in self.nodes.values() if shortage.pool]
        return [
            *objects.values(),
            *self._new_nodes(scenario),
            *([EMPTY_SCENARIO | {"nodePools": pools}] * bool(pools)),
        ]

    def _all_edits(self) -> Iterator[Edit]:
        return (edit for edits in self.edits.values() for edit in edits.values())

    def _new_nodes(self, scenario: Scenario) -> Iterator[Tree]:
        taken = {node.name for node in scenario.of(Node)}
        names = (name for number in range(1, 2**31) if (name := f"added-{number}") not in taken)
        for shortage in self.nodes.values():
            for number in range(0 if shortage.pool else int(shortage.nodes)):
                like, name = shortage.like[number % len(shortage.like)], next(names)
                labels = {HOSTNAME: name, **like["metadata"]["labels"]}
                yield like | {"metadata": {"name": name, "labels": labels}}

    def cost(self) -> dict[str, Any]:
        shortages = self.nodes.values()
        priced = [shortage.nodes * shortage.hourly_cost for shortage in shortages if shortage.hourly_cost]
        return {
            "requests": {
                resource: format_amount(
                    resource, sum(edit.requests.get(resource, 0) for edit in self._all_edits())
                )
                for resource in (CPU, MEMORY)
            },
            "nodes": sum(int(shortage.nodes) for shortage in shortages),
            "hourly_cost": round(sum(priced), 6) if priced else None,
        }


def prove(
    before: Sequence[Finding], hits: Sequence[Hit], play: Callable[[Plan], Sequence[Hit]]
) -> tuple[Plan, list[Finding]]:
    """Return changes that bring no new finding, and the findings that remain with them.

    `hits` are those to mend. A change may need another, as a second replica needs room.
    """
    best, given_up = (Plan(), list(before)), set[object]()
    aims = {hit.finding.key: hit for hit in hits}
    plan = _extended(Plan(), hits, given_up)
    for number in range(1, _MOST_ROUNDS + 1):
        if plan == best[0]:
            break
        now = play(plan)
        after = merged(hit.finding for hit in now)
        new = {finding.key for finding in new_or_worse(after, before)}
        if not new:
            best = plan, after
        aims |= {hit.finding.key: hit for hit in now if hit.finding.key in new}
        unmet = [hit for hit in now if hit.finding.key in aims]
        revised = _extended(plan, unmet, given_up) if number < _ROUNDS_THAT_ADD else plan
        if revised == plan:
            left = {hit.finding.key for hit in unmet}
            helped = [hit for key, hit in aims.items() if key not in left]
            revised = _pruned(plan, helped, {workload for workload, *_ in new})
            given_up |= (plan.edits.keys() - revised.edits.keys()) | (
                plan.nodes.keys() - revised.nodes.keys()
            )
        if revised == plan:
            break
        plan = revised
    return best


def _extended(plan: Plan, hits: Sequence[Hit], given_up: set[object]) -> Plan:
    edits = {workload: dict(own) for workload, own in plan.edits.items()}
    for finding, remedy in hits:
        for edit in remedy.edits if finding.workload not in given_up else ():
            edits.setdefault(finding.workload, {}).setdefault(edit.text, edit)
    nodes, first_lacking = dict(plan.nodes), dict(plan.first_lacking)
    for kind, shortage in _shortages(hits).items():
        if kind not in given_up:
            earlier = nodes.get(kind, shortage._replace(nodes=0))
            # Other pods take part of a new node too, so go by how far the earlier ones went.
            relieved = first_lacking.setdefault(kind, shortage.nodes) - shortage.nodes
            more = shortage.nodes * (min(earlier.nodes / relieved, 2) if relieved > 0 else 1)
            nodes[kind] = earlier._replace(nodes=earlier.nodes + math.ceil(round(more, 6)))
    return Plan(edits, nodes, first_lacking)


def _pruned(plan: Plan, helped: Sequence[Hit], harmed: set[Owner]) -> Plan:
    """Drop what did harm or no good."""
    useful = {finding.workload for finding, remedy in helped if remedy.edits} - harmed
    kinds = {_kind_of(remedy.shortage) for _, remedy in helped if remedy.shortage}
    return Plan(
        {workload: edits for workload, edits in plan.edits.items() if workload in useful},
        {kind: shortage for kind, shortage in plan.nodes.items() if kind in kinds},
        plan.first_lacking,
    )


def _kind_of(shortage: Shortage) -> str:
    return shortage.pool or repr((shortage.like[0]["spec"], shortage.like[0]["status"]))


def _shortages(hits: Iterable[Hit]) -> dict[str, Shortage]:
    """Return, for each kind of node, as many as the worst single play lacked."""
    lacking: dict[object, float] = defaultdict(float)
    worst: dict[str, Shortage] = {}
    for finding, remedy in hits:
        if shortage := remedy.shortage:
            kind, zones = _kind_of(shortage), len(shortage.like)
            play = kind, (finding.trial, *finding.where, *finding.seeds)
            # New nodes go to all zones, so some fail with theirs.
            lacking[play] += shortage.nodes * (zones / max(zones - 1, 1) if finding.trial == "zone" else 1)
            if kind not in worst or lacking[play] > worst[kind].nodes:
                worst[kind] = shortage._replace(nodes=lacking[play])
    return worst


def _grown(scenario: Scenario, shortage: Shortage) -> Tree:
    pool = next(pool for pool in scenario.spec.node_pools if pool.name == shortage.pool)
    if pool.autoscale:
        return {"name": pool.name, "autoscale": {"max": pool.autoscale.max + int(shortage.nodes)}}
    return {"name": pool.name, "count": shortage.pool_size + int(shortage.nodes)}


def _combined(earlier: object, later: Any) -> Any:
    """Unlike applying one patch to another, this keeps the nulls that remove a field."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _combined(earlier.get(key), value) for key, value in later.items()}


def with_proof(finding: Finding, hit: Hit, plan: Plan, after: Sequence[Finding]) -> Finding:
    """Say of a finding what became of the remedy of its worst hit."""
    if not (hit.remedy.edits or hit.remedy.shortage):
        return finding
    steps = list(plan.edits.get(finding.workload, ()))
    if hit.remedy.shortage and _kind_of(hit.remedy.shortage) in plan.nodes:
        steps.append("more nodes")
    if steps and all(other.key != finding.key for other in after):
        return replace(finding, fix=", ".join(steps), proved=True)
    return replace(finding, fix=f"no safe change was found: it did not help to try {finding.fix}")
