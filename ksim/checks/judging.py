"""Turns what a watch saw into findings."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ksim.checks import causes
from ksim.checks.findings import THEN, Cause, Effect, Finding, Reason, TrialName
from ksim.checks.remedies import Remedies, Remedy
from ksim.checks.watch import Watch, is_up, wanted
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.eviction import refusal_of
from ksim.cluster.records import Pod, TopOwner

_LONG_PENDING = 300.0
_BY_DESIGN = (Reason.DEAD_NODE, Reason.VOLUME, Reason.SPREAD)
"""Why a replica waits for its own node or zone to return, while the others serve."""


class Hit(NamedTuple):
    """A finding of one play, with what might mend it."""

    finding: Finding
    remedy: Remedy


class Judge:
    """`before` has the pods of each top owner, by its id, as the trial began."""

    def __init__(self, watch: Watch, trial: TrialName, before: Mapping[int, list[Pod]]) -> None:
        self._watch, self._trial, self._before = watch, trial, before
        self._waits = watch.waits()

    def hit(
        self, top: TopOwner, effect: Effect, cause: Cause, seconds: float, *, recovers: bool = False
    ) -> Hit:
        outage = self._watch.outages.get(top)
        pod = next(iter(self._watch.pods_of(top)), outage.last_pod if outage else None)
        remedy = Remedies(self._watch, top, pod).of(cause.reason, self._trial)
        finding = Finding(
            top.namespace, top.label, self._trial, effect, round(seconds, 3), recovers, *cause, remedy.text
        )
        return Hit(finding, remedy)

    def _why_waiting(self, top: TopOwner) -> Cause:
        cause, crashed = (
            causes.why_waiting(self._watch, top, self._waits.get(top)),
            self._watch.crashed.get(top),
        )
        return (
            _crashing(crashed, self._waits.get(top))
            if crashed and cause.reason is Reason.NOT_READY
            else cause
        )

    def as_it_is(self) -> Iterator[Hit]:
        """What is Pending, crashing or stuck with no fault at all."""
        watch = self._watch
        for top in watch.unrecovered:
            cause = self._why_waiting(top)
            if any(refusal_of(watch.cluster, pod) for pod in watch.pods_of(top)):
                cause = Cause(cause.reason, f"{cause.text}; meanwhile its budget would block a drain")
            yield self.hit(top, "stuck" if watch.serving[top] else "down", cause, watch.now)
        for top, pod in watch.crashed.items():
            if top not in watch.unrecovered and not pod.removed and pod.restarts > 1:
                all_do = all(other.restarts for other in watch.pods_of(top))
                yield self.hit(top, "down" if all_do else "degraded", _crashing(pod, None), watch.now)
        unplaced = (
            pod
            for pod in watch.cluster.pending
            if pod.unschedulable and watch.now - pod.created >= _LONG_PENDING
        )
        for top in dict.fromkeys(pod.top for pod in unplaced):
            if top not in watch.unrecovered and top.desired is None and watch.pods_of(top):
                cause = self._why_waiting(top)
                # Batch work may well queue for room, but not for a node that cannot exist.
                queues = Remedies(watch, top, None).of(cause.reason, "now").shortage is not None
                yield self.hit(top, "degraded" if queues else "stuck", cause, watch.now)

    def after_fault(self) -> Iterator[Hit]:
        watch = self._watch
        for top, outage in watch.outages.items():
            lost_with_its_node = comes_with_node(outage.last_pod) and (
                self._trial != "rollout" or wanted(top) < 2
            )
            if not lost_with_its_node and top.id in self._before:
                yield self._down(top)
        for top in watch.unrecovered:
            if watch.serving[top] or top not in watch.outages:
                yield self._short(top)

    def _down(self, top: TopOwner) -> Hit:
        watch, outage = self._watch, self._watch.outages[top]
        cause = causes.why_down(watch, top, self._trial, self._before[top.id])
        if outage.since is None:
            return self.hit(top, "down", cause, outage.seconds, recovers=True)
        seconds = outage.seconds + watch.now - outage.since
        if cause is causes.NO_CONTROLLER and self._trial == "drain":
            refused = Cause(cause.reason, "a bare pod: a drain refuses it, and no controller brings it back")
            return self.hit(top, "stuck", refused, seconds)
        if (lasting := self._why_waiting(top)) != cause:
            cause = Cause(cause.reason, f"{cause.text}{THEN}{lasting.text}")
        return self.hit(top, "down", cause, seconds)

    def _short(self, top: TopOwner) -> Hit:
        watch, cause = self._watch, self._why_waiting(top)
        by_design = cause.reason in _BY_DESIGN or (
            cause.reason is Reason.ANTI_AFFINITY and causes.wide_anti_affinity(watch.pods_of(top)[0])
        )
        if top in watch.preempted_by:
            cause = Cause(cause.reason, f"preempted by {watch.preempted_by[top]}{THEN}{cause.text}")
        effect: Effect = "degraded" if by_design and self._trial in ("node", "zone") else "stuck"
        return self.hit(top, effect, cause, watch.now - watch.hurt_at[top])

    def blocking(self, drained: list[str]) -> Iterator[Hit]:
        """The pods that a drain has left behind, and that it still could not evict."""
        watch, cluster = self._watch, self._watch.cluster
        left = [node for name in drained if is_up(node := cluster.nodes.get(name)) and node]
        refusals = {
            pod.top: refusal
            for node in left
            for pod in node.pods
            if not comes_with_node(pod) and (refusal := refusal_of(cluster, pod))
        }
        for top, refusal in refusals.items():
            if top not in watch.unrecovered:
                yield self.hit(top, "stuck", causes.why_refused(refusal), watch.now - watch.started)


def _crashing(pod: Pod, said: str | None) -> Cause:
    reason, killed = (Reason.OUT_OF_MEMORY, ", out of memory") if pod.oom_kills else (Reason.NOT_READY, "")
    return Cause(reason, f"crashing{killed}" + (f": {said}" if said else ""))
