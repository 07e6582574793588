"""The Scenario's `cloud` and `karpenter` sections."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, model_validator

from ksim.api.base import Labels, StrictModel, Text
from ksim.api.fields import FieldError
from ksim.api.values.distributions import RandomDuration
from ksim.api.values.quantity import CPU, MEMORY, ResourceList
from ksim.api.values.units import Period

CapacityType = Literal["on-demand", "spot"]

DEVICES = (
    *(
        "nvidia.com/gpu",
        "amd.com/gpu",
        "habana.ai/gaudi",
        "aws.amazon.com/neuron",
        "aws.amazon.com/neuroncore",
    ),
    "vpc.amazonaws.com/efa",
)
"""All but the last are accelerators."""
FACTS = (
    *("hypervisor", "cpu-manufacturer", "cpu-sustained-clock-speed-mhz", "encryption-in-transit-supported"),
    *(
        "local-nvme",
        "ebs-bandwidth",
        "network-bandwidth",
        "gpu-name",
        "gpu-manufacturer",
        "gpu-count",
        "gpu-memory",
    ),
    *("accelerator-name", "accelerator-manufacturer", "accelerator-count"),
)
"""The labels that AWS's description of a type gives, beyond those in its name and size."""


class InstanceType(StrictModel):
    """A type of machine, written out. The keys of `hourlyCost` are the capacity types on offer."""

    name: Annotated[Text, Field(min_length=1)]
    capacity: ResourceList
    overhead: ResourceList = Field(default_factory=dict)
    labels: Labels = Field(default_factory=dict)
    zones: tuple[Text, ...] = ()
    hourly_cost: Mapping[CapacityType, NonNegativeFloat | None] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_amounts(self) -> Self:
        if not (self.capacity.get(CPU) and self.capacity.get(MEMORY)):
            raise FieldError(("capacity",), "give cpu and memory, as in {cpu: 8, memory: 32Gi}.")
        for resource, amount in self.overhead.items():
            if amount > self.capacity.get(resource, 0):
                raise FieldError(("overhead", resource), "this is more than the `capacity`. Lower it.")
        return self


class CloudSettings(StrictModel):
    """What the cloud sells. The last three name files."""

    provision_time: RandomDuration | None = None
    zones: tuple[Text, ...] = ()
    instance_types: tuple[InstanceType, ...] = ()
    ec2_instance_types: str | None = Field(default=None, alias="ec2InstanceTypes")
    prices: str | None = None
    spot_prices: str | None = None


class FeatureGates(StrictModel):
    spot_to_spot_consolidation: bool = Field(default=False, alias="SpotToSpotConsolidation")
    node_repair: bool = Field(default=False, alias="NodeRepair")


class KarpenterSettings(StrictModel):
    """Upstream's flags in camelCase, with the defaults of Karpenter 1.13."""

    batch_idle_duration: Period = 1.0
    batch_max_duration: Period = 10.0
    preference_policy: Literal["Respect", "Ignore"] = "Respect"
    min_values_policy: Literal["Strict", "BestEffort"] = "Strict"
    feature_gates: FeatureGates = Field(default_factory=FeatureGates)
    disruption_enabled: bool = True
    """No flag of upstream's. Without it, no node is consolidated, replaced for drift, or expires."""


class Machine(NamedTuple):
    """What AWS tells of an instance type, and what its capacity and overhead are worked out from."""

    name: str
    arch: str
    cores: int
    memory_mib: int
    eni_pods: int
    """How many pods its network interfaces have addresses for."""
    local_gb: int
    capacity_types: tuple[str, ...]
    devices: Mapping[str, int]
    facts: Mapping[str, str]
    """Its labels, without the provider's `instance-` prefix."""


PriceKey = tuple[str, str, str]
"""Instance type, capacity type and zone. An empty zone stands for all."""


@dataclass(frozen=True)
class CloudData:
    """What the files of the `cloud` section hold."""

    machines: tuple[Machine, ...] = ()
    prices: Mapping[PriceKey, float] = field(default_factory=dict)
