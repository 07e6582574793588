"""The top owner of each object, as the results will name it."""

from collections.abc import Iterable

from ksim.api.base import KubeObject
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import Deployment

_LONGEST_CHAIN = 10


class Owners:
    """Follows the controller references of the input's objects."""

    def __init__(self, objects: Iterable[KubeObject]) -> None:
        self._objects = {
            (item.kind, item.namespace, item.name): item for item in objects if type(item) is not Pod
        }
        self._rollouts = {
            (item.namespace, item.spec.workload_ref.name): item
            for item in self._objects.values()
            if type(item) is Rollout and item.spec.workload_ref
        }

    def top(self, item: KubeObject) -> str:
        if type(item) is Deployment and not item.spec.replicas:
            # All that it does is to hold a Rollout's template.
            item = self._rollouts.get((item.namespace, item.name), item)
        kind, name = item.kind, item.name or item.metadata.generate_name
        for _ in range(_LONGEST_CHAIN):
            reference = item.metadata.controller
            if reference is None:
                break
            kind, name = reference.kind, reference.name
            parent = self._objects.get((kind, item.namespace, name))
            if parent is None:
                return self._over_missing(item, kind, name)
            item = parent
        return f"{kind}/{name}"

    def _over_missing(self, item: KubeObject, kind: str, name: str) -> str:
        """A dump may have a Deployment and its pods, but not the ReplicaSet between them."""
        deployment = name.rpartition("-")[0]
        over = "Rollout" if Rollout.hash_label in item.metadata.labels else "Deployment"
        if kind == "ReplicaSet" and (over, item.namespace, deployment) in self._objects:
            return f"{over}/{deployment}"
        return f"{kind}/{name}"
