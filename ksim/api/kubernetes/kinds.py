"""The kinds that ksim models. A line in `KINDS` makes the loader read one more."""

from typing import NamedTuple

from ksim.api.base import KubeObject
from ksim.api.kubernetes.batch import CronJob, Job
from ksim.api.kubernetes.config_map import ConfigMap
from ksim.api.kubernetes.gangs import NativePodGroup, NativeWorkload, PodGroup, VolcanoJob, VolcanoPodGroup
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.karpenter import EC2NodeClass, NodeClaim, NodePool
from ksim.api.kubernetes.keda import ScaledJob, ScaledObject
from ksim.api.kubernetes.kueue import (
    ClusterQueue,
    Cohort,
    Configuration,
    LocalQueue,
    ResourceFlavor,
    WorkloadPriorityClass,
)
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.policy import LimitRange, PodDisruptionBudget, ResourceQuota
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.kubernetes.scheduling import Namespace, PriorityClass, RuntimeClass, Service
from ksim.api.kubernetes.storage import (
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from ksim.api.kubernetes.workloads import (
    DaemonSet,
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
)


class Kind(NamedTuple):
    model: type[KubeObject]
    versions: tuple[str, ...] = ("v1",)
    """Those that are served, the preferred one first."""


_KUEUE = ("v1beta2", "v1beta1")
_NATIVE_GANGS = ("v1beta1", "v1alpha3", "v1alpha2")

# By API group and kind.
KINDS: dict[tuple[str, str], Kind] = {
    ("", "ConfigMap"): Kind(ConfigMap),
    ("", "LimitRange"): Kind(LimitRange),
    ("", "Namespace"): Kind(Namespace),
    ("", "Node"): Kind(Node),
    ("", "PersistentVolume"): Kind(PersistentVolume),
    ("", "PersistentVolumeClaim"): Kind(PersistentVolumeClaim),
    ("", "Pod"): Kind(Pod),
    ("", "ReplicationController"): Kind(ReplicationController),
    ("", "ResourceQuota"): Kind(ResourceQuota),
    ("", "Service"): Kind(Service),
    ("apps", "DaemonSet"): Kind(DaemonSet),
    ("apps", "Deployment"): Kind(Deployment),
    ("apps", "ReplicaSet"): Kind(ReplicaSet),
    ("apps", "StatefulSet"): Kind(StatefulSet),
    ("argoproj.io", "Rollout"): Kind(Rollout, ("v1alpha1",)),
    ("autoscaling", "HorizontalPodAutoscaler"): Kind(HorizontalPodAutoscaler, ("v2", "v1")),
    ("batch", "CronJob"): Kind(CronJob),
    ("batch", "Job"): Kind(Job),
    ("batch.volcano.sh", "Job"): Kind(VolcanoJob, ("v1alpha1",)),
    ("config.kueue.x-k8s.io", "Configuration"): Kind(Configuration, _KUEUE),
    ("karpenter.k8s.aws", "EC2NodeClass"): Kind(EC2NodeClass),
    ("karpenter.sh", "NodeClaim"): Kind(NodeClaim),
    ("karpenter.sh", "NodePool"): Kind(NodePool),
    ("keda.sh", "ScaledJob"): Kind(ScaledJob, ("v1alpha1",)),
    ("keda.sh", "ScaledObject"): Kind(ScaledObject, ("v1alpha1",)),
    ("kubescheduler.config.k8s.io", "KubeSchedulerConfiguration"): Kind(KubeSchedulerConfiguration),
    ("kueue.x-k8s.io", "ClusterQueue"): Kind(ClusterQueue, _KUEUE),
    ("kueue.x-k8s.io", "Cohort"): Kind(Cohort, _KUEUE),
    ("kueue.x-k8s.io", "LocalQueue"): Kind(LocalQueue, _KUEUE),
    ("kueue.x-k8s.io", "ResourceFlavor"): Kind(ResourceFlavor, _KUEUE),
    ("kueue.x-k8s.io", "WorkloadPriorityClass"): Kind(WorkloadPriorityClass, _KUEUE),
    ("node.k8s.io", "RuntimeClass"): Kind(RuntimeClass),
    ("policy", "PodDisruptionBudget"): Kind(PodDisruptionBudget),
    ("scheduling.k8s.io", "PriorityClass"): Kind(PriorityClass),
    ("scheduling.x-k8s.io", "PodGroup"): Kind(PodGroup, ("v1alpha1",)),
    ("scheduling.k8s.io", "PodGroup"): Kind(NativePodGroup, _NATIVE_GANGS),
    ("scheduling.k8s.io", "Workload"): Kind(NativeWorkload, (*_NATIVE_GANGS, "v1alpha1")),
    ("scheduling.volcano.sh", "PodGroup"): Kind(VolcanoPodGroup, ("v1beta1",)),
    ("storage.k8s.io", "CSIDriver"): Kind(CSIDriver),
    ("storage.k8s.io", "CSINode"): Kind(CSINode),
    ("storage.k8s.io", "StorageClass"): Kind(StorageClass),
}
