"""Streams of new work. Each draws in blocks, and keeps one timer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache

from ksim.api.arrivals import ARRIVAL, GANG, Arrivals
from ksim.api.templates import ArrivalTemplate
from ksim.cluster.apiserver.admission import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Stuck, Work
from ksim.cluster.template import Template
from ksim.world.arrival_times import arrival_times, check_volume
from ksim.world.resubmit import Resubmitter
from ksim.world.stamps import KEPT, PodStamp, TraceStamp, Values, draw_values


def start_arrivals(cluster: Cluster) -> None:
    streams = cluster.scenario.spec.arrivals
    resubmitter = Resubmitter(cluster) if any(stream.resubmit for stream in streams) else None
    for stream in streams:
        check_volume(cluster, stream)
        follower = resubmitter if stream.resubmit else None
        if stream.template is None:
            _TraceSource(cluster, stream, follower).start()
        elif stream.template.kind == "Pod":
            _PodSource(cluster, stream, stream.template, follower).start()
        else:
            _JobSource(cluster, stream, stream.template).start()


class _Source(ABC):
    kind = "Arrivals"

    def __init__(self, cluster: Cluster, stream: Arrivals, namespace: str) -> None:
        self.namespace, self.name = namespace, stream.name
        self._cluster, self._stream = cluster, stream
        self._at = cluster.clock.at
        self._top = cluster.store.top_owner(namespace, stream.owner)
        self._blocks = arrival_times(cluster, stream)
        self._times: list[float] = []
        self._first = 0
        """The index of the arrival with which the current block begins."""

    def start(self) -> None:
        """Draw the next block, and wait for its first arrival."""
        self._first += len(self._times)
        block = next(self._blocks, None)
        if block is not None:
            self._times = block.tolist()
            self._draw(len(block))
            self._cluster.clock.expect(self._times[-1])
            self._at(self._times[0], self._on_time, 0)

    def _on_time(self, row: int) -> None:
        self._arrive(row)
        row += 1
        if row < len(self._times):
            self._at(self._times[row], self._on_time, row)
        else:
            self.start()

    @abstractmethod
    def _draw(self, count: int) -> None:
        """Prepare a block of so many arrivals."""

    @abstractmethod
    def _arrive(self, row: int) -> None:
        """Create what arrives at this row of the block."""


class _BarePodSource(_Source):
    def __init__(
        self, cluster: Cluster, stream: Arrivals, namespace: str, resubmitter: Resubmitter | None
    ) -> None:
        super().__init__(cluster, stream, namespace)
        self._resubmitter = resubmitter
        self._refused = 0
        self._first_refusal = (0.0, "")
        cluster.on.stuck.append(self._report)

    def _new_work(self, name: str, index: int, template: Template) -> Work:
        named, retried = template.rules.spec.priority_class_name, self._resubmitter is not None
        return self._cluster.submit(
            Work(name, self._top, index, named, self._cluster.clock.now, None, retried)
        )

    def _create(self, template: Template, name: str, index: int, work: Work | None) -> None:
        try:
            pod = self._cluster.create_pod(template, name, self._top, None, work, index, True)
        except Forbidden as refusal:
            self._note_refusal(str(refusal), name, work)
            return
        if work is not None:
            work.priority_class = pod.template.rules.priority_class
            if self._resubmitter is not None:
                self._resubmitter.follow(pod, template, work)

    def _note_refusal(self, refusal: str, name: str, work: Work | None) -> None:
        if not self._refused:
            self._first_refusal = (self._cluster.clock.now, refusal)
        self._refused += 1
        # Without the pod's name, so that repeats fold into one row.
        message = refusal.replace(f'"{name}"', f'"{self.name}-"')
        self._cluster.record(self, "FailedCreate", f"Error creating: {message}")
        if work is not None:
            self._cluster.close_work(work, "failed")

    def _report(self) -> Iterator[Stuck]:
        if self._refused:
            since, refusal = self._first_refusal
            why = (
                f"{self._refused} of its pods never ran, as the API server refused them. The first: {refusal}"
            )
            yield Stuck(self._stream.owner, since, why)


class _PodSource(_BarePodSource):
    def __init__(
        self, cluster: Cluster, stream: Arrivals, template: ArrivalTemplate, resubmitter: Resubmitter | None
    ) -> None:
        super().__init__(cluster, stream, template.typical.namespace, resubmitter)
        self._written = template
        self._template = PodStamp(template).template
        self._values: list[Values] = []

    def _draw(self, count: int) -> None:
        self._values = draw_values(self._cluster, self.name, self._written, self._first, count)

    def _arrive(self, row: int) -> None:
        index, template = self._first + row, self._template(self._values[row])
        name = f"{self.name}-{index}"
        work = None if self._resubmitter is None else self._new_work(name, index, template)
        self._create(template, name, index, work)


class _TraceSource(_BarePodSource):
    def __init__(self, cluster: Cluster, stream: Arrivals, resubmitter: Resubmitter | None) -> None:
        super().__init__(cluster, stream, "default", resubmitter)
        self._trace = cluster.scenario.traces[stream.name]
        self._stamp = TraceStamp(stream, self._trace)
        # Two streams may replay one file.
        self._prefix = f"{stream.name}-" if len(cluster.scenario.traces) > 1 else ""
        self._rows: list[tuple[str, float, int, Template]] = []
        self._pods = 0

    def _draw(self, count: int) -> None:
        trace, rows = self._trace, slice(self._first, self._first + count)
        columns = (trace.name[rows].tolist(), trace.runtime[rows].tolist(), trace.pods[rows].tolist())
        self._rows = list(zip(*columns, self._stamp.templates(rows), strict=True))

    def _arrive(self, row: int) -> None:
        job, runtime, pods, template = self._rows[row]
        job = self._prefix + job
        seconds = None if math.isnan(runtime) else runtime
        work = None
        for member in range(pods):
            name, index = job if pods == 1 else f"{job}-{member}", self._pods
            self._pods += 1
            if work is None or not work.gang:
                work = self._new_work(job if self._stream.gang else name, index, template)
                work.seconds = seconds
                if self._stream.gang and pods > 1:
                    work.gang, work.members = pods, {}
            if work.closed is None:
                self._create(template, name, index, work)


class _JobSource(_Source):
    def __init__(self, cluster: Cluster, stream: Arrivals, template: ArrivalTemplate) -> None:
        super().__init__(cluster, stream, template.typical.namespace)
        self._written = template
        self._job = lru_cache(KEPT)(template.build)
        self._values: list[Values] = []
        if stream.resubmit:
            cluster.warn(
                f"{cluster.scenario.locate(('arrivals', stream.name, 'resubmit'))}: this is for bare pods. "
                "A Job replaces its own pods, as far as its `backoffLimit` and `podFailurePolicy` allow."
            )

    def _draw(self, count: int) -> None:
        self._values = draw_values(self._cluster, self.name, self._written, self._first, count)

    def _arrive(self, row: int) -> None:
        index, job = self._first + row, self._job(self._values[row])
        name = f"{self.name}-{index}"
        if self._cluster.store.get(type(job), self.namespace, name) is not None:
            self._cluster.record(self, "FailedCreate", f'Error creating: jobs.batch "{name}" already exists')
            return
        annotations = {**job.metadata.annotations, ARRIVAL: str(index)}
        if self._stream.gang:
            annotations[GANG] = "true"
        metadata = job.metadata.model_copy(update={"name": name, "annotations": annotations})
        self._cluster.store.apply(job.model_copy(update={"metadata": metadata}), top=self._top)
