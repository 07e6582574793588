"""Says, in the user's terms, why a workload went down or does not recover."""

from collections.abc import Sequence

from ksim.api.kubernetes.node import BETA_ZONE, HOSTNAME, ZONE
from ksim.api.phrases import counted, some_of
from ksim.api.values.quantity import format_amount
from ksim.checks.findings import Cause, Reason, TrialName
from ksim.checks.watch import Watch, is_up, wanted
from ksim.cluster import volumes
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.eviction import Refusal
from ksim.cluster.records import Node, Pod, TopOwner

NO_CONTROLLER = Cause(Reason.NO_CONTROLLER, "a bare pod, which no controller brings back")
_ROOM = "NodeResourcesFit"
_REPLACE_AT_ONCE = ("ReplicaSet", "ReplicationController")


def why_down(watch: Watch, top: TopOwner, trial: TrialName, before: Sequence[Pod]) -> Cause:
    """`before` are its pods as the trial began."""
    last = watch.outages[top].last_pod
    nodes = {pod.node_name for pod in before if pod.serving}
    if last.owner is None:
        return NO_CONTROLLER
    if last.preempted_by:
        return Cause(Reason.PREEMPTED, f"preempted by {last.preempted_by}")
    if trial == "rollout" and (deployment := last.owner.owner) and deployment.kind == "Deployment":
        recreates = deployment.obj.spec.strategy.type == "Recreate"
        rule = "the strategy Recreate" if recreates else "a rollout strategy whose maxUnavailable"
        return Cause(Reason.STRATEGY, f"{rule} stops all replicas before a new one serves")
    if wanted(top) == 1:
        return Cause(Reason.ONE_REPLICA, "one replica")
    if trial == "rollout":
        return Cause(Reason.STRATEGY, "a rollout strategy that stops all replicas at once")
    if trial == "drain":
        budgets = watch.cluster.budgets.covering(last)
        lack = f"the budget {budgets[0].record.name} lets all go" if budgets else "no budget"
        if len(nodes) == 1:
            return Cause(Reason.ONE_NODE, f"all replicas on one node, and {lack}")
        return Cause(Reason.NO_BUDGET, f"{lack}, so the last replica is evicted before another serves")
    if trial == "zone" and len(nodes) > 1:
        return Cause(Reason.ONE_ZONE, "all replicas in one zone")
    return Cause(Reason.ONE_NODE, "all replicas on one node")


def why_refused(refusal: Refusal) -> Cause:
    names, budget = [budget.record.name for budget in refusal.budgets], refusal.budgets[0]
    if not refusal.retry:
        return Cause(Reason.TWO_BUDGETS, f"more than one budget ({some_of(names)}) allows no eviction")
    needs = f"it needs {budget.desired_healthy} healthy and has {len(budget.healthy)}"
    return Cause(Reason.BUDGET, f"the budget {names[0]} allows no eviction: {needs}")


def why_waiting(watch: Watch, top: TopOwner, said: str | None) -> Cause:
    """`said` is what its controller or kubelet says."""
    pods = [pod for pod in watch.pods_of(top) if not (pod.serving and pod.active)]
    if top.desired is None and not pods:
        return NO_CONTROLLER
    if tied := next(filter(None, (_tied_volume(watch.cluster, pod) for pod in pods)), None):
        return tied
    if pending := [pod for pod in pods if not pod.node_name]:
        return _why_pending(watch, pending)
    if any(pod.unattached and is_up(pod.node) for pod in pods):
        return Cause(Reason.ATTACHED, "its volume stays attached to the old node")
    if said and "forbidden" in said.lower():
        why = said.partition("orbidden: ")[2] or said
        if said.startswith("Failed to create new replica set"):
            return Cause(Reason.REPLICA_SET_QUOTA, f"its new ReplicaSet is refused: {why}")
        return Cause(Reason.QUOTA, f"its pods are refused: {why}")
    if not any(map(is_up, watch.cluster.nodes.values())):
        return Cause(Reason.NO_NODE, "no other node is left")
    # A ReplicaSet does not wait for a Terminating pod to go, and a daemon goes with its node.
    awaited = (
        pod for pod in pods if pod.active or pod.owner is None or pod.owner.kind not in _REPLACE_AT_ONCE
    )
    if lost := [pod for pod in awaited if not is_up(pod.node) and not comes_with_node(pod)]:
        if lost[0].terminating is None:
            return Cause(Reason.DEAD_NODE, "its pod is never evicted from the dead node")
        return Cause(Reason.DEAD_NODE, "its pod is not replaced while it is Terminating on the dead node")
    return Cause(Reason.NOT_READY, said or "its pods do not become Ready")


