"""ResourceQuota: counts what each namespace uses, and refuses what would exceed it."""

from collections.abc import Iterator, Mapping

from ksim.api.base import KubeObject
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.kubernetes.policy import ResourceQuota, ScopeRequirement
from ksim.api.kubernetes.selectors import Requirement
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.api.values.quantity import CPU, MEMORY, PODS, format_amount, is_extended
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.cluster.size import Amounts
from ksim.cluster.store import Store
from ksim.cluster.template import Template
from ksim.cluster.volumes import class_name_of

_POD_OBJECTS = "count/pods"
_MUST_BE_STATED = {
    f"{prefix}{resource}": (prefix == "limits.", resource)
    for prefix in ("", "requests.", "limits.")
    for resource in (CPU, MEMORY)
}
_RESOURCES = {kind.model: f"{name.lower()}s.{group}".rstrip(".") for (group, name), kind in KINDS.items()}


class _Quota:
    """One ResourceQuota, with what is charged to it."""

    def __init__(self, obj: ResourceQuota) -> None:
        self.name, self.hard = obj.name, obj.spec.hard
        self.scopes = (
            *(ScopeRequirement(scope_name=name, operator="Exists") for name in obj.spec.scopes),
            *obj.spec.scope_selector.match_expressions,
        )
        self.used = Amounts()

    def check(self, used: Amounts, wanted: Mapping[str, int]) -> None:
        over = sorted(
            name for name in wanted if name in self.hard and used[name] + wanted[name] > self.hard[name]
        )
        if over:
            requested, in_use, limited = (
                ",".join(f"{name}={format_amount(name, amounts[name])}" for name in over)
                for amounts in (wanted, used, self.hard)
            )
            raise Forbidden(
                f"exceeded quota: {self.name}, requested: {requested}, used: {in_use}, limited: {limited}"
            )


Charges = list[tuple[_Quota, dict[str, int]]]


