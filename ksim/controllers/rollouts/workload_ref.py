"""A Rollout that takes its template from a Deployment."""

from collections.abc import Callable

from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import Deployment
from ksim.cluster.apiserver.edits import scaled, with_spec
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record
from ksim.controllers.revisions import Revision


class WorkloadReference:
    """Follows the Deployment that a Rollout's `workloadRef` names, if it has one."""

    def __init__(self, cluster: Cluster, rollout: Record[Rollout], wake: Callable[[], object]) -> None:
        self._cluster, self._rollout, self._wake = cluster, rollout, wake
        self._digest: str | None = None
        """Of the Deployment's template, when it last looked."""

    def _deployment(self) -> Record[Deployment] | None:
        reference = self._rollout.obj.spec.workload_ref
        if reference is None or reference.kind != "Deployment":
            return None
        return self._cluster.store.get(Deployment, self._rollout.namespace, reference.name)

    def _on_deployment(self, record: Record[Deployment]) -> None:
        if not self._rollout.deleted and record is self._deployment():
            self._wake()

    def follow_template(self) -> None:
        """The loader gave it the template of time 0."""
        if deployment := self._deployment():
            template, store = deployment.obj.spec.template, self._cluster.store
            if self._digest is None:
                store.watch(Deployment, self._on_deployment)
            if template.digest != self._digest and (self._digest or self._cluster.clock.now > 0):
                store.apply(with_spec(self._rollout.obj, template=template))
            self._digest = template.digest

    def scale_deployment(self, first: Revision) -> None:
        """The Rollout's first revision takes the Deployment's place."""
        spec, deployment = self._rollout.obj.spec, self._deployment()
        if spec.workload_ref and deployment and spec.workload_ref.scale_down != "never":
            ready = sum(pod.ready for pod in first.pods.active)
            healthy = first.available >= spec.replicas
            if healthy or (ready and spec.workload_ref.scale_down == "progressively"):
                replicas = 0 if healthy else max(spec.replicas - ready, 0)
                if replicas != deployment.obj.spec.replicas:
                    self._cluster.store.apply(scaled(deployment.obj, replicas))
