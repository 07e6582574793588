"""The kinds that keep pods running, with the API server's defaulting and validation."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from ksim.api.base import KubeObject, Model, ObjectMeta, Text
from ksim.api.fields import FieldError
from ksim.api.kubernetes.annotations import is_read
from ksim.api.kubernetes.pod import PodTemplateSpec
from ksim.api.kubernetes.selectors import LabelSelector
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.api.secrecy import digest
from ksim.api.values.quantity import CountOrShare, IntOrPercent, parse_amount

Count = Annotated[int, Field(ge=0, lt=2**31)]
MOST_PODS = 5_000_000
"""That may be asked for at once."""
POD_TEMPLATE_HASH = "pod-template-hash"
ROLLOUTS_POD_TEMPLATE_HASH = "rollouts-pod-template-hash"
TEMPLATE_HASHES = (POD_TEMPLATE_HASH, ROLLOUTS_POD_TEMPLATE_HASH)
REVISION = "controller-revision-hash"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
MIRROR = "kubernetes.io/config.mirror"
"""The annotation of a static pod."""

# What the API server fills in. A manifest and its dump differ in these, yet are one revision.
_DEFAULTS: dict[str, object] = {
    "apiVersion": "v1",
    "defaultMode": 420,
    "dnsPolicy": "ClusterFirst",
    "failureThreshold": 3,
    "periodSeconds": 10,
    "protocol": "TCP",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
}


def _essence(tree: object) -> object:
    """Return it without defaults and empty values, and with one spelling for each quantity."""
    if isinstance(tree, list):
        return [_essence(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    kept = {
        key: _amounts(value) if key in ("requests", "limits") else _essence(value)
        for key, value in tree.items()
        if not _is_default(tree, key, value)
    }
    return {key: value for key, value in kept.items() if value not in ({}, [], "", None)}


def _is_default(tree: dict[str, object], key: str, value: object) -> bool:
    if key == "imagePullPolicy":
        name = str(tree.get("image")).rpartition("/")[2]
        return value == ("Always" if ":" not in name or name.endswith(":latest") else "IfNotPresent")
    if key == "serviceAccount":
        return "serviceAccountName" in tree
    # For an init container, Always is no default: it makes a sidecar.
    return _DEFAULTS.get(key) == value and not (key == "restartPolicy" and "name" in tree)


def _amounts(given: object) -> object:
    try:
        return (
            {key: parse_amount(key, value) for key, value in given.items()}
            if isinstance(given, dict)
            else given
        )
    except ValueError:
        return given


def ordinal_of(stateful_set: str, pod: str) -> int | None:
    """Return the number in a pod's name, if the name is one that this StatefulSet gives."""
    prefix, _, number = pod.rpartition("-")
    return int(number) if prefix == stateful_set and number.isdecimal() and len(number) < 11 else None


class PodTemplate(PodTemplateSpec):
    digest: str = ""
    """Of the whole template as written, also of fields that ksim ignores: a change of any is a rollout.

    It would confirm a guessed password, so nothing that is saved or shown may be made from it.
    """
    redacted: int | None = None
    """In a saved input: which template this was. It stands for all the fields that ksim ignores."""

    @model_validator(mode="wrap")
    @classmethod
    def _add_digest(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        template = validate(given)
        if not isinstance(given, dict):
            return template
        labels = {key: value for key, value in template.metadata.labels.items() if key not in TEMPLATE_HASHES}
        annotations, spec = dict(template.metadata.annotations), given.get("spec")
        if template.redacted is not None:
            annotations = {key: value for key, value in annotations.items() if is_read(key)}
            spec = template.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, warnings=False)
        parts = [labels, annotations, _essence(spec), template.redacted]
        return template.model_copy(update={"digest": digest(parts)})

    def with_labels(self, labels: Mapping[str, str]) -> Self:
        """Add the labels that a controller adds, which do not make another revision."""
        metadata = self.metadata.model_copy(update={"labels": {**self.metadata.labels, **labels}})
        return self.model_copy(update={"metadata": metadata})


class WorkloadSpec(Model):
    selector: LabelSelector
    template: PodTemplate
    min_ready_seconds: Count = 0

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if not (self.selector.match_labels or self.selector.match_expressions):
            raise FieldError(("selector",), "an empty selector would take every pod. Give `matchLabels`.")
        if not self.selector.matches(self.template.metadata.labels):
            message = "these do not match `selector`. Give the template the labels that it selects."
            raise FieldError(("template", "metadata", "labels"), message)
        if self.template.spec.restart_policy != "Always":
            message = "only Always is allowed here. For work that ends, write a Job."
            raise FieldError(("template", "spec", "restartPolicy"), message)
        if self.template.spec.active_deadline_seconds is not None:
            message = "this is not allowed here. For work that ends, write a Job."
            raise FieldError(("template", "spec", "activeDeadlineSeconds"), message)
        return self


class Workload(KubeObject):
    spec: WorkloadSpec

    @property
    def template_digest(self) -> str:
        return self.spec.template.digest


class ReplicatedSpec(WorkloadSpec):
    replicas: Count = 1


class ReplicaSet(Workload):
    spec: ReplicatedSpec


