"""Node pools: groups of alike nodes, given by a count, adopted from a dump, or read from a node list."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from ksim.api.base import Labels, StrictModel, Text
from ksim.api.fields import FieldError
from ksim.api.kubernetes.node import Taint
from ksim.api.scenario.arrivals import TraceFile
from ksim.api.scenario.cloud import CapacityType
from ksim.api.values.distributions import RandomDuration
from ksim.api.values.quantity import Bytes, Millicores, ResourceList
from ksim.api.values.units import PortionField

GPU_MODEL = "nvidia.com/gpu.product"
"""The label by which a node from a node list names its GPUs, as NVIDIA's feature discovery does."""


class Autoscale(StrictModel):
    """Bounds for the whole pool, which the autoscaler sees as one balanced group per zone."""

    min: NonNegativeInt = 0
    max: NonNegativeInt
    provision_time: RandomDuration | None = None
    """In place of the pool's."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min > self.max:
            raise FieldError(
                ("min",), f"`min` ({self.min}) is above `max` ({self.max}). Lower it or raise `max`."
            )
        return self


class NodeTrace(TraceFile):
    """A file that lists nodes."""

    format: Literal["alibaba-openb", "csv"]


class CpuAndMemory(StrictModel):
    cpu: Millicores = 0
    memory: Bytes = 0


class NodePool(StrictModel):
    """Nodes NAME-0, NAME-1, ..., dealt round the zones in order."""

    name: Annotated[Text, Field(min_length=1)]
    count: PortionField | None = None
    zones: tuple[Text, ...] = ()
    instance_type: Text | None = None
    capacity_type: CapacityType = "on-demand"
    allocatable: ResourceList = Field(default_factory=dict)
    labels: Labels = Field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    hourly_cost: NonNegativeFloat | None = None
    provision_time: RandomDuration | None = None
    autoscale: Autoscale | None = None
    adopt: Labels | None = None
    trace: NodeTrace | None = None
    kube_reserved: CpuAndMemory = Field(default_factory=CpuAndMemory)
    system_reserved: CpuAndMemory = Field(default_factory=CpuAndMemory)
    system_use: CpuAndMemory = Field(default_factory=CpuAndMemory)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.adopt is not None and self.trace is not None:
            raise FieldError(("adopt",), "a pool has `adopt` or `trace`, not both. Make two pools.")
        if self.count is not None and self.count.share and self.trace is None:
            raise FieldError(("count",), "a share needs a `trace` to sample. Write a number of nodes.")
        if self.instance_type is not None and (self.adopt is not None or self.trace is not None):
            raise FieldError(
                ("instanceType",), "`adopt` or `trace` already says what the nodes are. Remove one."
            )
        if self.instance_type is None and "capacity_type" in self.model_fields_set:
            raise FieldError(("capacityType",), "this chooses the price of an `instanceType`. Give that too.")
        if self.adopt is None and self.trace is None:
            if self.instance_type is None and not {"cpu", "memory"} <= self.allocatable.keys():
                raise FieldError(("allocatable",), "give cpu and memory, as in {cpu: 8, memory: 32Gi}.")
            if self.count is None and self.autoscale is None:
                raise FieldError(("count",), "say how many nodes there are, or give `autoscale`.")
        if len(set(self.zones)) < len(self.zones):
            raise FieldError(("zones",), "a zone is listed twice. Remove one.")
        return self
