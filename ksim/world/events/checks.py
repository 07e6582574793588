"""Mistakes in events and expectations that show only beside the cluster of time 0."""

import re
from collections.abc import Iterator

from ksim.api.base import KubeObject
from ksim.api.errors import suggest
from ksim.api.fields import FieldError
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.karpenter import NodePool
from ksim.api.kubernetes.keda import ScaledObject
from ksim.api.scenario.events import Event, NodeChoice
from ksim.api.values.units import ObjectRef
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node
from ksim.world.cloud.pools import PoolCloud
from ksim.world.events.node_verbs import meets
from ksim.world.events.object_verbs import RESTARTABLE, SCALABLE, find_targets

_MOST_REPEATS = 1e7
_A_DAY = 86_400.0
# For each kind, the kinds that make it during a run, and name it after themselves.
_MADE_BY = {
    "Pod": (*SCALABLE, "DaemonSet", "Job", "CronJob", "ScaledJob"),
    "Job": ("CronJob", "ScaledJob"),
    "ReplicaSet": ("Deployment", "Rollout"),
}
_WITH_PODS = ("Pod", *_MADE_BY["Pod"])
_TARGETS = {
    "scale": SCALABLE,
    "restart": RESTARTABLE,
    "promote": ("Rollout",),
    "unresponsive": _WITH_PODS,
    "resize": _WITH_PODS,
}


