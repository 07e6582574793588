"""For each cause, the change that is likely to help. Whether it does is for `fixes` to prove."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ksim.api.kubernetes.keda import ScaledObject, hpas_among
from ksim.api.kubernetes.node import HOSTNAME, ZONE
from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import PODS, format_amount
from ksim.checks.causes import may_run_on, wide_anti_affinity
from ksim.checks.findings import TOGETHER, Reason, TrialName
from ksim.checks.setting import scaler_of
from ksim.checks.watch import Watch, wanted
from ksim.cluster import volumes
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.records import Node, Pod, Record, TopOwner

_NO_SAFE_CHANGE = {
    Reason.NO_CONTROLLER: "run it from a Deployment",
    Reason.PREEMPTED: "raise its priority, or add nodes",
    Reason.STRATEGY: "it can roll without a gap only if two copies may run at once",
    Reason.BUDGET: "evicting it would take it down, so it needs a second replica first",
    Reason.TWO_BUDGETS: "narrow or remove all budgets but one",
    Reason.VOLUME: "it needs storage that other nodes can reach, or waits for its own to return",
    Reason.ATTACHED: "use Recreate and accept the gap, or storage that several nodes can attach",
    Reason.ANTI_AFFINITY: "make the rule a preference, or give it somewhere else to go",
    Reason.NO_ROOM: "no node of the cluster's kinds could hold it, so lower its requests",
    Reason.NO_NODE: "loosen its placement rules, or add nodes that suit them",
    Reason.QUOTA: "raise the quota or limit that refuses it, or create what it lacks",
    Reason.REPLICA_SET_QUOTA: "raise the quota, or lower revisionHistoryLimit and delete old ReplicaSets",
    Reason.DEAD_NODE: "delete a dead node, or taint it out-of-service, once it is surely off",
    Reason.OUT_OF_MEMORY: "raise its memory request and limit to what it uses, and its neighbours' too",
    Reason.OVERLOADED: "raise its maxReplicas, replicas or CPU limit",
}


class Edit(NamedTuple):
    """A change to one object, or a new object."""

    text: str
    tree: Tree
    requests: Mapping[str, int] = {}
    """What it adds."""


class Shortage(NamedTuple):
    """How many more nodes of one kind some Pending pods would fill."""

    nodes: float
    pool: str | None
    pool_size: int
    like: tuple[Tree, ...]
    """A Node of this kind for each zone that has one, the emptiest zone first."""
    hourly_cost: float | None


@dataclass
class Remedy:
    """The changes to try for one finding, or else `advice`."""

    edits: list[Edit] = field(default_factory=list)
    shortage: Shortage | None = None
    advice: str = ""

    @property
    def text(self) -> str:
        steps = [*(edit.text for edit in self.edits), *(["more nodes"] if self.shortage else [])]
        return ", ".join(steps) or f"no safe change helps: {self.advice}"


class Remedies:
    """For one workload, as a trial has left it."""

    def __init__(self, watch: Watch, top: TopOwner, pod: Pod | None) -> None:
        self._watch, self._cluster, self._top, self._pod = watch, watch.cluster, top, pod
        own = (record for record in watch.records.get(top, ()) if f"{record.kind}/{record.name}" == top.label)
        self._record = next((record for record in own if not record.stand_in), None)
        store = watch.cluster.store
        claims = volumes.claims_of(store, pod) if pod else []
        self._has_own_volume = any("ReadWriteMany" not in claim.spec.access_modes for claim in claims)
        self._is_deployment = self._record is not None and self._record.kind in ("Deployment", "Rollout")
        self._is_daemon_set = self._record is not None and self._record.kind == "DaemonSet"
        self._may_copy = self._is_deployment and not self._has_own_volume

    @property
    def _rolls(self) -> bool:
        """Whether maxSurge bounds its rollout. Blue-green, and a canary behind a router, double its pods."""
        if self._record is not None and isinstance(self._record.obj, Rollout):
            canary = self._record.obj.spec.strategy.canary
            return canary is not None and canary.traffic_routing is None
        return self._is_deployment

    def of(self, reason: Reason, trial: TrialName) -> Remedy:
        remedy = Remedy(advice=_NO_SAFE_CHANGE.get(reason, "mend the program or its configuration"))
        if reason in TOGETHER:
            remedy.edits, remedy.advice = self._keep_apart(reason, trial)
        elif reason is Reason.BUDGET and wanted(self._top) > 1:
            remedy.edits = list(self._budget())
        elif reason is Reason.BUDGET and self._may_copy:
            remedy.edits = [*self._second_replica(), *self._spread(), *self._budget()]
        elif reason is Reason.STRATEGY and self._may_copy and self._rolls:
            remedy.edits = [self._strategy(surge=1, unavailable=0)]
        elif trial == "rollout" and self._is_daemon_set and reason is Reason.NO_ROOM:
            remedy.advice = "give it a priority at which it can preempt the pods that take its room"
        elif trial == "rollout" and self._is_daemon_set and reason in (Reason.STRATEGY, Reason.ANTI_AFFINITY):
            remedy.edits = [self._strategy(surge=0, unavailable=1)]
        elif reason is Reason.SPREAD:
            remedy.edits = list(self._honor_taints())
            remedy.advice = "give its spread nodeTaintsPolicy: Honor and no minDomains, or ScheduleAnyway"
        elif reason in (Reason.NO_ROOM, Reason.ANTI_AFFINITY, Reason.QUOTA):
            if trial == "rollout" and self._rolls and wanted(self._top) > 1:
                remedy.edits = [self._strategy(surge=0, unavailable=1)]
            elif reason is not Reason.QUOTA:
                remedy.shortage = self._shortage(one_each=reason is Reason.ANTI_AFFINITY)
        return remedy

    def _keep_apart(self, reason: Reason, trial: TrialName) -> tuple[list[Edit], str]:
        if self._record is None:
            return [], "its own manifest is not in the input, or an operator makes it"
        if wanted(self._top) == 1:
            if not self._may_copy:
                return [], "it keeps state, so a second replica needs the program to replicate it"
            return [*self._second_replica(), *self._spread(), *self._budget()], ""
        if trial == "drain":
            return list(self._budget()), "give it one budget of its own"
        if self._has_own_volume:
            return [], "its volumes hold its replicas where they are, so one would have to move"
        return list(self._spread(reason)), "its placement rules leave it nowhere else to go"

    def _second_replica(self) -> Iterator[Edit]:
        assert self._record is not None
        added = self._pod.requests if self._pod else {}
        for hpa in hpas_among(self._cluster.scenario.objects):
            target = hpa.spec.scale_target_ref
            if (hpa.namespace, f"{target.kind}/{target.name}") == (self._top.namespace, self._top.label):
                bounds = {"minReplicas": 2} | ({"maxReplicas": 2} if hpa.spec.max_replicas < 2 else {})
                scaler = scaler_of(hpa)
                if (
                    keda := self._cluster.store.get(ScaledObject, hpa.namespace, scaler.name)
                    if scaler is not hpa
                    else None
                ):
                    counts = {key.replace("Replicas", "ReplicaCount"): 2 for key in bounds}
                    yield Edit("minReplicaCount: 2", _patch(keda.obj, counts), added)
                else:
                    yield Edit("minReplicas: 2", _patch(hpa, bounds), added)
                return
        yield Edit("2 replicas", _patch(self._record.obj, {"replicas": 2}), added)

    def _spread(self, reason: Reason | None = None) -> Iterator[Edit]:
        record, nodes = self._record, self._suitable_nodes()
        zones = {node.labels.get(ZONE) for node in nodes}
        key = ZONE if len(zones) > 1 and None not in zones else HOSTNAME
        if record is None or len(nodes) < 2 or (key == HOSTNAME and reason is Reason.ONE_ZONE):
            return
        constraint: Tree = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        constraint |= {"nodeTaintsPolicy": "Honor", "labelSelector": _selector(record)}
        if self._is_deployment:
            constraint["matchLabelKeys"] = [record.obj.hash_label]
        text = f"a spread constraint over {'zones' if key == ZONE else 'nodes'}"
        yield Edit(text, _spread_patch(record, [constraint]))

    def _honor_taints(self) -> Iterator[Edit]:
        given = self._record.obj.spec.template.spec.topology_spread_constraints if self._record else ()
        changes = [
            {"topologyKey": constraint.topology_key, "nodeTaintsPolicy": "Honor"}
            for constraint in given
            if (constraint.when_unsatisfiable, constraint.node_taints_policy) == ("DoNotSchedule", "Ignore")
        ]
        if changes and self._record:
            yield Edit("nodeTaintsPolicy: Honor in its spread", _spread_patch(self._record, changes))

    def _budget(self) -> Iterator[Edit]:
        covering = self._cluster.budgets.covering(self._pod) if self._pod else []
        record, text = self._record, "a budget with maxUnavailable: 1"
        if len(covering) == 1:
            budget = covering[0].record.obj
            if str(budget.spec.max_unavailable) != "1":
                dropped = {} if budget.spec.min_available is None else {"minAvailable": None}
                yield Edit(text, _patch(budget, {"maxUnavailable": 1, **dropped}))
        elif not covering and record is not None:
            name = record.name
            while self._cluster.store.get(PodDisruptionBudget, record.namespace, name):
                name += f"-{record.kind.lower()}"
            tree = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
            spec = {"maxUnavailable": 1, "selector": _selector(record)}
            yield Edit(text, tree | {"metadata": {"name": name, "namespace": record.namespace}, "spec": spec})

    def _strategy(self, surge: int, unavailable: int) -> Edit:
        assert self._record is not None
        rolling = {"maxSurge": surge, "maxUnavailable": unavailable}
        strategy = (
            {"canary": rolling}
            if self._record.kind == "Rollout"
            else {"type": "RollingUpdate", "rollingUpdate": rolling}
        )
        return Edit(
            f"a rollout with maxSurge: {surge} and maxUnavailable: {unavailable}",
            _patch(self._record.obj, {"updateStrategy" if self._is_daemon_set else "strategy": strategy}),
        )

    def _suitable_nodes(self) -> list[Node]:
        pod, nodes = self._pod, self._cluster.nodes.values()
        return [node for node in nodes if pod and may_run_on(self._cluster, pod, node)]

    def _shortage(self, *, one_each: bool) -> Shortage | None:
        pending = [pod for pod in self._watch.pods_of(self._top) if not pod.node_name]
        if not pending or comes_with_node(pending[0]) or (one_each and wide_anti_affinity(pending[0])):
            return None
        self._pod = pod = pending[-1]
        holds = {node: count for node in self._suitable_nodes() if (count := _copies_held(pod, node))}
        if not holds:
            return None
        best = max(holds, key=holds.__getitem__)
        by_zone: dict[str | None, list[Node]] = {}
        for node in holds:
            if (node.pool, node.allocatable) == (best.pool, best.allocatable):
                by_zone.setdefault(node.zone, []).append(node)
        return Shortage(
            len(pending) / (1 if one_each else holds[best]),
            best.pool,
            sum(node.pool == best.pool and node.added <= 0 for node in self._cluster.all_nodes),
            tuple(_node_like(nodes[0]) for nodes in sorted(by_zone.values(), key=len)),
            best.hourly_cost,
        )


def _copies_held(pod: Pod, node: Node) -> int:
    """On a node that has only its daemons."""
    daemons = [other for other in node.pods if comes_with_node(other)]
    counts = [
        (node.allocatable[resource] - sum(other.requests[resource] for other in daemons)) // amount
        for resource, amount in pod.requests.items()
        if amount
    ]
    return max(0, min([*counts, node.allocatable[PODS] - len(daemons)]))


def _node_like(node: Node) -> Tree:
    taints = [taint.model_dump(exclude_defaults=True) for taint in node.taints if not taint.is_of_state]
    amounts = {resource: format_amount(resource, amount) for resource, amount in node.allocatable.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"labels": {key: value for key, value in node.labels.items() if key != HOSTNAME}},
        "spec": {"taints": taints} if taints else {},
        "status": {"allocatable": amounts},
    }


def _selector(record: Record[Any]) -> Tree:
    selector: Tree = record.obj.spec.selector.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return selector


def _spread_patch(record: Record[Any], constraints: Sequence[Tree]) -> Tree:
    obj = record.obj
    if isinstance(obj, Rollout) and (reference := obj.spec.workload_ref):
        metadata = obj.metadata.model_copy(update={"name": reference.name})
        obj = obj.model_copy(update={"api_version": "apps/v1", "kind": reference.kind, "metadata": metadata})
    return _patch(obj, {"template": {"spec": {"topologySpreadConstraints": constraints}}})


def _patch(obj: Any, spec: Tree) -> Tree:
    metadata = {"name": obj.name, "namespace": obj.namespace, "annotations": {"ksim/patch": "true"}}
    return {"apiVersion": obj.api_version, "kind": obj.kind, "metadata": metadata, "spec": spec}
