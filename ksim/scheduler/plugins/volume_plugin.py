"""What the four volume plugins share."""

from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.cluster.volumes import claims_of
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Reads


class VolumePlugin(BuiltIn):
    """A plugin that reads the pod's claims."""

    reads = Reads.ANYTHING
    wakes_on = On.STORAGE | On.NODE_ADDED
    hints_on = On.NODE_CHANGED

    def applies(self, rules: Rules) -> bool:
        return bool(rules.claims)

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        if event.pod is not None:
            return bool(event.pod.template.rules.claims)
        return (
            event.node is not None and event.before is not None and event.node.labels != event.before.labels
        )

    def claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return claims_of(self.cluster.store, pod)

    def missing_claim(self, pod: Pod) -> str | None:
        for name in pod.template.rules.claims:
            if self.cluster.store.get(PersistentVolumeClaim, pod.namespace, name) is None:
                return f'persistentvolumeclaim "{name}" not found'
        return None
