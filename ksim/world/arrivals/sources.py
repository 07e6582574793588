"""Streams of new work. Each draws in blocks, and keeps one timer."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ksim.api.kubernetes.batch import Job
from ksim.api.phrases import in_namespace
from ksim.api.scenario.arrivals import ARRIVAL, GANG, Arrivals
from ksim.api.scenario.templates import ArrivalTemplate
from ksim.cluster.apiserver.admission import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Stuck, Work
from ksim.cluster.template import Template
from ksim.engine.history import Sealed
from ksim.world.arrivals.submitter import Submitter, create_together
from ksim.world.arrivals.templates import DrawnTemplates, Memo, TraceTemplates, draw_values
from ksim.world.arrivals.times import ArrivalTimes
from ksim.world.arrivals.trace_jobs import gang_sizes, sampled, split


def start_arrivals(cluster: Cluster) -> None:
    submitter: Submitter | None = None
    for stream in cluster.scenario.spec.arrivals:
        if stream.template is None:
            submitter = submitter or Submitter(cluster)
            _TraceSource(cluster, stream, submitter).start()
        elif stream.template.kind == "Pod":
            submitter = submitter or Submitter(cluster)
            _PodSource(cluster, stream, stream.template, submitter).start()
        else:
            _JobSource(cluster, stream, stream.template).start()


class _Source(ABC):
    """Creates what one stream brings, at its times, and reports what admission refuses."""

    kind = "Arrivals"

    def __init__(self, cluster: Cluster, stream: Arrivals, namespace: str) -> None:
        self.namespace, self.name = namespace, stream.name
        self._cluster, self._stream = cluster, stream
        self._clock = cluster.clock
        self._top = cluster.store.top_owner(namespace, stream.owner)
        self._blocks = ArrivalTimes(cluster, stream)
        self._times: list[float] = []
        self._first = 0
        """The index of the arrival with which the current block begins."""
        self._refused = 0
        self._first_refusal = (0.0, "")
        cluster.on.stuck.append(self._report)

    def start(self) -> None:
        """Draw the next block, and wait for its first arrival."""
        self._first += len(self._times)
        self._times = self._blocks.next_block()
        if self._times:
            self._draw(len(self._times))
            self._clock.expect(self._times[-1])
            self._clock.at(self._times[0], self._on_time, 0)

    def _on_time(self, row: int) -> None:
        self._arrive(row)
        row += 1
        if row < len(self._times):
            self._clock.at(self._times[row], self._on_time, row)
        else:
            self.start()

    @abstractmethod
    def _draw(self, count: int) -> None:
        """Prepare a block of so many arrivals."""

    @abstractmethod
    def _arrive(self, row: int) -> None:
        """Create what arrives at this row of the block."""

    def _note_refusal(self, refusal: str) -> None:
        if not self._refused:
            self._first_refusal = (self._cluster.clock.now, refusal)
        self._refused += 1
        # Without the object's name, so that repeats fold into one row.
        message = re.sub(r'^(\S+) ".*?"', lambda found: f'{found[1]} "{self.name}-"', refusal)
        self._cluster.record(self, "FailedCreate", f"Error creating: {message}")

    def _report(self) -> Iterator[Stuck]:
        if self._refused:
            since, refusal = self._first_refusal
            why = f"{self._refused} arrivals never ran, as the API server refused them. The first: {refusal}"
            yield Stuck(in_namespace(self._stream.owner, self.namespace), since, why)


class _BarePodSource(_Source):
    """Creates pods that have no controller."""

    def __init__(self, cluster: Cluster, stream: Arrivals, namespace: str, submitter: Submitter) -> None:
        super().__init__(cluster, stream, namespace)
        self._submitter = submitter

    def _submit(
        self,
        template: Template,
        job: str,
        index: int,
        seconds: float | None = None,
        pods: int = 1,
        user: str = "",
        estimate: float | None = None,
    ) -> None:
        """Create a job's pod, or the pods of a gang."""
        cluster, resubmit = self._cluster, self._stream.resubmit
        named = template.rules.spec.priority_class_name
        work = cluster.submit(Work(job, self._top, index, named, cluster.clock.now, seconds, bool(resubmit)))
        work.user, work.estimate = user, estimate
        names = [job]
        if pods > 1:
            work.gang, work.members = pods, {}
            template = template.with_annotations({GANG: "true"})
            names = [f"{job}-{member}" for member in range(pods)]
        try:
            created = create_together(cluster, template, names, work)
        except Forbidden as refusal:
            self._note_refusal(str(refusal))
            cluster.close_work(work, "failed")
            return
        work.priority_class = created[0].template.rules.priority_class
        if resubmit is None:
            work.retried = work.seconds is not None and work.seconds < math.inf
        if work.retried or pods > 1:
            self._submitter.follow(template, work, created)


