"""Adds the input's pods: a dump's in the state that it shows, and others through admission."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ksim.api.base import ObjectMeta
from ksim.api.kubernetes import pod as api
from ksim.api.kubernetes.node import BETA_ZONE, ZONE
from ksim.api.kubernetes.scheduling import SYSTEM_PRIORITIES, PriorityClass
from ksim.api.kubernetes.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from ksim.api.kubernetes.storage import (
    ClaimReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeClaimSpec,
    PersistentVolumeSpec,
    VolumeNodeAffinity,
    VolumeStatus,
)
from ksim.api.kubernetes.workloads import MIRROR, DaemonSet
from ksim.api.phrases import some_of
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import pinned
from ksim.cluster.records import FAILED, RUNNING, SUCCEEDED, Pod, Record
from ksim.cluster.rules import Rules
from ksim.cluster.size import Fault, Size
from ksim.cluster.template import Template

_BIND_COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}


def moment(cluster: Cluster, timestamp: float | None) -> float:
    """Turn a time of the wall clock into one of the run, which is never later than now."""
    now = cluster.clock.now
    return now if timestamp is None else min(timestamp - cluster.epoch, now)


class PodLoader:
    """The loader gives alike pods the very same parts, so they are interned by identity."""

    def __init__(self, cluster: Cluster, *, as_given: bool) -> None:
        self._cluster, self._as_given = cluster, as_given
        self._afresh = cluster.scenario.spec.start == "unbound" and not as_given
        self._templates: dict[tuple[str, int, int, int], Template] = {}
        self._sizes: dict[tuple[int, ...], Size] = {}
        self._volumes_made_up: dict[str, None] = {}

    def add(self, obj: api.Pod, owner: Record[Any] | None, faults: Mapping[str, Fault]) -> None:
        cluster, metadata, node_name = self._cluster, obj.metadata, obj.node_name
        try:
            template = self._stored(obj) if metadata.uid else self._admitted(obj)
        except Forbidden as refusal:
            cluster.record(obj, "FailedCreate", str(refusal))
            cluster.warn("The API server refuses a pod", f"{cluster.scenario.locate(obj)} ({refusal})")
            return
        if faults:
            template = Template(replace(template.rules), template.size.with_faults(faults))
        finished = obj.status.phase in (SUCCEEDED, FAILED)
        if template.rules.claims and node_name and metadata.uid and not (finished or self._as_given):
            self._make_up_volumes(template.rules, node_name)
        afresh = self._afresh and metadata.uid and not (finished or _is_static(obj))
        if afresh and metadata.deletion_timestamp is not None:
            return
        if afresh and node_name and owner is not None and isinstance(owner.obj, DaemonSet):
            template = pinned(template, node_name)
        top = owner.top if owner else cluster.store.top_owner(obj.namespace, f"Pod/{metadata.name}")
        pod = cluster.new_pod(template, metadata.name, top, owner)
        pod.born = moment(cluster, metadata.creation_timestamp)
        if not afresh:
            self._restore_status(pod, obj)
        if node_name and not (afresh or finished or self._as_given) and node_name not in cluster.nodes:
            matter = "Pods are bound to a node that the input lacks, and are deleted unless it appears"
            cluster.warn(matter, f"{pod} ({node_name})", "Add the node, or remove `nodeName`.")
        cluster.add_pod(pod, "" if afresh else node_name)

    def warn(self) -> None:
        if self._volumes_made_up:
            self._cluster.warn(
                f"The dump lacks the claim or the volume of {some_of(self._volumes_made_up)}. Each is taken "
                "to be tied to the zone in which its pod runs. Add `pvc,pv,storageclasses` to the dump."
            )

    def _admitted(self, obj: api.Pod) -> Template:
        return self._cluster.admission.admit(Template.of(obj.namespace, obj.metadata, obj.spec), obj.name)

    def _stored(self, obj: api.Pod) -> Template:
        metadata, spec = obj.metadata, obj.spec
        key = (metadata.namespace, id(spec), id(metadata.labels), id(metadata.annotations))
        if (resizing := _in_mid_resize(obj)) is not None:
            template = self._new_template(obj, resizing)
        elif key in self._templates:
            template = self._templates[key]
        else:
            template = self._templates[key] = self._new_template(obj, self._size(spec))
        if spec.volumes and (
            claims := tuple(f"{obj.name}-{volume.name}" for volume in spec.volumes if volume.ephemeral)
        ):
            return template.with_claims(claims)
        return template

    def _size(self, spec: api.PodSpec) -> Size:
        key = (id(spec.containers), id(spec.init_containers), id(spec.resources), id(spec.overhead or None))
        if key not in self._sizes:
            self._sizes[key] = Size.of(spec)
        return self._sizes[key]

    def _new_template(self, obj: api.Pod, size: Size) -> Template:
        spec = obj.spec
        template = Template.of(obj.namespace, obj.metadata, spec, size)
        if spec.priority is not None and spec.priority_class_name and not self._as_given:
            make_up_class(self._cluster, spec.priority_class_name, spec)
        return self._cluster.admission.as_stored(template)

    def _restore_status(self, pod: Pod, obj: api.Pod) -> None:
        cluster, status, now = self._cluster, obj.status, self._cluster.clock.now
        if status.start_time is not None:
            pod.start_time = moment(cluster, status.start_time)
        if obj.metadata.deletion_timestamp is not None:
            grace = obj.metadata.deletion_grace_period_seconds
            pod.terminating = now
            pod.grace = obj.spec.termination_grace_period_seconds if grace is None else grace
        if status.nominated_node_name and not obj.node_name:
            pod.nominated = cluster.nodes.get(status.nominated_node_name)
        if status.phase in (SUCCEEDED, FAILED):
            pod.phase, pod.reason, pod.ended = status.phase, status.reason or None, now
        elif status.phase == RUNNING and obj.node_name:
            pod.phase, pod.started = RUNNING, now
            for container in status.container_statuses:
                pod.restarts += container.restart_count
        for condition in status.conditions:
            if condition.type == "Ready" and pod.phase == RUNNING and condition.is_true:
                pod.ready, pod.first_ready = True, now
                pod.ready_changed = moment(cluster, condition.last_transition_time)
            elif condition.type == "DisruptionTarget" and condition.is_true:
                pod.disruption = condition.reason

    def _make_up_volumes(self, rules: Rules, node_name: str) -> None:
        """A pod that runs has its volumes, whether or not the dump shows them."""
        store, namespace = self._cluster.store, rules.namespace
        for name in rules.claims:
            record = store.get(PersistentVolumeClaim, namespace, name)
            spec = record.obj.spec if record else PersistentVolumeClaimSpec(access_modes=("ReadWriteOnce",))
            known = store.get(PersistentVolume, "", spec.volume_name)
            if record and (known or not spec.volume_name):
                continue
            self._volumes_made_up[f"{namespace}/{name}"] = None
            volume = PersistentVolumeSpec.model_construct(
                access_modes=spec.access_modes,
                capacity=spec.resources.requests,
                storage_class_name=spec.storage_class_name or "",
                claim_ref=ClaimReference(namespace=namespace, name=name),
                node_affinity=VolumeNodeAffinity(required=self._zone_of(node_name, spec)),
            )
            bound, volume_name = VolumeStatus(phase="Bound"), spec.volume_name or f"pvc-{namespace}-{name}"
            metadata = ObjectMeta(name=volume_name)
            store.apply(
                PersistentVolume(kind="PersistentVolume", metadata=metadata, spec=volume, status=bound)
            )
            if record is None:
                claim = PersistentVolumeClaim(
                    kind="PersistentVolumeClaim",
                    metadata=ObjectMeta(name=name, namespace=namespace, annotations=_BIND_COMPLETED),
                    spec=spec.model_copy(update={"volume_name": volume_name}),
                    status=bound,
                )
                store.apply(claim, stand_in=True)

    def _zone_of(self, node_name: str, claim: PersistentVolumeClaimSpec) -> NodeSelector | None:
        """A volume that many nodes can mount is a file share, which belongs to no zone."""
        node = self._cluster.nodes.get(node_name)
        if node is None or node.zone is None or {"ReadWriteMany", "ReadOnlyMany"} & {*claim.access_modes}:
            return None
        key = ZONE if ZONE in node.labels else BETA_ZONE
        zone = NodeSelectorRequirement(key=key, operator="In", values=(node.zone,))
        return NodeSelector(node_selector_terms=(NodeSelectorTerm(match_expressions=(zone,)),))


def make_up_class(cluster: Cluster, name: str, spec: api.PodSpec) -> None:
    """A pod's resolved priority tells what its class is, so that its replacement can be admitted."""
    if name not in SYSTEM_PRIORITIES and cluster.store.get(PriorityClass, "", name) is None:
        made_up = PriorityClass.model_construct(
            kind="PriorityClass",
            metadata=ObjectMeta(name=name),
            value=spec.priority or 0,
            preemption_policy=spec.preemption_policy or "PreemptLowerPriority",
        )
        cluster.store.apply(made_up, stand_in=True)


def _in_mid_resize(obj: api.Pod) -> Size | None:
    """Upstream counts the larger of what a container asks for and has, unless it can never get that."""
    pending = obj.status.condition("PodResizePending")
    if not (pending or obj.status.condition("PodResizeInProgress")):
        return None
    statuses = (*obj.status.init_container_statuses, *obj.status.container_statuses)
    actual = {status.name: status.resources.requests for status in statuses}
    size, containers = Size.of(obj.spec), []
    for container in size.containers:
        asked, has = container.requests, actual.get(container.name) or container.requests
        if not (pending and pending.reason == "Infeasible"):
            has = {name: max(asked.get(name, 0), has.get(name, 0)) for name in (*asked, *has)}
        limits = {name: max(limit, has.get(name, 0)) for name, limit in container.limits.items()}
        containers.append(container._replace(requests=has, limits=limits))
    return size.with_containers(tuple(containers))


def _is_static(obj: api.Pod) -> bool:
    owner = obj.metadata.controller
    return MIRROR in obj.metadata.annotations or (owner is not None and owner.kind == "Node")
