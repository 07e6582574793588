"""What happens to a pod between `kubectl apply` and the store."""

from collections.abc import Callable
from dataclasses import replace

from ksim.api.kubernetes.node import NOT_READY, UNREACHABLE
from ksim.api.kubernetes.placement import Toleration
from ksim.api.kubernetes.policy import LimitRange, LimitRangeItem
from ksim.api.kubernetes.scheduling import SYSTEM_PRIORITIES, PriorityClass, RuntimeClass
from ksim.api.kubernetes.selectors import Selector
from ksim.api.scenario.loaded import Scenario
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.apiserver.limit_ranger import apply_limits
from ksim.cluster.rules import Rules, node_rules
from ksim.cluster.size import Size
from ksim.cluster.store import Store
from ksim.cluster.template import Template

__all__ = ["Admission", "Forbidden"]


class Admission:
    """Mutates each template once, and validates each pod."""

    def __init__(self, store: Store, scenario: Scenario) -> None:
        self.mutators: list[Callable[[Template], Template]] = []
        """Webhooks. They run once for each template, so they read nothing else."""
        self.recounters: list[Callable[[Template], Template]] = []
        """They change only how the snapshot counts a pod, so they also run for a dump's."""
        self.validators: list[Callable[[Template], object]] = []
        """Run last, for each pod. They raise Forbidden, with what follows `pods "x" is forbidden: `."""
        self._store = store
        self._generation = 0
        self._limits: dict[str, list[LimitRangeItem]] | None = None
        settings = scenario.spec.controllers
        self._default_tolerations = [
            Toleration(key=key, operator="Exists", effect="NoExecute", toleration_seconds=seconds)
            for key, seconds in (
                (NOT_READY, settings.default_not_ready_toleration_seconds),
                (UNREACHABLE, settings.default_unreachable_toleration_seconds),
            )
        ]
        for kind in (PriorityClass, RuntimeClass, LimitRange):
            store.watch(kind, self._on_settings_changed)

    def admit(self, template: Template, name: str) -> Template:
        """Return what a pod made from this template is stored as, or raise Forbidden."""
        known = template.admitted
        if known and known[0] == self._generation and not (self.validators or template.rules.spec.volumes):
            return known[1]
        try:
            admitted = self.mutated(template)
            for validate in self.validators:
                validate(admitted)
        except Forbidden as refusal:
            raise Forbidden(f'pods "{name}" is forbidden: {refusal}') from None
        spec = admitted.rules.spec
        if spec.volumes and (
            claims := tuple(f"{name}-{volume.name}" for volume in spec.volumes if volume.ephemeral)
        ):
            return admitted.with_claims(claims)
        return admitted

    def mutated(self, template: Template) -> Template:
        """Apply all that does not depend on other pods."""
        if template.admitted is None or template.admitted[0] != self._generation:
            admitted = Template(self._admit_rules(template.rules), self._admit_size(template))
            for mutate in (*self.mutators, *self.recounters):
                admitted = mutate(admitted)
            template.admitted = self._generation, admitted
        return template.admitted[1]

    def as_stored(self, template: Template) -> Template:
        """For a pod from a dump: nothing is added, but a missing priority is resolved."""
        rules, spec = template.rules, template.rules.spec
        if spec.priority is None:
            rules = self._with_priority(rules)
        else:
            rules = replace(rules, priority=spec.priority, priority_class=spec.priority_class_name)
        if spec.preemption_policy is not None:
            rules = replace(rules, may_preempt=spec.preemption_policy != "Never")
        template = Template(rules, template.size)
        for recount in self.recounters:
            template = recount(template)
        return template

    def _on_settings_changed(self, _: object) -> None:
        self._generation += 1
        self._limits = None

    def _admit_rules(self, rules: Rules) -> Rules:
        cached = rules.cache.get((self, self._generation))
        if isinstance(cached, Rules):
            return cached
        selector, tolerations = rules.nodes.selector, self._with_default_tolerations(rules.nodes.tolerations)
        if runtime := self._runtime_class(rules):
            selector &= Selector.of(runtime.scheduling.node_selector)
            tolerations += runtime.scheduling.tolerations
        nodes = rules.nodes
        if selector is not nodes.selector or tolerations is not nodes.tolerations:
            nodes = node_rules(selector, nodes.affinity, tolerations)
        admitted = self._with_priority(rules if nodes is rules.nodes else replace(rules, nodes=nodes))
        if rules.spec.priority not in (None, admitted.priority):
            raise Forbidden(
                f"the integer value of priority ({rules.spec.priority}) must not be provided in pod spec; "
                f"priority admission controller computed {admitted.priority} "
                "from the given PriorityClass name"
            )
        policy = "PreemptLowerPriority" if admitted.may_preempt else "Never"
        if rules.spec.preemption_policy not in (None, policy):
            raise Forbidden(
                f"the string value of PreemptionPolicy ({rules.spec.preemption_policy}) must not be provided "
                f"in pod spec; priority admission controller computed {policy} "
                "from the given PriorityClass name"
            )
        rules.cache[self, self._generation] = admitted
        return admitted

    def _with_default_tolerations(self, given: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
        keys = [toleration.key for toleration in given if toleration.effect in ("", "NoExecute")]
        missing = [
            default for default in self._default_tolerations if "" not in keys and default.key not in keys
        ]
        return (*given, *missing) if missing else given

    def _admit_size(self, template: Template) -> Size:
        if self._limits is None:
            self._limits = {}
            for record in self._store.all(LimitRange):
                self._limits.setdefault(record.namespace, []).extend(record.obj.spec.limits)
        size = template.size
        if items := self._limits.get(template.rules.namespace):
            size = apply_limits(size, items)
        if runtime := self._runtime_class(template.rules):
            size = Size(size.containers, size.pod_requests, size.pod_limits, runtime.overhead.pod_fixed)
        return size

    def _runtime_class(self, rules: Rules) -> RuntimeClass | None:
        """A class that is not given adds nothing: the cluster is taken to have it."""
        name = rules.spec.runtime_class_name
        record = self._store.get(RuntimeClass, "", name) if name else None
        return record.obj if record else None

    def _with_priority(self, rules: Rules) -> Rules:
        return self.in_class(rules, rules.spec.priority_class_name)

    def in_class(self, rules: Rules, name: str) -> Rules:
        """Return them with the priority of this class, or with no name, of the default one."""
        if name in SYSTEM_PRIORITIES:
            return replace(rules, priority=SYSTEM_PRIORITIES[name], priority_class=name, may_preempt=True)
        classes = (record.obj for record in self._store.all(PriorityClass))
        matches = (each for each in classes if (each.name == name if name else each.global_default))
        chosen = min(matches, key=lambda each: each.value, default=None)
        if chosen is not None:
            may_preempt = chosen.preemption_policy != "Never"
            return replace(rules, priority=chosen.value, priority_class=chosen.name, may_preempt=may_preempt)
        if name:
            raise Forbidden(f"no PriorityClass with name {name} was found")
        return replace(rules, may_preempt=True)
