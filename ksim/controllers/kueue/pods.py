"""Plain pods, pod groups and the pods of Deployments wait behind a gate, and are deleted if evicted."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

from ksim.api.kubernetes import kueue as api
from ksim.api.kubernetes.batch import QUEUE_NAME, Job
from ksim.api.kubernetes.selectors import Selector
from ksim.api.kubernetes.workloads import Deployment
from ksim.api.kubernetes.workloads import Workload as Replicated
from ksim.api.scenario.loaded import Scenario
from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import stop
from ksim.cluster.records import RUNNING, SUCCEEDED, Pod, Stuck, Subject, Work
from ksim.cluster.rules import node_rules
from ksim.cluster.template import Template
from ksim.controllers.kueue.manager import Manager
from ksim.controllers.kueue.workload import Role, Workload
from ksim.engine.clock import Hold, Phase, rounded
from ksim.engine.workqueue import WorkQueue

_GATE = api.ADMISSION_GATE


def _may_queue_pods(scenario: Scenario) -> bool:
    """Watching costs every pod a call, so it is done only for an input that needs it."""
    for obj in scenario.all_objects():
        if isinstance(obj, api.LocalQueue) and obj.name == api.DEFAULT_QUEUE:
            return True
        if QUEUE_NAME in obj.metadata.labels and not isinstance(obj, Job):
            return True
        if isinstance(obj, Replicated | Job) and QUEUE_NAME in obj.spec.template.metadata.labels:
            return True
    return False


class PodIntegration:
    """Makes a workload of each pod, or group of pods, that is in a queue."""

    def __init__(self, cluster: Cluster, manager: Manager) -> None:
        self._cluster, self._manager = cluster, manager
        self._groups: dict[Hashable, GroupWorkload] = {}
        self._workloads: dict[Pod, PodWorkload] = {}
        self._new = WorkQueue[Pod](cluster.clock, self._gate, Phase.KUEUE)
        self._watching = False
        cluster.on.input_grew.append(self._watch_if_needed)
        self._watch_if_needed()

    def _watch_if_needed(self) -> None:
        cluster = self._cluster
        if self._watching or not _may_queue_pods(cluster.scenario):
            return
        self._watching = True
        cluster.on.pod_created.append(self._on_created)
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.work_closed.append(self._on_work_closed)
        cluster.on.stuck.append(self._stuck)
        cluster.on.notes.append(self._notes)

    def _queue_of(self, pod: Pod) -> tuple[str, Mapping[str, str]]:
        """Return its LocalQueue, and the labels that it takes its priority class from."""
        owner, labels = pod.owner, pod.labels
        if owner is None:
            return self._manager.named_by(labels, pod.namespace), labels
        if owner.owner is not None and isinstance(owner.owner.obj, Deployment):
            labels = {**labels, **owner.owner.obj.metadata.labels}
            return self._manager.named_by(labels, pod.namespace), labels
        if isinstance(owner.obj, Job) and self._manager.named_by(owner.obj.metadata.labels, pod.namespace):
            return "", labels
        return labels.get(QUEUE_NAME, ""), labels

    def _on_created(self, pod: Pod) -> None:
        queue, labels = self._queue_of(pod)
        if not queue or pod.ended is not None:
            return
        workload = self._workloads[pod] = self._group_of(pod) or PodWorkload(
            self._cluster, self._manager, pod
        )
        if not workload.local_queue:
            workload.local_queue, workload.priority_class = queue, labels.get(api.PRIORITY_CLASS, "")
        workload.join(pod)
        self._new.add(pod)

    def _gate(self, pod: Pod) -> None:
        """Between Kueue's cycle and the scheduler's, so that a pod admitted at once needs no gate."""
        workload = self._workloads.get(pod)
        if workload and pod not in workload.released and pod.active and not (pod.node_name or _is_gated(pod)):
            self._cluster.update_pod(pod, _gated(pod.template))

    def _group_of(self, pod: Pod) -> "GroupWorkload | None":
        name, work = pod.labels.get(api.POD_GROUP_NAME), pod.work
        key: Hashable
        if name:
            key, label, total = (pod.namespace, name), f"pod group {pod.namespace}/{name}", self._total(pod)
        elif work is not None and work.gang:
            key, label, total = work, f"gang {work.name}", work.gang
        else:
            return None
        if key not in self._groups:
            self._groups[key] = GroupWorkload(self._cluster, self._manager, pod, key, label, total)
        return self._groups[key]

    def _total(self, pod: Pod) -> int:
        given = pod.annotations.get(api.POD_GROUP_TOTAL, "")
        total = int(given) if given.isascii() and given.isdecimal() and len(given) < 10 else 0
        if not total:
            self._cluster.warn(
                "Kueue does not admit the pod group",
                pod.labels[api.POD_GROUP_NAME],
                f"Its pods need the annotation {api.POD_GROUP_TOTAL}, with a whole number above 0.",
            )
        return total

    def _on_terminating(self, pod: Pod) -> None:
        if isinstance(group := self._workloads.get(pod), GroupWorkload):
            self._manager.stale.add(group)

    def _on_ended(self, pod: Pod) -> None:
        if workload := self._workloads.pop(pod, None):
            workload.leave(pod)
            if isinstance(workload, GroupWorkload) and workload.finished:
                del self._groups[workload.key]

    def _on_work_closed(self, work: Work) -> None:
        """Whoever submitted a gang deletes its workload once no more pods will come."""
        if work.gang and (group := self._groups.get(work)):
            group.retriable = False
            if group.finished:
                del self._groups[work]
                self._manager.stale.add(group)

    def _stuck(self) -> Iterator[Stuck]:
        for group in self._groups.values():
            if why := group.incomplete:
                yield Stuck(str(group), group.created, why)

    def _notes(self, subject: Subject) -> Iterator[str]:
        workload = self._workloads.get(subject) if isinstance(subject, Pod) else None
        if workload and subject not in workload.released:
            why = workload.incomplete if isinstance(workload, GroupWorkload) else None
            if why := why or self._manager.why_waiting(workload):
                yield f"Kueue gates {workload}: {why}."


class PodWorkload(Workload):
    """One pod. It lasts as long as the pod, so once evicted it queues again while the pod stops."""

    def __init__(self, cluster: Cluster, manager: Manager, first: Pod) -> None:
        super().__init__(first, first.top, first.born)
        self._cluster, self._manager = cluster, manager
        self.priority = first.template.rules.priority
        self.members: dict[Pod, Role] = {}
        """Its pods that have not ended."""
        self.released: dict[Pod, None] = {}
        self._running_already = bool(first.node_name) or (first.born < 0 and not _is_gated(first))

    @property
    def pods(self) -> Iterable[Pod]:
        return self.members

    def join(self, pod: Pod) -> None:
        role = self.members[pod] = Role.of(pod.template)
        self.pod_sets = ((role, 1),)
        # A dump's queues may come later than its pods.
        if self._cluster.clock.now and not self._running_already:
            self._manager.submit(self)
        else:
            self._manager.stale.add(self)

    def leave(self, pod: Pod) -> None:
        del self.members[pod]
        self._manager.withdraw(self)

    def sync(self) -> None:
        for pod, role in self.members.items():
            if self._running_already:
                self._adopt()
            elif not self.number:
                self._manager.submit(self)
            elif not pod.active:
                # Kueue no longer looks at a pod that is being deleted.
                pass
            elif self.evicted:
                self._manager.submit(self)
                self._stop()
                return
            elif self.flavors is not None and not self.released:
                self._release(pod, role)

    def _adopt(self) -> None:
        self._running_already, self.released = False, dict.fromkeys(self.members)
        self._manager.adopt(self)

    def _stop(self) -> None:
        stop(self._cluster, self.released, "Preempted", "EvictionByKueue")

    def _release(self, pod: Pod, role: Role) -> None:
        self.released[pod] = None
        labels, tolerations = self.additions(role)
        template = pod.template
        if not (labels or tolerations or _is_gated(pod)):
            return
        # Alike pods go on sharing a template, and with it the scheduler's caches.
        key = (_GATE, *labels.items(), tolerations)
        known = template.cache.get(key)
        if not isinstance(known, Template):
            gates, nodes = template.rules.gates, template.rules.nodes
            selector = nodes.selector & Selector.of(labels)
            known = template.with_gates(tuple(gate for gate in gates if gate != _GATE))
            known = known.with_node_rules(
                node_rules(selector, nodes.affinity, nodes.tolerations + tolerations)
            )
            template.cache[key] = known
        self._cluster.update_pod(pod, known)

    def __str__(self) -> str:
        return f"pod {self.subject}"


class GroupWorkload(PodWorkload):
    """Pods that are admitted together. It outlives those that fail or are evicted, and waits for new ones."""

    def __init__(
        self, cluster: Cluster, manager: Manager, first: Pod, key: Hashable, label: str, total: int
    ) -> None:
        super().__init__(cluster, manager, first)
        self.key, self._label, self._total = key, label, total
        self.retriable = True
        self._needed = Counter[Role]()
        """The pods that are yet to succeed, from when the group was complete."""

    @property
    def finished(self) -> bool:
        return not self.members and not (self.retriable and self._needed.total())

    @property
    def incomplete(self) -> str | None:
        present = sum(pod.active for pod in self.members)
        if self.number:
            absent = self._needed.total() - len(self.members) if self.flavors is not None else 0
            return f"it holds its quota for {absent} pods that nothing has replaced" if absent > 0 else None
        if not self._total:
            return f"its pods lack a valid {api.POD_GROUP_TOTAL}"
        return f"only {present} of its {self._total} pods exist" if 0 < present < self._total else None

    def join(self, pod: Pod) -> None:
        self.members[pod] = Role.of(pod.template)
        self.retriable &= pod.annotations.get(api.RETRIABLE_IN_GROUP) != "false"
        self._manager.expect()
        self._manager.stale.add(self)

    def leave(self, pod: Pod) -> None:
        role = self.members.pop(pod)
        self.released.pop(pod, None)
        # A gang's pods succeed together, and its end is that of its work.
        if pod.phase == SUCCEEDED and self._needed[role] and self.key is not pod.work:
            self._needed[role] -= 1
        self._manager.stale.add(self)

    def sync(self) -> None:
        if self.evicted:
            self._stop()
        if self.finished:
            self._manager.stale.cancel(self)
            self._manager.withdraw(self)
        elif not self.number:
            self._compose()
        else:
            self._manager.resize(self, tuple(self._needed.items()))
            if self.evicted:
                self._requeue_when_stopped()
            elif self.flavors is not None:
                self._release_members()

    def _compose(self) -> None:
        roles = [role for pod, role in self.members.items() if pod.active or self._running_already]
        if self._running_already or 0 < self._total <= len(roles):
            self._needed = Counter(roles if self._running_already else roles[: self._total])
            self.pod_sets = tuple(self._needed.items())
            if self._running_already:
                self._adopt()
            else:
                self._manager.submit(self)

    def _requeue_when_stopped(self) -> None:
        """A pod on a dead node never ends, so it counts only for a grace period beyond its own."""
        running = (pod for pod in self.released if pod.phase == RUNNING)
        last = max((rounded((pod.terminating or 0) + 2 * pod.grace) for pod in running), default=-math.inf)
        if last <= self._cluster.clock.now:
            self._manager.stale.cancel(self)
            self._manager.submit(self)
        else:
            self._manager.stale.add_at(self, last, Hold.RETRY)

    def _release_members(self) -> None:
        """A pod beyond the admitted number stays gated, until it can replace one that has failed."""
        if len(self.released) == len(self.members):
            return
        room = self._needed - Counter(self.members[pod] for pod in self.released if pod.active)
        for pod, role in self.members.items():
            if pod.active and pod not in self.released and room[role] > 0:
                room[role] -= 1
                self._release(pod, role)

    def __str__(self) -> str:
        return self._label


def _is_gated(pod: Pod) -> bool:
    return _GATE in pod.template.rules.gates


def _gated(template: Template) -> Template:
    known = template.cache.get(_GATE)
    if not isinstance(known, Template):
        known = template.cache[_GATE] = template.with_gates((*template.rules.gates, _GATE))
    return known
