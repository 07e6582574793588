"""Places a gang's pods in a trial, with the real filters, scores and preemption policy."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.filters import count_reasons
from ksim.scheduler.preemption.victims import stopped_with
from ksim.scheduler.schedule_one import SchedulingCycle
from ksim.scheduler.trial import Trial


@dataclass(slots=True)
class Placement:
    """Where the pods would go, in the order in which they must be placed."""

    nodes: dict[Pod, Node] = field(default_factory=dict)
    victims: dict[Pod, list[Pod]] = field(default_factory=dict)
    stopped: list[Pod] = field(default_factory=list)
    """The victims, and the rest of their own gangs."""
    obstacle: str = ""
    """What keeps out the first pod that does not fit."""
    retry_at: float | None = None


def in_free_room(cycle: SchedulingCycle, pods: list[Pod], needed: int) -> Placement:
    """Scores can spread small pods over the room that a large one needs, so packing gets a second try."""
    pods = sorted(pods, key=lambda pod: -pod.priority)
    # Scoring draws a random number, which `explain` must not.
    placement = _try(cycle, pods, needed, scored=not cycle.dry_run)
    if len(placement.nodes) < needed and not all(_alike(pod, pods[0]) for pod in pods):
        scale = {name: amount or 1 for name, amount in pods[0].requests.items()}
        pods.sort(key=lambda pod: -sum(amount / scale.get(name, 1) for name, amount in pod.requests.items()))
        for order in (pods, pods[::-1]):
            if len((packed := _try(cycle, order, needed, scored=False)).nodes) >= needed:
                return packed
    return placement


def with_preemption(cycle: SchedulingCycle, pods: list[Pod], needed: int) -> Placement:
    placement = Placement()
    with Trial(cycle) as trial:
        trial.ignore_nominations(set(pods))
        for pod in _place(trial, sorted(pods, key=lambda pod: -pod.priority), placement, scored=True):
            if len(placement.nodes) >= needed or not _place(trial, [pod], placement, scored=True):
                continue
            error = trial.preempt(pod)
            if error.retry_at is not None:
                placement.retry_at = min(error.retry_at, placement.retry_at or error.retry_at)
            if error.preemption is not None:
                placement.nodes[pod] = error.preemption.node.record
                placement.victims[pod] = list(error.preemption.victims)
                placement.stopped += stopped_with(error.preemption.victims)
    return placement


def all_fit(cycle: SchedulingCycle, placed: Iterable[tuple[Pod, Node]]) -> bool:
    """Whether the pods pass the filters on these nodes, one after another, wherever they are now."""
    fit, placed = cycle.fit, list(placed)
    with Trial(cycle) as trial:
        for pod, node in placed:
            trial.remove_pod(pod, node)
        for pod, node in placed:
            plugins = fit.plugins_for(pod)
            rows = fit.run_pre_filter_plugins(plugins, pod).nodes.rows
            if (rows is not None and node.row not in rows) or not fit.fits(plugins, pod, node):
                return False
            trial.add_pod(pod, node)
    return True


def _try(cycle: SchedulingCycle, pods: list[Pod], needed: int, *, scored: bool) -> Placement:
    placement, fit = Placement(), cycle.fit
    with Trial(cycle) as trial:
        trial.ignore_nominations(set(pods))
        left = _place(trial, pods, placement, scored=scored)
        if left and len(placement.nodes) < needed:
            plugins = fit.plugins_for(left[0])
            candidates = fit.run_pre_filter_plugins(plugins, left[0])
            reasons = count_reasons(fit.statuses(plugins, left[0], candidates))
            listed = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
            placement.obstacle = candidates.refusal or (listed if len(candidates.nodes) else "no node to try")
    return placement


def _place(trial: Trial, pods: list[Pod], placement: Placement, *, scored: bool) -> list[Pod]:
    """Return the pods that do not fit. One that needs others near it is tried again after them."""
    left: list[Pod] = []
    for pod in pods:
        if not (left and _alike(pod, left[-1])) and (node := trial.schedule(pod, scored=scored)):
            placement.nodes[pod] = node
        else:
            left.append(pod)
    if len(left) < len(pods) and any(pod.template.rules.terms or pod.template.rules.spread for pod in left):
        return _place(trial, left, placement, scored=scored)
    return left


def _alike(pod: Pod, other: Pod) -> bool:
    mine, theirs = pod.template.rules, other.template.rules
    same_rules = mine.spec is theirs.spec and mine.nodes is theirs.nodes and mine.claims == theirs.claims
    return same_rules and pod.requests == other.requests
