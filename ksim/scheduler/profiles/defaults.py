"""Which built-in plugins there are, and which of them run without being asked for."""

from ksim.api.base import KubeObject
from ksim.api.kubernetes.batch import CronJob, Job
from ksim.api.kubernetes.gangs import VOLCANO, VolcanoJob
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.scheduler_config import PluginEntry, Plugins, PluginSet, Profile
from ksim.api.kubernetes.workloads import Workload
from ksim.api.scenario.loaded import Scenario
from ksim.scheduler.framework.interface import Plugin
from ksim.scheduler.gangs.coscheduling import Coscheduling, GangScheduling
from ksim.scheduler.gangs.workload_preemption import WorkloadAwarePreemption
from ksim.scheduler.plugins.gpu.fgd import FGD
from ksim.scheduler.plugins.gpu.score import GpuBestFit, GpuClustering, GpuDotProd, GpuPacking, GpuRandom
from ksim.scheduler.plugins.gpu.share import GpuShare, check_enabled
from ksim.scheduler.plugins.image_locality import ImageLocality
from ksim.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from ksim.scheduler.plugins.node_affinity import NodeAffinity
from ksim.scheduler.plugins.node_ports import NodePorts
from ksim.scheduler.plugins.node_resources import NodeResourcesBalancedAllocation, NodeResourcesFit
from ksim.scheduler.plugins.node_unschedulable import NodeUnschedulable
from ksim.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from ksim.scheduler.plugins.pod_topology_spread import PodTopologySpread
from ksim.scheduler.plugins.queue_orders import FIFO, LeastAttainedService, ShortestFirst
from ksim.scheduler.plugins.simple import (
    DefaultBinder,
    DynamicResources,
    NodeName,
    PrioritySort,
    SchedulingGates,
)
from ksim.scheduler.plugins.taint_toleration import TaintToleration
from ksim.scheduler.plugins.volume_binding import VolumeBinding
from ksim.scheduler.plugins.volume_restrictions import VolumeRestrictions
from ksim.scheduler.plugins.volume_zone import VolumeZone
from ksim.scheduler.preemption import policies
from ksim.scheduler.preemption.default_preemption import DefaultPreemption

_DEFAULTS: dict[type[Plugin], int] = {
    SchedulingGates: 0,
    PrioritySort: 0,
    NodeUnschedulable: 0,
    NodeName: 0,
    TaintToleration: 3,
    NodeAffinity: 2,
    NodePorts: 0,
    NodeResourcesFit: 1,
    VolumeRestrictions: 0,
    NodeVolumeLimits: 0,
    VolumeBinding: 0,
    VolumeZone: 0,
    PodTopologySpread: 2,
    InterPodAffinity: 2,
    DynamicResources: 0,
    DefaultPreemption: 0,
    NodeResourcesBalancedAllocation: 1,
    ImageLocality: 1,
    DefaultBinder: 0,
}
_OPTIONAL: list[type[Plugin]] = [
    *(policies.NoPreemption, policies.Random, policies.YoungestFirst, policies.LeastLostWork),
    *(policies.FitGpp, policies.LongestRemaining, policies.BoundedLoss),
    *(FIFO, ShortestFirst, LeastAttainedService),
    *(GpuShare, GpuRandom, GpuDotProd, GpuBestFit, GpuPacking, GpuClustering, FGD),
    *(Coscheduling, GangScheduling, WorkloadAwarePreemption),
]

DEFAULT_WEIGHTS = {plugin.__name__: weight for plugin, weight in _DEFAULTS.items()}
"""Upstream's default profile, in its order."""
BUILT_IN = {plugin.__name__: plugin for plugin in (*_DEFAULTS, *_OPTIONAL)}


def extra_plugins(scenario: Scenario) -> list[str]:
    """Return the plugins that this input needs in every profile, beyond upstream's."""
    names = [GangScheduling.__name__]
    if scenario.spec.scheduler.gpu_sharing:
        check_enabled(scenario)
        names.append(GpuShare.__name__)
    return names


def extra_profiles(scenario: Scenario, taken: list[str]) -> list[Profile]:
    """Return the gang schedulers that this input names, which run without being configured."""
    # Volcano's default actions do not include `preempt`.
    peaceful = Plugins(post_filter=PluginSet(disabled=(PluginEntry(name="*"),)))
    named = set(map(_scheduler_of, scenario.all_objects()))
    return [
        Profile(scheduler_name=name, plugins=peaceful if name == VOLCANO else Plugins())
        for name in (VOLCANO, "scheduler-plugins-scheduler")
        if name in named and name not in taken
    ]


def _scheduler_of(obj: KubeObject) -> str | None:
    if isinstance(obj, Pod | VolcanoJob):
        return obj.spec.scheduler_name
    if isinstance(obj, Workload | Job):
        return obj.spec.template.spec.scheduler_name
    return obj.spec.job_template.spec.template.spec.scheduler_name if isinstance(obj, CronJob) else None
