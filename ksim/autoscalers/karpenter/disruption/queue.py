"""Carries out commands: replacements first, and then the deletions."""

from dataclasses import dataclass

from ksim.api.kubernetes.karpenter import DISRUPTED
from ksim.api.phrases import some_of
from ksim.autoscalers.karpenter.disruption.consolidation import Command
from ksim.autoscalers.karpenter.lifecycle import Lifecycle
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.autoscalers.karpenter.termination import Terminator
from ksim.engine.clock import Phase

_POLL = 1.0
_TIMEOUT = 600.0


@dataclass(slots=True, eq=False)
class _Started:
    """A command that waits for its replacements. None stands for one that could not be launched."""

    command: Command
    since: float
    replacements: list[NodeClaim | None]


class Queue:
    """Upstream's orchestration queue."""

    def __init__(self, state: ClusterState, lifecycle: Lifecycle, terminator: Terminator) -> None:
        self._state, self._clock = state, state.clock
        self._lifecycle, self._terminator = lifecycle, terminator

    def start(self, command: Command) -> bool:
        """Return False, with nothing done, if a replacement's NodeClaim is refused."""
        state, names = self._state, some_of([claim.node.name for claim in command.candidates])
        for wanted in command.replacements:
            if resource := self._lifecycle.exceeded_limit(wanted.pool):
                why = f"No replacement: the NodePool {wanted.pool.name} is over its limit of {resource}"
                for claim in command.candidates:
                    state.cluster.record(claim, "DisruptionBlocked", why)
                return False
        purpose = f"the pods of {names} ({command.reason})"
        replacements = [self._lifecycle.create(wanted, purpose) for wanted in command.replacements]
        for claim in filter(None, replacements):
            state.cluster.record(claim, "DisruptionLaunching", f"Launching NodeClaim: {command.reason}")
        for claim in command.candidates:
            state.cluster.taint(claim.node, DISRUPTED)
            state.mark(claim, command.reason)
        for node in command.nominated:
            state.nominate(node)
        started = _Started(command._replace(replacements=(), nominated=()), self._clock.now, replacements)
        self._clock.at(self._clock.now, self._wait_or_terminate, started, Phase.LOOPS)
        return True

    def _wait_or_terminate(self, started: _Started) -> None:
        state, command = self._state, started.command
        awaited = [claim for claim in started.replacements if claim is None or claim.initialized is None]
        lost = any(claim is None or claim.deleted is not None for claim in awaited)
        if not awaited:
            for claim in command.candidates:
                self._terminator.delete(claim, command.reason)
        elif lost or self._clock.now - started.since > _TIMEOUT:
            for claim in command.candidates:
                if claim.deleted is None:
                    state.mark(claim, None)
                    state.cluster.untaint(claim.node, DISRUPTED.key)
        else:
            self._clock.at(self._clock.now + _POLL, self._wait_or_terminate, started, Phase.LOOPS)
