"""The labels, capacity and overhead that Karpenter's AWS provider gives an instance type."""

import math
import re
from typing import get_args

from ksim.api.kubernetes.karpenter import ARCH, OS, EC2NodeClassSpec
from ksim.api.scenario.cloud import CapacityType, InstanceType, Machine
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from ksim.api.values.units import Portion
from ksim.cluster.size import Amounts

PROVIDER = "karpenter.k8s.aws"
AUTO_MODE = "eks.amazonaws.com"

_MI, _GI = 2**20, 2**30
_VM_MEMORY_OVERHEAD = 0.075
_GRAVITON_CMA_MIB = 64
# From which millicore on, and what share of them is reserved.
_RESERVED_CPU = ((0, 1000, 0.06), (1000, 2000, 0.01), (2000, 4000, 0.005), (4000, math.inf, 0.0025))
_NAME = re.compile(r"(?P<family>(?P<category>[a-z]+)(?:-\d+tb)?(?P<generation>\d*)[^.]*)\.(?P<size>[^.]+)")


def label(group: str, fact: str) -> str:
    return f"{AUTO_MODE if group == AUTO_MODE else PROVIDER}/instance-{fact}"


def facts_in_name(name: str) -> dict[str, str]:
    """Return what a name such as `m5.large` tells."""
    match = _NAME.fullmatch(name)
    facts = match.groupdict() | {"capability-flex": str("-flex" in name).lower()} if match else {}
    return {fact: value for fact, value in facts.items() if value}


def instance_type(
    machine: Machine, group: str, node_class: EC2NodeClassSpec, seen_memory: int = 0
) -> InstanceType:
    """`seen_memory` is the capacity of a real node, which Karpenter prefers to its own estimate."""
    kubelet, family = node_class.kubelet, node_class.family
    windows, bottlerocket = family.startswith("windows"), family == "bottlerocket"
    pods = kubelet.max_pods if kubelet.max_pods is not None else 110 if windows else machine.eni_pods
    if kubelet.pods_per_core and not bottlerocket:
        pods = min(pods, kubelet.pods_per_core * machine.cores)
    nominal = machine.memory_mib - _GRAVITON_CMA_MIB * (machine.arch == "arm64")
    memory, millicores = (nominal - math.ceil(nominal * _VM_MEMORY_OVERHEAD)) * _MI, machine.cores * 1000
    disk = _disk(machine, node_class)
    kube_reserved = {
        CPU: sum(int(max(min(millicores, end) - start, 0) * share) for start, end, share in _RESERVED_CPU),
        MEMORY: (255 + 11 * (pods if windows or bottlerocket else machine.eni_pods)) * _MI,
        EPHEMERAL_STORAGE: _GI,
    }
    overhead = Amounts(kube_reserved | kubelet.kube_reserved)
    for resource, amount in kubelet.system_reserved.items():
        overhead[resource] += amount
    overhead[MEMORY] += _threshold(kubelet.eviction_hard.get("memory.available", Portion(100 * _MI)), memory)
    overhead[EPHEMERAL_STORAGE] += _threshold(
        kubelet.eviction_hard.get("nodefs.available", Portion(0.1, True)), disk
    )
    facts = {
        **facts_in_name(machine.name),
        "cpu": str(machine.cores),
        "memory": str(machine.memory_mib),
        **machine.facts,
    }
    labels = {ARCH: machine.arch, OS: "windows" if windows else "linux"}
    return InstanceType.model_construct(
        name=machine.name,
        capacity={
            CPU: millicores,
            MEMORY: seen_memory or memory,
            PODS: pods,
            EPHEMERAL_STORAGE: disk,
            **machine.devices,
        },
        overhead=overhead,
        labels=labels | {label(group, fact): value for fact, value in facts.items()},
        zones=(),
        hourly_cost={kind: None for kind in get_args(CapacityType) if kind in machine.capacity_types},
    )


def _threshold(signal: Portion, capacity: int) -> int:
    """100% switches a signal off."""
    return math.ceil(round(capacity * (signal.amount % 1), 3)) if signal.share else int(signal.amount)


def _disk(machine: Machine, node_class: EC2NodeClassSpec) -> int:
    if node_class.instance_store_policy == "RAID0" and machine.local_gb:
        return machine.local_gb * 10**9
    mappings, family = node_class.block_device_mappings, node_class.family
    windows = family.startswith("windows")
    device = "/dev/sda1" if windows else "/dev/xvdb" if family == "bottlerocket" else "/dev/xvda"
    named = mappings[-1:] if family == "custom" else [disk for disk in mappings if disk.device_name == device]
    sizes = (disk.ebs.volume_size for disk in (*(disk for disk in mappings if disk.root_volume), *named))
    return next(filter(None, sizes), (50 if windows else 20) * _GI)
