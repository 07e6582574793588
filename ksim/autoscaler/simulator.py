"""The what-ifs of one loop: template nodes, and pods put wherever the scheduler's filters let them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ksim.api.node import Taint
from ksim.api.workloads import MIRROR, DaemonSet
from ksim.autoscaler.groups import NodeGroup
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import daemon_fit, daemon_template
from ksim.cluster.hypothesis import Hypothesis
from ksim.cluster.peers import Mask
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod, Record
from ksim.cluster.template import Template
from ksim.scheduler import Scheduler
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.filters import node_statuses, run_filter_plugins
from ksim.scheduler.framework.nodes import Nodes


def is_daemon(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "DaemonSet"


def is_mirror(pod: Pod) -> bool:
    return MIRROR in pod.template.rules.annotations


class NodeTemplate(NamedTuple):
    """A group's next node, with the pods that it starts with."""

    node: Node
    pods: list[Pod]

    def free(self, resource: str) -> int:
        return self.node.allocatable[resource] - sum(pod.requests[resource] for pod in self.pods)


class Simulator(Hypothesis):
    """Only PreFilter and Filter are asked: there are no scores and no preemption."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, cloud: Cloud) -> None:
        super().__init__(cluster.snapshot)
        self._cluster, self._scheduler, self._cloud = cluster, scheduler, cloud
        self.snapshot = cluster.snapshot
        self._daemons: dict[Record[DaemonSet], Template] = {}
        self._templates: dict[NodeGroup, NodeTemplate] = {}
        cluster.store.watch(DaemonSet, lambda record: self._daemons.pop(record, None))

    def __exit__(self, *_: object) -> None:
        self.revert(0)
        self._templates.clear()

    @contextmanager
    def fork(self) -> Iterator[None]:
        mark = self.mark()
        yield
        self.revert(mark)

    @contextmanager
    def tainted(self, node: Node, taint: Taint) -> Iterator[None]:
        before, node.taints = node.taints, (*node.taints, taint)
        self.snapshot.update_node(node)
        yield
        node.taints = before
        self.snapshot.update_node(node)

    # Template nodes

    def template(self, group: NodeGroup) -> NodeTemplate:
        if group not in self._templates:
            node = self._blueprint(group)
            pods = [pod for member in list(group.nodes)[:1] for pod in member.pods if is_mirror(pod)]
            for record in self._cluster.store.all(DaemonSet):
                if record not in self._daemons:
                    self._daemons[record] = daemon_template(record.obj)
                given = self._daemons[record]
                if daemon_fit(given.rules, node)[0]:
                    # A real pod has been through admission, which may have added to its requests.
                    size = next(reversed(record.pods)).template.size if record.pods else given.size
                    pods.append(
                        Pod(-1, record.name, Template(given.rules, size), record.top, 0, 0, 0, record)
                    )
            self._templates[group] = NodeTemplate(node, pods)
        return self._templates[group]

    def open(self, group: NodeGroup) -> Node:
        """Add a copy of the group's template."""
        node = self._blueprint(group)
        self.add_node(node)
        for pod in self.template(group).pods:
            self.add_pod(Pod(-1, pod.name, pod.template, pod.top, 0, 0, 0, pod.owner), node)
        return node

    def _blueprint(self, group: NodeGroup) -> Node:
        # Names come from the row, since the snapshot keeps a number for every hostname that it has seen.
        return self._cloud.blueprint(group.pool.name, group.zone, f"template node {len(self.snapshot.nodes)}")

    # Filters

    def _plan(self, pod: Pod) -> ActivePlugins:
        """The pods of a scheduler that is not running are judged by the first profile."""
        scheduler = self._scheduler
        plan = scheduler.plan(pod) or ActivePlugins(
            next(iter(scheduler.profiles.values())), pod.template.rules, self.snapshot
        )
        self.snapshot.columns_of(pod.template.size)
        return plan

    def _barred(self, pod: Pod) -> Mask:
        plan = self._plan(pod)
        nodes = self._scheduler.cycle.pre_filter(plan, pod).nodes
        if nodes.rows is None:
            return run_filter_plugins(plan.filters, pod, nodes)
        barred = np.ones(len(self.snapshot.nodes), np.bool_)
        if len(nodes):
            barred[nodes.rows] = run_filter_plugins(plan.filters, pod, nodes)
        return barred

    def find(self, pod: Pod, among: Mask, start: int = 0, hint: Node | None = None) -> Node | None:
        """Return the hinted node if the pod fits there, or else the first from the row `start` on."""
        barred = self._barred(pod) if len(among) else among
        if hint is not None and hint.row >= 0 and among[hint.row] and not barred[hint.row]:
            return hint
        rows = (among & ~barred).nonzero()[0]
        return self.snapshot.nodes[rows[rows.searchsorted(start) % len(rows)]] if len(rows) else None

    def fits(self, pod: Pod, node: Node) -> bool:
        return not self._barred(pod)[node.row]

    def reasons(self, pod: Pod, node: Node) -> list[str]:
        """Return why the pod does not fit on the node, in the filters' words."""
        plan = self._plan(pod)
        search = self._scheduler.cycle.pre_filter(plan, pod)
        if search.by:
            return [search.refusal or "PreFilter filtered the Node out"]
        found = node_statuses(plan.filters, pod, Nodes(self.snapshot, np.array([node.row])))
        return [one.reason for one in found if one.reason]

    def try_schedule_pods(self, pods: Sequence[Pod], among: Mask, start: int) -> list[Node]:
        """Deal alike pods round the nodes from the row `start` on, until one does not fit."""
        used: list[Node] = []
        for pod in pods:
            node = self.find(pod, among, used[-1].row + 1 if used else start)
            if node is None:
                break
            self.add_pod(pod, node)
            used.append(node)
        return used

    def all_but(self, *excluded: Sequence[Node]) -> Mask:
        among = np.ones(len(self.snapshot.nodes), np.bool_)
        among[[node.row for nodes in excluded for node in nodes if node.row >= 0]] = False
        return among
