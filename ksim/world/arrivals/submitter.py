"""Whoever runs bare pods by hand: clears away a broken gang, and submits a disrupted job again."""

from collections.abc import Callable
from dataclasses import dataclass

from ksim.cluster.apiserver.admission import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import stop
from ksim.cluster.records import FAILED, SUCCEEDED, Health, Node, Pod, TopOwner, Work
from ksim.cluster.template import Template
from ksim.engine.workqueue import WorkQueue

_FIRST_RETRY, _LONGEST_RETRY = 1.0, 60.0


@dataclass(slots=True, eq=False)
class _Submission:
    """One job: a pod, or a gang of them."""

    template: Template
    """As written, since admission may decide otherwise next time."""
    work: Work
    names: list[str]
    pods: list[Pod]
    """Those of the latest try."""
    repeats: int = 0
    disrupted: bool = False

    def __str__(self) -> str:
        return self.work.name


def create_together(cluster: Cluster, template: Template, names: list[str], work: Work) -> list[Pod]:
    """Create all the pods of a job, or raise Forbidden and leave none."""
    pods: list[Pod] = []
    try:
        for name in names:
            pods.append(
                cluster.create_pod(template, name, work.top, None, work, work.index + len(pods), True)
            )
    except Forbidden:
        stop(cluster, pods, "GangInterrupted")
        raise
    return pods


class Submitter:
    """Follows the jobs that are gangs or may be resubmitted, until each is closed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._awaited: dict[Pod, _Submission] = {}
        self._streams: dict[TopOwner, Callable[[int], Template]] = {}
        self._met: dict[Pod, None] = {}
        """The first pods of those streams' jobs that are followed, until they end."""
        self._stale = WorkQueue[_Submission](cluster.clock, self._sync)
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.node_health.append(self._on_health)

    def follow(self, template: Template, work: Work, pods: list[Pod]) -> None:
        self._await(_Submission(template, work, [pod.name for pod in pods], pods))

    def follow_stream(self, top: TopOwner, template_at: Callable[[int], Template]) -> None:
        """Follow each of its retried jobs only once it is in trouble, which spares the others the cost."""
        self._streams[top] = template_at

    def _submission_of(self, pod: Pod) -> _Submission | None:
        work = pod.work
        is_first = work and work.retried and work.closed is None and pod.name == work.name
        if work and is_first and pod.top in self._streams and pod not in self._met:
            self._met[pod] = None
            self.follow(self._streams[pod.top](pod.index), work, [pod])
        return self._awaited.get(pod)

    def _await(self, submission: _Submission) -> None:
        for pod in submission.pods:
            self._awaited[pod] = submission

    def _on_health(self, node: Node) -> None:
        for pod in node.pods:
            if (submission := self._submission_of(pod)) is None:
                continue
            if pod.terminating is not None:
                self._on_terminating(pod)
            elif node.health is Health.FAILED and pod.started is not None:
                # If the node is back in time, the pod just fails, with no DisruptionTarget condition.
                submission.disrupted = True

    def _on_terminating(self, pod: Pod) -> None:
        if (submission := self._submission_of(pod)) is not None:
            submission.disrupted |= pod.disruption is not None
            # No kubelet will confirm the end of a pod on a dead node.
            if submission.disrupted and pod.node is not None and pod.node.health is not Health.UP:
                del self._awaited[pod]
            self._stale.add(submission)

    def _on_ended(self, pod: Pod) -> None:
        if pod.phase == SUCCEEDED and not (self._awaited or self._met):
            return
        submission = self._submission_of(pod)
        self._awaited.pop(pod, None)
        self._met.pop(pod, None)
        if submission is not None and submission.work.outcome != "succeeded":
            submission.disrupted |= pod.disruption is not None
            self._stale.add(submission)

    def _sync(self, submission: _Submission) -> None:
        work, pods = submission.work, submission.pods
        broken = next((pod for pod in pods if pod.terminating is not None or pod.phase == FAILED), None)
        if broken is None or work.outcome == "succeeded":
            return
        # Its programs stop the bound ones.
        stop(self._cluster, [pod for pod in pods if not pod.node_name], "GangInterrupted")
        if work.closed is not None or any(pod in self._awaited for pod in pods):
            return
        if submission.disrupted and work.retried:
            self._resubmit(submission)
        else:
            failed = any(pod.terminating is None and pod.phase == FAILED for pod in pods)
            self._cluster.close_work(work, "failed" if failed else "deleted")

    def _resubmit(self, submission: _Submission) -> None:
        names = [f"{name}-r{submission.repeats + 1}" for name in submission.names]
        try:
            submission.pods = create_together(self._cluster, submission.template, names, submission.work)
        except Forbidden as refusal:
            self._cluster.record(submission.pods[0], "FailedCreate", f"Error creating: {refusal}")
            self._stale.retry(submission, _FIRST_RETRY, _LONGEST_RETRY)
        else:
            self._stale.forget(submission)
            submission.repeats += 1
            submission.disrupted = False
            self._await(submission)
