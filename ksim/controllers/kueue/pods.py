"""Plain pods, pod groups and the pods of Deployments wait behind a gate, and are deleted if evicted."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

from ksim.api.batch import QUEUE_NAME, Job
from ksim.api.kueue import (
    ADMISSION_GATE,
    DEFAULT_QUEUE,
    POD_GROUP_NAME,
    POD_GROUP_TOTAL,
    PRIORITY_CLASS,
    LocalQueue,
)
from ksim.api.loaded import Scenario
from ksim.api.selectors import Selector
from ksim.api.workloads import Deployment
from ksim.api.workloads import Workload as Replicated
from ksim.cluster.clock import Hold, rounded
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Pod, Stuck, Subject
from ksim.cluster.rules import node_rules
from ksim.cluster.template import Template
from ksim.controllers.kueue.queues import Queues
from ksim.controllers.kueue.workload import Role, Workload

_BY_KUEUE = "EvictionByKueue"


def _may_queue_pods(scenario: Scenario) -> bool:
    """Watching costs every pod a call, so it is done only for an input that needs it."""
    for obj in scenario.all_objects():
        if isinstance(obj, LocalQueue) and obj.name == DEFAULT_QUEUE:
            return True
        if QUEUE_NAME in obj.metadata.labels and not isinstance(obj, Job):
            return True
        if isinstance(obj, Replicated | Job) and QUEUE_NAME in obj.spec.template.metadata.labels:
            return True
    return False


class PodIntegration:
    def __init__(self, cluster: Cluster, queues: Queues) -> None:
        self._cluster, self._queues = cluster, queues
        self._groups: dict[Hashable, PodWorkload] = {}
        self._workloads: dict[Pod, tuple[Hashable, PodWorkload]] = {}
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
        cluster.on.stuck.append(self._stuck)
        cluster.on.notes.append(self._notes)

    def _queue_of(self, pod: Pod) -> tuple[str, Mapping[str, str]]:
        """Return its LocalQueue, and the labels that it takes its priority class from."""
        owner, labels = pod.owner, pod.labels
        if owner is None:
            return self._queues.named_by(labels, pod.namespace), labels
        if owner.owner is not None and isinstance(owner.owner.obj, Deployment):
            labels = {**labels, **owner.owner.obj.metadata.labels}
            return self._queues.named_by(labels, pod.namespace), labels
        if isinstance(owner.obj, Job) and self._queues.named_by(owner.obj.metadata.labels, pod.namespace):
            return "", labels
        return labels.get(QUEUE_NAME, ""), labels

    def _on_created(self, pod: Pod) -> None:
        queue, labels = self._queue_of(pod)
        if not queue or pod.ended is not None:
            return
        key, label, total = self._group_of(pod)
        workload = self._groups.get(key)
        if workload is None:
            workload = self._groups[key] = PodWorkload(self._cluster, self._queues, pod, label, total)
            workload.local_queue, workload.priority_class = queue, labels.get(PRIORITY_CLASS, "")
        workload.members[pod] = Role.of(pod.template)
        self._workloads[pod] = key, workload
        self._queues.stale.add(workload)

    def _group_of(self, pod: Pod) -> tuple[Hashable, str, int]:
        if name := pod.labels.get(POD_GROUP_NAME):
            given = pod.annotations.get(POD_GROUP_TOTAL, "")
            total = int(given) if given.isascii() and given.isdecimal() and len(given) < 10 else 0
            if not total:
                self._cluster.warn(
                    "Kueue does not admit the pod group",
                    name,
                    f"Its pods need the annotation {POD_GROUP_TOTAL}, with a whole number above 0.",
                )
            return (pod.namespace, name), f"pod group {pod.namespace}/{name}", total
        if pod.work is not None and pod.work.gang:
            return (pod.work, pod.created), f"gang {pod.work.name}", pod.work.gang
        return pod, f"pod {pod}", 1

    def _on_terminating(self, pod: Pod) -> None:
        if found := self._workloads.get(pod):
            self._queues.stale.add(found[1])

    def _on_ended(self, pod: Pod) -> None:
        if found := self._workloads.pop(pod, None):
            key, workload = found
            workload.leave(pod)
            if not workload.members:
                del self._groups[key]
            self._queues.stale.add(workload)

    def _why(self, workload: "PodWorkload") -> str | None:
        return workload.incomplete or self._queues.why_waiting(workload)

    def _stuck(self) -> Iterator[Stuck]:
        return (Stuck(str(one), one.created, why) for one in self._groups.values() if (why := one.incomplete))

    def _notes(self, subject: Subject) -> Iterator[str]:
        found = self._workloads.get(subject) if isinstance(subject, Pod) else None
        if found and (why := self._why(found[1])):
            yield f"Kueue gates {found[1]}: {why}."


class PodWorkload(Workload):
    def __init__(self, cluster: Cluster, queues: Queues, first: Pod, label: str, total: int) -> None:
        super().__init__(first, label, first.top, first.born)
        self._cluster, self._queues, self._total = cluster, queues, total
        self.priority = first.priority
        self.members: dict[Pod, Role] = {}
        """Its pods that have not ended."""
        self._released: dict[Pod, None] = {}
        self._succeeded = Counter[Role]()
        self._running_already = bool(first.node_name) or (first.born < 0 and not _is_gated(first))

    @property
    def pods(self) -> Iterable[Pod]:
        return self.members

    @property
    def incomplete(self) -> str | None:
        if self.flavors is not None or self._running_already:
            return None
        present = sum(pod.active for pod in self.members)
        if not self._total:
            return f"its pods lack a valid {POD_GROUP_TOTAL}"
        return f"only {present} of its {self._total} pods exist" if 0 < present < self._total else None

    def leave(self, pod: Pod) -> None:
        role = self.members.pop(pod)
        self._released.pop(pod, None)
        self._succeeded[role] += pod.phase == SUCCEEDED

    def sync(self) -> None:
        if self.evicted:
            for pod in [pod for pod in self._released if pod.active]:
                self._cluster.delete_pod(pod, reason="Preempted", disruption=_BY_KUEUE)
        if self._running_already:
            self._running_already, self._released = False, dict.fromkeys(self.members)
            self.counts = dict(Counter(self.members.values()))
            self._queues.adopt(self)
        if self.flavors is not None:
            self._follow_admission()
        if self.flavors is None:
            self._queue_up()
        for pod in self.members:
            if pod.active and pod not in self._released and not (pod.node_name or _is_gated(pod)):
                self._cluster.update_pod(pod, _gated(pod.template))

    def _follow_admission(self) -> None:
        done, self._succeeded = self._succeeded, Counter()
        self._queues.resize(self, dict(Counter(self.counts) - done))
        if not self.evicted:
            self._release()
        # A pod on a dead node never ends, so it counts for at most its grace period.
        last = max(map(_counts_until, self._released), default=0.0)
        if last <= self._cluster.clock.now:
            self._queues.withdraw(self)
        elif last < math.inf:
            self._queues.stale.add_at(self, last, Hold.RETRY)

    def _release(self) -> None:
        """A pod beyond the admitted number stays gated, until it can replace one that has failed."""
        room = Counter(self.counts) - Counter(self.members[pod] for pod in self._released if pod.active)
        for pod, role in self.members.items():
            if pod.active and pod not in self._released and room[role] > 0:
                room[role] -= 1
                self._released[pod] = None
                self._cluster.update_pod(pod, self._ungated(pod.template, role))

    def _queue_up(self) -> None:
        waiting = [role for pod, role in self.members.items() if pod.active][: self._total]
        if not waiting or len(waiting) < self._total:
            self._queues.stale.cancel(self)
            self._queues.withdraw(self)
        else:
            self.counts = dict(Counter(waiting))
            self._queues.submit(self)

    def _ungated(self, template: Template, role: Role) -> Template:
        """Alike pods go on sharing a template, and with it the scheduler's caches."""
        labels, tolerations = self.additions(role)
        key = (ADMISSION_GATE, *labels.items(), tolerations)
        known = template.cache.get(key)
        if not isinstance(known, Template):
            gates, nodes = template.rules.gates, template.rules.nodes
            selector = nodes.selector & Selector.of(labels)
            known = template.with_gates(tuple(gate for gate in gates if gate != ADMISSION_GATE))
            known = known.with_node_rules(
                node_rules(selector, nodes.affinity, nodes.tolerations + tolerations)
            )
            template.cache[key] = known
        return known


def _is_gated(pod: Pod) -> bool:
    return ADMISSION_GATE in pod.template.rules.gates


def _gated(template: Template) -> Template:
    known = template.cache.get(ADMISSION_GATE)
    if not isinstance(known, Template):
        known = template.cache[ADMISSION_GATE] = template.with_gates((*template.rules.gates, ADMISSION_GATE))
    return known


def _counts_until(pod: Pod) -> float:
    return math.inf if pod.terminating is None else rounded(pod.terminating + pod.grace)
