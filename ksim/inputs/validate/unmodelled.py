"""Warns of fields that would change the outcome, and that ksim does not act on."""

import re
from collections.abc import Iterator

from ksim.api.base import KubeObject
from ksim.api.notes import Notes
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import EPHEMERAL_STORAGE, MEMORY
from ksim.inputs.read import trees
from ksim.inputs.read.documents import format_path
from ksim.inputs.validate.misspellings import find_slips
from ksim.inputs.validate.unmodelled_batch import of_batch_object

_IN_TREE_DISKS = (
    "awsElasticBlockStore",
    "gcePersistentDisk",
    "azureDisk",
    "cinder",
    "vsphereVolume",
    "iscsi",
    "rbd",
)


def warn_of_slips(model: type[KubeObject], tree: Tree, label: str, notes: Notes) -> None:
    for path, advice in find_slips(model, tree):
        notes.warn(f"The field `{path[-1]}` has no effect, and {advice}", f"{label} at {format_path(path)}")


def warn_of_fields(model: type[KubeObject], tree: Tree, label: str, notes: Notes) -> None:
    if not trees.get(tree, "metadata", "uid"):
        warn_of_slips(model, tree, label, notes)
    for matter in _of_object(tree):
        notes.warn(matter, label)
    for template in trees.pod_templates(tree):
        for matter in of_pod_spec(trees.get(tree, *template, "spec")):
            notes.warn(matter, label)


def of_pod_spec(spec: object) -> Iterator[str]:
    if trees.get(spec, "resourceClaims"):
        yield "resourceClaims are not modelled, so these pods are placed as if they had none"
    if trees.get(spec, "readinessGates"):
        yield "readinessGates count as met at once; put their delay in the behaviour `startup`"
    for field in trees.CONTAINER_LISTS:
        usual = (None, trees.get(spec, "restartPolicy") or "Always", "Always" * (field == "initContainers"))
        for _, container in trees.items(spec, field):
            if trees.get(container, "restartPolicy") not in usual:
                yield "A container's own restartPolicy is dropped, as in Kubernetes 1.34"
            yield from _of_resources(trees.get(container, "resources"))
    for _, volume in trees.items(spec, "volumes"):
        for disk in _IN_TREE_DISKS:
            if trees.get(volume, disk):
                yield f"A disk given inline as {disk} ties its pod to no zone and excludes no other pod"


def _of_resources(resources: object) -> Iterator[str]:
    """kubectl itself prints 1.2Gi as 1288490188800m, so only a small amount is a slip."""
    for section in ("requests", "limits"):
        for resource in (MEMORY, EPHEMERAL_STORAGE):
            if match := re.fullmatch(r"([1-9][\d.]{0,6})m", str(trees.get(resources, section, resource))):
                yield f"`{resource}: {match[0]}` is in thousandths of a byte, and may mean {match[1]}Mi"


def _of_object(tree: Tree) -> Iterator[str]:
    yield from of_batch_object(tree)
    if tree["kind"] == "HorizontalPodAutoscaler":
        for _, metric in trees.items(tree, "spec", "metrics"):
            source = trees.get(metric, "resource") or trees.get(metric, "containerResource")
            if source and trees.get(source, "name") not in ("cpu", "memory"):
                yield "An HPA metric of a resource other than CPU and memory is not modelled"
    if tree["kind"] == "ScaledObject":
        for _, trigger in trees.items(tree, "spec", "triggers"):
            if trees.get(trigger, "useCachedMetrics"):
                yield "KEDA's `useCachedMetrics` is not modelled, so the HPA sees a metric's present value"
    if tree["kind"] == "KubeSchedulerConfiguration" and tree.get("extenders"):
        yield "Scheduler extenders are not called"
