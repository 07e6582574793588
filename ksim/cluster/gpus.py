"""GPUs as devices: how much of them a pod needs, and what is free on each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ksim.api.values.quantity import GPU
from ksim.cluster.records import Node, Pod
from ksim.cluster.size import Size

WHOLE = 1000
"""Thousandths in one GPU."""


class SharingSize(Size):
    """The size of a pod that requests one GPU and needs only `milli` thousandths of it."""

    __slots__ = ("milli",)

    def __init__(self, written: Size, milli: int) -> None:
        super().__init__(written.containers, written.pod_requests, written.pod_limits, written.overhead)
        self.milli = milli


class Need(NamedTuple):
    """So many thousandths on each of so many devices."""

    gpus: int
    milli: int

    @classmethod
    def of(cls, size: Size) -> "Need":
        if isinstance(size, SharingSize):
            return cls(1, size.milli)
        gpus = size.requests[GPU]
        return cls(gpus, WHOLE if gpus else 0)


def gpus_held(size: Size) -> float:
    return size.milli / WHOLE if isinstance(size, SharingSize) else size.requests[GPU]


def fullest_fitting(free: Sequence[int], need: Need) -> tuple[int, ...]:
    """Return the fullest devices with room for it, or none if they are too few."""
    fitting = sorted((left, device) for device, left in enumerate(free) if left >= need.milli)
    return tuple(device for _, device in fitting[: need.gpus]) if len(fitting) >= need.gpus else ()


def free_devices(node: Node, pods: Iterable[Pod]) -> list[int]:
    """Return the thousandths left on each GPU with these pods there. It is negative if they do not fit.

    A pod that has no devices on this node (it is nominated, or only imagined there) takes those that it would
    get now, or else once the terminating pods have left.
    """
    free = [WHOLE] * node.allocatable[GPU]
    leaving, unplaced = [0] * len(free), []
    for pod in pods:
        if not pod.requests[GPU]:
            continue
        need = Need.of(pod.template.size)
        if pod.devices and (pod.assumed or pod.node) is node and max(pod.devices) < len(free):
            for device in pod.devices:
                free[device] -= need.milli
                leaving[device] += 0 if pod.terminating is None else need.milli
        else:
            unplaced.append(need)
    for need in unplaced:
        later = [now + freed for now, freed in zip(free, leaving, strict=True)]
        for device in fullest_fitting(free, need) or fullest_fitting(later, need) or _emptiest(later, need):
            free[device] -= need.milli
    return free


def _emptiest(free: Sequence[int], need: Need) -> list[int]:
    return sorted(range(len(free)), key=free.__getitem__, reverse=True)[: need.gpus]
