"""What containers have used, written when a stretch of use ends. A curve is noted, not played."""

from array import array
from collections import defaultdict
from struct import Struct

from ksim.cluster.program import Conduct, Shape
from ksim.cluster.records import Pod
from ksim.kubelet.container import Container

NODE, OWNER, START, END, FIRST, SECOND = range(6)
"""The columns of every table."""

_row = Struct("6d").pack


class UseLog:
    def __init__(self) -> None:
        self.flat = array("d")
        """Constant use: millicores wanted, and bytes."""
        self.curved: dict[Shape, array[float]] = defaultdict(lambda: array("d"))
        """Use that follows a shape: its factor, and when the shape began."""
        self.short = array("d")
        """Millicores wanted and not served: at the start, and their change per second."""

    def add(self, container: Container, now: float) -> None:
        """Write all that is not yet written of a running container."""
        since, conduct, worker = container.since, container.conduct, container.worker
        if container.short is not None:
            self.add_shortfall(container, now)
        if since == now:
            return
        node, owner = worker.kubelet.id, worker.pod.top.id
        cpu, memory = container.cpu, conduct.memory
        if (shape := conduct.cpu_shape) is not None:
            self.curved[shape].frombytes(_row(node, owner, since, now, cpu, container.origin(shape)))
            cpu = 0.0
        if (shape := conduct.memory_shape) is not None:
            self.curved[shape].frombytes(_row(node, owner, since, now, memory, container.origin(shape)))
            memory = 0.0
        if cpu or memory:
            self.flat.frombytes(_row(node, owner, since, now, cpu, memory))

    def add_steady(self, pod: Pod, conduct: Conduct, node: int, now: float) -> None:
        if pod.started != now and (conduct.cpu or conduct.memory):
            self.flat.frombytes(_row(node, pod.top.id, pod.started, now, conduct.cpu, conduct.memory))

    def add_shortfall(self, container: Container, now: float) -> None:
        if container.short is not None and now > container.short_since:
            worker = container.worker
            node, owner = worker.kubelet.id, worker.pod.top.id
            self.short.frombytes(_row(node, owner, container.short_since, now, *container.short))
