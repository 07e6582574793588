"""Keeps one pod of a DaemonSet on each node that it selects, and updates them node by node."""

from collections import OrderedDict

from ksim.api.kubernetes.workloads import REVISION, DaemonSet
from ksim.api.phrases import counted
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import daemon_fit, daemon_template, pinned, pinned_node
from ksim.cluster.records import FAILED, Node, Pod, Record, Stuck
from ksim.cluster.watches import NodeBefore
from ksim.controllers.adoption import Adoption
from ksim.controllers.base import Queue, RevisionedManager, condition_of
from ksim.engine.clock import Hold, rounded

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 900.0


class DaemonSetManager(RevisionedManager[DaemonSet]):
    """Nodes go by name, and a sync looks only at those that changed."""

    def __init__(self, cluster: Cluster, record: Record[DaemonSet], queue: Queue, adoption: Adoption) -> None:
        super().__init__(cluster, record, queue)
        self._pods: dict[str, dict[Pod, bool]] = {}
        """By node, each with whether it is available."""
        self._stale: dict[str, None] = {}
        self._eligible: set[str] = set()
        self._missing: OrderedDict[str, None] = OrderedDict()
        """Nodes that are to get a pod."""
        self._busy: dict[str, None] = {}
        """Nodes that use up maxUnavailable, or maxSurge."""
        self._outdated: OrderedDict[str, Pod] = OrderedDict()
        """Nodes whose one pod is old and available."""
        self._back_off: dict[str, tuple[float, float]] = {}
        """When a failed pod was last deleted from each node, and the delay from then."""
        self._changed_in_back_off: set[str] = set()
        """Nodes on which the next pod may fare better, so that a run waits for it."""
        self._moved = self.clock.now
        cluster.on.node_added.append(self._on_node)
        cluster.on.node_removed.append(self._on_node)
        cluster.on.node_changed.append(self._on_node_changed)
        adoption.offer(record)

    def on_object(self) -> None:
        super().on_object()
        self._template = daemon_template(self.record.obj).with_labels({REVISION: self.revision})
        strategy = self.record.obj.spec.update_strategy
        self._rolls = strategy.type == "RollingUpdate"
        self._surges = self._rolls and strategy.rolling_update.max_surge.value > 0
        self._stale = dict.fromkeys((*self.cluster.nodes, *self._pods, *self._stale))
        self._moved = self.clock.now

    def on_pod(self, pod: Pod) -> None:
        name = pod.node_name or pinned_node(pod.template.rules.nodes.affinity)
        pods, available = self._pods.setdefault(name, {}), self.track_availability(pod)
        if pod.removed:
            pods.pop(pod, None)
            self._enqueue_node(name)
            return
        # Until a node's only pod is available, its starting up changes nothing.
        quiet = pod.active and len(pods) == 1 and pods.get(pod) == available
        pods[pod] = available
        if not quiet:
            self._enqueue_node(name)

    def _on_node(self, node: Node) -> None:
        self._enqueue_node(node.name)

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        if node.taints != before.taints or node.labels != before.labels:
            if node.name in self._back_off:
                self._changed_in_back_off.add(node.name)
            self._enqueue_node(node.name)

    def _enqueue_node(self, name: str) -> None:
        self._stale[name] = None
        self.queue.add(self)

    def sync(self) -> None:
        stale, self._stale = self._stale, {}
        for name in stale:
            self._pods_should_be_on_node(name)
        self.want(len(self._eligible))
        try:
            while self._missing:
                self._create(next(iter(self._missing)))
            self._rolling_update()
        except Forbidden as refusal:
            self.refused(f"Error creating: {refusal}")
        else:
            self.accepted()

    def clean_up(self) -> None:
        super().clean_up()
        on = self.cluster.on
        if self._on_node in on.node_added:
            on.node_added.remove(self._on_node)
            on.node_removed.remove(self._on_node)
            on.node_changed.remove(self._on_node_changed)

    def _create(self, name: str) -> None:
        self.create(pinned(self._template, name), f"{self.record.name}-")
        self._missing.pop(name, None)
        self._classify(name)

    def _pods_should_be_on_node(self, name: str) -> None:
        node = self.cluster.nodes.get(name)
        runs, stays = daemon_fit(self._template.rules, node) if node else (False, False)
        if runs:
            self._eligible.add(name)
        else:
            self._eligible.discard(name)
        for pod in list(self._pods.get(name, ())):
            # What is bound to a node that is gone is left to the garbage collector.
            if pod.terminating is None and not stays and (node or not pod.node_name):
                self.cluster.delete_pod(pod, reason="NodeNotSelected")
            elif pod.ended is not None:
                self._delete_finished(pod, name)
        self._delete_surplus(name)
        pods = self._pods.get(name)
        if not pods:
            self._pods.pop(name, None)
        # A surging DaemonSet does not wait for the old pod to be gone.
        if runs and not (pods and (not self._surges or any(pod.terminating is None for pod in pods))):
            self._missing[name] = None
        else:
            self._missing.pop(name, None)
        self._classify(name)

    def _delete_finished(self, pod: Pod, name: str) -> None:
        """Delete a finished pod, backing off from a node on which they keep failing."""
        if pod.phase == FAILED:
            now = self.clock.now
            last, delay = self._back_off.get(name, (0.0, 0.0))
            if now < rounded(last + delay):
                hold = Hold.FOREGROUND if name in self._changed_in_back_off else Hold.BACKGROUND
                self.clock.at(last + delay, self._enqueue_node, name, hold=hold)
                return
            self._changed_in_back_off.discard(name)
            afresh = not delay or now - last > 2 * _LONGEST_DELAY
            self._back_off[name] = now, _FIRST_DELAY if afresh else min(2 * delay, _LONGEST_DELAY)
            message = f"Found failed daemon pod {pod} on node {name}, will try to kill it"
            self.cluster.record(self.record, "FailedDaemonPod", message)
        self.cluster.delete_pod(pod)

    def _new_and_old(self, name: str) -> tuple[list[Pod], list[Pod]]:
        active = [pod for pod in self._pods.get(name, ()) if pod.active]
        new = [pod for pod in active if self.revision_of(pod) == self.revision]
        return new, [pod for pod in active if pod not in new]

    def _delete_surplus(self, name: str) -> None:
        """Leave one pod, or in a surge, an old one that serves until the new one is available."""
        pods = self._pods.get(name, {})
        if len(pods) > 1:
            new, old = (sorted(group, key=_seniority) for group in self._new_and_old(name))
            if not self._surges:
                surplus = sorted(new + old, key=_seniority)[1:]
            elif new and old and (pods[new[0]] or not old[0].ready):
                surplus = new[1:] + old
            else:
                surplus = new[1:] + old[1:]
            for pod in surplus:
                self.cluster.delete_pod(pod, reason="Updated")

    def _classify(self, name: str) -> None:
        """Work out the node's part in a rolling update. An old pod that is down is replaced at no cost."""
        self._busy.pop(name, None)
        if not self._rolls:
            self._outdated.pop(name, None)
            return
        new, old = self._new_and_old(name)
        available = any(self._pods[name][pod] for pod in new or old)
        if old and not new and available:
            self._outdated[name] = old[0]
            return
        self._outdated.pop(name, None)
        if old and not new:
            self._replace(name, old[0])
        unavailable = not available and (name in self._eligible or name in self._pods)
        if bool(new and old) if self._surges else unavailable:
            self._busy[name] = None

    def _replace(self, name: str, old: Pod) -> None:
        self._moved = self.clock.now
        if self._surges and name in self._eligible:
            self._missing[name] = None
        else:
            self.cluster.delete_pod(old, reason="Updated")

    @property
    def _allowance(self) -> int:
        update = self.record.obj.spec.update_strategy.rolling_update
        given = update.max_surge if self._surges else update.max_unavailable
        return max(given.of(len(self._eligible), round_up=True), 1)

    def _rolling_update(self) -> None:
        while self._outdated and len(self._busy) < self._allowance:
            name, old = self._outdated.popitem(last=False)
            self._replace(name, old)
            if name in self._missing:
                self._create(name)
            else:
                self._classify(name)

    def stuck(self) -> Stuck | None:
        if self.refusal is not None or not (self._outdated and self._busy):
            return self.refusal
        name = next(iter(self._busy))
        pod = next((pod for pod, available in self._pods.get(name, {}).items() if not available), None)
        cause = f"{pod.name}, which is {condition_of(pod)}" if pod else f"a pod on {name}"
        rule = "maxSurge" if self._surges else "maxUnavailable"
        left = counted(len(self._outdated), "node")
        why = f"its rollout has {left} to go. With {rule} {self._allowance}, it waits for {cause}"
        return Stuck(str(self), self._moved, why)


def _seniority(pod: Pod) -> tuple[bool, float]:
    return not pod.node_name, pod.born
