"""The controllers of kube-controller-manager, one file each."""

from collections import Counter
from functools import partial

from ksim.api.kubernetes.batch import CronJob, Job
from ksim.api.kubernetes.gangs import VolcanoJob
from ksim.api.kubernetes.workloads import (
    DaemonSet,
    Deployment,
    ReplicaSet,
    ReplicationController,
    StandIn,
    StatefulSet,
)
from ksim.api.scenario.arrivals import GANG
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter
from ksim.cluster.quota import Quotas
from ksim.cluster.records import Record, TopOwner
from ksim.controllers.adoption import Adoption
from ksim.controllers.attach_detach import AttachDetachController
from ksim.controllers.base import Controller, Queue
from ksim.controllers.claim_protection import ClaimProtectionController
from ksim.controllers.cron_job import CronJobManager
from ksim.controllers.daemon_set import DaemonSetManager
from ksim.controllers.deployment import DeploymentManager
from ksim.controllers.hpa import HorizontalController
from ksim.controllers.job import JobManager
from ksim.controllers.job_gang import GangManager
from ksim.controllers.kueue import start_kueue
from ksim.controllers.node_lifecycle import NodeLifecycleController
from ksim.controllers.persistent_volume import PersistentVolumeController
from ksim.controllers.pod_gc import PodGarbageCollector
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.controllers.stand_in import StandInManager
from ksim.controllers.stateful_set import StatefulSetManager
from ksim.controllers.taint_eviction import TaintEvictionController
from ksim.controllers.volcano_job import VolcanoJobManager

__all__ = ["start_controllers"]


def start_controllers(cluster: Cluster, meter: Meter, always_tick: bool = False) -> None:
    """Subscribe them all. One with no object of its kind watches no pod and sets no timer."""
    NodeLifecycleController(cluster)
    TaintEvictionController(cluster)
    PodGarbageCollector(cluster)
    PersistentVolumeController(cluster)
    ClaimProtectionController(cluster)
    AttachDetachController(cluster)
    HorizontalController(cluster, meter, always_tick)
    adoption = Adoption(cluster)
    replica_sets: Controller[ReplicaSetManager[ReplicaSet]] = Controller(
        cluster, ReplicaSet, partial(ReplicaSetManager, adoption=adoption)
    )
    Controller(cluster, ReplicationController, partial(ReplicaSetManager, adoption=adoption))
    deployments = Controller(cluster, Deployment, partial(DeploymentManager, replica_sets=replica_sets))
    cluster.store.watch(ReplicaSet, deployments.wake_owner)
    Controller(cluster, Job, partial(_manage_job, drawn=Counter()))
    Controller(cluster, StatefulSet, partial(StatefulSetManager, adoption=adoption, quotas=Quotas(cluster)))
    Controller(cluster, DaemonSet, partial(DaemonSetManager, adoption=adoption))
    start_kueue(cluster)
    Controller(cluster, VolcanoJob, VolcanoJobManager)
    Controller(cluster, StandIn, StandInManager)
    cluster.store.watch(Job, Controller(cluster, CronJob, CronJobManager).wake_owner)


def _manage_job(cluster: Cluster, record: Record[Job], queue: Queue, drawn: Counter[TopOwner]) -> JobManager:
    manager = GangManager if record.obj.metadata.annotations.get(GANG) == "true" else JobManager
    return manager(cluster, record, queue, drawn)
