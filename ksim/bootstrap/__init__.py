"""Putting the input's objects into the cluster: all at time 0, or one as `kubectl apply` would."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from ksim.api.base import KubeObject
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes import pod as pod_api
from ksim.api.kubernetes.keda import Scalable, hpas_among
from ksim.api.kubernetes.workloads import Workload
from ksim.api.scenario.loaded import Scenario
from ksim.bootstrap.owners import Owners
from ksim.bootstrap.pods import PodLoader
from ksim.bootstrap.siblings import Siblings
from ksim.bootstrap.stand_ins import birth
from ksim.bootstrap.status import Timestamps, is_serving, observe_hpa
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Observed, TopOwner
from ksim.cluster.template import Template

K = TypeVar("K", bound=KubeObject)

_DEFAULT_EPOCH = datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def epoch_of(scenario: Scenario) -> float:
    """Return the wall clock at time 0: as given, or just after the latest moment in a dump."""
    if scenario.spec.start_time is not None:
        return scenario.spec.start_time
    moments = [obj.metadata.creation_timestamp for obj in scenario.objects]
    moments += [pod.status.start_time for pod in scenario.of(pod_api.Pod)]
    moments += [obj.status.last_active_time for obj in scenario.objects if isinstance(obj, Scalable)]
    latest = max((moment for moment in moments if moment is not None), default=None)
    return _DEFAULT_EPOCH if latest is None else latest + 1


def add_nodes(cluster: Cluster, adopt: Callable[[Node], object]) -> None:
    for obj in cluster.scenario.of(node_api.Node):
        node = Node.of(obj)
        adopt(node)
        cluster.add_node(node)


def add_objects(cluster: Cluster, *, as_given: bool = False) -> None:
    """Pods come last, so that the order of the input does not matter to admission.

    With `as_given`, nothing is made up for the owners, classes and volumes that a dump lacks.
    """
    objects = [with_name(cluster, obj) for obj in cluster.scenario.objects if type(obj) is not node_api.Node]
    pods = [obj for obj in objects if type(obj) is pod_api.Pod]
    owners = Owners(cluster, [obj for obj in objects if type(obj) is not pod_api.Pod], pods)
    owners.store_all(stand_ins=not as_given)
    timestamps = Timestamps(cluster.scenario)
    if not as_given:
        _observe(cluster, owners, timestamps)
    loader = PodLoader(cluster, as_given=as_given)
    for pod in pods:
        loader.add(pod, owners.of(pod), timestamps.faults(pod))
    loader.warn()


def _observe(cluster: Cluster, owners: Owners, timestamps: Timestamps) -> None:
    """Learn from each owner's pods what its later ones will be like."""
    siblings = Siblings(cluster)
    by_top: dict[TopOwner, list[pod_api.Pod]] = defaultdict(list)
    for owner, pods in owners.with_pods():
        siblings.learn(owner, pods, [timestamps.faults(pod) for pod in pods])
        by_top[owner.top] += pods
    siblings.install()
    for top, pods in by_top.items():
        top.observed = timestamps.observe(pods)
    for hpa in hpas_among(cluster.scenario.objects):
        reference = hpa.spec.scale_target_ref
        for target in cluster.store.find(reference.kind, hpa.namespace, reference.name):
            if isinstance(target.obj, Workload):
                running = [pod for pod in by_top.get(target.top, ()) if is_serving(pod)]
                selected = [pod for pod in running if target.obj.spec.selector.matches(pod.metadata.labels)]
                target.top.observed = target.top.observed or Observed()
                spec = max(selected, key=birth).spec if selected else target.obj.spec.template.spec
                observe_hpa(target.top.observed, hpa, spec)


def apply_object(cluster: Cluster, obj: KubeObject) -> None:
    obj = with_name(cluster, obj)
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
        PodLoader(cluster, as_given=True).add(obj, None, {})


def with_name(cluster: Cluster, obj: K) -> K:
    """Give an object that has only a `generateName` its name."""
    if obj.metadata.name or not obj.metadata.generate_name:
        return obj
    name = cluster.generate_name(obj.metadata.generate_name)
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": name})})
