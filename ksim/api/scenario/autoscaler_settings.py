"""The Scenario's `autoscaler` section: flags of the Cluster Autoscaler."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from ksim.api.base import StrictModel
from ksim.api.fields import FieldError
from ksim.api.values.quantity import Bytes, Millicores
from ksim.api.values.units import Duration, Period

Expander = Literal["least-waste", "most-pods", "least-nodes", "price", "priority", "random"]
Ratio = Annotated[float, Field(ge=0, le=1)]


def _split_at_commas(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Expanders = Annotated[
    tuple[Expander, ...], BeforeValidator(_split_at_commas, json_schema_input_type=str | list[Expander])
]


class Total(StrictModel):
    """Bounds on the summed capacity of all nodes."""

    min: int = 0
    max: int | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max is not None and self.min > self.max:
            raise FieldError(("min",), "`min` is above `max`. Lower it or raise `max`.")
        return self


class CoresTotal(Total):
    min: Millicores = 0
    max: Millicores | None = None


class MemoryTotal(Total):
    min: Bytes = 0
    max: Bytes | None = None


class AutoscalerSettings(StrictModel):
    """Upstream's flags in camelCase, with the defaults of Cluster Autoscaler 1.34."""

    scan_interval: Period = 10.0
    expander: Expanders = ("least-waste",)
    expendable_pods_priority_cutoff: int = -10
    new_pod_scale_up_delay: Duration = 0.0
    max_nodes_total: NonNegativeInt = 0
    max_nodes_per_scaleup: NonNegativeInt = 1000
    cores_total: CoresTotal = Field(default_factory=CoresTotal)
    memory_total: MemoryTotal = Field(default_factory=MemoryTotal)
    balance_similar_node_groups: bool = False
    memory_difference_ratio: Ratio = 0.015
    max_allocatable_difference_ratio: Ratio = 0.05
    max_free_difference_ratio: Ratio = 0.05
    enforce_node_group_min_size: bool = False

    cloud_reports_stockouts: bool = False
    """No flag of upstream's, but a trait of the cloud. One that stays silent is found out by the timeout."""
    max_node_provision_time: Period = 900.0
    initial_node_group_backoff_duration: Period = 300.0
    max_node_group_backoff_duration: Period = 1800.0
    node_group_backoff_reset_timeout: Duration = 10800.0
    ok_total_unready_count: NonNegativeInt = 3
    max_total_unready_percentage: NonNegativeFloat = 45.0

    scale_down_enabled: bool = True
    scale_down_utilization_threshold: Ratio = 0.5
    scale_down_gpu_utilization_threshold: Ratio = 0.5
    ignore_daemonsets_utilization: bool = False
    skip_nodes_with_custom_controller_pods: bool = True
    skip_nodes_with_system_pods: bool = True
    skip_nodes_with_local_storage: bool = True
    blocking_system_pod_distruption_timeout: Duration = 3600.0  # Spelt so upstream.
    scale_down_unneeded_time: Duration = 600.0
    scale_down_unready_time: Duration = 1200.0
    scale_down_delay_after_add: Duration = 600.0
    scale_down_delay_after_delete: Duration = 0.0
    scale_down_delay_after_failure: Duration = 180.0
    """It follows a node that could not be tainted, which never happens here, and not a failed drain."""
    unremovable_node_recheck_timeout: Duration = 300.0
    max_scale_down_parallelism: PositiveInt = 10
    max_drain_parallelism: PositiveInt = 1
    max_bulk_soft_taint_count: NonNegativeInt = 10
    node_delete_delay_after_taint: Duration = 5.0
    max_pod_eviction_time: Duration = 120.0
    max_graceful_termination_sec: NonNegativeInt = 600
