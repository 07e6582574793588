"""The PersistentVolume controller, with the provisioners and the ephemeral volume controller."""

from collections.abc import Mapping

from ksim.api.base import ObjectMeta
from ksim.api.kubernetes.node import BETA_ZONE, HOSTNAME, ZONE
from ksim.api.kubernetes.pod import ClaimTemplate
from ksim.api.kubernetes.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from ksim.api.kubernetes.storage import (
    CSINode,
    CSISource,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    StorageClass,
    VolumeNodeAffinity,
    VolumeStatus,
)
from ksim.cluster import volumes
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod, Record
from ksim.cluster.volumes import BIND_COMPLETED, RESERVED, SELECTED_NODE
from ksim.engine.workqueue import WorkQueue

ClaimRecord = Record[PersistentVolumeClaim]

_ZONAL = StorageClass(
    metadata=ObjectMeta(name="ksim-zonal"), provisioner="ksim", volume_binding_mode="WaitForFirstConsumer"
)
_LOCAL_PROVISIONERS = ("local", "hostpath", "topolvm")
_SHARED_MODES = ("ReadWriteMany", "ReadOnlyMany")


class PersistentVolumeController:
    """Binds claims to volumes, and provisions those that a class allows."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store = cluster, cluster.store
        self._delay = cluster.scenario.spec.controllers.volume_provision_time
        self._claims = WorkQueue(cluster.clock, self._sync_claim)
        self._pods = WorkQueue(cluster.clock, self._sync_pod)
        self._unbound: dict[ClaimRecord, float | None] = {}
        """Each with the time at which its volume will be ready, once that is under way."""
        self._holders: dict[str, ClaimRecord] = {}
        """The bound claims, by their volume's name."""
        self._index = volumes.VolumeIndex(cluster.store)
        self._look_for_storage()
        cluster.on.input_grew.append(self._look_for_storage)
        self._store.watch(PersistentVolumeClaim, self._claims.add)
        self._store.watch(PersistentVolume, self._on_volume)
        self._store.watch(StorageClass, self._retry_unbound)
        cluster.on.node_added.append(self._retry_unbound)
        cluster.on.pod_created.append(self._on_pod)
        self._watches_removals = False

    def _look_for_storage(self) -> None:
        given = self._cluster.scenario.all_objects()
        self._no_storage = not any(isinstance(obj, StorageClass | PersistentVolume) for obj in given)

    def _on_pod(self, pod: Pod) -> None:
        if pod.template.rules.claims:
            self._pods.add(pod)

    def _on_volume(self, volume: Record[PersistentVolume]) -> None:
        reference = volume.obj.spec.claim_ref
        if reference is None and volume.name in self._holders:
            # It was applied again, from a manifest that knows nothing of the binding.
            self._claims.add(self._holders[volume.name])
        elif reference is None:
            self._retry_unbound(volume)
        elif claim := self._store.get(PersistentVolumeClaim, reference.namespace, reference.name):
            self._claims.add(claim)

    def _retry_unbound(self, _: object) -> None:
        for claim in self._unbound:
            self._claims.add(claim)

    def _sync_pod(self, pod: Pod) -> None:
        for volume in pod.template.rules.spec.volumes:
            if volume.ephemeral is not None:
                self._sync_ephemeral(pod, f"{pod.name}-{volume.name}", volume.ephemeral.volume_claim_template)

    def _sync_ephemeral(self, pod: Pod, name: str, template: ClaimTemplate) -> None:
        if not self._watches_removals:
            self._watches_removals = True
            self._cluster.on.pod_removed.append(self._on_pod)
        claim = self._store.get(PersistentVolumeClaim, pod.namespace, name)
        if claim is None and not pod.removed:
            metadata = template.metadata.model_copy(update={"namespace": pod.namespace, "name": name})
            self._store.apply(PersistentVolumeClaim(metadata=metadata, spec=template.spec))
        elif claim is not None and pod.removed:
            self._store.remove(claim)

    def _sync_claim(self, record: ClaimRecord) -> None:
        claim = record.obj
        volume = volumes.volume_of(self._store, claim)
        if record.deleted:
            self._unbound.pop(record, None)
            self._holders.pop(claim.spec.volume_name, None)
            self._reclaim(claim)
        elif volumes.is_bound(claim) and (volume is not None or not self._no_storage):
            self._unbound.pop(record, None)
            self._holders[claim.spec.volume_name] = record
            if volume is not None and volume.spec.claim_ref is None:
                self._bind(claim, volume)
        elif self._no_storage and volumes.class_name_of(self._store, claim) != _ZONAL.name:
            self._make_zonal(claim)
        elif RESERVED not in claim.metadata.annotations:
            self._unbound.setdefault(record, None)
            self._find_volume(record)

    def _make_zonal(self, claim: PersistentVolumeClaim) -> None:
        self._cluster.warn(
            "The input has claims but no StorageClass and no PersistentVolume, so each claim gets a "
            "volume in the zone of its first pod. Add your StorageClass to change that."
        )
        if self._store.get(StorageClass, "", _ZONAL.name) is None:
            self._store.apply(_ZONAL)
        spec = claim.spec.model_copy(
            update={"storage_class_name": _ZONAL.name, "volume_name": "", "selector": None}
        )
        metadata = ObjectMeta(namespace=claim.namespace, name=claim.name, labels=claim.metadata.labels)
        self._store.apply(PersistentVolumeClaim(metadata=metadata, spec=spec))

    def _find_volume(self, record: ClaimRecord) -> None:
        claim, store = record.obj, self._store
        if claim.spec.volume_name:
            named = volumes.volume_of(store, claim)
            if named is not None and (
                named.spec.claim_ref == volumes.reference_to(claim)
                or (named.spec.claim_ref is None and volumes.suits(store, named, claim))
            ):
                self._bind(claim, named)
            return
        selected, kind = claim.metadata.annotations.get(SELECTED_NODE), volumes.class_of(store, claim)
        late = volumes.waits_for_consumer(store, claim)
        found = [volume for volume in self._index.matching(claim) if volume.spec.claim_ref or not late]
        if found:
            if selected is None or self._is_due(record):
                # The controller prefers few access modes to a small size.
                self._bind(claim, min(found, key=lambda volume: len(volume.spec.access_modes)))
        elif (
            kind is not None
            and volumes.can_provision(kind, None)
            and (selected or not late)
            and self._is_due(record)
        ):
            self._provision(record, kind, selected)

    def _is_due(self, record: ClaimRecord) -> bool:
        clock = self._cluster.clock
        due = self._unbound[record]
        if due is None:
            due = self._unbound[record] = clock.now + self._delay
            if self._delay:
                self._claims.add_at(record, due)
        return clock.now >= due - 1e-6

    def _provision(self, record: ClaimRecord, kind: StorageClass, selected: str | None) -> None:
        claim, nodes = record.obj, self._cluster.nodes
        if selected is None:
            allowed = [node for node in nodes.values() if volumes.can_provision(kind, node.labels)]
            draw = self._cluster.stream("volume", claim.namespace, claim.name).at(0)
            node = allowed[int(draw * len(allowed))] if allowed else None
        elif (node := nodes.get(selected)) is None:
            self._unbound[record] = None
            self._store.apply(volumes.annotated(claim, {SELECTED_NODE: None}))
        if node is not None:
            self._bind(claim, self._provisioned(claim, kind, node))

    def _provisioned(self, claim: PersistentVolumeClaim, kind: StorageClass, node: Node) -> PersistentVolume:
        name = self._cluster.generate_name("pvc-")
        requirements = tuple(
            NodeSelectorRequirement(key=key, operator="In", values=(value,))
            for key, value in self._topology(claim, kind, node).items()
        )
        required = NodeSelector(node_selector_terms=(NodeSelectorTerm(match_expressions=requirements),))
        spec = PersistentVolumeSpec(
            access_modes=claim.spec.access_modes,
            capacity={"storage": volumes.size_of(claim)},
            storage_class_name=kind.name,
            volume_mode=claim.spec.volume_mode,
            persistent_volume_reclaim_policy=kind.reclaim_policy,
            node_affinity=VolumeNodeAffinity(required=required if requirements else None),
            csi=CSISource(driver=volumes.driver_of(kind), volume_handle=name),
        )
        return PersistentVolume(metadata=ObjectMeta(name=name), spec=spec)

    def _topology(self, claim: PersistentVolumeClaim, kind: StorageClass, node: Node) -> Mapping[str, str]:
        """Return the labels to which a new volume is tied: the driver's own, or else the node or the zone."""
        csi_node = self._store.get(CSINode, "", node.name)
        drivers = [
            driver
            for driver in (csi_node.obj.spec.drivers if csi_node else ())
            if driver.name == volumes.driver_of(kind)
        ]
        if drivers and drivers[0].topology_keys:
            keys = drivers[0].topology_keys
        elif any(word in kind.provisioner for word in _LOCAL_PROVISIONERS):
            keys = (HOSTNAME,)
        elif any(mode in _SHARED_MODES for mode in claim.spec.access_modes):
            keys = ()
        else:
            keys = (ZONE if ZONE in node.labels else BETA_ZONE,)
        return {key: node.labels[key] for key in keys if key in node.labels}

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        bound = {"status": VolumeStatus(phase="Bound")}
        self._store.apply(volumes.claimed(volume, volumes.reference_to(claim)).model_copy(update=bound))
        spec = claim.spec.model_copy(update={"volume_name": volume.name})
        self._store.apply(
            volumes.annotated(claim, {BIND_COMPLETED: "yes"}).model_copy(update={"spec": spec, **bound})
        )

    def _reclaim(self, claim: PersistentVolumeClaim) -> None:
        record = self._store.get(PersistentVolume, "", claim.spec.volume_name)
        if record is None or record.obj.spec.claim_ref != volumes.reference_to(claim):
            return
        policy = record.obj.spec.persistent_volume_reclaim_policy
        if policy == "Delete":
            self._store.remove(record)
        else:
            status = VolumeStatus(phase="Released" if policy == "Retain" else "Available")
            self._store.apply(volumes.claimed(record.obj, None).model_copy(update={"status": status}))
