"""Chooses a flavor for each resource of a workload, and says whether its quota is there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ksim.api.kueue import ResourceFlavor, ResourceGroup
from ksim.api.quantity import PODS, format_amount
from ksim.cluster.rules import NodeRules
from ksim.controllers.kueue.preemption import find_targets, without
from ksim.controllers.kueue.quota import Queue
from ksim.controllers.kueue.workload import Flavors, Role, Slot, Usage, Workload


class Mode(IntEnum):
    """From worst to best."""

    NO_FIT = 0
    NO_VICTIMS = 1
    PREEMPT = 2
    RECLAIM = 3
    FIT = 4


class _Verdict(NamedTuple):
    mode: Mode
    within_nominal: bool


_NO_FIT = _Verdict(Mode.NO_FIT, False)


@dataclass(slots=True)
class Assignment:
    mode: Mode = Mode.FIT
    borrows: bool = False
    flavors: Flavors = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    short: dict[Slot, None] = field(default_factory=dict)
    """What must be freed first."""


def requests_of(role: Role, count: int, queue: Queue) -> dict[str, int]:
    requests = {name: amount * count for name, amount in role.requests}
    if any(PODS in group.covered_resources for group in queue.spec.resource_groups):
        requests[PODS] = count
    return requests


def assign(workload: Workload, queue: Queue) -> Assignment:
    assignment = Assignment()
    for role, count in workload.counts.items():
        requests, chosen = requests_of(role, count, queue), assignment.flavors.setdefault(role, {})
        for group, amounts in _by_group(requests, queue):
            flavor, verdicts = _best_flavor(workload, queue, role, group, amounts, assignment.usage)
            if flavor is None:
                return Assignment(Mode.NO_FIT)
            for resource, verdict in verdicts.items():
                chosen[resource] = flavor
                assignment.usage[flavor.name, resource] += amounts[resource]
                assignment.mode = min(assignment.mode, verdict.mode)
                assignment.borrows |= not verdict.within_nominal
                if verdict.mode is not Mode.FIT:
                    assignment.short[flavor.name, resource] = None
        if len(chosen) < len(requests):
            return Assignment(Mode.NO_FIT)
    return assignment


def assumed_flavors(workload: Workload, queue: Queue) -> Flavors:
    """For what a dump shows running: the first flavors that its pods suit, whatever the quota."""
    flavors: Flavors = {}
    for role, count in workload.counts.items():
        chosen = flavors[role] = {}
        for group, amounts in _by_group(requests_of(role, count, queue), queue):
            known = [queue.flavors[one.name] for one in group.flavors if one.name in queue.flavors]
            if flavor := next((one for one in known if not _mismatch(role.nodes, one, group, queue)), None):
                chosen.update(dict.fromkeys(amounts, flavor))
    return flavors


def obstacles(workload: Workload, queue: Queue) -> Iterator[str]:
    """Say what keeps it from being admitted, for each flavor."""
    earlier = dict[str, int]()
    for role, count in workload.counts.items():
        requests = requests_of(role, count, queue)
        for group, amounts in _by_group(requests.copy(), queue):
            totals = {name: earlier.get(name, 0) + requests.pop(name) for name in amounts}
            earlier |= totals
            for flavor in (queue.flavors[one.name] for one in group.flavors):
                if mismatch := _mismatch(role.nodes, flavor, group, queue):
                    yield mismatch
                else:
                    yield from _shortages(queue, flavor.name, totals)
        yield from (f"there is no quota for {name}, so it can never be admitted" for name in requests)


def _shortages(queue: Queue, flavor: str, amounts: dict[str, int]) -> Iterator[str]:
    for resource, amount in amounts.items():
        most, left = queue.most((flavor, resource)), queue.available((flavor, resource))
        needs = f"it needs {format_amount(resource, amount)} {resource} of flavor {flavor}"
        if amount > most:
            yield f"{needs}, and the queue can never have more than {format_amount(resource, most)}"
        elif amount > left:
            yield f"{needs}, and {format_amount(resource, left)} is unused"


def _by_group(requests: dict[str, int], queue: Queue) -> Iterator[tuple[ResourceGroup, dict[str, int]]]:
    for group in queue.spec.resource_groups:
        if amounts := {name: requests[name] for name in group.covered_resources if name in requests}:
            yield group, amounts


def _best_flavor(
    workload: Workload, queue: Queue, role: Role, group: ResourceGroup, amounts: dict[str, int], taken: Usage
) -> tuple[ResourceFlavor | None, dict[str, _Verdict]]:
    best: tuple[ResourceFlavor | None, dict[str, _Verdict]] = (None, {})
    best_verdict = _NO_FIT
    for flavor in (queue.flavors[one.name] for one in group.flavors):
        if _mismatch(role.nodes, flavor, group, queue):
            continue
        verdicts = {
            name: _judge(workload, queue, (flavor.name, name), amount + taken[flavor.name, name])
            for name, amount in amounts.items()
        }
        verdict = min(verdicts.values())
        if _ends_search(verdict, queue):
            return flavor, verdicts
        if verdict > best_verdict:
            best, best_verdict = (flavor, verdicts), verdict
    return best


def _ends_search(verdict: _Verdict, queue: Queue) -> bool:
    rules = queue.spec.flavor_fungibility
    least = Mode.FIT if rules.when_can_preempt == "TryNextFlavor" else Mode.PREEMPT
    return verdict.mode >= least and (verdict.within_nominal or rules.when_can_borrow != "TryNextFlavor")


def _judge(workload: Workload, queue: Queue, slot: Slot, amount: int) -> _Verdict:
    if amount <= queue.available(slot):
        return _Verdict(Mode.FIT, not queue.borrows(slot, amount))
    if amount > (queue.most(slot) if queue.spec.preemption.while_borrowing else queue.nominal(slot)):
        return _NO_FIT
    targets = find_targets(workload, queue, Usage({slot: amount}), (slot,))
    if not targets:
        return _Verdict(Mode.NO_VICTIMS, not queue.borrows(slot, amount))
    own = any(target.queue is queue for target in targets)
    with without(targets):
        return _Verdict(Mode.PREEMPT if own else Mode.RECLAIM, not queue.borrows(slot, amount))


def _mismatch(nodes: NodeRules, flavor: ResourceFlavor, group: ResourceGroup, queue: Queue) -> str | None:
    """Of the pods' node rules, only those count that are about labels which the group's flavors set."""
    spec = flavor.spec
    for taint in nodes.untolerated(spec.node_taints, "NoSchedule", "NoExecute"):
        if not any(toleration.tolerates(taint) for toleration in spec.tolerations):
            return f"its pods do not tolerate the taint {taint} of flavor {flavor.name}"
    known = (queue.flavors[one.name] for one in group.flavors if one.name in queue.flavors)
    keys, labels = {key for one in known for key in one.spec.node_labels}, spec.node_labels
    required = nodes.affinity and nodes.affinity.required
    given = required.node_selector_terms if required else ()
    terms = [[one.requirement for one in term.match_expressions] for term in given]
    if all(one.matches(labels) for one in nodes.selector if one.key in keys) and (
        not terms or any(all(one.matches(labels) for one in term if one.key in keys) for term in terms)
    ):
        return None
    return f"its pods do not select the nodes of flavor {flavor.name}"
