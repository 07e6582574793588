"""The changes that the API server refuses in an object that exists."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from ksim.api.base import KubeObject
from ksim.api.kubernetes import pod as api
from ksim.api.kubernetes.batch import Job
from ksim.api.kubernetes.scheduling import PriorityClass
from ksim.api.kubernetes.storage import PersistentVolumeClaim, StorageClass
from ksim.api.kubernetes.workloads import DaemonSet, Deployment, ReplicaSet, StatefulSet
from ksim.cluster.records import Pod

_IMMUTABLE: dict[type, tuple[str, ...]] = {
    Deployment: ("spec.selector",),
    ReplicaSet: ("spec.selector",),
    DaemonSet: ("spec.selector",),
    StatefulSet: (
        *("spec.selector", "spec.service_name"),
        *("spec.pod_management_policy", "spec.volume_claim_templates"),
    ),
    Job: (
        *("spec.selector", "spec.completion_mode", "spec.pod_failure_policy", "spec.success_policy"),
        *("spec.backoff_limit_per_index", "spec.managed_by", "spec.template.spec.containers"),
    ),
    PriorityClass: ("value", "preemption_policy"),
    StorageClass: ("provisioner", "volume_binding_mode"),
    PersistentVolumeClaim: ("spec.storage_class_name", "spec.access_modes"),
}
_WHILE_GATED = ("node_selector", "affinity")
_IMAGES = {"__all__": {"image"}}
# A pod may change its images, gain tolerations, lose gates and get an earlier deadline.
_MUTABLE_IN_POD: dict[str, Any] = {
    **dict.fromkeys(("containers", "init_containers"), _IMAGES),
    **dict.fromkeys(("tolerations", "scheduling_gates", "active_deadline_seconds", "node_name"), True),
}


def immutable_changes(stored: KubeObject, given: KubeObject) -> Iterator[str]:
    """Yield the fields to which `given` gives another value, though they cannot change."""
    fields = _IMMUTABLE.get(type(given), ())
    if isinstance(stored, Job):
        fields += () if stored.spec.suspend else ("spec.template",)
        fields += () if stored.spec.completion_mode == "Indexed" else ("spec.completions",)
    for field in fields:
        parent, _, name = field.rpartition(".")
        new, old = (attrgetter(parent)(obj) if parent else obj for obj in (given, stored))
        if not _agrees(new, old, include={name}):
            yield ".".join(map(to_camel, field.split(".")))


def immutable_pod_changes(pod: Pod, given: api.Pod) -> Iterator[str]:
    rules, new = pod.template.rules, given.spec
    old = rules.spec
    exclude = _MUTABLE_IN_POD | dict.fromkeys(_WHILE_GATED if rules.gates else (), True)
    # What a dump's pod has beyond the manifest may have come from admission, and then an apply leaves it.
    as_written = pod.owner is None and pod.born >= 0
    for name in api.PodSpec.model_fields:
        only = {"include": {name}, "exclude": exclude}
        if not _agrees(new, old, **only) or (as_written and not _agrees(old, new, **only)):
            yield f"spec.{to_camel(name)}"
    if given.node_name not in ("", pod.node_name):
        yield "spec.nodeName"
    if any(gate.name not in rules.gates for gate in new.scheduling_gates):
        yield "spec.schedulingGates"
    if as_written and any(toleration not in new.tolerations for toleration in old.tolerations):
        yield "spec.tolerations"
    if old.active_deadline_seconds and (new.active_deadline_seconds or 0) > old.active_deadline_seconds:
        yield "spec.activeDeadlineSeconds"


def changes_spec(pod: Pod, given: api.Pod) -> bool:
    """Whether it changes more of the spec than the gates."""
    return not _agrees(given.spec, pod.template.rules.spec, exclude={"scheduling_gates", "node_name"})


def _agrees(new: BaseModel, old: BaseModel, **fields: Any) -> bool:
    """Whether all that `new` states of these fields is so in `old`."""
    return _within(
        new.model_dump(exclude_unset=True, warnings=False, **fields), old.model_dump(warnings=False, **fields)
    )


def _within(part: object, whole: object) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        stated = part.keys() - {"digest", "first_requests"}
        return all(_within(part[key], whole.get(key)) for key in stated)
    if isinstance(part, tuple | list) and isinstance(whole, tuple | list):
        return all(any(_within(item, other) for other in whole) for item in part)
    return part == whole or not (part or whole)
