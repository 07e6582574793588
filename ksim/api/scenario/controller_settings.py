"""The Scenario's `controllers` section: flags of kube-controller-manager and of the API server."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from ksim.api.base import StrictModel
from ksim.api.values.units import Duration, Period


class ControllerSettings(StrictModel):
    """Upstream's flags in camelCase, with the defaults of Kubernetes 1.34."""

    node_monitor_period: Period = 5.0
    node_monitor_grace_period: Period = 50.0
    node_eviction_rate: NonNegativeFloat = 0.1
    secondary_node_eviction_rate: NonNegativeFloat = 0.01
    unhealthy_zone_threshold: float = Field(default=0.55, ge=0, le=1)
    large_cluster_size_threshold: NonNegativeInt = 50
    terminated_pod_gc_threshold: int = 12500
    default_not_ready_toleration_seconds: NonNegativeInt = 300
    default_unreachable_toleration_seconds: NonNegativeInt = 300
    volume_provision_time: Duration = 0.0
    disable_force_detach_on_timeout: bool = False

    horizontal_pod_autoscaler_sync_period: Period = 15.0
    horizontal_pod_autoscaler_tolerance: NonNegativeFloat = 0.1
    horizontal_pod_autoscaler_downscale_stabilization: Duration = 300.0
    horizontal_pod_autoscaler_cpu_initialization_period: Duration = 300.0
    horizontal_pod_autoscaler_initial_readiness_delay: Duration = 30.0