class _PodSource(_BarePodSource):
    """Pods from a template."""

    def __init__(
        self, cluster: Cluster, stream: Arrivals, template: ArrivalTemplate, submitter: Submitter
    ) -> None:
        super().__init__(cluster, stream, template.typical.namespace, submitter)
        self._written = template
        self._resubmit = stream.resubmit
        self._templates = DrawnTemplates(template)
        self._block: Iterator[tuple[int, str, Template]] = iter(())
        if stream.resubmit is None:
            submitter.follow_stream(self._top, self._template_at)

    def _template_at(self, index: int) -> Template:
        [template] = self._templates.templates(draw_values(self._cluster, self.name, self._written, index, 1))
        return template

    def _draw(self, count: int) -> None:
        indexes, prefix = range(self._first, self._first + count), f"{self.name}-"
        templates = self._templates.templates(
            draw_values(self._cluster, self.name, self._written, self._first, count)
        )
        self._block = zip(indexes, [f"{prefix}{index}" for index in indexes], templates, strict=False)

    def _arrive(self, row: int) -> None:
        index, name, template = next(self._block)
        if self._resubmit:
            self._submit(template, name, index)
            return
        try:
            work = self._cluster.create_pod(template, name, self._top, None, None, index, True).work
        except Forbidden as refusal:
            self._note_refusal(str(refusal))
            self._count_as_failed(template, name, index)
            return
        if work is not None:
            work.retried = self._resubmit is None and work.seconds != math.inf

    def _count_as_failed(self, template: Template, name: str, index: int) -> None:
        """A job that was refused gets its row, or refusing jobs would look good."""
        cluster, rules = self._cluster, template.rules
        about = self._top.label, rules.namespace, rules.labels, rules.spec.priority_class_name
        behaviors = cluster.scenario.spec.behaviors
        if any(behavior.runtime is not None and behavior.match.matches(*about) for behavior in behaviors):
            cluster.close_work(
                Work(name, self._top, index, about[-1], cluster.clock.now, retried=True), "failed"
            )


class _TraceSource(_BarePodSource):
    """Pods and gangs from the rows of a trace."""

    def __init__(self, cluster: Cluster, stream: Arrivals, submitter: Submitter) -> None:
        super().__init__(cluster, stream, "default", submitter)
        jobs = sampled(cluster, stream)
        self._splits = gang_sizes(cluster, stream, jobs)
        self._trace = split(jobs, self._splits)
        self._blocks = ArrivalTimes(cluster, stream, jobs.arrival)
        self._templates = TraceTemplates(stream, self._trace, cluster.scenario)
        # Two streams may replay one file.
        self._prefix = f"{stream.name}-" if len(cluster.scenario.traces) > 1 else ""
        self._rows: list[tuple[str, float, int, int, str, float, Template]] = []
        self._pods = 0

    def _draw(self, count: int) -> None:
        trace, rows = self._trace, slice(self._first, self._first + count)
        columns = (trace.name, trace.runtime, trace.pods, self._splits, trace.user, trace.estimate)
        cells = (column[rows].tolist() for column in columns)
        self._rows = list(zip(*cells, self._templates.templates(rows), strict=True))

    def _arrive(self, row: int) -> None:
        job, runtime, pods, splits, user, said, template = self._rows[row]
        job = self._prefix + job
        seconds = None if math.isnan(runtime) else runtime
        estimate = None if math.isnan(said) else said
        # A job takes the same draws, however the cluster makes it split.
        index, self._pods = self._pods, self._pods + pods // splits
        if pods == splits or self._stream.gang:
            self._submit(template, job, index, seconds, pods, user, estimate)
        else:
            for member in range(pods):
                self._submit(template, f"{job}-{member}", index + member, seconds, 1, user, estimate)


class _JobSource(_Source):
    """Jobs from a template."""

    def __init__(self, cluster: Cluster, stream: Arrivals, template: ArrivalTemplate) -> None:
        super().__init__(cluster, stream, template.typical.namespace)
        self._written = template
        self._job = Memo(template.build)
        self._block = Sealed([])
        """What each arrival of the block puts into the template's holes."""
        if stream.resubmit:
            cluster.warn(
                f"{cluster.scenario.locate(('arrivals', stream.name, 'resubmit'))}: this is for bare pods. "
                "A Job replaces its own pods, as far as its `backoffLimit` and `podFailurePolicy` allow."
            )

    def _draw(self, count: int) -> None:
        self._block = Sealed(draw_values(self._cluster, self.name, self._written, self._first, count))

    def _arrive(self, row: int) -> None:
        index, job = self._first + row, self._job[self._block.value[row]]
        name = f"{self.name}-{index}"
        if self._cluster.store.get(type(job), self.namespace, name) is not None:
            self._cluster.record(self, "FailedCreate", f'Error creating: jobs.batch "{name}" already exists')
            return
        annotations = {**job.metadata.annotations, ARRIVAL: str(index)}
        if self._stream.gang:
            annotations[GANG] = "true"
        metadata = job.metadata.model_copy(update={"name": name, "annotations": annotations})
        job = job.model_copy(update={"metadata": metadata})
        try:
            self._cluster.store.admit(job)
        except Forbidden as refusal:
            self._note_refusal(str(refusal))
            assert isinstance(job, Job)
            named = job.spec.template.spec.priority_class_name
            work = Work(name, self._top, index, named, self._clock.now, retried=True)
            self._cluster.close_work(work, "failed")
            return
        self._cluster.store.apply(job, top=self._top)
