"""Makes up the owners that a dump lacks, from their pods, so that an evicted pod is replaced."""

from collections.abc import Mapping
from typing import Any

from ksim.api.base import KubeObject, ObjectMeta, OwnerReference
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.batch import COMPLETION_INDEX, Job, JobCondition, JobSpec, JobStatus
from ksim.api.kubernetes.placement import Affinity, NodeAffinity
from ksim.api.kubernetes.pod import Pod, PodSpec
from ksim.api.kubernetes.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
)
from ksim.api.kubernetes.storage import PersistentVolumeClaim, PersistentVolumeClaimSpec
from ksim.api.kubernetes.workloads import (
    POD_INDEX,
    POD_NAME,
    REVISION,
    DaemonSet,
    DaemonSetSpec,
    DaemonSetStrategy,
    Ordinals,
    PodTemplate,
    ReplicaSet,
    ReplicaSetOwner,
    ReplicatedSpec,
    ReplicationController,
    ReplicationControllerSpec,
    StandIn,
    StatefulSet,
    StatefulSetSpec,
    StatefulSetStrategy,
    ordinal_of,
)
from ksim.api.phrases import some_of
from ksim.bootstrap.pods import make_up_class, moment
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import daemon_fit, daemon_template, pinned_node
from ksim.cluster.records import FAILED, SUCCEEDED, Node, Record

_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_OWN_LABELS = (POD_NAME, POD_INDEX, COMPLETION_INDEX, REVISION, "pod-template-generation")
_WIDEST_GAP = 1000


def birth(obj: KubeObject) -> float:
    return obj.metadata.creation_timestamp or 0.0


def is_active(pod: Pod) -> bool:
    return pod.status.phase not in (SUCCEEDED, FAILED) and pod.metadata.deletion_timestamp is None


class StandIns:
    """Makes up the owners that a dump's pods name and the input lacks."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._guessed: dict[str, None] = {}

    def make(self, reference: OwnerReference, pods: list[Pod]) -> Record[Any]:
        kind, name, store = reference.kind, reference.name, self._cluster.store
        metadata = ObjectMeta(name=name, namespace=pods[0].namespace)
        built_in = reference.api_version.rpartition("/")[0] in _BUILT_IN_GROUPS
        obj = self._built_in(kind, metadata, pods) if built_in else None
        if obj is None:
            # Stand-ins of all kinds share one space of names.
            if store.get(StandIn, metadata.namespace, name):
                metadata = metadata.model_copy(update={"name": f"{name}-{kind.lower()}"})
            obj = StandIn(kind=kind, metadata=metadata)
        top = store.top_owner(metadata.namespace, f"{kind}/{name}")
        return store.apply(obj, top=top, created=self._created(pods), stand_in=True)

    def revision(
        self, owner: Record[ReplicaSetOwner], name: str, pods: list[Pod], current: bool
    ) -> Record[Any]:
        """Make up a ReplicaSet of a Deployment or Rollout. The current one has its owner's template."""
        template = None if current else self._template(pods)
        obj = owner.obj.replica_set(name.rpartition("-")[2], sum(map(is_active, pods)), template)
        return self._cluster.store.apply(obj, owner=owner, created=self._created(pods), stand_in=True)

    def warn(self) -> None:
        if self._guessed:
            self._cluster.warn(
                f"The dump lacks {some_of(self._guessed)}, whose pods are on some nodes only, so which "
                "new nodes get one is a guess from the nodes' labels. Add `daemonsets` to the dump."
            )

    def _created(self, pods: list[Pod]) -> float:
        return moment(self._cluster, min(map(birth, pods)) or None)

    def _built_in(self, kind: str, metadata: ObjectMeta, pods: list[Pod]) -> KubeObject | None:
        if kind not in ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"):
            return None
        template, count = self._template(pods), sum(map(is_active, pods))
        common: dict[str, Any] = {"template": template, "selector": _selector(template, pods)}
        if kind == "ReplicaSet":
            spec = ReplicatedSpec.model_construct(replicas=count, **common)
            return ReplicaSet.model_construct(kind=kind, metadata=metadata, spec=spec)
        if kind == "ReplicationController":
            spec = ReplicationControllerSpec.model_construct(replicas=count, **common)
            return ReplicationController.model_construct(kind=kind, metadata=metadata, spec=spec)
        if kind == "StatefulSet":
            return self._stateful_set(metadata, pods, template)
        if kind == "DaemonSet":
            return self._daemon_set(metadata, pods, template)
        job = JobSpec.model_construct(parallelism=count, completions=count, manual_selector=True, **common)
        status = JobStatus(conditions=() if count else (JobCondition(type="Complete", status="True"),))
        return Job.model_construct(kind=kind, metadata=metadata, spec=job, status=status)

    def _template(self, pods: list[Pod]) -> PodTemplate:
        """Take the newest pod, less what was settled for it alone."""
        pod = _model(pods)
        labels = {key: value for key, value in pod.metadata.labels.items() if key not in _OWN_LABELS}
        name = pod.spec.priority_class_name
        if pod.spec.priority and not name:
            name = f"priority-{pod.spec.priority}"
            make_up_class(self._cluster, name, pod.spec)
        changes = {"node_name": "", "priority": None, "preemption_policy": None, "priority_class_name": name}
        return PodTemplate.model_construct(
            metadata=ObjectMeta.model_construct(labels=labels, annotations=pod.metadata.annotations),
            spec=pod.spec.model_copy(update=changes),
            digest=f"of {pod.name}",
        )

    def _stateful_set(
        self, metadata: ObjectMeta, pods: list[Pod], template: PodTemplate
    ) -> StatefulSet | None:
        ordinals = [number for pod in pods if (number := ordinal_of(metadata.name, pod.name)) is not None]
        if len(ordinals) < len(pods) or max(ordinals) - min(ordinals) > len(pods) + _WIDEST_GAP:
            return None
        suffix, claims, shared = f"-{_model(pods).name}", [], []
        for volume in template.spec.volumes:
            source = volume.persistent_volume_claim
            if source is None or not source.claim_name.endswith(suffix):
                shared.append(volume)
                continue
            known = self._cluster.store.get(PersistentVolumeClaim, metadata.namespace, source.claim_name)
            spec = (
                known.obj.spec.model_copy(update={"volume_name": ""})
                if known
                else PersistentVolumeClaimSpec()
            )
            name = source.claim_name.removesuffix(suffix)
            claims.append(PersistentVolumeClaim(metadata=ObjectMeta(name=name), spec=spec))
        made_up = StatefulSetSpec.model_construct(
            selector=_selector(template, pods),
            template=_with_spec(_of_revision(template, pods), volumes=tuple(shared)),
            replicas=max(ordinals) - min(ordinals) + 1,
            ordinals=Ordinals(start=min(ordinals)),
            pod_management_policy="Parallel",
            update_strategy=StatefulSetStrategy(type="OnDelete") if _mixed(pods) else StatefulSetStrategy(),
            volume_claim_templates=tuple(claims),
        )
        return StatefulSet.model_construct(kind="StatefulSet", metadata=metadata, spec=made_up)

    def _daemon_set(self, metadata: ObjectMeta, pods: list[Pod], template: PodTemplate) -> DaemonSet:
        """A daemon pod's node affinity names its own node, in place of whatever the DaemonSet asked for."""

        def made_up(required: NodeSelector | None) -> DaemonSet:
            affinity = template.spec.affinity or Affinity()
            preferred = affinity.node_affinity.preferred if affinity.node_affinity else ()
            nodes = NodeAffinity(required=required, preferred=preferred)
            affinity = affinity.model_copy(update={"node_affinity": nodes})
            spec = DaemonSetSpec.model_construct(
                selector=_selector(template, pods),
                template=_with_spec(_of_revision(template, pods), affinity=affinity),
                update_strategy=DaemonSetStrategy(type="OnDelete") if _mixed(pods) else DaemonSetStrategy(),
            )
            return DaemonSet.model_construct(kind="DaemonSet", metadata=metadata, spec=spec)

        everywhere, nodes = made_up(None), self._cluster.nodes
        rules = daemon_template(everywhere).rules
        served = {pod.node_name or pinned_node(_node_affinity(pod.spec)) for pod in pods}
        dumped = [nodes[obj.name] for obj in self._cluster.scenario.of(node_api.Node) if obj.name in nodes]
        skipped = [node for node in dumped if node.name not in served and daemon_fit(rules, node)[0]]
        if not skipped:
            return everywhere
        self._guessed[f"DaemonSet/{metadata.name}"] = None
        term = _telling_apart([node for node in dumped if node.name in served], skipped)
        return made_up(NodeSelector(node_selector_terms=(term,)))


