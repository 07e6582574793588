"""Rules on claims and volumes that the scheduler and the controllers share."""

import re
from collections.abc import Iterable, Mapping

from ksim.api.kubernetes.selectors import Requirement, Selector
from ksim.api.kubernetes.storage import (
    ClaimReference,
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from ksim.cluster.cache.pod_index import PodIndex
from ksim.cluster.records import K, Pod, Record
from ksim.cluster.store import Store

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
RESERVED = "ksim/reserved"
"""Marks a claim whose node or volume the scheduler has assumed, and has not yet asked for."""
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_BETA_DEFAULT_CLASS = "storageclass.beta.kubernetes.io/is-default-class"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_MIGRATED = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/vsphere-volume": "csi.vsphere.vmware.com",
}
# Dumps seldom hold the CSIDriver that says so. A provisioner with a slash in its name is no CSI driver.
_ATTACHES_NOTHING = re.compile(r"/|\b(efs|nfs|smb|file|filestore|fsx|s3|gcsfuse|blob|juicefs|hostpath)\b")


def claims_of(store: Store, pod: Pod) -> list[PersistentVolumeClaim]:
    """Return those of its claims that exist."""
    records = (
        store.get(PersistentVolumeClaim, pod.namespace, name)
        for name in dict.fromkeys(pod.template.rules.claims)
    )
    return [record.obj for record in records if record]


def attachable(store: Store, pods: Iterable[Pod]) -> dict[tuple[str, str], None]:
    """Return each volume's driver and handle. An unbound claim stands for the volume that it will get."""
    found: dict[tuple[str, str], None] = {}
    for claim in (claim for pod in pods for claim in claims_of(store, pod)):
        volume = volume_of(store, claim)
        if volume is not None and volume.spec.csi is not None:
            found[volume.spec.csi.driver, volume.spec.csi.volume_handle or volume.name] = None
        elif volume is None and (kind := class_of(store, claim)):
            found[driver_of(kind), f"{claim.namespace}/{claim.name}"] = None
    return found


def is_in_use(claim: PersistentVolumeClaim, pods: PodIndex) -> bool:
    """A pod that has finished still counts, and one that has no node yet does not."""
    neighbours = pods.by_namespace[claim.namespace].values()
    return any(pod.node is not None and claim.name in pod.template.rules.claims for pod in neighbours)


def volume_of(store: Store, claim: PersistentVolumeClaim) -> PersistentVolume | None:
    record = store.get(PersistentVolume, "", claim.spec.volume_name)
    return record.obj if record else None


def is_bound(claim: PersistentVolumeClaim) -> bool:
    return bool(claim.spec.volume_name) and (
        BIND_COMPLETED in claim.metadata.annotations or claim.status.phase == "Bound"
    )


def class_name_of(store: Store, claim: PersistentVolumeClaim) -> str:
    """A claim that names no class gets the newest default one."""
    name = claim.metadata.annotations.get(_BETA_CLASS, claim.spec.storage_class_name)
    if name is not None:
        return name
    defaults = [
        record
        for record in store.all(StorageClass)
        if "true" in map(record.obj.metadata.annotations.get, (DEFAULT_CLASS, _BETA_DEFAULT_CLASS))
    ]
    return min(defaults, key=lambda record: (-record.created, record.name)).name if defaults else ""


def class_of(store: Store, claim: PersistentVolumeClaim) -> StorageClass | None:
    record = store.get(StorageClass, "", class_name_of(store, claim))
    return record.obj if record else None


def waits_for_consumer(store: Store, claim: PersistentVolumeClaim) -> bool:
    kind = class_of(store, claim)
    return kind is not None and kind.volume_binding_mode == "WaitForFirstConsumer"


def driver_of(kind: StorageClass) -> str:
    """A CSI driver does the work of each provisioner that was once built in."""
    return _MIGRATED.get(kind.provisioner, kind.provisioner)


def _driver_name(store: Store, volume: PersistentVolume) -> str:
    if volume.spec.csi is not None:
        return volume.spec.csi.driver
    kind = store.get(StorageClass, "", volume.spec.storage_class_name)
    return driver_of(kind.obj) if kind and can_provision(kind.obj, None) else ""


def csi_driver_of(store: Store, volume_name: str) -> CSIDriver | None:
    volume = store.get(PersistentVolume, "", volume_name)
    driver = store.get(CSIDriver, "", _driver_name(store, volume.obj)) if volume else None
    return driver.obj if driver else None


def is_exclusive(store: Store, claim: PersistentVolumeClaim) -> bool:
    """Whether its volume has to be attached, and to no more than one node. The volume's modes decide."""
    volume = volume_of(store, claim)
    if volume is None or volume.spec.is_only_mounted:
        return False
    modes = volume.spec.access_modes
    if not modes or "ReadWriteMany" in modes or "ReadOnlyMany" in modes:
        return False
    if driver := csi_driver_of(store, volume.name):
        return driver.spec.attach_required
    return not _ATTACHES_NOTHING.search(_driver_name(store, volume))


