"""Follows pods as they come and go, and keeps the table of the jobs that they make up."""

import math
from collections.abc import Hashable

import numpy as np

from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod, Work
from ksim.cluster.template import Template
from ksim.engine.clock import Waker
from ksim.scheduler.gangs.pod_groups import Gang, PodGroups, is_in_gang
from ksim.scheduler.jobs.job import Job
from ksim.scheduler.jobs.kernels import AWAY, WAITING
from ksim.scheduler.jobs.table import COMES, LEAVES, JobTable, largest_first


class JobTracker:
    """It only takes note, and wakes the dispatcher."""

    def __init__(self, table: JobTable, progress: Progress, waker: Waker) -> None:
        self._table, self._progress, self._waker = table, progress, waker
        self.changed = False
        """Whether the policy is to be asked."""
        self.arrived: list[Job] = []
        """The jobs whose pods have come, or come again, since the dispatcher last ran."""
        self.starting: dict[Job, float] = {}
        """The jobs that are placed and not yet bound, and since when."""
        self.due: dict[Job, None] = {}
        """Those of them for which something has changed."""
        self.awaiting_any: dict[Job, None] = {}
        """Those of them that a pod on another node may keep out."""
        self.job_of: dict[Pod, Job] = {}
        """Stand-ins included."""
        self._of_work: dict[Work, Job] = {}
        self._gathering: dict[Hashable, list[Pod]] = {}
        self._groups = PodGroups(table.cluster, self._on_group)
        table.fit.nominator.on_released.append(self._on_nomination_lost)
        on = table.cluster.on
        on.pod_bound.append(self._on_bound)
        on.pod_updated.append(self._on_updated)
        on.pod_terminating.append(self._on_lost)
        on.pod_ended.append(self._on_ended)
        on.work_paced.append(self._on_paced)
        on.work_closed.append(self._on_closed)
        on.node_added.append(self._on_node)
        on.node_changed.append(self._on_node)
        on.node_removed.append(self._on_node)

    def ask(self, _: object = None) -> None:
        self.changed = True
        self._waker.wake()

    # Arriving

    def take(self, pod: Pod) -> bool:
        """Return whether the pod is the job policy's to place, and not the scheduling queue's."""
        work, rules = pod.work, pod.template.rules
        if pod in self.job_of:
            return True
        if work is None or not _is_finite(work) or work.closed is not None or not pod.active or rules.gates:
            return False
        if not (pod.node_name or self._table.fit.plugins_for(pod).is_running):
            return False
        if (job := self._of_work.get(work)) is not None:
            return self._rejoin(job, pod)
        gang = self._groups.of(pod) if is_in_gang(rules) else None
        self._gathering.setdefault(gang or work, []).append(pod)
        self._waker.wake()
        return True

    def gather(self) -> None:
        """Make jobs of the new pods. Those that a PodGroup can do without follow it, each as a job."""
        for key, pods in list(self._gathering.items()):
            pods = [pod for pod in dict.fromkeys(pods) if pod.active and pod.work and pod.work.closed is None]
            if bound := [pod for pod in pods if pod.node is not None]:
                self._add(bound)
            pods = self._gathering[key] = [pod for pod in pods if not pod.node_name]
            gang = self._groups.of(pods[0]) if pods else None
            needed = max(gang.missing(len(pods)), 1) if gang else 1
            if gang is None or gang.missing(len(pods)) <= 0:
                del self._gathering[key]
                for pod in pods:
                    self._add([pod])
            elif len(pods) >= needed and gang.spec is not None and not self._is_waiting(gang):
                self._add(pods[:needed])
                del pods[:needed]

    def _is_waiting(self, gang: Gang) -> bool:
        return any(pod.node is None and pod in self.job_of for pod in gang.members)

    def _add(self, pods: list[Pod]) -> None:
        table = self._table
        if len(pods) > 1:
            pods.sort(key=largest_first)
        lead = max(pods, key=self._progress.remaining)
        assert lead.work is not None
        job = Job(table, lead.work, pods)
        table.add(job, self._progress.remaining(lead), float(lead.started is not None))
        for pod in pods:
            assert pod.work is not None
            self.job_of[pod] = self._of_work[pod.work] = job
        self._follow_binding(job)
        self.arrived.append(job)
        self.changed = True

    def _rejoin(self, job: Job, pod: Pod) -> bool:
        index = next((index for index in job.absent if job.members[index].work is pod.work), None)
        if index is None:
            return False
        stand_in, nodes = job.members[index], job.placed_on
        job.absent.remove(index)
        job.members[index], self.job_of[pod] = pod, self.job_of.pop(stand_in)
        if nodes:
            self._unannounce(stand_in, nodes[index])
            self._announce(pod, nodes[index], is_real=True)
        if pod.template is not stand_in.template:
            self._table.describe(job)
        if not job.absent:
            self.arrived.append(job)
            if nodes:
                self.due[job] = None
            elif self._table.states[job.slot] == AWAY:
                self._table.states[job.slot], self.changed = WAITING, True
            self._waker.wake()
        return True

    # Placing and stopping, for the dispatcher

    def place(self, job: Job, nodes: list[Node]) -> None:
        """Keep the room for it until it is bound."""
        self._table.set_nodes(job, nodes)
        self.starting[job] = self._table.clock.now
        for index, (pod, node) in enumerate(zip(job.members, nodes, strict=True)):
            self._announce(pod, node, is_real=index not in job.absent)
        self.due[job] = None

    def end_starting(self, job: Job) -> None:
        if self.starting.pop(job, None) is not None:
            self.awaiting_any.pop(job, None)
            for pod, node in zip(job.members, job.placed_on, strict=True):
                self._unannounce(pod, node)

    def withdraw(self, job: Job) -> None:
        """A job that is not yet bound waits again."""
        self.end_starting(job)
        self._table.set_nodes(job, [])

    def interrupt(self, job: Job) -> list[Pod]:
        """Return its pods, which are to go, and let it wait with stand-ins."""
        self.withdraw(job)
        pods = [pod for index, pod in enumerate(job.members) if index not in job.absent]
        for pod in job.members:
            self._release(pod)
        job.members = [
            Pod(
                pod.uid,
                pod.name,
                pod.template,
                pod.top,
                pod.index,
                pod.created,
                pod.born,
                pod.owner,
                pod.work,
            )
            for pod in job.members
        ]
        job.absent = list(range(len(job.members)))
        self.job_of.update(dict.fromkeys(job.members, job))
        return pods

    def _announce(self, pod: Pod, node: Node, *, is_real: bool) -> None:
        self._table.note_flux(pod, node, COMES)
        if is_real:
            self._table.fit.nominator.nominate(pod, node)
            self._table.nominated.add(pod)

    def _unannounce(self, pod: Pod, node: Node) -> None:
        self._table.end_flux(pod, node)
        if pod in self._table.nominated:
            self._table.nominated.remove(pod)
            self._table.fit.nominator.nominate(pod, None)

    def _release(self, pod: Pod) -> None:
        del self.job_of[pod]
        if pod.node is not None and pod.ended is None:
            self._table.note_flux(pod, pod.node, LEAVES)

    def _drop(self, job: Job, work: Work | None) -> None:
        """Take out the pods of one Work. The job ends with its last."""
        if job in self.starting:
            self.withdraw(job)
        assert work is not None
        del self._of_work[work]
        kept = [index for index, pod in enumerate(job.members) if pod.work is not work]
        for pod in job.members:
            if pod.work is work:
                self._release(pod)
        if not kept:
            self._table.remove(job)
        elif not job.placed_on and not job.absent:
            self._gather_again(job, [job.members[index] for index in kept])
        else:
            job.members = [job.members[index] for index in kept]
            job.absent = [kept.index(index) for index in job.absent if index in kept]
            self._table.describe(job)
            if job.placed_on:
                self._table.set_nodes(job, [job.placed_on[index] for index in kept])
        self.ask()

    def _gather_again(self, job: Job, pods: list[Pod]) -> None:
        """A PodGroup that waits has lost a pod, and the rest may not start without another."""
        self._table.remove(job)
        for pod in pods:
            assert pod.work is not None
            self._release(pod)
            del self._of_work[pod.work]
            self.take(pod)

    # Watchers

    def _on_bound(self, pod: Pod) -> None:
        if self._gathering:
            self._waker.wake()
        if (job := self.job_of.get(pod)) is None:
            self._table.others_changed = True
        elif job in self.starting or pod.node not in job.placed_on:
            self._follow_binding(job)

    def _follow_binding(self, job: Job) -> None:
        """It came with its nodes, or got them from the scheduling queue after a plugin turned it away."""
        nodes = [pod.node for pod in job.members if pod.node is not None]
        if len(nodes) == len(job.members):
            self.end_starting(job)
            if job.slot not in self._table.placed:
                self._table.placed = np.append(self._table.placed, job.slot)
            self._table.set_nodes(job, nodes)
            self._table.others_changed = True

    def _on_updated(self, pod: Pod, before: Template) -> None:
        table, job = self._table, self.job_of.get(pod)
        if job is not None:
            table.describe(job)
        if job is not None or (pod.node is not None and pod.template.size is not before.size):
            table.recount()
            self.ask()

    def _on_lost(self, pod: Pod) -> None:
        """A pod goes that the policy did not stop. Its job is out of sight until its pods are back."""
        if (job := self.job_of.get(pod)) is None:
            return
        # A PodGroup's pod is gathered anew, since the group may by then have too few.
        if pod.work is not None and not pod.work.gang and is_in_gang(pod.template.rules):
            self._drop(job, pod.work)
        else:
            self.interrupt(job)
            self._table.states[job.slot] = AWAY
            self.ask()

    def _on_ended(self, pod: Pod) -> None:
        self._on_lost(pod)
        table, node = self._table, pod.node
        if node is None:
            return
        if pod in table.in_flux.get(node, ()):
            table.end_flux(pod, node)
        elif pod.work is None or not _is_finite(pod.work):
            table.others_changed = True
            if self._of_work:
                self.ask()
        coming = [self.job_of[other] for other, sign in table.in_flux.get(node, {}).items() if sign == COMES]
        if coming or self.awaiting_any:
            self.due.update(dict.fromkeys((*coming, *self.awaiting_any)))
            self._waker.wake()

    def _on_paced(self, work: Work, remaining: float, speed: float | None) -> None:
        job = self._of_work.get(work)
        if job is not None and job.work is work:
            self._table.set_progress(job, remaining, speed or 0.0, is_running=speed is not None)

    def _on_closed(self, work: Work) -> None:
        if (job := self._of_work.get(work)) is not None:
            self._drop(job, work)

    def _on_node(self, node: Node, _: object = None) -> None:
        for pod, sign in list(self._table.in_flux.get(node, {}).items()):
            if sign == COMES and self.job_of[pod] in self.starting:
                self.withdraw(self.job_of[pod])
        if self._of_work:
            self.ask()

    def _on_nomination_lost(self, pod: Pod) -> None:
        """A pod of higher priority has preempted on its node."""
        if pod in self._table.nominated:
            self._table.nominated.remove(pod)
            self.withdraw(self.job_of[pod])
            self.ask()

    def _on_group(self, _: object) -> None:
        self._waker.wake()


def _is_finite(work: Work) -> bool:
    return work.seconds is not None and work.seconds < math.inf
