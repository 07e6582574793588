"""Volumes, claims, their classes, their drivers, and the attach limits of nodes."""

from typing import ClassVar, Literal

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Model, Text
from ksim.api.kubernetes.selectors import LabelSelector, NodeSelector
from ksim.api.values.quantity import ResourceList

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]
ReclaimPolicy = Literal["Retain", "Delete", "Recycle"]

# The driver of each, and the field that names the disk.
_IN_TREE_DISKS = {
    "awsElasticBlockStore": ("ebs.csi.aws.com", "volumeID"),
    "azureDisk": ("disk.csi.azure.com", "diskURI"),
    "cinder": ("cinder.csi.openstack.org", "volumeID"),
    "gcePersistentDisk": ("pd.csi.storage.gke.io", "pdName"),
}


class VolumeResources(Model):
    requests: ResourceList = Field(default_factory=dict)


class PersistentVolumeClaimSpec(Model):
    access_modes: tuple[AccessMode, ...] = ()
    storage_class_name: Text | None = None
    resources: VolumeResources = Field(default_factory=VolumeResources)
    selector: LabelSelector | None = None
    volume_name: Text = ""
    volume_mode: VolumeMode = "Filesystem"


class VolumeStatus(Model):
    phase: str = ""


class PersistentVolumeClaim(KubeObject):
    spec: PersistentVolumeClaimSpec = Field(default_factory=PersistentVolumeClaimSpec)
    status: VolumeStatus = Field(default_factory=VolumeStatus)


class ClaimReference(Model):
    namespace: Text = "default"
    name: Text


class VolumeNodeAffinity(Model):
    required: NodeSelector | None = None


class CSISource(Model):
    driver: str
    volume_handle: Text = ""


class MountedSource(Model):
    """A share or a directory, which is mounted and never attached. Only its presence matters."""


class PersistentVolumeSpec(Model):
    access_modes: tuple[AccessMode, ...] = ()
    capacity: ResourceList = Field(default_factory=dict)
    storage_class_name: Text = ""
    volume_mode: VolumeMode = "Filesystem"
    persistent_volume_reclaim_policy: ReclaimPolicy = "Retain"
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeNodeAffinity = Field(default_factory=VolumeNodeAffinity)
    csi: CSISource | None = None
    nfs: MountedSource | None = None
    azure_file: MountedSource | None = None
    cephfs: MountedSource | None = None
    glusterfs: MountedSource | None = None
    host_path: MountedSource | None = None
    local: MountedSource | None = None

    @property
    def is_only_mounted(self) -> bool:
        return any((self.nfs, self.azure_file, self.cephfs, self.glusterfs, self.host_path, self.local))

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: object) -> object:
        """A CSI driver attaches each kind of disk that was once built in, so it counts against that limit."""
        if isinstance(given, dict):
            for kind, (driver, key) in _IN_TREE_DISKS.items():
                if isinstance(disk := given.get(kind), dict):
                    return given | {"csi": {"driver": driver, "volumeHandle": disk.get(key)}}
        return given


class PersistentVolume(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: PersistentVolumeSpec = Field(default_factory=PersistentVolumeSpec)
    status: VolumeStatus = Field(default_factory=VolumeStatus)


class TopologyRequirement(Model):
    key: Text
    values: tuple[Text, ...] = ()


class TopologyTerm(Model):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(KubeObject):
    namespaced: ClassVar[bool] = False

    provisioner: str = Field(min_length=1)
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    reclaim_policy: ReclaimPolicy = "Delete"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class CSIDriverSpec(Model):
    attach_required: bool = True


class CSIDriver(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: CSIDriverSpec = Field(default_factory=CSIDriverSpec)


class VolumeNodeResources(Model):
    count: int | None = Field(default=None, ge=0)


class CSINodeDriver(Model):
    name: str
    allocatable: VolumeNodeResources = Field(default_factory=VolumeNodeResources)
    topology_keys: tuple[str, ...] = ()


class CSINodeSpec(Model):
    drivers: tuple[CSINodeDriver, ...] = ()


class CSINode(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: CSINodeSpec = Field(default_factory=CSINodeSpec)