class ReplicationControllerSpec(ReplicatedSpec):
    @model_validator(mode="before")
    @classmethod
    def _widen_selector(cls, given: object) -> object:
        """Its selector is a plain map, which defaults to the template's labels."""
        if not isinstance(given, dict):
            return given
        match given:
            case {"selector": {"matchLabels": dict()}}:
                return given
            case {"selector": dict(labels)} if labels:
                return {**given, "selector": {"matchLabels": labels}}
            case {"template": {"metadata": {"labels": labels}}}:
                return {**given, "selector": {"matchLabels": labels}}
        return given


class ReplicationController(Workload):
    spec: ReplicationControllerSpec


class RollingUpdate(Model):
    max_surge: IntOrPercent = CountOrShare(25, percent=True)
    max_unavailable: IntOrPercent = CountOrShare(25, percent=True)

    def fenceposts(self, replicas: int) -> tuple[int, int]:
        """Return how many pods may be added, and how many may be unavailable."""
        surge = self.max_surge.of(replicas, round_up=True)
        unavailable = self.max_unavailable.of(replicas, round_up=False)
        return surge, min(unavailable if unavailable or surge else 1, replicas)

    @model_validator(mode="after")
    def _check_progress(self) -> Self:
        if not (self.max_surge.value or self.max_unavailable.value):
            raise ValueError("`maxSurge` and `maxUnavailable` are both 0, so nothing could roll. Raise one.")
        if self.max_unavailable.percent and self.max_unavailable.value > 100:
            raise FieldError(("maxUnavailable",), "this is more than all. Write at most 100%.")
        return self


class DeploymentStrategy(Model):
    type: Literal["RollingUpdate", "Recreate"] = "RollingUpdate"
    rolling_update: RollingUpdate = Field(default_factory=RollingUpdate)

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.type == "Recreate" and "rolling_update" in self.model_fields_set:
            raise FieldError(("rollingUpdate",), "this is not allowed with `type: Recreate`. Remove it.")
        return self


class ReplicaSetOwnerSpec(ReplicatedSpec):
    paused: bool = False
    progress_deadline_seconds: Count = 600
    revision_history_limit: Count = 10


class ReplicaSetOwner(Workload):
    """A Deployment or a Rollout. It has a ReplicaSet for each of its templates."""

    hash_label: ClassVar[str] = POD_TEMPLATE_HASH

    spec: ReplicaSetOwnerSpec

    def replica_set(self, suffix: str, replicas: int, template: PodTemplate | None = None) -> ReplicaSet:
        """Return the ReplicaSet for its template, or for an older one."""
        label, given = {self.hash_label: suffix}, self.spec.selector
        template = (template or self.spec.template).with_labels(label)
        spec = ReplicatedSpec.model_construct(
            selector=LabelSelector(
                match_labels={**given.match_labels, **label}, match_expressions=given.match_expressions
            ),
            template=template,
            min_ready_seconds=self.spec.min_ready_seconds,
            replicas=replicas,
        )
        name, labels = f"{self.name}-{suffix}", template.metadata.labels
        metadata = ObjectMeta(name=name, namespace=self.namespace, labels=labels)
        return ReplicaSet.model_construct(kind="ReplicaSet", metadata=metadata, spec=spec)


class DeploymentSpec(ReplicaSetOwnerSpec):
    strategy: DeploymentStrategy = Field(default_factory=DeploymentStrategy)


class Deployment(ReplicaSetOwner):
    spec: DeploymentSpec


class StatefulSetRollingUpdate(Model):
    partition: Count = 0


class StatefulSetStrategy(Model):
    type: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: StatefulSetRollingUpdate = Field(default_factory=StatefulSetRollingUpdate)


class Ordinals(Model):
    start: Count = 0


class ClaimRetentionPolicy(Model):
    when_deleted: Literal["Retain", "Delete"] = "Retain"
    when_scaled: Literal["Retain", "Delete"] = "Retain"


class StatefulSetSpec(ReplicatedSpec):
    service_name: Text = ""
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    update_strategy: StatefulSetStrategy = Field(default_factory=StatefulSetStrategy)
    ordinals: Ordinals = Field(default_factory=Ordinals)
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    persistent_volume_claim_retention_policy: ClaimRetentionPolicy = Field(
        default_factory=ClaimRetentionPolicy
    )


class StatefulSetStatus(Model):
    current_revision: Text = ""
    update_revision: Text = ""


class StatefulSet(Workload):
    spec: StatefulSetSpec
    status: StatefulSetStatus = Field(default_factory=StatefulSetStatus)


class DaemonSetRollingUpdate(RollingUpdate):
    max_surge: IntOrPercent = CountOrShare(0)
    max_unavailable: IntOrPercent = CountOrShare(1)

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.max_surge.value and self.max_unavailable.value:
            raise FieldError(("maxSurge",), "a DaemonSet can surge only with `maxUnavailable: 0`. Add that.")
        return self


class DaemonSetStrategy(Model):
    type: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: DaemonSetRollingUpdate = Field(default_factory=DaemonSetRollingUpdate)


class DaemonSetSpec(WorkloadSpec):
    update_strategy: DaemonSetStrategy = Field(default_factory=DaemonSetStrategy)


class DaemonSet(Workload):
    spec: DaemonSetSpec


class StandIn(KubeObject):
    """Made up for an owner of a dump's pods that ksim has no controller for. It has that owner's `kind`."""
