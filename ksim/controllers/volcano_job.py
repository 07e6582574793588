"""Volcano's Job: a PodGroup, and pods with fixed names that are replaced when they are deleted."""

from dataclasses import dataclass

from ksim.api.kubernetes.gangs import GROUP_NAME, PodGroupSpec, Task, VolcanoJob, VolcanoPodGroup
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import FAILED, SUCCEEDED, Pod, Record, Work
from ksim.cluster.template import Template
from ksim.controllers.base import Manager, Queue

_FAILURE = ("Failed", "Fewer than minAvailable of its pods succeeded")


@dataclass(slots=True)
class _Replica:
    template: Template
    work: Work


class VolcanoJobManager(Manager[VolcanoJob]):
    """Looks after one Volcano Job."""

    def __init__(self, cluster: Cluster, record: Record[VolcanoJob], queue: Queue) -> None:
        super().__init__(cluster, record, queue)
        self._open: dict[str, _Replica] = {}
        """By pod name, those that have neither succeeded nor failed."""
        self._outcomes: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._stale, self._over = True, record.obj.finished
        record.on_pod = self._on_pod

    def on_object(self) -> None:
        self._stale = True

    def _on_pod(self, pod: Pod) -> None:
        if pod.ended is not None:
            if pod.terminating is None and pod.phase in (SUCCEEDED, FAILED):
                self._outcomes[pod.name] = pod.phase.lower()
            self.queue.add(self)

    def sync(self) -> None:
        if self._over:
            return
        if self._stale:
            self._read_tasks()
        for name in [name for name in self._open if name in self._outcomes]:
            self.cluster.close_work(self._open.pop(name).work, self._outcomes[name])
        if self._open:
            self._create_missing()
        elif self._outcomes:
            self._over = True
            enough = list(self._outcomes.values()).count("succeeded") >= self.record.obj.spec.min_member
            self.cluster.record(self.record, *(("Completed", "Job completed") if enough else _FAILURE))

    def clean_up(self) -> None:
        super().clean_up()
        self.record.on_pod = None
        while self._open:
            self.cluster.close_work(self._open.popitem()[1].work, "deleted")

    def _read_tasks(self) -> None:
        self._stale = False
        record, group = self.record, self._apply_group()
        before, self._open = self._open, {}
        for position, task in enumerate(record.obj.spec.tasks):
            task_name = task.name or f"default{position}"
            template = self._template(task, task_name, group)
            for name in (f"{record.name}-{task_name}-{index}" for index in range(task.replicas)):
                if name in before:
                    self._open[name] = before.pop(name)
                elif name not in self._outcomes:
                    self._open[name] = _Replica(template, self._work(name, template))
        for name, replica in before.items():
            self.cluster.close_work(replica.work, "deleted")
            if pod := self.cluster.pods.get((record.namespace, name)):
                self.cluster.delete_pod(pod, reason="ScaledDown")

    def _apply_group(self) -> str:
        """A dump brings the group that the real controller made."""
        record = self.record
        name = next((child.name for child in record.children), record.name)
        metadata = record.obj.metadata.model_copy(update={"name": name})
        spec = PodGroupSpec(min_member=record.obj.spec.min_member)
        self.cluster.store.apply(VolcanoPodGroup(kind="PodGroup", metadata=metadata, spec=spec), owner=record)
        return name

    def _template(self, task: Task, task_name: str, group: str) -> Template:
        job, spec = self.record.obj, task.template.spec
        named = spec.scheduler_name if "scheduler_name" in spec.model_fields_set else ""
        inherited = {
            "scheduler_name": named or job.spec.scheduler_name,
            "priority_class_name": spec.priority_class_name or job.spec.priority_class_name,
        }
        template = Template.of(job.namespace, task.template.metadata, spec.model_copy(update=inherited))
        labels = {"volcano.sh/job-name": job.name, "volcano.sh/task-spec": task_name}
        return template.with_labels(labels).with_annotations({GROUP_NAME: group})

    def _work(self, name: str, template: Template) -> Work:
        pod = self.cluster.pods.get((self.record.namespace, name))
        if pod is not None and pod.owner is self.record and pod.work is not None:
            pod.work.retried = True
            return pod.work
        index = self._numbers.setdefault(name, len(self._numbers))
        priority_class = template.rules.spec.priority_class_name
        return self.cluster.submit(
            Work(name, self.record.top, index, priority_class, self.clock.now, retried=True)
        )

    def _create_missing(self) -> None:
        cluster, record = self.cluster, self.record
        try:
            for name, replica in self._open.items():
                pod = cluster.pods.get((record.namespace, name))
                if pod is None or pod.owner is not record:
                    cluster.create_pod(replica.template, name, record.top, record, replica.work)
        except Forbidden as refusal:
            self.refused(f"Error creating: {refusal}", first=1.0, most=60.0)
        else:
            self.accepted()
