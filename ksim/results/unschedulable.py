"""Finds the jobs that wait in vain, since not even the idle cluster could hold them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ksim.api.kubernetes import node as api
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod, Record, TopOwner, Work
from ksim.cluster.template import Template


class _Host(NamedTuple):
    """A node that there has been, or so many that a pool may add."""

    node: Node
    copies: int
    taints: tuple[api.Taint, ...]
    """Those that the input gave it."""
    daemons: list[Pod]


def unschedulable_work(cluster: Cluster, cloud: Cloud, unfinished: Iterable[Work]) -> set[Work]:
    """Judge by size, node rules and Kueue's quotas. A job that anything else holds up is only unfinished."""
    unstarted = [work for work in unfinished if not work.attempts]
    if not unstarted:
        return set()
    hopeless = [subject for ask in cluster.on.over_quota for subject in ask()]
    if cloud.owner is None:  # Karpenter may yet buy a node of any size.
        hopeless += _too_large(cluster, cloud)
    works = {subject.work for subject in hopeless if isinstance(subject, Pod)}
    owners = (subject.owner if isinstance(subject, Pod) else subject for subject in hopeless)
    jobs: set[tuple[TopOwner, str]] = {
        (owner.top, owner.name) for owner in owners if isinstance(owner, Record) and owner.kind == "Job"
    }
    # A Job's completions are named after it, and some have no pod yet.
    return {
        work
        for work in unstarted
        if work in works
        or not jobs.isdisjoint([(work.top, work.name), (work.top, work.name.rpartition("-")[0])])
    }


def _too_large(cluster: Cluster, cloud: Cloud) -> Iterator[Pod]:
    hosts = list(_hosts(cluster, cloud))
    verdicts: dict[tuple[Template, int], bool] = {}
    for pod in cluster.pending:
        if pod.work is not None and not pod.work.attempts:
            key = pod.template, pod.work.gang or 1
            if key not in verdicts:
                verdicts[key] = _fits(*key, hosts)
            if not verdicts[key]:
                yield pod


def _hosts(cluster: Cluster, cloud: Cloud) -> Iterator[_Host]:
    pools = {pool.name: pool for pool in cluster.scenario.spec.node_pools}
    given = {node.name: node.spec.taints for node in cluster.scenario.of(api.Node)}
    for node in cluster.all_nodes:
        taints = given.get(node.name, pools[node.pool].taints if node.pool in pools else ())
        lasting = tuple(taint for taint in taints if not taint.is_of_state)
        yield _Host(node, 1, lasting, [pod for pod in node.pods if pod.top.label.startswith("DaemonSet/")])
    for name, pool in pools.items():
        if pool.autoscale:
            more = max(pool.autoscale.max - sum(node.pool == name for node in cluster.nodes.values()), 0)
            for zone in cloud.zones(name):
                offering = cloud.offering(name, zone)
                yield _Host(offering.node(name), more, offering.taints, [])


def _fits(template: Template, pods: int, hosts: list[_Host]) -> bool:
    rules, requests = template.rules, template.size.requests
    for node, copies, taints, daemons in hosts:
        staying = [pod for pod in daemons if pod.priority >= rules.priority]
        slots = min(
            (
                (node.allocatable[name] - sum(pod.requests[name] for pod in staying)) // amount
                for name, amount in requests.items()
                if amount
            ),
            default=pods,
        )
        if slots > 0 and rules.nodes.selects(node.name, node.labels):
            pods -= 0 if rules.nodes.untolerated(taints, "NoSchedule", "NoExecute") else slots * copies
            if pods <= 0:
                return True
    return False
