"""`resubmit`: whoever ran a bare pod runs it again when it is disrupted."""

from dataclasses import dataclass

from ksim.cluster.apiserver.admission import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Health, Node, Pod, Work
from ksim.cluster.template import Template
from ksim.cluster.workqueue import WorkQueue

_FIRST_RETRY, _LONGEST_RETRY = 1.0, 60.0


@dataclass(slots=True, eq=False)
class _Submission:
    name: str
    template: Template
    """As written, since admission may decide otherwise next time."""
    work: Work
    pod: Pod
    repeats: int = 0
    disrupted: bool = False
    """By something that leaves no DisruptionTarget condition: its node died, or its gang broke up."""

    def __str__(self) -> str:
        return self.name


class Resubmitter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._live: dict[Pod, _Submission] = {}
        self._due = WorkQueue[_Submission](cluster.clock, self._sync)
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.node_health.append(self._on_health)

    def follow(self, pod: Pod, template: Template, work: Work) -> None:
        self._live[pod] = _Submission(pod.name, template, work, pod)

    def _on_health(self, node: Node) -> None:
        for pod in node.pods:
            if (submission := self._live.get(pod)) is not None:
                if node.health is Health.FAILED and pod.started is not None and pod.terminating is None:
                    self._mark(submission)
                if pod.terminating is not None:
                    self._on_terminating(pod)

    def _on_terminating(self, pod: Pod) -> None:
        if (submission := self._live.get(pod)) is not None:
            if pod.disruption:
                self._mark(submission)
            # No kubelet will confirm its end, so there is nothing to wait for.
            if submission.disrupted and pod.node is not None and pod.node.health is not Health.UP:
                self._due.add(self._live.pop(pod))

    def _on_ended(self, pod: Pod) -> None:
        submission = self._live.pop(pod, None)
        if submission is not None and submission.work.closed is None:
            if pod.disruption:
                self._mark(submission)
            self._due.add(submission)

    def _mark(self, submission: _Submission) -> None:
        if not submission.disrupted:
            submission.disrupted = True
            for member in submission.work.members or ():
                if member in self._live:
                    self._live[member].disrupted = True

    def _sync(self, submission: _Submission) -> None:
        work, last = submission.work, submission.pod
        if work.closed is not None:
            return
        if not submission.disrupted:
            if last.phase != "Succeeded":
                self._cluster.close_work(work, "failed" if last.terminating is None else "deleted")
            return
        name = f"{submission.name}-r{submission.repeats + 1}"
        try:
            pod = self._cluster.create_pod(submission.template, name, work.top, None, work, last.index, True)
        except Forbidden as refusal:
            self._cluster.record(last, "FailedCreate", f"Error creating: {refusal}")
            self._due.retry(submission, _FIRST_RETRY, _LONGEST_RETRY)
        else:
            self._due.forget(submission)
            submission.pod, submission.disrupted = pod, False
            submission.repeats += 1
            self._live[pod] = submission
