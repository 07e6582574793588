"""The controllers of kube-controller-manager, one file each."""

from collections import Counter
from functools import partial

from ksim.api.arrivals import GANG
from ksim.api.batch import Job
from ksim.api.workloads import Deployment, ReplicaSet, ReplicationController
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Record, TopOwner
from ksim.controllers.adoption import Adoption
from ksim.controllers.base import Controller, Queue
from ksim.controllers.deployment import DeploymentManager
from ksim.controllers.job import JobManager
from ksim.controllers.job_gang import GangManager
from ksim.controllers.node_lifecycle import NodeLifecycleController
from ksim.controllers.pod_gc import PodGarbageCollector
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.controllers.taint_eviction import TaintEvictionController

__all__ = ["start_controllers"]


def start_controllers(cluster: Cluster, meter: Meter, always_tick: bool = False) -> None:
    """Subscribe them all. One with no object of its kind watches no pod and sets no timer."""
    NodeLifecycleController(cluster)
    TaintEvictionController(cluster)
    PodGarbageCollector(cluster)
    adoption = Adoption(cluster)
    replica_sets: Controller[ReplicaSetManager[ReplicaSet]] = Controller(
        cluster, ReplicaSet, partial(ReplicaSetManager, adoption=adoption)
    )
    Controller(cluster, ReplicationController, partial(ReplicaSetManager, adoption=adoption))
    Controller(cluster, Deployment, partial(DeploymentManager, replica_sets=replica_sets))
    Controller(cluster, Job, partial(_manage_job, drawn=Counter()))


def _manage_job(cluster: Cluster, record: Record[Job], queue: Queue, drawn: Counter[TopOwner]) -> JobManager:
    manager = GangManager if record.obj.metadata.annotations.get(GANG) == "true" else JobManager
    return manager(cluster, record, queue, drawn)
