"""Stores the input's objects, each under its owner, and works out which of a dump's pods are up to date."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ksim.api.base import KubeObject, OwnerReference
from ksim.api.kubernetes.pod import Pod, PodSpec
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import (
    REVISION,
    DaemonSet,
    Deployment,
    ReplicaSet,
    ReplicaSetOwner,
    StatefulSet,
    Workload,
)
from ksim.bootstrap.pods import moment
from ksim.bootstrap.stand_ins import StandIns, birth, is_active
from ksim.cluster.apiserver.edits import with_spec
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record


class _Key(NamedTuple):
    kind: str
    namespace: str
    name: str


def _key_of(obj: KubeObject) -> _Key:
    return _Key(obj.kind or type(obj).__name__, obj.namespace, obj.name)


class Owners:
    """The input's objects other than pods, and the record that owns each of its pods."""

    def __init__(self, cluster: Cluster, objects: list[KubeObject], pods: list[Pod]) -> None:
        self._cluster = cluster
        self._objects = objects
        self._given = {_key_of(obj): obj for obj in objects}
        self._records: dict[_Key, Record[Any] | None] = {}
        self._stored: set[int] = set()
        self._references: dict[_Key, OwnerReference] = {}
        self._pods: dict[_Key, list[Pod]] = defaultdict(list)
        self._owner_keys: dict[int, _Key] = {}
        """By the identity of the pod."""
        keys: dict[tuple[str, int], _Key | None] = {}
        for pod in pods:
            metadata = pod.metadata
            shared = (metadata.namespace, id(metadata.owner_references))
            if shared not in keys:
                keys[shared] = self._note_reference(pod)
            if (key := keys[shared]) is not None:
                self._owner_keys[id(pod)] = key
                self._pods[key].append(pod)

    def _note_reference(self, pod: Pod) -> _Key | None:
        reference = pod.metadata.controller
        if reference is None:
            return None
        key = _Key(reference.kind, pod.namespace, reference.name)
        self._references[key] = reference
        return key

    def of(self, pod: Pod) -> Record[Any] | None:
        key = self._owner_keys.get(id(pod))
        return None if key is None else self._records.get(key)

    def store_all(self, *, stand_ins: bool) -> None:
        # A Deployment takes its ReplicaSets to be in order of age.
        replica_sets = sorted((obj for obj in self._objects if isinstance(obj, ReplicaSet)), key=birth)
        for obj in (*(obj for obj in self._objects if not isinstance(obj, ReplicaSet)), *replica_sets):
            self._store(obj)
        if stand_ins:
            self._store_stand_ins()

    def _store(self, obj: KubeObject) -> Record[Any] | None:
        """Its owner goes first. The entry that is made beforehand cuts a circle of owners."""
        key, store = _key_of(obj), self._cluster.store
        if id(obj) in self._stored:  # Kinds of two API groups may share a key.
            return self._records[key]
        self._stored.add(id(obj))
        self._records[key] = None
        owner = top = None
        if reference := obj.metadata.controller:
            parent = self._given.get(_Key(reference.kind, obj.namespace, reference.name))
            owner = self._store(parent) if parent else None
            top = None if owner else store.top_owner(obj.namespace, f"{reference.kind}/{reference.name}")
        elif isinstance(obj, ReplicaSet):
            owner = self._selecting_deployment(obj)
        if (
            isinstance(obj, ReplicaSet)
            and owner
            and _is_current(owner.obj, obj.spec.template.metadata.labels)
        ):
            # Argo adds labels and affinity to its templates, so it goes by the hash.
            digest = {"digest": owner.obj.template_digest}
            obj = with_spec(obj, template=obj.spec.template.model_copy(update=digest))
        if isinstance(obj, StatefulSet | DaemonSet):
            obj = self._with_revision(obj, [pod for pod in self._pods.get(key, ()) if is_active(pod)])
        created = moment(self._cluster, obj.metadata.creation_timestamp)
        record = self._records[key] = store.apply(obj, owner=owner, top=top, created=created)
        return record

    def _selecting_deployment(self, obj: ReplicaSet) -> Record[Deployment] | None:
        labels = obj.metadata.labels
        selecting = (
            deployment
            for deployment in self._cluster.store.all(Deployment)
            if deployment.namespace == obj.namespace and deployment.obj.spec.selector.matches(labels)
        )
        return next(selecting, None)

    def _with_revision(self, obj: Workload, pods: list[Pod]) -> Workload:
        """Label the template with the name that the real controller gave it, if its pods show one."""
        if not pods:
            return obj
        newest = _newest(obj, pods)
        revision = obj.status.update_revision if isinstance(obj, StatefulSet) else ""
        revision = revision or newest.metadata.labels.get(REVISION, "")
        if not revision or _was_edited(obj, newest):
            return obj
        return with_spec(obj, template=obj.spec.template.with_labels({REVISION: revision}))

    def _store_stand_ins(self) -> None:
        stand_ins = StandIns(self._cluster)
        revisions: dict[Record[ReplicaSetOwner], list[_Key]] = defaultdict(list)
        for key, pods in self._pods.items():
            if key in self._records:
                continue
            kind: type[ReplicaSetOwner] = (
                Rollout if Rollout.hash_label in pods[0].metadata.labels else Deployment
            )
            deployment = self._cluster.store.get(kind, key.namespace, key.name.rpartition("-")[0])
            if key.kind == "ReplicaSet" and deployment is not None:
                revisions[deployment].append(key)
            else:
                self._records[key] = stand_ins.make(self._references[key], pods)
        for deployment, keys in revisions.items():
            keys.sort(key=lambda key: min(map(birth, self._pods[key])))
            current = self._current_revision(deployment, keys)
            for key in keys:
                self._records[key] = stand_ins.revision(deployment, key.name, self._pods[key], key == current)
        stand_ins.warn()

    def _current_revision(self, deployment: Record[ReplicaSetOwner], keys: list[_Key]) -> _Key | None:
        obj = deployment.obj
        if any(child.obj.template_digest == obj.template_digest for child in deployment.children):
            return None
        if isinstance(obj, Rollout) and obj.status.current_pod_hash:
            return next((key for key in keys if _is_current(obj, self._pods[key][0].metadata.labels)), None)
        live = {key: pods for key in keys if (pods := [pod for pod in self._pods[key] if is_active(pod)])}
        if not live:
            return None
        newest = _newest(obj, [max(pods, key=birth) for pods in live.values()])
        return None if _was_edited(obj, newest) else self._owner_keys[id(newest)]

    def with_pods(self) -> Iterator[tuple[Record[Any], list[Pod]]]:
        """Yield the owners that have pods, oldest first."""
        owned = [(record, pods) for key, pods in self._pods.items() if (record := self._records.get(key))]
        yield from sorted(owned, key=lambda pair: pair[0].created)


