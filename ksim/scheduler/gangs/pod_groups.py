"""Which pods make up each gang, however it was declared."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ksim.api.kubernetes.gangs import (
    GROUP_NAME,
    POD_GROUP,
    NativePodGroup,
    NativePodGroupSpec,
    NativeWorkload,
    PodGroup,
    PodGroupSpec,
    VolcanoPodGroup,
)
from ksim.api.kubernetes.pod import DEFAULT_SCHEDULER
from ksim.api.scenario.arrivals import GANG
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Pod, Record, Work
from ksim.cluster.rules import Rules
from ksim.cluster.template import Template
from ksim.engine.clock import Timer


class GroupKey(NamedTuple):
    """The PodGroup that a pod names."""

    kind: type[PodGroup | NativePodGroup | NativeWorkload]
    namespace: str
    name: str
    within: tuple[str, ...] = ()
    """For a Workload, one of its groups and a replica key."""


def group_of(rules: Rules) -> GroupKey | None:
    if (joined := rules.spec.scheduling_group) and joined.pod_group_name:
        return GroupKey(NativePodGroup, rules.namespace, joined.pod_group_name)
    if ref := rules.spec.workload_ref:
        return GroupKey(NativeWorkload, rules.namespace, ref.name, (ref.pod_group, ref.pod_group_replica_key))
    if name := rules.labels.get(POD_GROUP):
        return GroupKey(PodGroup, rules.namespace, name)
    name = rules.annotations.get(GROUP_NAME)
    if name and (rules.spec.scheduler_name or DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER:
        return GroupKey(VolcanoPodGroup, rules.namespace, name)
    return None


def is_in_gang(rules: Rules) -> bool:
    return GANG in rules.annotations or group_of(rules) is not None


def _waits(pod: Pod) -> bool:
    return not (pod.node_name or pod.assumed or pod.template.rules.gates)


@dataclass(slots=True, eq=False)
class Gang:
    """Pods that must be placed together, and how their last attempt went."""

    key: Work | GroupKey
    spec: PodGroupSpec | None = None
    """None while its PodGroup does not exist."""
    native: NativePodGroupSpec | None = None
    """What a group of scheduling.k8s.io says."""
    members: dict[Pod, None] = field(default_factory=dict)
    """Those that have not ended, oldest first."""
    succeeded: dict[Pod, None] = field(default_factory=dict)
    """Those of a PodGroup that have succeeded, until their objects are removed."""
    refusal: str | None = None
    """Why it could not be placed when it was last tried."""
    refused_at: tuple[float, int] | None = None
    """The time and the snapshot's version for which that answer holds."""
    victims: list[Pod] = field(default_factory=list)
    """The pods that were evicted for it."""
    not_before: float = 0.0
    retry: Timer | None = None

    @property
    def waiting(self) -> list[Pod]:
        return list(filter(_waits, self.members))

    def first_waiting(self, gated: Container[Pod]) -> Pod | None:
        return next((pod for pod in self.members if _waits(pod) and pod not in gated), None)

    @property
    def placed(self) -> list[Pod]:
        return [pod for pod in self.members if (pod.node_name or pod.assumed) and pod.terminating is None]

    def missing(self, waiting: int) -> int:
        """Return how many more must be placed at once. Those that succeeded make up for too few pods."""
        short = (self.spec.min_member if self.spec else 1) - len(self.placed)
        return min(short, max(waiting, short - len(self.succeeded)))

    def __str__(self) -> str:
        key = self.key
        if isinstance(key, Work):
            return f"gang {key.name}"
        return f"PodGroup {'/'.join(filter(None, (key.namespace, key.name, *key.within)))}"


class PodGroups:
    """Every gang. Made when the first pod of one is tried, so that other runs do not pay for its watchers."""

    def __init__(self, cluster: Cluster, on_changed: Callable[[Gang], object]) -> None:
        self._store, self._on_changed = cluster.store, on_changed
        self._gangs: dict[Work | GroupKey, Gang] = {}
        self._gang_of: dict[Pod, Gang] = {}
        for pod in cluster.pods.values():
            self._join(pod)
        cluster.on.pod_created.append(self._join)
        cluster.on.pod_updated.append(self._on_updated)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.pod_removed.append(self._leave)
        for kind in (PodGroup, VolcanoPodGroup, NativePodGroup):
            cluster.store.watch(kind, self._on_group)
        cluster.store.watch(NativeWorkload, self._on_workload)

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._gangs.values())

    def of(self, pod: Pod) -> Gang | None:
        return self._gang_of.get(pod)

    def _join(self, pod: Pod) -> None:
        work = pod.work
        key = work if work is not None and work.gang else group_of(pod.template.rules)
        if key is None or (pod.ended is not None and pod.phase != SUCCEEDED):
            return
        gang = self._gangs.get(key)
        if gang is None:
            gang = self._gangs[key] = Gang(key)
            self._read_spec(gang)
        self._gang_of[pod] = gang
        (gang.members if pod.ended is None else gang.succeeded)[pod] = None
        gang.refused_at = None

    def _read_spec(self, gang: Gang) -> None:
        key, gang.native = gang.key, None
        if isinstance(key, Work):
            gang.spec = PodGroupSpec(min_member=key.gang)
            return
        record = self._store.get(key.kind, key.namespace, key.name)
        obj = record.obj if record else None
        gang.spec = obj.spec if isinstance(obj, PodGroup) else None
        if isinstance(obj, NativePodGroup):
            gang.native = obj.spec
        for group in obj.spec.pod_groups if isinstance(obj, NativeWorkload) else ():
            if group.name == key.within[0]:
                gang.native = NativePodGroupSpec(scheduling_policy=group.policy)
        if gang.native is not None:
            policy = gang.native.scheduling_policy.gang
            gang.spec = PodGroupSpec(min_member=policy.min_count if policy else 0)

    def _on_updated(self, pod: Pod, before: Template) -> None:
        if group_of(before.rules) != group_of(pod.template.rules):
            self._leave(pod)
            self._join(pod)
        if gang := self.of(pod):
            gang.refused_at = None

    def _on_ended(self, pod: Pod) -> None:
        gang = self.of(pod)
        if gang is not None and pod.phase == SUCCEEDED and not isinstance(gang.key, Work):
            gang.members.pop(pod, None)
            gang.succeeded[pod] = None
        elif gang is not None:
            self._leave(pod)

    def _leave(self, pod: Pod) -> None:
        if gang := self._gang_of.pop(pod, None):
            gang.members.pop(pod, None)
            gang.succeeded.pop(pod, None)
            if not (gang.members or gang.succeeded):
                del self._gangs[gang.key]
            if not pod.node_name:
                self._on_changed(gang)

    def _on_group(self, record: Record[Any]) -> None:
        if gang := self._gangs.get(GroupKey(type(record.obj), record.namespace, record.name)):
            self._read_spec(gang)
            self._on_changed(gang)

    def _on_workload(self, record: Record[NativeWorkload]) -> None:
        for key, gang in list(self._gangs.items()):
            if isinstance(key, GroupKey) and key[:3] == (NativeWorkload, record.namespace, record.name):
                self._read_spec(gang)
                self._on_changed(gang)