class EventChecker:
    """Refuses an event or expectation that names a node or object that can never exist."""

    def __init__(self, cluster: Cluster, cloud: PoolCloud) -> None:
        self._cluster, self._cloud, self._spec = cluster, cloud, cluster.scenario.spec
        events = self._spec.events
        self._applied = [obj for event in events for obj in event.objects]
        self._objects: list[KubeObject] = [*cluster.scenario.objects, *self._applied]
        self._objects += [obj.hpa() for obj in self._objects if isinstance(obj, ScaledObject)]
        self._relabelled = {pair for event in events for pair in event.labels.items()}
        replaces = any(event.then == "replace" or (event.do == "remove" and event.for_) for event in events)
        added_to = {event.choice.pool for event in events if event.do == "add"}
        self._growing = [
            pool.name for pool in self._spec.node_pools if replaces or pool.autoscale or pool.name in added_to
        ]
        self._node_pools = [obj for obj in self._objects if isinstance(obj, NodePool)]
        self._nodes = [*cluster.nodes.values(), *self._future_nodes()]
        self._names = {node.name for node in self._nodes if node.name}

    def _future_nodes(self) -> Iterator[Node]:
        yield from (Node.of(obj) for obj in self._applied if isinstance(obj, node_api.Node))
        for pool in self._growing:
            yield from (self._cloud.offering(pool, zone).node("") for zone in self._cloud.zones(pool))
        for given in self._node_pools:
            yield from self._cloud.instance_types.possible_nodes(given)

    def check(self, first: int = 0) -> None:
        for index, event in enumerate(self._spec.events[first:], first):
            try:
                self._check(event)
            except FieldError as error:
                raise self._cluster.scenario.error(("events", index, *error.path), str(error)) from None

    def check_expectations(self) -> None:
        # A dump's pod may be on a node that the dump lacks.
        hosts = {pod.node_name for pod in self._cluster.pods.values()}
        for index, expectation in enumerate(self._spec.expect):
            match = expectation.match
            try:
                self._check_queue(expectation.metric.column or "")
                if match.node is not None and match.node not in hosts:
                    self._check_name(match.node, "match", "node")
                if match.owner is not None and match.owner.kind == "Node" and match.owner.name not in hosts:
                    self._check_name(match.owner.name, "match", "owner")
                if (
                    match.owner is not None
                    and match.owner.kind == "Pod"
                    and not self._may_appear(match.owner)
                ):
                    self._check_target(match.owner, "match", "owner")
                self._check_zone(match.zone, "match", "zone")
            except FieldError as error:
                raise self._cluster.scenario.error(("expect", index, *error.path), str(error)) from None

    def _check_queue(self, column: str) -> None:
        queues = [entry.name for entry in self._spec.external_metrics if entry.value is None]
        if (found := re.fullmatch(r"(.+)_(backlog|delay_seconds)", column)) and found[1] not in queues:
            message = f"`externalMetrics` has no queue {found[1]!r}. {suggest(found[1], queues)}"
            raise FieldError(("metric",), message)

    def _check(self, event: Event) -> None:
        if event.every is not None and self._spec.duration is None:
            # With a `duration` the loader has counted the repeats.
            span = max(self._cluster.clock.horizon, _A_DAY)
            if event.every.at(0.999) * _MOST_REPEATS < span:
                raise FieldError(
                    ("every",), "this could repeat too often. Make it longer, or set `duration`."
                )
        if event.do in ("add", "stockout"):
            self._check_supply(event.choice)
        elif event.nodes is not None:
            self._check_nodes(event.nodes)
        if event.target is not None:
            self._check_kind(event, event.target)
            self._check_target(event.target, "target")
        for obj in event.objects if event.for_ else ():
            there = (obj.namespace, obj.name) in self._cluster.pods if obj.kind == "Pod" else False
            if there or (obj.kind == "Node" and obj.name in self._cluster.nodes):
                advice = "Apply it again in a second event instead."
                raise FieldError(("for",), f"this cannot undo a change to {obj.label}. {advice}")

    def _check_supply(self, choice: NodeChoice) -> None:
        pools = [pool.name for pool in self._spec.node_pools if choice.pool in (None, pool.name)]
        zones = {zone for pool in pools for zone in self._cloud.zones(pool) if zone}
        zones |= {node.zone for node in self._nodes if node.zone and choice.pool in (None, node.pool)}
        if choice.zone is not None and choice.zone not in zones:
            whose = "no pool has a" if choice.pool is None else f"the pool {choice.pool} has no"
            raise FieldError(
                ("nodes", "zone"), f"{whose} zone {choice.zone!r}. {suggest(choice.zone, zones)}"
            )
        if choice.labels:
            self._check_nodes(choice)

    def _check_name(self, name: str, *path: str) -> None:
        if name not in self._names and not self._may_join(name):
            raise FieldError(path, f"there is no node {name!r}. {suggest(name, self._names)}")

    def _check_zone(self, zone: str | None, *path: str) -> None:
        zones = {node.zone for node in self._nodes if node.zone}
        zones |= {value for key, value in self._relabelled if key == node_api.ZONE}
        if zone is not None and zone not in zones:
            raise FieldError(path, f"no node is in zone {zone!r}. {suggest(zone, zones)}")

    def _check_nodes(self, choice: NodeChoice) -> None:
        for name in choice.names:
            self._check_name(name, "nodes")
        self._check_zone(choice.zone, "nodes", "zone")
        lasting = {
            key: value
            for key, value in choice.labels.items()
            if (key, value) not in self._relabelled
            and not (key == node_api.HOSTNAME and self._may_join(value))
        }
        moved = (node_api.ZONE, choice.zone) in self._relabelled
        certain = choice.model_copy(update={"labels": lasting, "zone": None if moved else choice.zone})
        if not any(meets(certain, node) for node in self._nodes):
            raise FieldError(
                ("nodes",), "no node meets all of this, now or later. Correct it or leave some out."
            )

    def _may_join(self, name: str) -> bool:
        numbered = any(re.fullmatch(rf"{re.escape(pool)}-\d+", name) for pool in self._growing)
        return numbered or any(
            re.fullmatch(rf"{re.escape(pool.name)}-\w{{5}}", name) for pool in self._node_pools
        )

    @staticmethod
    def _check_kind(event: Event, target: ObjectRef) -> None:
        kinds = _TARGETS.get(event.do)
        if kinds is not None and target.kind not in kinds:
            message = f"`{event.do}` does not work on the kind {target.kind!r}. {suggest(target.kind, kinds)}"
            raise FieldError(("target",), message)
        if event.for_ is not None and event.do == "delete" and target.kind in ("Pod", "Node"):
            advice = "Use `do: remove`." if target.kind == "Node" else "Use `do: apply` in a second event."
            raise FieldError(("for",), f"this cannot bring a deleted {target.kind} back. {advice}")

    def _check_target(self, target: ObjectRef, *path: str) -> None:
        if target.kind == "Node":
            self._check_nodes(NodeChoice(names=(target.name,)))
            return
        found = find_targets(self._cluster, target)
        if len(found) > 1:
            example = f"{target.kind}/{found[0].namespace}/{target.name}"
            raise FieldError(path, f"{target} is in several namespaces. Say which, as in {example}.")
        if not found and not self._may_appear(target):
            known = {
                str(ObjectRef(obj.kind, obj.name, obj.namespace if target.namespace else None))
                for obj in self._objects
            }
            raise FieldError(path, f"there is no {target}. {suggest(str(target), known)}")

    def _may_appear(self, target: ObjectRef) -> bool:
        if target.kind == "Namespace":
            return any(
                target.name in (obj.namespace, obj.kind == "Namespace" and obj.name) for obj in self._objects
            )
        objects = [obj for obj in self._objects if target.namespace in (None, obj.namespace)]
        if any((obj.kind, obj.name) == (target.kind, target.name) for obj in objects):
            return True
        if target.kind == "PersistentVolumeClaim":
            return any(obj.kind == "StatefulSet" and f"-{obj.name}-" in target.name for obj in objects)
        makers = [obj.name for obj in objects if obj.kind in _MADE_BY.get(target.kind, ())]
        if target.kind in ("Pod", "Job"):
            makers += [stream.name for stream in self._spec.arrivals]
        traces = self._cluster.scenario.traces.values() if target.kind == "Pod" else ()
        return any(target.name.startswith(f"{name}-") for name in makers) or any(
            target.name in trace.name for trace in traces
        )
