"""What Karpenter would do about a pod or a node now, and why, in plain words."""

from collections.abc import Iterator

from ksim.api.kubernetes import karpenter as api
from ksim.api.phrases import counted, in_namespace
from ksim.api.values.units import format_duration
from ksim.autoscalers.karpenter.catalog import lowest
from ksim.autoscalers.karpenter.disruption.candidates import Candidates
from ksim.autoscalers.karpenter.disruption.consolidation import compute_consolidation
from ksim.autoscalers.karpenter.disruption.ranking import Ranking
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.scheduling.new_claim import NewClaim
from ksim.autoscalers.karpenter.scheduling.scheduler import Simulator, why_ignored
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.autoscalers.karpenter.termination import Terminator
from ksim.cluster.daemons import is_daemon
from ksim.cluster.records import Node, Pod, Stuck, Subject


class Explainer:
    """Each answer comes from a simulation of its own, which changes nothing."""

    def __init__(self, state: ClusterState, ranking: Ranking, terminator: Terminator) -> None:
        self._state, self._ranking, self._terminator = state, ranking, terminator
        state.cluster.on.notes.append(self._notes)
        state.cluster.on.stuck.append(self._stuck)

    def _simulator(self, *extra: Pod) -> Simulator:
        simulator = Simulator(self._state)
        simulator.refresh(extra)
        return simulator

    def _stuck(self) -> Iterator[Stuck]:
        if self._state.unschedulable:
            first: dict[tuple[str, str], float] = {}
            errors = self._simulator().run().errors
            for pod in self._state.provisionable():
                if why := errors.get(pod) or why_ignored(self._state, pod):
                    first.setdefault((in_namespace(pod.top.label, pod.namespace), why), pod.created)
            yield from (
                Stuck(f"a node from Karpenter for {owner}", since, why)
                for (owner, why), since in first.items()
            )

    def _notes(self, subject: Subject) -> Iterator[str]:
        if isinstance(subject, Node) and (claim := self._state.claims.get(subject)):
            yield from filter(None, (claim.purchase, self._fate(claim)))
        elif isinstance(subject, Pod) and subject in self._state.cluster.pending:
            held = subject.template.rules.gates or subject.nominated or subject.assumed
            yield from () if held or is_daemon(subject) else self._plan(subject)

    def _plan(self, pod: Pod) -> Iterator[str]:
        state = self._state
        if why := why_ignored(state, pod):
            yield f"Karpenter passes over it: {why}."
            return
        results = self._simulator(pod).run()
        if pod in results.errors:
            yield f"Karpenter adds no node for it. {results.errors[pod]}."
        for node in (node for node, pods in results.placed.items() if pod in pods):
            if claim := state.uninitialized.get(node):
                yield f"It waits for {node}, which is on its way. {claim.purchase}".strip()
            elif pod.unschedulable:
                yield f"Karpenter adds no node for it, since by its own rules it fits on {node}."
        for new in (new for new in results.claims if pod in new.pods):
            yield f"Karpenter would buy {_cheapest(new)}, for {counted(len(new.pods), 'pod')} in all."

    def _fate(self, claim: NodeClaim) -> str:
        if claim.deleted is not None:
            why = self._terminator.waits_for(claim.node)
            since = format_duration(round(claim.deleted))
            return f"Karpenter began to drain it at {since} ({claim.marked})" + (
                f", but {why}." if why else "."
            )
        if claim.marked:
            return f"Karpenter will drain it once its replacement is initialized ({claim.marked})."
        if not self._state.settings.disruption_enabled:
            return "Karpenter keeps it: `disruptionEnabled` is false."
        candidates = Candidates(self._state, self._ranking)
        if claim.drifted is not None:
            why = candidates.node_veto(claim) or self._why_not_replaced(claim, candidates)
            return f"It has drifted ({claim.drift_reason}), " + (
                f"but {why}." if why else "and is due to be replaced."
            )
        empty = candidates.is_empty(claim)
        why = candidates.node_veto(claim) or candidates.pod_veto(claim) or candidates.delay_veto(claim)
        why = why or (None if empty else candidates.consolidation_veto(claim))
        why = why or _budget_veto(claim, candidates, "Empty" if empty else "Underutilized")
        if why is None and empty:
            return "It is empty, so Karpenter may remove it."
        command = why or compute_consolidation(self._simulator(), [claim], early=False)
        if isinstance(command, str):
            return f"Karpenter does not consolidate it: {command}."
        if not command.replacements:
            return "Karpenter may remove it, since its pods fit on the other nodes."
        return f"Karpenter may replace it with {_cheapest(command.replacements[0])}."

    def _why_not_replaced(self, claim: NodeClaim, candidates: Candidates) -> str | None:
        why = None if claim.spec.termination_grace_period is not None else candidates.pod_veto(claim)
        why = why or _budget_veto(claim, candidates, "Drifted")
        blocked = None if why else self._simulator().run([claim]).blocked()
        return f"not all pods would schedule: {blocked[0]}: {blocked[1]}" if blocked else why


def _budget_veto(claim: NodeClaim, candidates: Candidates, reason: api.Reason) -> str | None:
    if candidates.budgets(reason)[claim.pool]:
        return None
    return f"the budgets of {claim.pool} leave no node for {reason}, with those that are going or not Ready"


def _cheapest(new: NewClaim) -> str:
    types = new.pool.types
    labels = types.offerings[lowest(new.launchable)].labels
    return (
        f"a node of the type {labels[api.INSTANCE_TYPE]} ({labels[api.CAPACITY_TYPE]}) from {new.pool.name}"
    )
