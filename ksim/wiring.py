"""The one place that names every component. Their order is the order in which they hear of a change."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from ksim import bootstrap
from ksim.api.kubernetes.batch import CronJob, Job
from ksim.api.kubernetes.gangs import VolcanoJob
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import (
    DaemonSet,
    Deployment,
    ReplicaSet,
    ReplicationController,
    StandIn,
    StatefulSet,
)
from ksim.autoscalers.cluster_autoscaler import ClusterAutoscaler
from ksim.autoscalers.karpenter import Karpenter
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter
from ksim.cluster.quota import Quotas
from ksim.controllers.adoption import Adoption
from ksim.controllers.attach_detach import AttachDetachController
from ksim.controllers.base import Controller
from ksim.controllers.claim_protection import ClaimProtectionController
from ksim.controllers.cron_job import CronJobManager
from ksim.controllers.daemon_set import DaemonSetManager
from ksim.controllers.deployment import DeploymentManager
from ksim.controllers.external_metrics import ExternalMetrics
from ksim.controllers.hpa import HorizontalController
from ksim.controllers.job_gang import job_manager
from ksim.controllers.keda import start_keda
from ksim.controllers.kueue import start_kueue
from ksim.controllers.node_lifecycle import NodeLifecycleController
from ksim.controllers.persistent_volume import PersistentVolumeController
from ksim.controllers.pod_gc import PodGarbageCollector
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.controllers.rollouts import RolloutManager
from ksim.controllers.stand_in import StandInManager
from ksim.controllers.stateful_set import StatefulSetManager
from ksim.controllers.taint_eviction import TaintEvictionController
from ksim.controllers.volcano_job import VolcanoJobManager
from ksim.engine.kernel import Kernel
from ksim.node import Kubelets, Programs
from ksim.results import Recorder
from ksim.results.expect import last_moment
from ksim.scheduler import Explainer, PluginSource, Scheduler
from ksim.world.arrivals.sources import start_arrivals
from ksim.world.cloud.pools import PoolCloud
from ksim.world.events.checks import EventChecker
from ksim.world.events.player import Player
from ksim.world.reach import CurveReach, hold_until
from ksim.world.unplayed import Unplayed


class Components:
    """Subscribes them all to an empty cluster, and then brings it to time 0."""

    def __init__(self, cluster: Cluster, plugins: Iterable[PluginSource], always_tick: bool) -> None:
        programs = Programs(cluster)
        self.meter = Kubelets(cluster, programs).meter
        self.recorder = Recorder(cluster, self.meter)
        external = ExternalMetrics(cluster)
        self.recorder.queues = external.series
        _start_controllers(cluster, self.meter, external, always_tick=always_tick)
        self.scheduler = Scheduler(cluster, plugins, programs)
        self.explainer = Explainer(self.scheduler, self.meter)
        cluster.on.stuck.append(self.explainer.stuck)
        self.cloud = PoolCloud(cluster)
        ClusterAutoscaler(cluster, self.scheduler, self.cloud, always_tick=always_tick)
        Karpenter(cluster, self.cloud, always_tick)

        bootstrap.add_nodes(cluster, self.cloud.adopt)
        self.cloud.populate()
        bootstrap.add_objects(cluster)
        external.check_queues()

        self.player = _start_world(cluster, self.cloud)
        self.unplayed = Unplayed(cluster, self.player)
        spec = cluster.scenario.spec
        if spec.end is None:
            hold_until(cluster, max(last_moment(spec), spec.duration or 0.0))
            Kernel.expect(sum(stream.count or 0 for stream in spec.arrivals), len(cluster.nodes))


def _start_controllers(cluster: Cluster, meter: Meter, external: ExternalMetrics, always_tick: bool) -> None:
    """Subscribe them all. One with no object of its kind watches no pod and sets no timer."""
    NodeLifecycleController(cluster)
    TaintEvictionController(cluster)
    PodGarbageCollector(cluster)
    PersistentVolumeController(cluster)
    ClaimProtectionController(cluster)
    AttachDetachController(cluster)
    HorizontalController(cluster, meter, external, always_tick)
    start_keda(cluster, external, always_tick)
    adoption = Adoption(cluster)
    replica_sets: Controller[ReplicaSetManager[ReplicaSet]] = Controller(
        cluster, ReplicaSet, partial(ReplicaSetManager, adoption=adoption)
    )
    Controller(cluster, ReplicationController, partial(ReplicaSetManager, adoption=adoption))
    deployments = Controller(cluster, Deployment, partial(DeploymentManager, replica_sets=replica_sets))
    cluster.store.watch(ReplicaSet, deployments.wake_owner)
    rollouts = Controller(cluster, Rollout, partial(RolloutManager, replica_sets=replica_sets))
    cluster.store.watch(ReplicaSet, rollouts.wake_owner)
    Controller(cluster, Job, partial(job_manager, drawn=Counter()))
    Quotas(cluster)
    Controller(cluster, StatefulSet, partial(StatefulSetManager, adoption=adoption))
    Controller(cluster, DaemonSet, partial(DaemonSetManager, adoption=adoption))
    start_kueue(cluster)
    Controller(cluster, VolcanoJob, VolcanoJobManager)
    Controller(cluster, StandIn, StandInManager)
    cluster.store.watch(Job, Controller(cluster, CronJob, CronJobManager).wake_owner)


def _start_world(cluster: Cluster, cloud: PoolCloud) -> Player:
    start_arrivals(cluster)
    spec = cluster.scenario.spec
    if spec.events or spec.expect:
        checker = EventChecker(cluster, cloud)
        checker.check()
        checker.check_expectations()
    if spec.duration is None:
        CurveReach(cluster)
    player = Player(cluster, cloud)
    player.start()
    return player
