"""The shared state that every component watches and writes to."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from ksim.api.errors import InputError
from ksim.api.kubernetes.node import Taint
from ksim.api.kubernetes.scheduling import Namespace
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.api.kubernetes.workloads import MOST_PODS
from ksim.api.notes import Notes
from ksim.api.scenario.loaded import Scenario
from ksim.cluster import volumes
from ksim.cluster.apiserver.admission import Admission, Forbidden
from ksim.cluster.apiserver.budgets import Budgets
from ksim.cluster.cache.pod_index import PodIndex
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.names import Names
from ksim.cluster.records import FAILED, RUNNING, Health, Node, Pod, Record, Subject, TopOwner, Work
from ksim.cluster.size import Amounts
from ksim.cluster.store import Store
from ksim.cluster.template import Template
from ksim.cluster.watches import NodeBefore, PodWatchers, Watches
from ksim.engine.clock import Clock
from ksim.engine.draws import Quantile, Stream


class Cluster:
    """A verb updates the state and its indexes, and then calls the watchers."""

    def __init__(self, scenario: Scenario, seed: int, epoch: float) -> None:
        self.scenario = scenario
        self.seed = seed
        self.epoch = epoch
        """The wall clock at time 0, in seconds since 1970."""
        self.clock = Clock()
        self.on = Watches()
        self.store = Store(self.clock)
        self.snapshot = Snapshot()
        self.nodes: dict[str, Node] = {}
        self.all_nodes: list[Node] = []
        """Every node so far, by id."""
        self.pods = PodIndex()
        self.pending: dict[Pod, None] = {}
        """The unbound pods."""
        self.open_work: dict[Work, None] = {}
        """Without that of bare pods, which is found through them."""
        self._notes = Notes()
        self.assumed: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
        """The subjects of each assumption, by its `what`, `source` and `change`."""
        self.unresponsive: dict[Pod | Record[Any], None] = {}
        """The pods and workloads whose programs do not answer."""
        self.resize_validators: list[Callable[[Pod, Template], object]] = []
        """They raise Forbidden if a pod may not take this size."""
        self.progress = 0
        """Grows when a pod is created or bound."""
        self.admission = Admission(self.store, scenario)
        self.budgets = Budgets(self.store, self.on, self.pods, self.assume)
        self.generate_name = Names().generate
        self._uids = count()
        self._homeless: dict[str, list[Pod]] = defaultdict(list)
        self.snapshot.peers.namespace_labels = self.store.namespace_labels
        self.store.watch(Namespace, self._on_namespace_changed)

    def _on_namespace_changed(self, _: object) -> None:
        self.snapshot.peers.forget()
        self.snapshot.relayout()

    def stream(self, *key: object, quantile: Quantile | None = None) -> Stream:
        """Return the random stream for one purpose, named by strings and numbers."""
        return Stream(self.seed, key, quantile)

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.scenario.warnings, *self._notes.warnings)

    def warn(self, matter: str, subject: str = "", advice: str = "") -> None:
        """Give one warning for each matter, which names its subjects. Under `--strict` it is an error."""
        self._notes.warn(matter, subject, advice)
        if self.scenario.strict:
            raise InputError(self.warnings[-1])

    def assume(self, what: str, source: str, change: str, subject: str = "") -> None:
        """Note a value that bears on the run, where it came from, and the line that would change it."""
        self.assumed[what, source, change][subject] = None

    def record(self, subject: Subject, reason: str, message: object) -> None:
        for watch in self.on.event:
            watch(subject, reason, message)

    # Pods

    def create_pod(
        self,
        template: Template,
        name: str,
        top: TopOwner,
        owner: Record[Any] | None = None,
        work: Work | None = None,
        index: int | None = None,
        transient: bool = False,
    ) -> Pod:
        """Admit and create a pod, or raise Forbidden. `index` defaults to its number within `top`."""
        if name in self.pods.by_namespace[template.rules.namespace]:
            raise Forbidden(f'pods "{name}" already exists')
        template, now = self.admission.admit(template, name), self.clock.now
        index = top.created_pods if index is None else index
        pod = Pod(next(self._uids), name, template, top, index, now, now, owner, work, transient)
        if pod.uid >= MOST_PODS and sum(map(len, self.pods.by_namespace.values())) >= MOST_PODS:
            raise InputError(
                f"At {now:g}s {top.label} would bring the cluster to over {MOST_PODS:,} pods, "
                "which is the limit. Ask for fewer."
            )
        self.add_pod(pod, template.rules.spec.node_name)
        return pod

    def new_pod(self, template: Template, name: str, top: TopOwner, owner: Record[Any] | None) -> Pod:
        """Return a record for `add_pod`. A pod from a dump is given its status in between."""
        now = self.clock.now
        return Pod(next(self._uids), name, template, top, top.created_pods, now, now, owner)

    def add_pod(self, pod: Pod, node_name: str) -> None:
        """Store a pod as it is, with no admission."""
        self.pods.by_namespace[pod.template.rules.namespace][pod.name] = pod
        pod.top.created_pods += 1
        self.progress += 1
        if pod.owner is not None:
            pod.owner.pods[pod] = None
        if node_name or pod.ended is not None:
            self._add_with_status(pod, node_name)
        else:
            self.pending[pod] = None
            for watch in self.on.pod_created:
                watch(pod)
            if (owner := pod.owner) is not None and owner.on_pod is not None:
                owner.on_pod(pod)

    def _add_with_status(self, pod: Pod, node_name: str) -> None:
        on = self.on
        if node_name:
            pod.node_name, pod.scheduled = node_name, self.clock.now
            pod.node = node = self.nodes.get(node_name)
            if node is not None and pod.ended is not None:
                node.finished[pod] = None
            elif node is not None:
                self.snapshot.bind_pod(pod, node)
            elif pod.ended is None:
                self._homeless[node_name].append(pod)
        self._tell(on.pod_created + on.pod_prebound if node_name else on.pod_created, pod)
        self._tell(on.pod_bound if pod.ended is None else on.pod_ended + on.pod_finished, pod)

    def assume_pod(self, pod: Pod, node: Node | None) -> None:
        """Let an unbound pod hold room on a node, or with None, give it up."""
        if pod.assumed is not None:
            self.snapshot.remove_pod(pod, pod.assumed)
        pod.assumed = node
        if node is not None:
            self.snapshot.add_pod(pod, node)

    def bind(self, pod: Pod, node: Node) -> None:
        """A pod that is assumed must be bound where it is assumed."""
        del self.pending[pod]
        self.progress += 1
        pod.node, pod.node_name, pod.scheduled = node, node.name, self.clock.now
        pod.unschedulable = False
        if pod.assumed is None:
            self.snapshot.bind_pod(pod, node)
        else:
            node.pods[pod] = None
            pod.assumed = None
            self.snapshot.touch(node)
        for watch in self.on.pod_bound:
            watch(pod)
        if (owner := pod.owner) is not None and owner.on_pod is not None:
            owner.on_pod(pod)

    def is_unresponsive(self, pod: Pod) -> bool:
        owner = pod.owner
        while owner is not None and owner not in self.unresponsive:
            owner = owner.owner
        return owner is not None or pod in self.unresponsive

    def mark_unschedulable(self, pod: Pod) -> None:
        if not pod.unschedulable:
            pod.unschedulable = True
            for watch in self.on.pod_unschedulable:
                watch(pod)

    def update_pod(self, pod: Pod, template: Template) -> None:
        """Give it other labels, gates or node rules. Derive the template from `pod.template`."""
        before = pod.template
        self.snapshot.change_pod(pod, pod.assumed or pod.node, template)
        for watch in self.on.pod_updated:
            watch(pod, before)
        self._tell([], pod)

    def set_owner(self, pod: Pod, owner: Record[Any] | None) -> None:
        """Adopt or release a pod. Its top owner follows an adoption."""
        if pod.owner is not None:
            del pod.owner.pods[pod]
        ready, serving = pod.ready, pod.serving
        if owner is not None and owner.top is not pod.top:
            # Watchers count by top owner, so the pod leaves one count and joins the other.
            since = pod.ready_changed
            self._fall_silent(pod)
            pod.top = owner.top
            self.set_ready(pod, ready)
            self.set_serving(pod, serving)
            pod.ready_changed = since
        pod.owner = owner
        if owner is not None:
            owner.pods[pod] = None
        self.budgets.note(pod)

    def start_pod(self, pod: Pod) -> None:
        """The kubelet reports the phase Running."""
        pod.phase = RUNNING
        if pod.started is None:
            pod.started = self.clock.now
        if self.on.pod_started or pod.owner:
            self._tell(self.on.pod_started, pod)

    def start_ready(self, pod: Pod) -> None:
        """The kubelet accepts it, and at once it is Running, Ready and serving."""
        pod.phase, pod.ready, pod.serving = RUNNING, True, True
        pod.start_time = pod.started = pod.first_ready = pod.ready_changed = self.clock.now
        on = self.on
        if on.pod_started or on.pod_ready or on.pod_serving or pod.owner:
            self._tell(on.pod_started + on.pod_ready + on.pod_serving, pod)

    def set_ready(self, pod: Pod, ready: bool) -> None:
        if ready != pod.ready:
            pod.ready, pod.ready_changed = ready, self.clock.now
            if pod.first_ready is None:
                pod.first_ready = pod.ready_changed
            if self.on.pod_ready or pod.owner:
                self._tell(self.on.pod_ready, pod)

    def set_serving(self, pod: Pod, serving: bool) -> None:
        if serving != pod.serving:
            pod.serving = serving
            for watch in self.on.pod_serving:
                watch(pod)

    def set_restarts(self, pod: Pod, restarts: int) -> None:
        pod.restarts = restarts
        self._tell(self.on.pod_restarted, pod)

    def finish_pod(self, pod: Pod, phase: str, reason: str | None = None) -> None:
        """It reaches Succeeded or Failed and frees its room. If it was deleted, its object goes too."""
        pod.phase = phase
        pod.reason = pod.reason or reason
        self._end(pod)
        if pod.transient or pod.terminating is not None:
            self._remove(pod)
        elif pod.node is not None:
            pod.node.finished[pod] = None
            for watch in self.on.pod_finished:
                watch(pod)

    def delete_pod(
        self, pod: Pod, grace: float | None = None, reason: str | None = None, disruption: str | None = None
    ) -> None:
        """Delete it gracefully. With no grace, or if it is unbound or finished, it is gone at once."""
        if pod.removed:
            return
        if grace is None:
            # A deletion that is under way keeps its grace period, unless this one names a shorter.
            own = pod.template.rules.spec.termination_grace_period_seconds
            grace = own if pod.terminating is None else pod.grace
        if not pod.node_name or pod.ended is not None:
            grace = 0
        if pod.ended is None:
            pod.disruption = pod.disruption or disruption
        if pod.terminating is None:
            self._mark_terminating(pod, grace, reason)
        elif grace < pod.grace:
            pod.grace = grace
            self._tell(self.on.pod_terminating, pod)
        if not grace:
            if pod.ended is None:
                pod.phase = FAILED if pod.node_name else pod.phase
                self._end(pod)
            elif pod.node is not None:
                pod.node.finished.pop(pod, None)
            self._remove(pod)

    def _mark_terminating(self, pod: Pod, grace: float, reason: str | None) -> None:
        self.snapshot.mark_terminating(pod, pod.assumed or pod.node, self.clock.now)
        pod.grace = grace
        if pod.ended is None:
            pod.reason = pod.reason or reason
        self._tell(self.on.pod_terminating, pod)

    def _end(self, pod: Pod) -> None:
        on, pod.ended = self.on, self.clock.now
        if on.pod_ready or on.pod_serving or not pod.ready:
            self._fall_silent(pod)
        else:
            pod.ready = pod.serving = False
            pod.ready_changed = pod.ended
        node = pod.node
        if node is not None:
            self.snapshot.unbind_pod(pod, node)
        elif not pod.node_name:
            del self.pending[pod]
            self.assume_pod(pod, None)
        for watch in on.pod_ended:
            watch(pod)
        if (owner := pod.owner) is not None and owner.on_pod is not None:
            owner.on_pod(pod)

    def _fall_silent(self, pod: Pod) -> None:
        if pod.ready:
            self.set_ready(pod, False)
        if pod.serving:
            self.set_serving(pod, False)

    def _remove(self, pod: Pod) -> None:
        pod.removed = True
        del self.pods.by_namespace[pod.template.rules.namespace][pod.name]
        if pod.owner is not None:
            del pod.owner.pods[pod]
        for watch in self.on.pod_removed:
            watch(pod)
        if (owner := pod.owner) is not None and owner.on_pod is not None:
            owner.on_pod(pod)

    def _tell(self, watchers: PodWatchers, pod: Pod) -> None:
        """The four verbs that every pod goes through have these lines in place, which saves 3% of a run."""
        for watch in watchers:
            watch(pod)
        owner = pod.owner
        if owner is not None and owner.on_pod is not None:
            owner.on_pod(pod)

    # Work and owners

    def submit(self, work: Work) -> Work:
        self.open_work[work] = None
        return work

    def close_work(self, work: Work, outcome: str) -> None:
        """It gets no more pods: `succeeded`, `failed` or `deleted`. Only the first call counts."""
        if work.closed is None:
            work.closed, work.outcome = self.clock.now, outcome
            if outcome == "succeeded":
                work.finished = work.closed
            self.open_work.pop(work, None)
            for watch in self.on.work_closed:
                watch(work)

    def set_desired(self, top: TopOwner, desired: int) -> None:
        """Mark an owner as long-running, with this many replicas wanted."""
        if desired != top.desired:
            top.desired = desired
            for watch in self.on.desired:
                watch(top)

    def note_proposal(self, autoscaler: Record[Any], target: Record[Any], replicas: int) -> None:
        """An HPA's metrics ask for this many replicas, before its bounds and behaviour apply."""
        for watch in self.on.proposal:
            watch(autoscaler, target, replicas)

    def delete(self, record: Record[Any]) -> None:
        """Delete an object, and all that it owns. A claim that is in use is only marked."""
        if record.deleted:
            return
        if isinstance(record.obj, PersistentVolumeClaim) and volumes.is_in_use(record.obj, self.pods):
            self.store.apply(volumes.marked_deleted(record.obj, self.epoch + self.clock.now))
        else:
            self.store.remove(record)
            for child in list(record.children):
                self.delete(child)
            for pod in list(record.pods):
                self.delete_pod(pod, reason="Deleted")

    # Nodes

    def add_node(self, node: Node) -> None:
        node.id, node.added = len(self.all_nodes), self.clock.now
        self.all_nodes.append(node)
        self.nodes[node.name] = node
        self.snapshot.add_node(node)
        for watch in self.on.node_added:
            watch(node)
        for pod in self._homeless.pop(node.name, ()):
            if pod.ended is None:
                pod.node = node
                self.snapshot.bind_pod(pod, node)
                self._tell(self.on.pod_bound, pod)

    def update_node(
        self,
        node: Node,
        *,
        labels: Mapping[str, str] | None = None,
        taints: tuple[Taint, ...] | None = None,
        unschedulable: bool | None = None,
        allocatable: Amounts | None = None,
        ready: str | None = None,
    ) -> None:
        """Replace the fields that are given."""
        before = NodeBefore(dict(node.labels), node.taints, node.unschedulable, node.allocatable, node.ready)
        after = NodeBefore(
            before.labels if labels is None else dict(labels),
            before.taints if taints is None else taints,
            before.unschedulable if unschedulable is None else unschedulable,
            before.allocatable if allocatable is None else allocatable,
            before.ready if ready is None else ready,
        )
        if after != before and node.removed is None:
            node.labels, node.taints, node.unschedulable, node.allocatable, node.ready = after
            self.snapshot.update_node(node)
            for watch in self.on.node_changed:
                watch(node, before)

    def taint(self, node: Node, taint: Taint) -> None:
        """Add it, in place of any with the same key and effect."""
        if taint not in node.taints:
            others = (
                other for other in node.taints if (other.key, other.effect) != (taint.key, taint.effect)
            )
            self.update_node(node, taints=(*others, taint))

    def untaint(self, node: Node, key: str, effect: str | None = None) -> None:
        kept = tuple(taint for taint in node.taints if taint.key != key or effect not in (None, taint.effect))
        self.update_node(node, taints=kept)

    def add_image(self, node: Node, name: str, size: int) -> None:
        if name not in node.images and node.removed is None:
            self.snapshot.add_image(node, name, size)

    def set_health(self, node: Node, health: Health) -> None:
        if health is not node.health:
            node.health = health
            for watch in self.on.node_health:
                watch(node)

    def remove_node(self, node: Node) -> None:
        """Delete the Node object. Its pods stay until they are collected."""
        if node.removed is None:
            node.removed = self.clock.now
            del self.nodes[node.name]
            self.snapshot.remove_node(node)
            for watch in self.on.node_removed:
                watch(node)
