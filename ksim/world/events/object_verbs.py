"""The events that an operator plays with kubectl on objects: apply, delete, scale, restart and promote."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ksim.api.base import KubeObject
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes import pod as pod_api
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import Workload
from ksim.api.values.units import ObjectRef
from ksim.bootstrap import apply_object, with_name
from ksim.cluster.apiserver.edits import promoted, restarted, scaled, with_spec
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.apiserver.updates import changes_spec, immutable_changes, immutable_pod_changes
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.world.cloud.pools import PoolCloud
from ksim.world.events.node_verbs import NodeVerbs
from ksim.world.events.occurrence import Occurrence
from ksim.world.events.overrides import Overrides, Undos

SCALABLE = ("Deployment", "Rollout", "StatefulSet", "ReplicaSet", "ReplicationController")
RESTARTABLE = ("Deployment", "Rollout", "StatefulSet", "DaemonSet")


def find_targets(cluster: Cluster, target: ObjectRef) -> list[Record[Any]] | list[Pod]:
    """Without a namespace it is the one in `default`, or else those in any."""
    if target.kind == "Pod":
        pod = cluster.pods.get((target.namespace or "default", target.name))
        if pod is not None or target.namespace is not None:
            return [pod] if pod else []
        return [pod for pod in cluster.pods.values() if pod.name == target.name]
    found = cluster.store.find(target.kind, target.namespace or "default", target.name)
    return found or cluster.store.find(target.kind, target.namespace, target.name)


def find_target(occurrence: Occurrence) -> Record[Any] | Pod | None:
    target = occurrence.event.target
    assert target is not None
    found = find_targets(occurrence.cluster, target)
    if len(found) != 1:
        occurrence.skip(f"{target} was in several namespaces" if found else f"there was no {target}")
        return None
    return found[0]


class ObjectVerbs:
    """The verbs that act on objects. Each `_write` method is a `Setting`."""

    def __init__(self, cluster: Cluster, cloud: PoolCloud, overrides: Overrides, nodes: NodeVerbs) -> None:
        self._cluster, self._cloud, self._overrides, self._nodes = cluster, cloud, overrides, nodes
        self._before_restart: dict[str, str] = {}
        """For the digest of a template that was restarted, the one that its manifest has."""

    def apply(self, occurrence: Occurrence) -> None:
        # Pods come last, so that admission sees what is applied with them.
        for given in sorted(occurrence.event.objects, key=lambda obj: isinstance(obj, pod_api.Pod)):
            obj = with_name(self._cluster, given)
            if fields := self._immutable_changes(obj):
                occurrence.refuse(f"{', '.join(fields)} of {obj.label} cannot be changed")
                continue
            if isinstance(obj, node_api.Node | pod_api.Pod):
                undo = (
                    self._apply_node(obj)
                    if isinstance(obj, node_api.Node)
                    else self._apply_pod(occurrence, obj)
                )
                if undo is not None and occurrence.undos is not None:
                    occurrence.undos.append(undo)
                continue
            try:
                if self._stored(obj) is None:
                    self._cluster.store.admit(obj)
            except Forbidden as refusal:
                occurrence.refuse(str(refusal))
                continue
            if obj.kind in SCALABLE and (replicas := self._replicas_after(obj)) is not None:
                self._set_replicas(obj, replicas, occurrence.undos)
            self._set_object(obj, obj, occurrence.undos)

    def _immutable_changes(self, obj: KubeObject) -> list[str]:
        if isinstance(obj, pod_api.Pod):
            pod = self._cluster.pods.get((obj.namespace, obj.name))
            return list(immutable_pod_changes(pod, obj)) if pod else []
        record = self._stored(obj)
        return list(immutable_changes(record.obj, obj)) if record and not record.stand_in else []

    def _replicas_after(self, obj: Any) -> int | None:
        """Return None if they stay. To drop what the last manifest gave is to ask for the default."""
        record = self._stored(obj)
        dropped = record is not None and record.obj.metadata.applied_replicas
        return obj.spec.replicas if obj.metadata.applied_replicas or dropped else None

    def _apply_node(self, obj: node_api.Node) -> Callable[[], object] | None:
        existed = obj.name in self._cluster.nodes
        apply_object(self._cluster, obj)
        if existed:
            return None
        node = self._cluster.nodes[obj.name]
        self._cloud.adopt(node)
        self._nodes.fail_if_not_ready(node)
        return partial(self._cloud.terminate, node)

    def _apply_pod(self, occurrence: Occurrence, obj: pod_api.Pod) -> Callable[[], object] | None:
        existed = self._cluster.pods.get((obj.namespace, obj.name))
        if existed and changes_spec(existed, obj):
            self._cluster.warn(
                "An `apply` to a pod that exists changes its labels and gates. The rest is not modelled",
                str(existed),
            )
        selector = existed and existed.owner and existed.owner.selector
        if selector and not selector.matches(obj.metadata.labels):
            self._cluster.warn(
                "A pod that loses its owner's labels is not released and replaced, as it is upstream",
                str(existed),
            )
        apply_object(self._cluster, obj)
        pod = self._cluster.pods.get((obj.namespace, obj.name))
        if pod is None:
            occurrence.refuse(f"admission forbids Pod/{obj.name}")
        return None if existed or pod is None else partial(self._cluster.delete_pod, pod, reason="Deleted")

    def delete(self, occurrence: Occurrence) -> None:
        target = occurrence.event.target
        assert target is not None
        if target.kind == "Namespace":
            self._delete_namespace(occurrence, target.name)
        elif target.kind == "Node" and target.name in self._cluster.nodes:
            self._cloud.delete_node(self._cluster.nodes[target.name])
        elif isinstance(found := find_target(occurrence), Pod):
            self._cluster.delete_pod(found, reason="Deleted")
        elif found is not None:
            self._set_object(found.obj, None, occurrence.undos)

    def _delete_namespace(self, occurrence: Occurrence, namespace: str) -> None:
        cluster = self._cluster
        records = [record for kind in KINDS.values() for record in cluster.store.all(kind.model)]
        for record in records:
            if record.namespace == namespace and record.owner is None:
                self._set_object(record.obj, None, occurrence.undos)
        for pod in [pod for pod in cluster.pods.values() if pod.namespace == namespace]:
            cluster.delete_pod(pod, reason="Deleted")

    def scale(self, occurrence: Occurrence) -> None:
        if isinstance(record := find_target(occurrence), Record):
            self._set_replicas(record.obj, occurrence.event.replicas, occurrence.undos)

    def restart(self, occurrence: Occurrence) -> None:
        if isinstance(record := find_target(occurrence), Record):
            if getattr(record.obj.spec, "paused", False):
                occurrence.refuse(f"{record} is paused")
            else:
                old, new = record.obj.template_digest, restarted(record.obj, occurrence.clock.now)
                self._before_restart[new.template_digest] = self._before_restart.get(old, old)
                self._cluster.store.apply(new)

    def promote(self, occurrence: Occurrence) -> None:
        if isinstance(record := find_target(occurrence), Record):
            self._cluster.store.apply(promoted(record.obj, full=occurrence.event.full))

    def _stored(self, like: KubeObject) -> Record[Any] | None:
        return self._cluster.store.get(type(like), like.namespace, like.name)

    def _set_replicas(self, like: KubeObject, replicas: int | None, undos: Undos | None) -> None:
        record = self._stored(like)
        setting = (self._write_replicas, type(like), like.namespace, like.name)
        self._overrides.set(setting, record.obj.spec.replicas if record else None, replicas, undos)

    def _write_replicas(self, kind: type[Any], namespace: str, name: str, replicas: int | None) -> None:
        record = self._cluster.store.get(kind, namespace, name)
        if record is not None and replicas is not None and replicas != record.obj.spec.replicas:
            self._cluster.store.apply(scaled(record.obj, replicas))

    def _set_object(self, like: KubeObject, obj: KubeObject | None, undos: Undos | None) -> None:
        record = self._stored(like)
        setting = (self._write_object, type(like), like.namespace, like.name)
        self._overrides.set(setting, record.obj if record else None, obj, undos)

    def _write_object(self, kind: type[Any], namespace: str, name: str, obj: Any) -> None:
        """Write all of an object but its replicas, which `scale` and autoscalers change on their own."""
        record = self._cluster.store.get(kind, namespace, name)
        if obj is not None:
            if record is not None and record.kind in SCALABLE:
                obj = scaled(obj, record.obj.spec.replicas)
            if record is not None and isinstance(obj, Workload):
                live = record.obj.spec.template
                same = obj.template_digest in (live.digest, self._before_restart.get(live.digest))
                if same or (isinstance(obj, Rollout) and obj.spec.workload_ref):
                    obj = with_spec(obj, template=live)
            apply_object(self._cluster, obj)
        elif record is not None:
            self._cluster.delete(record)