def _model(pods: list[Pod]) -> Pod:
    return max(pods, key=lambda pod: (is_active(pod), birth(pod)))


def _node_affinity(spec: PodSpec) -> NodeAffinity | None:
    return spec.affinity.node_affinity if spec.affinity else None


def _mixed(pods: list[Pod]) -> bool:
    """With no owner to go by, pods of several revisions are left as they are."""
    return len({pod.metadata.labels.get(REVISION) for pod in pods}) > 1


def _of_revision(template: PodTemplate, pods: list[Pod]) -> PodTemplate:
    revision = _model(pods).metadata.labels.get(REVISION)
    return template if revision is None else template.with_labels({REVISION: revision})


def _with_spec(template: PodTemplate, **changes: object) -> PodTemplate:
    return template.model_copy(update={"spec": template.spec.model_copy(update=changes)})


def _shared(labels: Mapping[str, str], others: list[Mapping[str, str]]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if all(other.get(key) == value for other in others)}


def _selector(template: PodTemplate, pods: list[Pod]) -> LabelSelector:
    return LabelSelector(
        match_labels=_shared(template.metadata.labels, [pod.metadata.labels for pod in pods])
    )


def _telling_apart(served: list[Node], skipped: list[Node]) -> NodeSelectorTerm:
    """Select by a label that only the served nodes have, or else leave the others out by name."""
    shared = _shared(served[0].labels, [node.labels for node in served]) if served else {}
    for key, value in shared.items():
        if key != node_api.HOSTNAME and all(node.labels.get(key) != value for node in skipped):
            return NodeSelectorTerm(
                match_expressions=(NodeSelectorRequirement(key=key, operator="In", values=(value,)),)
            )
    names = NodeSelectorRequirement(
        key="metadata.name", operator="NotIn", values=tuple(node.name for node in skipped)
    )
    return NodeSelectorTerm.model_construct(match_fields=(names,))
