"""Chooses a flavor for each resource of a workload, and says whether its quota is there."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ksim.api.kubernetes.kueue import ResourceFlavor
from ksim.api.values.quantity import PODS, format_amount
from ksim.cluster.rules import NodeRules
from ksim.controllers.kueue.preemption import Preemptor, Strategies, without
from ksim.controllers.kueue.resource_node import Queue
from ksim.controllers.kueue.workload import (
    Demand,
    FlavorResource,
    Flavors,
    Option,
    PodSets,
    Role,
    Shape,
    Usage,
    Workload,
)

NO_FIT, NO_CANDIDATES, PREEMPT, RECLAIM, FIT = range(5)
"""Modes, from worst to best."""
_MOST_DEMANDS = 10_000


class Assignment(NamedTuple):
    """The flavors for a workload, and what it would take to admit it with them."""

    flavors: Flavors
    usage: Usage
    short: tuple[FlavorResource, ...]
    """What must be freed first."""
    borrowing: int
    """The height of the cohort that it borrows from, or 0."""
    next_flavors: tuple[int, ...]
    """For each choice, where a further search would start. 0 if it has seen all the flavors."""


def demand_of(pod_sets: PodSets, queue: Queue) -> Demand:
    if demand := queue.demands.get(pod_sets):
        return demand
    if len(queue.demands) >= _MOST_DEMANDS:
        queue.demands.clear()
    demand = queue.demands[pod_sets] = Demand()
    for role, count in pod_sets:
        uncovered = dict(role.requests)
        for group in queue.spec.resource_groups:
            flavors = [queue.flavors[named.name] for named in group.flavors if named.name in queue.flavors]
            keys = {key for flavor in flavors for key in flavor.spec.node_labels}
            if any([uncovered.pop(name, name == PODS) for name in group.covered_resources]):  # noqa: C419
                mismatches = [_mismatch(role.nodes, flavor, keys) for flavor in flavors]
                suited = [flavor for flavor, why in zip(flavors, mismatches, strict=True) if not why]
                demand.options.append(
                    [
                        Option(role, flavor, usage_of(((role, count),), ((role, flavor),), queue))
                        for flavor in suited
                    ]
                )
                demand.mismatches += filter(None, mismatches)
        for name in uncovered:
            demand.options.append([])
            demand.mismatches.append(f"there is no quota for {name}, so it can never be admitted")
    return demand


def usage_of(pod_sets: PodSets, flavors: Iterable[tuple[Role, ResourceFlavor]], queue: Queue) -> Usage:
    usage, counts = Counter[FlavorResource](), dict(pod_sets)
    for role, flavor in flavors:
        for name, amount in (*role.requests, (PODS, 1)):
            if (flavor.name, name) in queue.quotas:
                usage[flavor.name, name] += amount * counts.get(role, 0)
    return dict(usage)


def _mismatch(nodes: NodeRules, flavor: ResourceFlavor, keys: set[str]) -> str | None:
    """Of the pods' node rules, only those count that are about `keys`, the labels that flavors set."""
    spec, labels = flavor.spec, flavor.spec.node_labels
    for taint in nodes.untolerated(spec.node_taints, "NoSchedule", "NoExecute"):
        if not any(toleration.tolerates(taint) for toleration in spec.tolerations):
            return f"its pods do not tolerate the taint {taint} of flavor {flavor.name}"
    required = nodes.affinity and nodes.affinity.required
    given = required.node_selector_terms if required else ()
    terms = [[expression.requirement for expression in term.match_expressions] for term in given]
    if all(rule.matches(labels) for rule in nodes.selector if rule.key in keys) and (
        not terms or any(all(rule.matches(labels) for rule in term if rule.key in keys) for term in terms)
    ):
        return None
    return f"its pods do not select the nodes of flavor {flavor.name}"


