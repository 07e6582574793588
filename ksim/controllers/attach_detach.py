"""The attach/detach controller, for the volumes that can be attached to one node at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ksim.api.kubernetes.node import OUT_OF_SERVICE
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.api.phrases import in_namespace
from ksim.api.values.units import format_duration
from ksim.cluster import volumes
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod, Stuck, Subject, TopOwner
from ksim.engine.clock import Hold, rounded
from ksim.engine.workqueue import WorkQueue

_MAX_WAIT_FOR_UNMOUNT = 360.0


@dataclass(slots=True, eq=False)
class _Attachment:
    """A volume on a node that has it, or that has a pod which wants it."""

    volume: "_Volume"
    node: Node
    pods: dict[Pod, None] = field(default_factory=dict)
    mounted: bool = False
    """Whether it is among the `volumesInUse` that the kubelet last reported."""
    reported: bool = False
    """Whether its pods were told of the Multi-Attach error."""

    @property
    def scheduled_pods(self) -> list[Pod]:
        """A deleted pod counts for as long as its containers are believed to run."""
        return [pod for pod in self.pods if pod.terminating is None or pod.started is not None]

    def update_mounted(self) -> None:
        if self.node.is_up:
            self.mounted = bool(self.pods)


@dataclass(slots=True, eq=False)
class _Volume:
    """A PersistentVolume that allows no second attachment."""

    name: str
    attachments: dict[Node, _Attachment] = field(default_factory=dict)
    attached: _Attachment | None = None
    detach_requested: float | None = None
    shared: bool = False
    """A dump shows it in use on two nodes, so its driver attaches nothing."""

    def __str__(self) -> str:
        return f"PersistentVolume/{self.name}"


class AttachDetachController:
    """Keeps a pod from starting while one of its volumes is on another node. Attaching takes no time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._volumes: dict[str, _Volume] = {}
        self._by_pod: dict[Pod, list[_Attachment]] = {}
        self._bound = WorkQueue(cluster.clock, self._add_pod)
        self._stale = WorkQueue(cluster.clock, self._reconcile)
        self._by_node: dict[Node, dict[_Attachment, None]] = {}
        self._watching = False
        cluster.store.watch(PersistentVolumeClaim, self._watch)

    def _watch(self, _: object) -> None:
        if self._watching:
            return
        self._watching, on = True, self._cluster.on
        on.pod_bound.append(self._on_bound)
        on.pod_terminating.append(self._on_terminating)
        on.pod_ended.append(self._on_ended)
        on.node_health.append(self._on_node)
        on.node_changed.append(self._on_node)
        on.node_removed.append(self._on_node)
        on.stuck.append(self._stuck)
        on.notes.append(self._notes)

    # The desired state of the world

    def _on_bound(self, pod: Pod) -> None:
        if pod.template.rules.claims and pod.node is not None:
            pod.unattached = pod.started is None
            self._bound.add(pod)

    def _add_pod(self, pod: Pod) -> None:
        store, node = self._cluster.store, pod.node
        if node is None or pod.ended is not None:
            return
        attachments = self._by_pod[pod] = []
        for claim in volumes.claims_of(store, pod):
            if not volumes.is_exclusive(store, claim):
                continue
            name = claim.spec.volume_name
            volume = self._volumes.setdefault(name, _Volume(name))
            attachment = volume.attachments.setdefault(node, _Attachment(volume, node))
            attachment.pods[pod] = self._by_node.setdefault(node, {})[attachment] = None
            attachment.update_mounted()
            attachments.append(attachment)
            if pod.started is not None:
                volume.shared |= volume.attached not in (None, attachment)
                volume.attached, attachment.mounted = attachment, True
            self._stale.add(volume)
        self._start_if_attached(pod)

    def _on_terminating(self, pod: Pod) -> None:
        for attachment in self._by_pod.get(pod, ()):
            self._stale.add(attachment.volume)

    def _on_ended(self, pod: Pod) -> None:
        for attachment in self._by_pod.pop(pod, ()):
            attachment.pods.pop(pod, None)
            attachment.update_mounted()
            self._stale.add(attachment.volume)

    def _on_node(self, node: Node, _: object = None) -> None:
        for attachment in self._by_node.get(node, ()):
            attachment.update_mounted()
            self._stale.add(attachment.volume)

    # The reconciler

    def _reconcile(self, volume: _Volume) -> None:
        self._stale.cancel(volume)
        desired = [attachment for attachment in volume.attachments.values() if attachment.scheduled_pods]
        if volume.attached in desired:
            volume.detach_requested = None
        elif volume.attached is None or self._may_detach(volume.attached, awaited=bool(desired)):
            volume.attached, volume.detach_requested = next(iter(desired), None), None
        for attachment in desired:
            if attachment is volume.attached or volume.shared:
                for pod in attachment.scheduled_pods:
                    self._start_if_attached(pod)
            elif not attachment.reported:
                self._report_multi_attach_error(attachment)
        for node, attachment in list(volume.attachments.items()):
            if not attachment.pods and attachment is not volume.attached:
                del volume.attachments[node], self._by_node[node][attachment]
        if not volume.attachments:
            self._volumes.pop(volume.name, None)

    def _may_detach(self, attachment: _Attachment, *, awaited: bool) -> bool:
        """Decide for a volume that no pod of the node wants. If only time is lacking, come back then."""
        volume, node, now = attachment.volume, attachment.node, self._cluster.clock.now
        if volume.detach_requested is None:
            volume.detach_requested = now
        present = node.removed is None
        if not attachment.mounted or (present and any(taint.key == OUT_OF_SERVICE for taint in node.taints)):
            return True
        forced_at = self._forced_detach_time(volume)
        if forced_at is None or (present and node.ready == "True"):
            return False
        if now < forced_at:
            self._stale.add_at(volume, forced_at, Hold.FOREGROUND if awaited else Hold.BACKGROUND)
        return now >= forced_at

    def _forced_detach_time(self, volume: _Volume) -> float | None:
        disabled = self._cluster.scenario.spec.controllers.disable_force_detach_on_timeout
        if disabled or volume.detach_requested is None:
            return None
        return rounded(volume.detach_requested + _MAX_WAIT_FOR_UNMOUNT)

    def _awaited(self, pod: Pod) -> list[_Volume]:
        """Return those of its volumes that are not on its node."""
        return [
            attachment.volume
            for attachment in self._by_pod.get(pod, ())
            if attachment is not attachment.volume.attached and not attachment.volume.shared
        ]

    def _start_if_attached(self, pod: Pod) -> None:
        if pod.unattached and not self._awaited(pod):
            pod.unattached = False
            for watch in self._cluster.on.pod_attached:
                watch(pod)

    # Saying why

    def _report_multi_attach_error(self, attachment: _Attachment) -> None:
        attachment.reported = True
        cluster = self._cluster
        for pod in attachment.scheduled_pods:
            cluster.record(pod, "FailedAttachVolume", _multi_attach_error(attachment.volume))
        if volumes.csi_driver_of(cluster.store, attachment.volume.name) is None:
            cluster.assume(
                "A ReadWriteOnce volume has to be attached, and so is on one node at a time",
                "upstream's default, as the input has no CSIDriver for it",
                "add the CSIDriver, with `attachRequired: false` if it attaches nothing",
                attachment.scheduled_pods[0].top.label,
            )

    def _why(self, volume: _Volume) -> str:
        assert volume.attached is not None
        node, forced_at = volume.attached.node, self._forced_detach_time(volume)
        why = f"{_multi_attach_error(volume)}. It is attached to {node}"
        if node.is_up:
            return why
        if forced_at is not None:
            return f"{why}, which is lost, and will be detached by force at {format_duration(forced_at)}"
        if node.removed is not None:
            return f"{why}, which is gone"
        return f"{why}, which does not answer. The taint {OUT_OF_SERVICE} would free it"

    def _stuck(self) -> Iterator[Stuck]:
        waiting: dict[TopOwner, list[Pod]] = {}
        for pod in self._by_pod:
            if pod.terminating is None and self._awaited(pod):
                waiting.setdefault(pod.top, []).append(pod)
        for top, (first, *others) in waiting.items():
            who = f"pod {first.name} and {len(others)} more are" if others else f"pod {first.name} is"
            why = self._why(self._awaited(first)[0])
            what = f"pods of {in_namespace(top.label, top.namespace)}"
            yield Stuck(what, first.scheduled or 0.0, f"{who} in ContainerCreating: {why}")

    def _notes(self, subject: Subject) -> list[str]:
        awaited = self._awaited(subject) if isinstance(subject, Pod) and subject.terminating is None else []
        return [f"FailedAttachVolume: {self._why(volume)}." for volume in awaited]


def _multi_attach_error(volume: _Volume) -> str:
    users = [pod.name for pod in volume.attached.scheduled_pods] if volume.attached else []
    cause = (
        f"used by pod(s) {', '.join(users)}"
        if users
        else "exclusively attached to one node and can't be attached to another"
    )
    return f'Multi-Attach error for volume "{volume.name}" Volume is already {cause}'
