"""Validates the pods of a dump quickly. They are many, but most differ only in name, node and status."""

import marshal
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter

from ksim.api.base import ObjectMeta, Timestamp
from ksim.api.kubernetes.pod import Container, Pod, PodSpec
from ksim.api.notes import Notes
from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document
from ksim.inputs.read.field_types import fields_of
from ksim.inputs.validate.unmodelled import of_pod_spec


def _names(model: type[BaseModel], *but: str) -> tuple[str, ...]:
    return tuple(name for name in fields_of(model) if name not in but)


_CONTAINER_FIELDS = _names(Container, "volumeMounts")
_SPEC_FIELDS = _names(PodSpec, "nodeName", "volumes", *trees.CONTAINER_LISTS)
_OWN_METADATA = ("name", "uid", "creationTimestamp")
_OWN_VALUES = TypeAdapter(tuple[str, str, Timestamp | None], config=ConfigDict(defer_build=True))
_SHARED_METADATA = _names(ObjectMeta, *_OWN_METADATA)
_STEPS_TO_READY = frozenset(("PodReadyToStartContainers", "Initialized"))
"""Conditions that add nothing to the containers' states."""
_MARSHAL_WITHOUT_REFERENCES = 2


def _key(tree: Any) -> bytes:
    return marshal.dumps(tree, _MARSHAL_WITHOUT_REFERENCES)


def _telling(status: Tree) -> Tree:
    conditions = [
        condition
        for condition in status.get("conditions") or ()
        if condition.get("type") not in _STEPS_TO_READY
    ]
    return status | {"conditions": conditions}


def _volumes(spec: Tree) -> list[Tree]:
    """Every pod has a token volume with a name of its own, which bears on nothing."""
    return [volume for volume in spec.get("volumes") or () if "projected" not in volume]


def _mounts(container: Tree, names: list[Any]) -> list[Tree]:
    """Only a mount of an emptyDir bears on a run."""
    return [mount for mount in container.get("volumeMounts") or () if mount.get("name") in names]


class PodValidator:
    """Alike pods get the very same spec, labels and owners, which the simulator then interns by identity."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._specs: dict[bytes, tuple[PodSpec, list[str]]] = {}
        self._parts: dict[bytes, PodSpec] = {}
        self._metadata: dict[bytes, ObjectMeta] = {}

    def validate_dumped(self, document: Document) -> Pod | None:
        """Return None for a pod that is not from a dump or is at all odd: plain validation judges it."""
        tree = document.tree
        try:
            metadata, given = tree["metadata"], tree["spec"]
            if not metadata.get("uid") or given.get("schedulingGates"):
                return None
            spec, matters = self._spec(given)
            own = {"metadata": self._meta(metadata), "spec": spec, "boundTo": given.get("nodeName")}
            pod = Pod.model_validate(tree | own | {"status": _telling(tree.get("status") or {})})
        except (ValueError, TypeError, AttributeError, KeyError):
            return None
        for matter in matters:
            self._notes.warn(matter, document.label)
        return pod

    def _spec(self, given: Tree) -> tuple[PodSpec, list[str]]:
        volumes = _volumes(given)
        scratch = [volume.get("name") for volume in volumes if "emptyDir" in volume]
        containers = [
            [
                [*map(container.get, _CONTAINER_FIELDS), scratch and _mounts(container, scratch)]
                for container in given.get(name) or ()
            ]
            for name in trees.CONTAINER_LISTS
        ]
        key = _key([containers, volumes, *map(given.get, _SPEC_FIELDS)])
        if key not in self._specs:
            self._specs[key] = self._new_spec(given, volumes, _key(containers)), list(of_pod_spec(given))
        return self._specs[key]

    def _new_spec(self, given: Tree, volumes: list[Tree], containers_key: bytes) -> PodSpec:
        """The pods of a DaemonSet or StatefulSet differ in affinity or claims, but share the costly parts."""
        tree = {name: given[name] for name in _SPEC_FIELDS if name != "tolerations" and name in given}
        tree = trees.without_nulls(tree | {"volumes": volumes})
        key = containers_key + _key(given.get("tolerations"))
        if alike := self._parts.get(key):
            parts = {"containers": alike.containers, "initContainers": alike.init_containers}
            return PodSpec.model_validate(tree | parts | {"tolerations": alike.tolerations})
        parts = trees.without_nulls(
            {name: given.get(name) for name in (*trees.CONTAINER_LISTS, "tolerations")}
        )
        spec = self._parts[key] = PodSpec.model_validate(tree | parts)
        return spec

    def _meta(self, given: Tree) -> ObjectMeta:
        key = _key([*map(given.get, _SHARED_METADATA)])
        if key not in self._metadata:
            shared = {name: given.get(name) for name in _SHARED_METADATA}
            self._metadata[key] = ObjectMeta.model_validate(trees.without_nulls(shared))
        name, uid, created = _OWN_VALUES.validate_python((*map(given.get, _OWN_METADATA),))
        update = {"name": name, "uid": uid, "creation_timestamp": created}
        return self._metadata[key].model_copy(update=update)
