"""Rules on claims and volumes that the scheduler and the PersistentVolume controller share."""

from collections.abc import Mapping

from ksim.api.selectors import Requirement, Selector
from ksim.api.storage import ClaimReference, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.cluster.records import K, Pod
from ksim.cluster.store import Store

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
RESERVED = "ksim/reserved"
"""Marks a claim whose node or volume the scheduler has assumed, and has not yet asked for."""
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_BETA_DEFAULT_CLASS = "storageclass.beta.kubernetes.io/is-default-class"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def claims_of(store: Store, pod: Pod) -> list[PersistentVolumeClaim]:
    """Return those of its claims that exist."""
    records = (
        store.get(PersistentVolumeClaim, pod.namespace, name)
        for name in dict.fromkeys(pod.template.rules.claims)
    )
    return [record.obj for record in records if record]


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


def can_provision(kind: StorageClass | None, labels: Mapping[str, str] | None) -> bool:
    """Whether the class can make a volume for a node with these labels, or with None, at all."""
    if kind is None or kind.provisioner == _NO_PROVISIONER:
        return False
    terms = [
        Selector(Requirement(one.key, "In", one.values) for one in term.match_label_expressions)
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


def matching_volumes(store: Store, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
    """Return the volume that is set aside for the claim, or else the free ones that suit it, smallest first."""
    wanted, name, reference, found = claim.spec, class_name_of(store, claim), reference_to(claim), []
    for record in store.all(PersistentVolume):
        volume, spec = record.obj, record.obj.spec
        if spec.claim_ref is not None and spec.claim_ref != reference:
            continue
        if spec.capacity.get("storage", 0) < size_of(claim) or spec.volume_mode != wanted.volume_mode:
            continue
        if spec.claim_ref is not None:
            return [volume]
        if (
            volume.status.phase in ("", "Available")
            and volume.metadata.annotations.get(_BETA_CLASS, spec.storage_class_name) == name
            and all(mode in spec.access_modes for mode in wanted.access_modes)
            and (wanted.selector is None or wanted.selector.matches(volume.metadata.labels))
        ):
            found.append(volume)
    return sorted(found, key=lambda volume: volume.spec.capacity.get("storage", 0))


def annotated(obj: K, changes: Mapping[str, str | None]) -> K:
    """Return a copy with these annotations set, or with None removed."""
    merged = {
        key: value for key, value in {**obj.metadata.annotations, **changes}.items() if value is not None
    }
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"annotations": merged})})


def claimed(volume: PersistentVolume, reference: ClaimReference | None) -> PersistentVolume:
    return volume.model_copy(update={"spec": volume.spec.model_copy(update={"claim_ref": reference})})
