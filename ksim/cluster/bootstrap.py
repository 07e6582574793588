"""Putting the input's objects into the cluster: all at time 0, or one as `kubectl apply` would."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ksim.api import node as node_api
from ksim.api import pod as pod_api
from ksim.api.base import KubeObject, OwnerReference
from ksim.api.loaded import Scenario
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import FAILED, RUNNING, SUCCEEDED, Node, Pod, Record
from ksim.cluster.template import Template

_DEFAULT_EPOCH = datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def epoch_of(scenario: Scenario) -> float:
    """Return the wall clock at time 0: as given, or just after the latest moment in a dump."""
    if scenario.spec.start_time is not None:
        return scenario.spec.start_time
    moments = [obj.metadata.creation_timestamp for obj in scenario.objects]
    moments += [pod.status.start_time for pod in scenario.of(pod_api.Pod)]
    latest = max((moment for moment in moments if moment is not None), default=None)
    return _DEFAULT_EPOCH if latest is None else latest + 1


def add_nodes(cluster: Cluster, adopt: Callable[[Node], object]) -> None:
    for obj in cluster.scenario.of(node_api.Node):
        node = Node.of(obj)
        adopt(node)
        cluster.add_node(node)


def add_objects(cluster: Cluster) -> None:
    """Pods come last, so that the order of the input does not matter to admission."""
    records = [
        cluster.store.apply(_named(cluster, obj), created=_moment(cluster, obj.metadata.creation_timestamp))
        for obj in cluster.scenario.objects
        if not isinstance(obj, pod_api.Pod | node_api.Node)
    ]
    owners = {(record.kind, record.namespace, record.name): record for record in records}

    def owner_of(obj: KubeObject) -> Record[Any] | None:
        reference: OwnerReference | None = obj.metadata.controller
        return reference and owners.get((reference.kind, obj.namespace, reference.name))

    for record in records:
        if owner := owner_of(record.obj):
            record.owner, record.top = owner, owner.top
            owner.children[record] = None
    for obj in cluster.scenario.of(pod_api.Pod):
        _add_pod(cluster, _named(cluster, obj), owner_of(obj))


def apply_object(cluster: Cluster, obj: KubeObject) -> None:
    obj = _named(cluster, obj)
    if isinstance(obj, node_api.Node):
        given = Node.of(obj)
        if node := cluster.nodes.get(obj.name):
            cluster.update_node(
                node,
                labels={**node.labels, **given.labels},
                taints=given.taints,
                unschedulable=given.unschedulable,
                allocatable=given.allocatable or None,
            )
        else:
            cluster.add_node(given)
    elif not isinstance(obj, pod_api.Pod):
        cluster.store.apply(obj)
    elif pod := cluster.pods.get((obj.namespace, obj.name)):
        gates = tuple(gate.name for gate in obj.spec.scheduling_gates)
        rules = replace(pod.template.rules, labels=obj.metadata.labels, gates=gates)
        cluster.update_pod(pod, Template(rules, pod.template.size))
    else:
        _add_pod(cluster, obj, None)


def _named(cluster: Cluster, obj: Any) -> Any:
    if obj.name or not obj.metadata.generate_name:
        return obj
    name = cluster.generate_name(obj.metadata.generate_name)
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": name})})


def _moment(cluster: Cluster, timestamp: float | None) -> float:
    return cluster.clock.now if timestamp is None else min(timestamp - cluster.epoch, cluster.clock.now)


def _add_pod(cluster: Cluster, obj: pod_api.Pod, owner: Record[Any] | None) -> None:
    template = Template.of(obj.namespace, obj.metadata, obj.spec)
    top = owner.top if owner else cluster.store.top_owner(obj.namespace, f"Pod/{obj.name}")
    try:
        admission = cluster.admission
        template = admission.as_stored(template) if obj.metadata.uid else admission.admit(template, obj.name)
    except Forbidden as refusal:
        cluster.record(obj, "FailedCreate", str(refusal))
        cluster.warn(f"{cluster.scenario.locate(obj)}: the API server refuses this pod: {refusal}")
        return
    pod = cluster.new_pod(template, obj.name, top, owner)
    _restore_status(cluster, pod, obj)
    cluster.add_pod(pod, obj.spec.node_name)


def _restore_status(cluster: Cluster, pod: Pod, obj: pod_api.Pod) -> None:
    status, now = obj.status, cluster.clock.now
    pod.born = _moment(cluster, obj.metadata.creation_timestamp)
    if status.start_time is not None:
        pod.start_time = _moment(cluster, status.start_time)
    if obj.metadata.deletion_timestamp is not None:
        pod.terminating, pod.grace = now, obj.metadata.deletion_grace_period_seconds or 0
    if disruption := status.condition("DisruptionTarget"):
        pod.disruption = disruption.reason
    if status.nominated_node_name and not obj.spec.node_name:
        pod.nominated = cluster.nodes.get(status.nominated_node_name)
    if status.phase in (SUCCEEDED, FAILED):
        pod.phase, pod.reason, pod.ended = status.phase, status.reason or None, now
    elif status.phase == RUNNING and obj.spec.node_name:
        pod.phase, pod.started = RUNNING, now
        pod.restarts = sum(container.restart_count for container in status.container_statuses)
        if ready := status.condition("Ready"):
            pod.ready, pod.first_ready = True, now
            pod.ready_changed = _moment(cluster, ready.last_transition_time)