def may_run_on(cluster: Cluster, pod: Pod, node: Node) -> bool:
    """Whether it could run on a sound, empty node like this one, its size aside."""
    rules = pod.template.rules.nodes
    return (
        rules.selects(node.name, node.labels)
        and all(taint.is_of_state for taint in rules.untolerated(node.taints, "NoSchedule", "NoExecute"))
        and all(
            volumes.reaches(volume, node.labels)
            for claim in volumes.claims_of(cluster.store, pod)
            if (volume := volumes.volume_of(cluster.store, claim))
        )
    )


def _tied_volume(cluster: Cluster, pod: Pod) -> Cause | None:
    for claim in volumes.claims_of(cluster.store, pod):
        volume = volumes.volume_of(cluster.store, claim)
        if volume is None:
            continue
        reached = [node for node in cluster.all_nodes if volumes.reaches(volume, node.labels)]
        if not any(is_up(node) and not node.unschedulable for node in reached):
            zonal = reached and volumes.reaches(volume, _zone_labels(reached[0]))
            place = f"the zone {reached[0].zone}" if zonal else "one node"
            return Cause(Reason.VOLUME, f"a volume tied to {place}")
    return None


def _zone_labels(node: Node) -> dict[str, str]:
    return {key: value for key, value in node.labels.items() if value in node.zone_key}


def _why_pending(watch: Watch, pending: Sequence[Pod]) -> Cause:
    cluster, pod = watch.cluster, pending[-1]
    answer = watch.explainer.explain(pod)
    usable = {
        node.name
        for node in cluster.nodes.values()
        if is_up(node) and not node.unschedulable and may_run_on(cluster, pod, node)
    }
    excluded: dict[str, set[str]] = {}
    for exclusion in answer.excluded:
        if nodes := usable.intersection(exclusion.nodes):
            excluded.setdefault(exclusion.plugin, set()).update(nodes)
    if len(volumes.claims_of(cluster.store, pod)) < len(set(pod.template.rules.claims)):
        return Cause(Reason.NOT_READY, "it names a PersistentVolumeClaim that the input does not have")
    if not usable:
        return Cause(Reason.NO_NODE, "no node is left that suits its selector, affinity and tolerations")
    full = excluded.get(_ROOM, set())
    if any(term.anti and term.weight is None for term in pod.template.rules.terms):
        taken = {other.node_name for other in watch.pods_of(pod.top)}
        if not full - taken and (full or "InterPodAffinity" in excluded):
            return Cause(Reason.ANTI_AFFINITY, f"anti-affinity with no {_domain_of(pod)} to spare")
    if "PodTopologySpread" in excluded and (not full or _spreads_over_a_dead_zone(cluster, pod)):
        return Cause(Reason.SPREAD, "a spread constraint that still counts the nodes that it cannot use")
    if full:
        where = " where its spread constraint allows" if "PodTopologySpread" in excluded else ""
        return Cause(Reason.NO_ROOM, f"no room{where}: {_missing(pending, answer.message or '')}")
    if "NodePorts" in excluded:
        return Cause(Reason.ANTI_AFFINITY, "a host port with no node to spare")
    causes = (exclusion.cause for exclusion in answer.excluded if usable.intersection(exclusion.nodes))
    return Cause(Reason.NO_NODE, f"Pending: {next(causes, answer.status.removeprefix('is Pending: '))}")


def wide_anti_affinity(pod: Pod) -> bool:
    """Whether it must keep away from other pods by more than a node."""
    terms = pod.template.rules.terms
    return any(term.anti and term.weight is None and term.topology_key != HOSTNAME for term in terms)


def _domain_of(pod: Pod) -> str:
    return "zone" if wide_anti_affinity(pod) else "node"


def _spreads_over_a_dead_zone(cluster: Cluster, pod: Pod) -> bool:
    nodes = cluster.nodes.values()
    dead = {node.zone for node in nodes} - {node.zone for node in nodes if is_up(node)}
    return bool(dead) and any(
        given.topology_key in (ZONE, BETA_ZONE)
        and (given.when_unsatisfiable, given.node_taints_policy) == ("DoNotSchedule", "Ignore")
        for given, _ in pod.template.rules.spread
    )


def _missing(pending: Sequence[Pod], message: str) -> str:
    amounts = [
        f"{format_amount(resource, sum(pod.requests[resource] for pod in pending))} {resource}"
        for resource in pending[-1].requests
        if f"Insufficient {resource}" in message
    ]
    return f"{' and '.join(amounts) or 'pod slots'} missing, for {counted(len(pending), 'pod')}"