def assign_flavors(
    workload: Workload, queue: Queue, strategies: Strategies, starts: Sequence[int] = ()
) -> Assignment | None:
    """Return None if it fits no flavor, even with preemption. `starts` skips flavors that were tried."""
    flavors: Flavors = ()
    usage: Usage = {}
    short: tuple[FlavorResource, ...] = ()
    next_flavors: tuple[int, ...] = ()
    borrowing = 0
    rules = queue.spec.flavor_fungibility
    # In 0.15 each `preference` does what the other's name says.
    borrowing_first = rules.preference == "BorrowingOverPreemption"
    enough = FIT if rules.when_can_preempt == "TryNextFlavor" else PREEMPT
    for number, options in enumerate(workload.shape[0].options):
        best, following = None, 0
        for index in range(starts[number] if starts else 0, len(options)):
            option = options[index]
            worst, highest, lacking = (FIT + 1, 0, FIT, 0), 0, []
            for key, amount in option.usage.items():
                mode, level = _fits_resource_quota(
                    workload, queue, strategies, key, amount + usage.get(key, 0)
                )
                if mode == NO_FIT:
                    break
                if mode != FIT:
                    lacking.append(key)
                merit = (-level, mode, mode, level) if borrowing_first else (mode, -level, mode, level)
                if merit < worst:
                    worst = merit
                if level > highest:
                    highest = level
            else:
                stops = worst[2] >= enough and not (worst[3] and rules.when_can_borrow == "TryNextFlavor")
                if stops or best is None or worst > best[0]:
                    best = worst, option, highest, lacking
                if stops:
                    following = (index + 1) % len(options)
                    break
        if best is None:
            return None
        _, option, highest, lacking = best
        flavors += ((option.role, option.flavor),)
        usage = usage_of(workload.pod_sets, flavors, queue) if usage else option.usage
        short += tuple(lacking)
        next_flavors += (following,)
        if highest > borrowing:
            borrowing = highest
    return Assignment(flavors, usage, short, borrowing, next_flavors)


def _fits_resource_quota(
    workload: Workload, queue: Queue, strategies: Strategies, key: FlavorResource, amount: int
) -> tuple[int, int]:
    """Return the mode, and the height of the cohort that it would borrow from."""
    lender = queue.lowest_subtree_that_fits(key, amount)
    if amount <= queue.available(key) or not amount:
        return FIT, lender.height
    rules = queue.spec.preemption
    may_borrow = rules.while_borrowing or (strategies and rules.reclaim_within_cohort != "Never")
    if not (amount <= queue.subtree_quota[key] or lender.parent or may_borrow):
        return NO_FIT, 0
    if amount > queue.potential_available(key):
        return NO_FIT, 0
    targets = queue.may_preempt and Preemptor(workload, queue, {key: amount}, (key,)).get_targets(strategies)
    if not targets:
        return NO_CANDIDATES, lender.height
    with without(targets):
        lender = queue.lowest_subtree_that_fits(key, amount)
    return PREEMPT if any(target.queue is queue for target in targets) else RECLAIM, lender.height


def worth_trying(shapes: Iterable[Shape], queue: Queue) -> Iterator[Shape]:
    """Leave out those that lack quota in every flavor, and have nobody to preempt."""
    available = {key: max(queue.available(key), 0) for key in queue.quotas}
    preempts: dict[int, bool] = {}
    for shape in shapes:
        demand, priority = shape
        if priority not in preempts:
            preempts[priority] = any(queue.may_take_from(other, priority) for other in queue.path[-1].queues)
        if preempts[priority] or demand.is_within(available):
            yield shape


def obstacles(workload: Workload, queue: Queue) -> Iterator[str]:
    """Say what keeps it from being admitted, for each flavor."""
    demand, earlier = workload.shape[0], Counter[FlavorResource]()
    yield from demand.mismatches
    for option in (option for options in demand.options for option in options):
        earlier.update(option.usage)
        for key in option.usage:
            flavor, resource = key
            most, left = queue.potential_available(key), max(queue.available(key), 0)
            needs = f"it needs {format_amount(resource, earlier[key])} {resource} of flavor {flavor}"
            if earlier[key] > most:
                yield f"{needs}, and the queue can never have more than {format_amount(resource, most)}"
            elif earlier[key] > left:
                yield f"{needs}, and {format_amount(resource, left)} is unused"