class Quotas:
    """Charges pods and other objects to their namespaces' quotas, and refuses those that would pass one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_namespace: dict[str, list[_Quota]] | None = {}
        self._generation = 0
        self._charged: dict[Pod, Charges] = {}
        self._counted: dict[Pod, Charges] = {}
        """Pods that use nothing any more, but are still objects."""
        self._terminating: dict[Pod, None] = {}
        self._watching = False
        cluster.store.watch(ResourceQuota, self._on_quota)

    def _admit_object(self, obj: KubeObject) -> None:
        if type(obj) not in _RESOURCES:
            return
        store = self._cluster.store
        wanted = _object_usage(store, obj)
        for quota in self._quotas().get(obj.namespace, ()):
            if not quota.scopes and any(name in quota.hard for name in wanted):
                used = Amounts()
                for other in store.all(type(obj)):
                    if other.namespace == obj.namespace:
                        _add(used, _object_usage(store, other.obj), 1)
                try:
                    quota.check(used, wanted)
                except Forbidden as refusal:
                    raise Forbidden(f'{_RESOURCES[type(obj)]} "{obj.name}" is forbidden: {refusal}') from None

    def _admit_pod(self, template: Template) -> None:
        charges = self._charges(template)
        if not charges:
            return
        for quota, _ in charges:
            if unstated := "; ".join(_unstated(quota, template)):
                raise Forbidden(f"failed quota: {quota.name}: must specify {unstated}")
        try:
            for quota, wanted in charges:
                quota.check(quota.used, wanted)
        except Forbidden:
            if not self._release_overdue():
                raise
            self._admit_pod(template)

    def _admit_resize(self, pod: Pod, template: Template) -> None:
        wanted, held = self._charges(template), dict(self._charged.get(pod, ()))
        for quota, usage in wanted:
            more = {name: amount - held.get(quota, {}).get(name, 0) for name, amount in usage.items()}
            quota.check(quota.used, {name: amount for name, amount in more.items() if amount > 0})

    def _on_updated(self, pod: Pod, before: Template) -> None:
        if pod.template.size is not before.size and pod in self._charged:
            for quota, usage in self._charged.pop(pod):
                _add(quota.used, usage, -1)
            self._charge(pod)

    def _release_overdue(self) -> bool:
        """A pod stops counting a grace period after it should have been gone, as on a dead node."""
        now = self._cluster.clock.now
        overdue = [pod for pod in self._terminating if (pod.terminating or 0.0) + 2 * pod.grace < now]
        for pod in overdue:
            self._release(pod)
        return bool(overdue)

    def _on_quota(self, record: Record[ResourceQuota]) -> None:
        cluster = self._cluster
        self._by_namespace = None
        if cluster.clock.now == 0:
            self._warn_of_excess(record)
        if not self._watching:
            self._watching = True
            cluster.admission.validators.append(self._admit_pod)
            cluster.store.validators.append(self._admit_object)
            cluster.resize_validators.append(self._admit_resize)
            cluster.on.pod_created.append(self._charge)
            cluster.on.pod_updated.append(self._on_updated)
            cluster.on.pod_terminating.append(self._on_terminating)
            cluster.on.pod_ended.append(self._release)
            cluster.on.pod_removed.append(self._on_removed)

    def _warn_of_excess(self, record: Record[ResourceQuota]) -> None:
        """Which of them the API server would refuse turns on the order in which they are applied."""
        for kind, resource in _RESOURCES.items():
            most = record.obj.spec.hard.get(f"count/{resource}")
            if most is not None and resource != PODS:
                given = self._cluster.scenario.of(kind)
                if sum(obj.namespace == record.namespace for obj in given) > most:
                    self._cluster.warn(
                        "The input has more objects than a quota allows, and all are kept",
                        f"count/{resource} of {record}",
                    )

    def _quotas(self) -> dict[str, list[_Quota]]:
        if self._by_namespace is None:
            self._by_namespace, self._charged, self._counted, self._terminating = {}, {}, {}, {}
            self._generation += 1
            for record in self._cluster.store.all(ResourceQuota):
                self._by_namespace.setdefault(record.namespace, []).append(_Quota(record.obj))
            for pod in self._cluster.pods.values():
                self._charge(pod)
                if pod.ended is not None:
                    self._release(pod)
        return self._by_namespace

    def _charges(self, template: Template) -> Charges:
        quotas = self._quotas().get(template.rules.namespace)
        if not quotas:
            return []
        charges = template.cache.get((self, self._generation))
        if not isinstance(charges, list):
            usage = _pod_usage(template)
            charges = template.cache[self, self._generation] = [
                (quota, {name: usage[name] for name in quota.hard if usage.get(name)})
                for quota in quotas
                if all(_in_scope(scope, template) for scope in quota.scopes)
            ]
        return charges

    def _charge(self, pod: Pod) -> None:
        # While the quotas are stale, the recount that is to come takes this pod in.
        if self._by_namespace and (charges := self._charges(pod.template)):
            self._charged[pod] = charges
            for quota, usage in charges:
                _add(quota.used, usage, 1)
            if pod.terminating is not None:
                self._terminating[pod] = None

    def _on_terminating(self, pod: Pod) -> None:
        if pod in self._charged:
            self._terminating[pod] = None

    def _release(self, pod: Pod) -> None:
        if charges := self._charged.pop(pod, None):
            self._terminating.pop(pod, None)
            self._counted[pod] = charges
            for quota, usage in charges:
                _add(quota.used, usage, -1)
                quota.used[_POD_OBJECTS] += usage.get(_POD_OBJECTS, 0)

    def _on_removed(self, pod: Pod) -> None:
        for quota, usage in self._counted.pop(pod, ()):
            quota.used[_POD_OBJECTS] -= usage.get(_POD_OBJECTS, 0)


def _add(used: Amounts, usage: Mapping[str, int], sign: int) -> None:
    for name, amount in usage.items():
        used[name] += sign * amount


def _pod_usage(template: Template) -> dict[str, int]:
    """An extended resource has a quota only as `requests.NAME`."""
    requests, limits = template.size.requests, template.size.limits
    return {
        PODS: 1,
        _POD_OBJECTS: 1,
        **{name: amount for name, amount in requests.items() if not is_extended(name)},
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in limits.items() if not is_extended(name)},
    }


def _object_usage(store: Store, obj: KubeObject) -> dict[str, int]:
    """The core group's kinds are also counted by their bare names."""
    resource = _RESOURCES[type(obj)]
    usage = {} if "." in resource else {resource: 1}
    if isinstance(obj, PersistentVolumeClaim):
        usage["requests.storage"] = obj.spec.resources.requests.get("storage", 0)
        if name := class_name_of(store, obj):
            usage |= {f"{name}.storageclass.storage.k8s.io/{key}": usage[key] for key in usage}
    return {**usage, f"count/{resource}": 1}


def _unstated(quota: _Quota, template: Template) -> Iterator[str]:
    size = template.size
    if size.pod_requests or size.pod_limits:
        return
    for name in sorted(quota.hard.keys() & _MUST_BE_STATED):
        is_limit, resource = _MUST_BE_STATED[name]
        silent = [
            container.name
            for container in size.containers
            if resource not in (container.limits if is_limit else container.requests)
        ]
        if silent:
            yield f"{name} for: {','.join(sorted(silent))}"


def _in_scope(scope: ScopeRequirement, template: Template) -> bool:
    rules = template.rules
    match scope.scope_name:
        case "Terminating" | "NotTerminating" as name:
            return (rules.spec.active_deadline_seconds is not None) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort" as name:
            return (template.size.qos == "BestEffort") == (name == "BestEffort")
        case "PriorityClass":
            labels = {"class": rules.priority_class} if rules.priority_class else {}
            return Requirement("class", scope.operator, scope.values).matches(labels)
        case "CrossNamespacePodAffinity":
            affinity = rules.spec.affinity
            kinds = filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ())
            return any(
                term.namespaces or term.namespace_selector is not None
                for kind in kinds
                for term in (*kind.required, *(weighted.pod_affinity_term for weighted in kind.preferred))
            )
    return False
