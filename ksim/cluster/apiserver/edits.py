"""The edits that `kubectl` makes to a workload. Store the result with `store.apply`."""

from typing import TypeVar

from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import Workload
from ksim.api.secrecy import digest

W = TypeVar("W", bound=Workload)

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def with_spec(obj: W, **changes: object) -> W:
    return obj.model_copy(update={"spec": obj.spec.model_copy(update=changes)})


def scaled(obj: W, replicas: int) -> W:
    """As `kubectl scale`, for any workload but a DaemonSet."""
    return with_spec(obj, replicas=replicas)


def restarted(obj: W, now: float) -> W:
    """As `kubectl rollout restart`: the template gets an annotation, and so is a new revision."""
    template = obj.spec.template
    annotations = {**template.metadata.annotations, RESTARTED_AT: f"{now}s"}
    changes = {
        "metadata": template.metadata.model_copy(update={"annotations": annotations}),
        "digest": digest([template.digest, now]),
    }
    return with_spec(obj, template=template.model_copy(update=changes))


def promoted(obj: Rollout, *, full: bool) -> Rollout:
    """As `kubectl argo rollouts promote`. One that was paused by its spec is only resumed."""
    changes = {"promotions": obj.status.promotions + (full or not obj.spec.paused), "promote_full": full}
    return with_spec(obj, paused=False).model_copy(update={"status": obj.status.model_copy(update=changes)})
