"""A Job in a queue stays suspended until it is admitted, and is suspended again if it is evicted."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from ksim.api.kubernetes.batch import QUEUE_NAME, Job
from ksim.api.kubernetes.kueue import DEFAULT_QUEUE, PRIORITY_CLASS, LocalQueue
from ksim.api.kubernetes.workloads import PodTemplate
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Pod, Record, Subject
from ksim.cluster.template import Template
from ksim.controllers.kueue.manager import Manager
from ksim.controllers.kueue.workload import Role, Workload


class JobIntegration:
    """Makes a workload of each Job that is in a queue."""

    def __init__(self, cluster: Cluster, manager: Manager) -> None:
        self._cluster, self._manager = cluster, manager
        self._workloads: dict[Record[Any], JobWorkload] = {}
        self._watches_pods = False
        cluster.store.watch(Job, self._on_job)
        cluster.on.notes.append(self._notes)

    def _on_job(self, record: Record[Job]) -> None:
        workload = self._workloads.get(record)
        if workload is None:
            if record.deleted or record.stand_in or record.obj.status.finished or not self._is_queued(record):
                return
            workload = self._workloads[record] = JobWorkload(self._cluster, self._manager, record)
            self._watch_pods()
        if record.deleted:
            del self._workloads[record]
        self._manager.stale.add(workload)

    def _is_queued(self, record: Record[Job]) -> bool:
        """At time 0, the default LocalQueue may come later in the input than the Job."""
        if self._manager.named_by(record.obj.metadata.labels, record.namespace):
            return True
        return not self._cluster.clock.now and record.namespace in self._defaulted

    @cached_property
    def _defaulted(self) -> set[str]:
        return {
            local.namespace for local in self._cluster.scenario.of(LocalQueue) if local.name == DEFAULT_QUEUE
        }

    def _watch_pods(self) -> None:
        if not self._watches_pods:
            self._watches_pods = True
            self._cluster.on.pod_ended.append(self._on_leaving)
            self._cluster.on.pod_terminating.append(self._on_leaving)

    def _on_leaving(self, pod: Pod) -> None:
        if pod.owner is not None and (workload := self._workloads.get(pod.owner)):
            workload.on_leaving(pod)

    def _notes(self, subject: Subject) -> Iterator[str]:
        record = subject.owner if isinstance(subject, Pod) else subject
        workload = self._workloads.get(record) if isinstance(record, Record) else None
        if workload and (why := self._manager.why_waiting(workload)):
            yield f"Kueue keeps {workload} suspended: {why}."


class JobWorkload(Workload):
    """Suspends and resumes one Job, and tells Kueue how many pods it still needs."""

    def __init__(self, cluster: Cluster, manager: Manager, record: Record[Job]) -> None:
        super().__init__(record, record.top, record.created)
        self._cluster, self._manager, self._record = cluster, manager, record
        job = record.obj
        self._given = self._written = job.spec.template
        """Its pod template as the user gave it, and as it was last stored, with its flavors' node rules."""
        self._written_for = 0
        """The admission that the stored template has the flavors of."""
        self._template = self._admitted(self._given)
        self._terms: Hashable = None
        """What it was queued with."""
        self._succeeded = job.status.succeeded
        self._over = False
        self._running_already = bool(job.metadata.uid) and not job.spec.suspend

    @property
    def pods(self) -> Iterable[Pod]:
        return self._record.pods

    def on_leaving(self, pod: Pod) -> None:
        in_status = pod.born < 0 and not self._cluster.clock.now
        succeeded = pod.phase == SUCCEEDED and pod.terminating is None and not in_status
        self._succeeded += succeeded
        if succeeded or self.evicted:
            self._manager.stale.add(self)

    def sync(self) -> None:
        job, manager = self._record.obj, self._manager
        self._over = self._over or self._record.deleted or job.status.finished is not None
        if self._over:
            manager.withdraw(self)
            return
        if job.spec.template is not self._written:
            self._given = self._written = job.spec.template
            self._template, self._written_for = self._admitted(self._given), 0
        role = Role.of(self._template)
        self._follow_terms(job, role)
        manager.resize(self, ((role, self._count(job)),))
        # Terminating pods are not active, so the quota is free before they have gone.
        if self.evicted and job.spec.suspend and not any(pod.active for pod in self.pods):
            manager.submit(self)
        self._write(job, role, suspend=self.flavors is None or self.evicted)

    def _follow_terms(self, job: Job, role: Role) -> None:
        labels = job.metadata.labels
        self.local_queue = self._manager.named_by(labels, job.namespace) or self.local_queue
        terms = (self.local_queue, labels.get(PRIORITY_CLASS, ""), role, job.spec.parallelism)
        if terms == self._terms:
            return
        self._manager.withdraw(self)
        self._terms, self.priority_class, self.pod_sets = terms, terms[1], ((role, self._count(job)),)
        self.priority = self._template.rules.priority
        if self._running_already:
            self._running_already = False
            self._manager.adopt(self)
        else:
            self._manager.submit(self)

    def _count(self, job: Job) -> int:
        spec = job.spec
        left = (spec.parallelism if spec.completions is None else spec.completions) - self._succeeded
        return 1 if spec.parallelism == 1 else max(min(spec.parallelism, left), 0)

    def _admitted(self, given: PodTemplate) -> Template:
        """Kueue counts LimitRange defaults and overhead. A refusal is for the Job controller to report."""
        template = Template.of(self._record.namespace, given.metadata, given.spec)
        with suppress(Forbidden):
            template = self._cluster.admission.mutated(template)
        return template

    def _write(self, job: Job, role: Role, *, suspend: bool) -> None:
        admission = 0 if suspend else self.admission[1]
        if (
            job.spec.suspend == suspend
            and self._written_for == admission
            and QUEUE_NAME in job.metadata.labels
        ):
            return
        self._written_for = admission
        self._written = self._given if suspend else self._with_flavors(role)
        spec = job.spec.model_copy(update={"suspend": suspend, "template": self._written})
        labels = {**job.metadata.labels, QUEUE_NAME: self.local_queue}
        metadata = job.metadata.model_copy(update={"labels": labels})
        self._cluster.store.apply(job.model_copy(update={"spec": spec, "metadata": metadata}))

    def _with_flavors(self, role: Role) -> PodTemplate:
        spec = self._given.spec
        labels, tolerations = self.additions(role)
        if not (labels or tolerations):
            return self._given
        changes = {"node_selector": {**spec.node_selector, **labels}}
        spec = spec.model_copy(update={**changes, "tolerations": (*spec.tolerations, *tolerations)})
        return self._given.model_copy(update={"spec": spec})

    def __str__(self) -> str:
        return str(self._record)
