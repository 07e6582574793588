"""The Scenario's `kubelet` and `images` sections."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ksim.api.base import StrictModel, Text
from ksim.api.fields import FieldError, Parsed, quote
from ksim.api.values.quantity import Bytes
from ksim.api.values.units import (
    Duration,
    Period,
    Threshold,
    parse_size,
)

Signal = Literal["memory.available", "nodefs.available"]
MEMORY_AVAILABLE: Signal = "memory.available"
NODEFS_AVAILABLE: Signal = "nodefs.available"


def _parse_pull_rate(value: object) -> float:
    if not (isinstance(value, str) and value.endswith("/s") and (rate := parse_size(value[:-2]))):
        raise ValueError(f"{quote(value)} is not a pull rate. Write bytes a second, such as 50Mi/s.")
    return rate


class KubeletSettings(StrictModel):
    """Fields of KubeletConfiguration, for every node."""

    eviction_hard: Mapping[Signal, Threshold] = Field(
        default={MEMORY_AVAILABLE: "100Mi", NODEFS_AVAILABLE: "10%"}, validate_default=True
    )
    eviction_soft: Mapping[Signal, Threshold] = Field(default_factory=dict)
    eviction_soft_grace_period: Mapping[Signal, Duration] = Field(default_factory=dict)
    eviction_minimum_reclaim: Mapping[Signal, Threshold] = Field(default_factory=dict)
    eviction_max_pod_grace_period: NonNegativeInt = 0
    eviction_pressure_transition_period: Duration = 300.0
    cpu_cfs_quota: bool = Field(default=True, alias="cpuCFSQuota")
    serialize_image_pulls: bool = True
    max_parallel_image_pulls: PositiveInt | None = None
    node_status_update_frequency: Period = 10.0
    shutdown_grace_period: Duration = 0.0
    shutdown_grace_period_critical_pods: Duration = 0.0

    @model_validator(mode="after")
    def _check_grace_periods(self) -> Self:
        if self.eviction_soft.keys() - self.eviction_soft_grace_period.keys():
            raise FieldError(("evictionSoft",), "a soft threshold needs its `evictionSoftGracePeriod`.")
        if self.shutdown_grace_period_critical_pods > self.shutdown_grace_period:
            message = "this is a part of `shutdownGracePeriod`. Lower it or raise that."
            raise FieldError(("shutdownGracePeriodCriticalPods",), message)
        return self


class Images(StrictModel):
    """Without a `pullRate`, pulls take no time."""

    pull_rate: Annotated[float, Parsed(_parse_pull_rate, {"type": "string"})] | None = None
    default_size: Bytes = 0
    sizes: Mapping[Text, Bytes] = Field(default_factory=dict)
    failing: tuple[Text, ...] = ()
