"""Disruption budgets: which pods each covers, and how many disruptions it allows."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.kubernetes.workloads import StandIn
from ksim.cluster.cache.pod_index import PodIndex
from ksim.cluster.cache.selector_index import SelectorIndex
from ksim.cluster.records import Pod, Record
from ksim.cluster.rules import Rules
from ksim.cluster.store import Store
from ksim.cluster.template import Template
from ksim.cluster.watches import Watches

Assume = Callable[[str, str, str, str], object]


class Budget:
    """A PodDisruptionBudget with the status that the disruption controller would give it now."""

    def __init__(self, record: Record[PodDisruptionBudget], assume: Assume, *, as_given: bool) -> None:
        self.record, self._assume = record, assume
        self.healthy: dict[Pod, None] = {}
        self._as_given = as_given
        self._owner_of: dict[Pod, Record[Any] | None] = {}
        self._owners: Counter[Record[Any] | None] = Counter()

    def __str__(self) -> str:
        return str(self.record)

    @property
    def expected(self) -> int:
        """How many pods there should be. It is 0 if that takes a scale which an owner lacks."""
        spec = self.record.obj.spec
        if spec.min_available is not None and not spec.min_available.percent:
            return len(self._owner_of)
        if spec.min_available is None and spec.max_unavailable is None:
            return 0
        tops = {_scaled_owner(owner): None for owner in self._owners if owner is not None}
        custom = [top for top in tops if type(top.obj) is StandIn and top.kind != "Node"]
        scales = [top.replicas for top in tops if top not in custom]
        if custom:
            scales.append(self._custom_scale(custom, alone=not scales))
        return 0 if None in scales else sum(scale or 0 for scale in scales)

    def _custom_scale(self, owners: list[Record[Any]], *, alone: bool) -> int | None:
        """Upstream asks a custom kind for its scale. A dump shows the answer, or with 0 that it has none."""
        obj = self.record.obj
        shown = obj.status.expected_pods if obj.metadata.uid and obj.status else None
        if shown is None:
            self._assume(
                "A budget's custom owner has a scale, equal to its pods",
                "ksim's default, as the budget has no `status.expectedPods`",
                "add `poddisruptionbudgets` to the dump",
                str(self),
            )
        elif alone or not shown:
            return shown or None
        return sum(top.desired or 0 for top in {owner.top for owner in owners})

    @property
    def desired_healthy(self) -> int:
        return self._desired_of(self.expected)

    def _desired_of(self, expected: int) -> int:
        spec = self.record.obj.spec
        if spec.max_unavailable is not None:
            return max(0, expected - spec.max_unavailable.of(expected, round_up=True))
        return spec.min_available.of(expected, round_up=True) if spec.min_available else 0

    @property
    def allowed(self) -> int:
        if self._as_given:
            return self.record.obj.status.disruptions_allowed if self.record.obj.status else 0
        expected = self.expected
        return max(0, len(self.healthy) - self._desired_of(expected)) if expected else 0

    def note(self, pod: Pod, *, covered: bool) -> None:
        if pod in self._owner_of:
            owner = self._owner_of.pop(pod)
            self._owners[owner] -= 1
            if not self._owners[owner]:
                del self._owners[owner]
        self.healthy.pop(pod, None)
        if covered:
            self._owner_of[pod] = pod.owner
            self._owners[pod.owner] += 1
            if pod.ready and pod.terminating is None:
                self.healthy[pod] = None


def _scaled_owner(owner: Record[Any]) -> Record[Any]:
    return owner.owner if owner.owner is not None and owner.owner.kind == "Deployment" else owner


class Budgets:
    """Keeps each budget up to date with the pods that it covers."""

    def __init__(self, store: Store, on: Watches, pods: PodIndex, assume: Assume) -> None:
        self.as_given = False
        """Take each budget's `status` from the input, as no controller runs."""
        self._store, self._on, self._pods, self._assume = store, on, pods, assume
        self._index: SelectorIndex[Budget] | None = SelectorIndex()
        self._generation = 0
        self._watching = False
        store.watch(PodDisruptionBudget, self._on_budget_changed)

    def __bool__(self) -> bool:
        return bool(self._budgets())

    def covering(self, pod: Pod) -> list[Budget]:
        return self._covering(pod.template.rules)

    def _covering(self, rules: Rules) -> list[Budget]:
        budgets = self._budgets()
        covering = rules.cache.get((self, self._generation))
        if not isinstance(covering, list):
            covering = budgets.selecting(rules.namespace, rules.labels)
            if budgets:
                rules.cache[self, self._generation] = covering
        return covering

    def _budgets(self) -> SelectorIndex[Budget]:
        if self._index is None:
            self._index = SelectorIndex()
            self._generation += 1
            for record in self._store.all(PodDisruptionBudget):
                budget = Budget(record, self._assume, as_given=self.as_given)
                self._index.put(budget, record.namespace, record.selector)
            for pod in self._pods.values():
                self.note(pod)
        return self._index

    def _on_budget_changed(self, _: object) -> None:
        self._index = None
        if not self._watching:
            self._watching = True
            for watchers in (
                self._on.pod_created,
                self._on.pod_ready,
                self._on.pod_terminating,
                self._on.pod_removed,
            ):
                watchers.append(self.note)
            self._on.pod_updated.append(self._on_relabelled)

    def note(self, pod: Pod) -> None:
        if self._index is not None:
            for budget in self.covering(pod):
                budget.note(pod, covered=not pod.removed)

    def _on_relabelled(self, pod: Pod, before: Template) -> None:
        for budget in self._covering(before.rules):
            budget.note(pod, covered=False)
        self.note(pod)
