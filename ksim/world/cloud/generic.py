"""Made-up machines for an input that describes none. They are in the usual shapes, and have no prices."""

import re
from collections.abc import Iterable, Iterator

from ksim.api.kubernetes.karpenter import ON_DEMAND, SPOT
from ksim.api.scenario.cloud import Machine
from ksim.api.values.quantity import GPU
from ksim.world.cloud.aws import facts_in_name

FAMILIES = ("c", "m", "r", "c-arm", "m-arm", "r-arm", "g", "inf")
_SIZES = ("large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge")
_GIB_PER_CORE = {"c": 2, "r": 8, "i": 8, "p": 8, "z": 8, "x": 16}
_ARM = re.compile(r"[a-z]+(-arm|\d+g)|a1\.")
_CORES_OF_SMALL = {"nano": 0.125, "micro": 0.25, "small": 0.5, "medium": 1, "large": 2}
_CORES_PER_DEVICE = 16


def machine_named(name: str) -> Machine | None:
    """Read the shape from a name such as `m5.2xlarge`, if it tells one."""
    facts = facts_in_name(name)
    size, category = facts.get("size", ""), facts.get("category", "")
    if multiple := re.fullmatch(r"([1-9]\d{0,2})?xlarge", size):
        share = 4.0 * int(multiple[1] or 1)
    elif not (share := _CORES_OF_SMALL.get(size, 0)):
        return None
    # Burstable types have two cores, however little memory.
    cores = max(int(share), 2 if category == "t" else 1)
    memory = int(share * _GIB_PER_CORE.get(category, 4) * 1024)
    pods, count = 29 if cores <= 2 else 58 if cores <= 8 else 234, max(cores // _CORES_PER_DEVICE, 1)
    devices, labels = {}, {}
    if category in ("g", "p"):
        devices, labels = {GPU: count}, {"gpu-manufacturer": "nvidia", "gpu-count": str(count)}
    elif category in ("inf", "trn"):
        devices = {"aws.amazon.com/neuron": count, "aws.amazon.com/neuroncore": 2 * count}
        labels = {"accelerator-manufacturer": "aws", "accelerator-count": str(count)}
    arch = "arm64" if _ARM.match(name) else "amd64"
    return Machine(name, arch, cores, memory, pods, 0, (ON_DEMAND, SPOT), devices, labels)


def machines(families: Iterable[str], names: Iterable[str]) -> Iterator[Machine]:
    """Yield the catalogue, with these families and types beside its own."""
    sized = (f"{family}.{size}" for family in (*FAMILIES, *families) for size in _SIZES)
    return filter(None, map(machine_named, dict.fromkeys((*sized, *names))))