def _is_current(owner: KubeObject, labels: Mapping[str, str]) -> bool:
    """Whether a Rollout's status says that these are the labels of its template."""
    if not isinstance(owner, Rollout) or owner.metadata.template_edited:
        return False
    return labels.get(owner.hash_label) == owner.status.current_pod_hash


def _newest(obj: Workload, pods: list[Pod]) -> Pod:
    """Return the newest pod that looks like the template, or else the newest of all."""
    spec = obj.spec.template.spec
    by_age = sorted(pods, key=birth, reverse=True)
    return next((pod for pod in by_age if _is_like(spec, pod.spec)), by_age[0])


def _was_edited(obj: Workload, pod: Pod) -> bool:
    """Whether the user changed the template after the dump, by a manifest laid over it or by `--set`."""
    if obj.metadata.template_edited:
        return True
    spec = obj.spec.template.spec
    set_anew = _has_new_requests(spec) and not _has_new_requests(pod.spec)
    return (set_anew or not obj.metadata.uid) and not _is_like(spec, pod.spec)


def _has_new_requests(spec: PodSpec) -> bool:
    return any(container.resources.first_requests is not None for container in spec.containers)


def _is_like(template: PodSpec, pod: PodSpec) -> bool:
    """Admission may have added containers and requests, and put a registry in front of an image."""
    running = {container.name: container for container in pod.containers}
    return all(
        (twin := running.get(container.name)) is not None
        and twin.image.endswith(container.image)
        and container.resources.requests.items() <= twin.resources.requests.items()
        for container in template.containers
    )
