"""Made-up machines for an input that describes none. They are in the usual shapes, and have no prices."""

import re
from collections.abc import Iterable, Iterator

from ksim.api.kubernetes.karpenter import ON_DEMAND, SPOT
from ksim.api.scenario.cloud import Machine
from ksim.api.values.quantity import GPU
from ksim.world.cloud.aws import facts_in_name

FAMILIES = ("c", "m", "r", "c-arm", "m-arm", "r-arm", "g")
_SIZES = ("large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge")
_GIB_PER_CORE = {"c": 2, "r": 8, "i": 8, "p": 8, "z": 8, "x": 16}
_ARM = re.compile(r"[a-z]+(-arm|\d+g)|a1\.")
_CORES_PER_GPU = 16


def machine_named(name: str) -> Machine | None:
    """Read the shape from a name such as `m5.2xlarge`, if it tells one."""
    facts = facts_in_name(name)
    match = re.fullmatch(r"(medium)|(large)|(\d{0,3})xlarge", facts.get("size", ""))
    if match is None:
        return None
    cores = 1 if match[1] else 2 if match[2] else 4 * int(match[3] or 1)
    pods = 29 if cores <= 2 else 58 if cores <= 8 else 234
    memory = cores * _GIB_PER_CORE.get(facts["category"], 4) * 1024
    gpus = max(cores // _CORES_PER_GPU, 1) if facts["category"] in ("g", "p") else 0
    labels = {"gpu-manufacturer": "nvidia", "gpu-count": str(gpus)} if gpus else {}
    arch = "arm64" if _ARM.match(name) else "amd64"
    return Machine(name, arch, cores, memory, pods, 0, (ON_DEMAND, SPOT), {GPU: gpus} if gpus else {}, labels)


def machines(families: Iterable[str], names: Iterable[str]) -> Iterator[Machine]:
    """Yield the catalogue, with these families and types beside its own."""
    sized = (f"{family}.{size}" for family in (*FAMILIES, *families) for size in _SIZES)
    return filter(None, map(machine_named, dict.fromkeys((*sized, *names))))
