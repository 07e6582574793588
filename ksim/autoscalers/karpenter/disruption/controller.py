"""The disruption loop: emptiness, drift, and consolidation of several nodes and of one, in that order."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

from ksim.api.kubernetes import karpenter as api
from ksim.autoscalers.karpenter.disruption.candidates import Candidates
from ksim.autoscalers.karpenter.disruption.consolidation import Command, compute_consolidation, still_holds
from ksim.autoscalers.karpenter.disruption.queue import Queue
from ksim.autoscalers.karpenter.disruption.ranking import Ranking
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.scheduling.new_claim import NewClaim
from ksim.autoscalers.karpenter.scheduling.scheduler import Simulator
from ksim.autoscalers.karpenter.static import room_for_nodes
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.engine.clock import Hold, Phase

_POLLING_PERIOD = 10.0
_VALIDATION_DELAY = 15.0
_LONGEST_REST = 300.0
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.005, 1000.0
_MOST_MERGED = 100
_EMPTINESS, _DRIFT, _MULTI_NODE, _SINGLE_NODE = range(4)


class DisruptionController:
    """It sleeps through the loops that would see the same cluster as the last, and give the same answers."""

    def __init__(self, simulator: Simulator, ranking: Ranking, queue: Queue, always_tick: bool) -> None:
        self._simulator, self._ranking, state = simulator, ranking, simulator.state
        self._state, self._clock, self._queue, self._early = state, state.clock, queue, not always_tick
        self._trigger = LoopTrigger(state.clock, _POLLING_PERIOD, self._reconcile, always_tick, "Karpenter")
        self._pool_draws = state.cluster.stream("karpenter", "pool order")
        self._commands = 0
        self._consolidated: dict[int, object] = {}
        """For each method, the state of the cluster in which it last found nothing."""
        self._constrained = False
        """Whether the present method has passed over a candidate for lack of budget."""
        self._validating: Command | None = None
        self._back_off, self._backing_off = _FIRST_BACK_OFF, False
        state.on_change.append(self._trigger.wake)
        on = state.cluster.on
        for watchers in (on.pod_created, on.pod_ready, on.pod_started):
            watchers.append(self._trigger.on_pod_status)
        on.desired.append(self._trigger.wake)
        self._trigger.wake()

    def _reconcile(self, first: int = _EMPTINESS) -> None:
        if self._validating is not None or self._backing_off or not self._state.claims:
            return
        candidates = Candidates(self._state, self._ranking)
        methods = (self._emptiness, self._drift, self._multi_node, self._single_node)
        for method, compute in enumerate(methods[first:], first):
            command = compute(candidates)
            if command is not None and method == _DRIFT:
                self._start(command)
                return
            if command is not None:
                self._validating = command
                self._clock.at(self._clock.now + _VALIDATION_DELAY, self._validate, method, Phase.LOOPS)
                return
        self._back_off = _FIRST_BACK_OFF
        self._trigger.visit(candidates.changes_at)
        # A pod that the scheduler never places, such as a gang's, has its node nominated again for ever.
        self._trigger.visit(
            candidates.nomination_ends_at, Hold.RETRY if self._state.unschedulable else Hold.FOREGROUND
        )
        self._trigger.visit(candidates.budgets_change_at, Hold.RETRY)
        if any(pod.nominated or pod.assumed for pod in self._state.unschedulable):
            # Nobody tells when these end without a binding.
            self._trigger.visit(self._clock.now, Hold.BACKGROUND)

    def _start(self, command: Command) -> None:
        self._commands += 1
        if self._queue.start(command):
            self._back_off = _FIRST_BACK_OFF
            self._requeue()
            return
        # The loop ends in an error, after which controller-runtime waits twice as long each time.
        self._clock.at(self._clock.now + self._back_off, type(self)._requeue, self, Phase.LOOPS, Hold.RETRY)
        self._back_off, self._backing_off = min(2 * self._back_off, _LONGEST_BACK_OFF), True

    def _requeue(self) -> None:
        self._backing_off = False
        self._trigger.restart()
        self._clock.soon(self._reconcile, Phase.LOOPS)

    def _validate(self, method: int) -> None:
        command, self._validating, candidates = self._validating, None, Candidates(self._state, self._ranking)
        assert command is not None
        left = candidates.unblocked(
            claim
            for claim in candidates.consolidatable(command.candidates)
            if claim.deleted is None
            and (
                candidates.is_empty(claim)
                if method == _EMPTINESS
                else not candidates.consolidation_veto(claim)
            )
        )
        valid = list(self._within_budgets(candidates, left, command.reason))
        if method == _EMPTINESS and valid:
            self._start(command._replace(candidates=valid))
            return
        if len(valid) == len(command.candidates):
            self._simulator.refresh()
            if still_holds(self._simulator, command):
                self._start(command)
                return
        self._trigger.restart()
        self._reconcile(method + 1)

    # Resting

    def _rests(self, method: int) -> bool:
        """A method that found nothing waits for a change, or for five minutes."""
        state = self._state
        if self._clock.now - state.unconsolidated[0] >= _LONGEST_REST - 1e-6:
            state.unconsolidated = (self._clock.now, state.unconsolidated[1])
        rests = self._consolidated.get(method) == state.unconsolidated
        self._trigger.visit(
            state.unconsolidated[0] + _LONGEST_REST, Hold.FOREGROUND if rests else Hold.BACKGROUND
        )
        self._constrained = False
        return rests

    def _found_nothing(self, method: int) -> None:
        if not self._constrained:
            self._consolidated[method] = self._state.unconsolidated

    def _within_budgets(
        self,
        candidates: Candidates,
        claims: Iterable[NodeClaim],
        reason: api.Reason,
        *,
        together: bool = True,
    ) -> Iterator[NodeClaim]:
        allowed = candidates.budgets(reason)
        for claim in claims:
            if allowed[claim.pool]:
                if reason == "Drifted" or not candidates.pod_veto(claim):
                    allowed[claim.pool] -= together
                    yield claim
            elif not self._constrained:
                self._constrained = not candidates.pod_veto(claim)
            elif not any(allowed.values()):
                return

    # The methods

    def _emptiness(self, candidates: Candidates) -> Command | None:
        empty = candidates.empty()
        if empty and not self._rests(_EMPTINESS):
            if chosen := list(self._within_budgets(candidates, empty, "Empty")):
                return Command("Empty", chosen)
            self._found_nothing(_EMPTINESS)
        return None

    def _drift(self, candidates: Candidates) -> Command | None:
        drifted = candidates.drifted()
        if drifted:
            self._simulator.refresh()
        for claim in self._within_budgets(candidates, drifted, "Drifted", together=False) if drifted else ():
            if (pool := candidates.pools[claim.pool]).spec.static_nodes is not None:
                if room_for_nodes(self._state, pool.name) > 0:
                    return Command("Drifted", [claim], [NewClaim(pool, pool.options, 0)])
                continue
            results = self._simulator.run([claim])
            if not results.blocked():
                return Command("Drifted", [claim], results.claims, list(results.placed))
        return None

    def _ready_to_consolidate(self, candidates: Candidates, method: int) -> bool:
        if not any(candidates.unblocked(candidates.underutilized())) or self._rests(method):
            return False
        self._simulator.refresh()
        return True

    def _occupied(self, candidates: Candidates, claims: Iterable[NodeClaim]) -> Iterator[NodeClaim]:
        """Empty nodes are left to their own method and budget."""
        allowed = candidates.budgets("Underutilized")
        return (claim for claim in claims if not (allowed[claim.pool] and candidates.is_empty(claim)))

    def _multi_node(self, candidates: Candidates) -> Command | None:
        if not self._ready_to_consolidate(candidates, _MULTI_NODE):
            return None
        occupied = self._occupied(candidates, candidates.underutilized())
        allowed = self._within_budgets(candidates, occupied, "Underutilized")
        chosen = list(islice(allowed, _MOST_MERGED + 1))
        best, low, high = None, 1, len(chosen) - 1
        while low <= high:
            middle = (low + high) // 2
            command = compute_consolidation(self._simulator, chosen[: middle + 1], early=self._early)
            if isinstance(command, Command):
                best, low = command, middle + 1
            else:
                high = middle - 1
        if best is None:
            while not self._constrained and next(allowed, None):
                pass
            self._found_nothing(_MULTI_NODE)
        return best

    def _single_node(self, candidates: Candidates) -> Command | None:
        if not self._ready_to_consolidate(candidates, _SINGLE_NODE):
            return None
        queues = [candidates.unblocked(candidates.underutilized(pool)) for pool in candidates.pools]
        lots = self._pool_draws.many(self._commands * len(queues), len(queues)).argsort().tolist()
        in_turn = filter(None, chain.from_iterable(zip_longest(*(queues[lot] for lot in lots))))
        for claim in self._within_budgets(
            candidates, self._occupied(candidates, in_turn), "Underutilized", together=False
        ):
            command = compute_consolidation(self._simulator, [claim], early=self._early)
            if isinstance(command, Command):
                return command
        self._found_nothing(_SINGLE_NODE)
        return None