def can_provision(kind: StorageClass | None, labels: Mapping[str, str] | None) -> bool:
    """Whether the class can make a volume for a node with these labels, or with None, at all."""
    if kind is None or kind.provisioner == _NO_PROVISIONER:
        return False
    terms = [
        Selector(Requirement(label.key, "In", label.values) for label in term.match_label_expressions)
        for term in kind.allowed_topologies
    ]
    return labels is None or not terms or any(term and term.matches(labels) for term in terms)


def reaches(volume: PersistentVolume, labels: Mapping[str, str]) -> bool:
    required = volume.spec.node_affinity.required
    return required is None or required.matches("", labels)


def size_of(claim: PersistentVolumeClaim) -> int:
    return claim.spec.resources.requests.get("storage", 0)


def reference_to(claim: PersistentVolumeClaim) -> ClaimReference:
    return ClaimReference(namespace=claim.namespace, name=claim.name)


def suits(store: Store, volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether a volume that no claim holds could serve this one, its selector aside."""
    kind = volume.metadata.annotations.get(_BETA_CLASS, volume.spec.storage_class_name)
    return (
        volume.status.phase in ("", "Available")
        and _holds(volume, claim)
        and all(mode in volume.spec.access_modes for mode in claim.spec.access_modes)
        and kind == class_name_of(store, claim)
    )


def _holds(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        _capacity_of(volume) >= size_of(claim)
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.metadata.deletion_timestamp is None
    )


def _capacity_of(volume: PersistentVolume) -> int:
    return volume.spec.capacity.get("storage", 0)


class VolumeIndex:
    """Volumes by the claim that they name, so that a search passes over those of other claims."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_claim: dict[ClaimReference | None, dict[Record[PersistentVolume], None]] = {}
        self._filed: dict[Record[PersistentVolume], ClaimReference | None] = {}
        store.watch(PersistentVolume, self._file)

    def matching(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """Return the volume that is set aside for it, or else the free ones that suit it, smallest first."""
        for record in self._by_claim.get(reference_to(claim), ()):
            if _holds(record.obj, claim):
                return [record.obj]
        selector = claim.spec.selector
        found = [
            record.obj
            for record in self._by_claim.get(None, ())
            if suits(self._store, record.obj, claim)
            and (selector is None or selector.matches(record.obj.metadata.labels))
        ]
        return sorted(found, key=_capacity_of)

    def _file(self, record: Record[PersistentVolume]) -> None:
        if record in self._filed:
            reference = self._filed.pop(record)
            del self._by_claim[reference][record]
            if not self._by_claim[reference]:
                del self._by_claim[reference]
        # A released volume names an earlier claim of that name, not the present one.
        if not record.deleted and record.obj.status.phase not in ("Released", "Failed"):
            reference = self._filed[record] = record.obj.spec.claim_ref
            self._by_claim.setdefault(reference, {})[record] = None


def why_unbound(store: Store, claim: PersistentVolumeClaim) -> str:
    """Say what a claim waits for, if that is not its first pod."""
    name, kind = class_name_of(store, claim), class_of(store, claim)
    if wanted := claim.spec.volume_name:
        exists = volume_of(store, claim) is not None
        return f"names the volume {wanted}, which {'is not bound to it' if exists else 'does not exist'}"
    if not name:
        return "has no StorageClass, not even a default one, and no volume is bound to it"
    if kind is None:
        return f"names the StorageClass {name}, which does not exist, and no volume is bound to it"
    if not can_provision(kind, None):
        return f"has no volume, and its class {name} makes none"
    return f"waits for its class {name} to make a volume"


def annotated(obj: K, changes: Mapping[str, str | None]) -> K:
    """Return a copy with these annotations set, or with None removed."""
    merged = {
        key: value for key, value in {**obj.metadata.annotations, **changes}.items() if value is not None
    }
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"annotations": merged})})


def marked_deleted(obj: K, timestamp: float) -> K:
    return obj.model_copy(
        update={"metadata": obj.metadata.model_copy(update={"deletion_timestamp": timestamp})}
    )


def claimed(volume: PersistentVolume, reference: ClaimReference | None) -> PersistentVolume:
    return volume.model_copy(update={"spec": volume.spec.model_copy(update={"claim_ref": reference})})


def attach_limits(store: Store, node: str) -> dict[str, int]:
    """Return how many volumes each driver can attach to the node, if its CSINode says."""
    record = store.get(CSINode, "", node)
    drivers = record.obj.spec.drivers if record else ()
    return {driver.name: count for driver in drivers if (count := driver.allocatable.count) is not None}
