"""The edits that `kubectl` makes to a workload. Store the result with `store.apply`."""

from typing import TypeVar

from ksim.api.kubernetes.workloads import Workload
from ksim.api.secrecy import digest

W = TypeVar("W", bound=Workload)

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def scaled(obj: W, replicas: int) -> W:
    """As `kubectl scale`, for any workload but a DaemonSet."""
    return obj.model_copy(update={"spec": obj.spec.model_copy(update={"replicas": replicas})})


def restarted(obj: W, now: float) -> W:
    """As `kubectl rollout restart`: the template gets an annotation, and so is a new revision."""
    template = obj.spec.template
    annotations = {**template.metadata.annotations, RESTARTED_AT: f"{now}s"}
    changes = {
        "metadata": template.metadata.model_copy(update={"annotations": annotations}),
        "digest": digest([template.digest, now]),
    }
    spec = obj.spec.model_copy(update={"template": template.model_copy(update=changes)})
    return obj.model_copy(update={"spec": spec})
