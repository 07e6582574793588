"""The PVC protection controller: a deleted claim goes once no pod on a node uses it."""

from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.cluster.volumes import is_in_use
from ksim.engine.clock import Phase, Waker


class ClaimProtectionController:
    """Removes the claims that `Cluster.delete` could only mark."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._terminating: dict[Record[PersistentVolumeClaim], None] = {}
        self._watches_pods = False
        # Before the StatefulSet controller, which then gives the next pod a new claim.
        self._waker = Waker(cluster.clock, Phase.KUBELET, self._remove_unused, self.__str__)
        cluster.store.watch(PersistentVolumeClaim, self._on_claim)

    def __str__(self) -> str:
        return "the protection of claims"

    def _on_claim(self, claim: Record[PersistentVolumeClaim]) -> None:
        if claim.deleted or claim.obj.metadata.deletion_timestamp is None:
            self._terminating.pop(claim, None)
            return
        self._terminating[claim] = None
        if not self._watches_pods:
            self._watches_pods = True
            self._cluster.on.pod_removed.append(self._on_pod_removed)

    def _on_pod_removed(self, pod: Pod) -> None:
        if self._terminating and pod.template.rules.claims:
            self._waker.wake()

    def _remove_unused(self) -> None:
        for claim in list(self._terminating):
            if not is_in_use(claim.obj, self._cluster.pods):
                self._cluster.store.remove(claim)
