from collections.abc import Iterable

import numpy as np
from pydantic import Field, JsonValue

from ksim.api.kubernetes.storage import PersistentVolume, PersistentVolumeClaim
from ksim.cluster import volumes
from ksim.cluster.cache.peers import Mask
from ksim.cluster.records import Pod, Record
from ksim.cluster.volumes import RESERVED, SELECTED_NODE
from ksim.scheduler.framework.interface import PluginArgs, Rejection, Wait
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.volume_plugin import VolumePlugin

_Choices = list[tuple[PersistentVolumeClaim, PersistentVolume, Mask]]


class VolumeBinding(VolumePlugin):
    """Keeps a pod where its volumes can be reached, and gets volumes for claims that wait for a pod."""

    class Args(PluginArgs):
        bind_timeout_seconds: int = Field(default=600, ge=0)
        shape: tuple[JsonValue, ...] = ()

    args: Args

    def __init__(self) -> None:
        self._reserved: dict[Pod, list[tuple[str, str | None]]] = {}
        """The claims that a pod has reserved, each with its volume unless that is to be provisioned."""
        self._waiting: dict[tuple[str, str], dict[Pod, None]] = {}
        self._index = volumes.VolumeIndex(self.cluster.store)
        self.cluster.store.watch(PersistentVolumeClaim, self._on_claim)
        if self.args.shape:
            self.cluster.warn("VolumeBinding's `shape` is not modelled: storage capacity adds to no score.")

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | None:
        for claim in self.claims(pod):
            if claim.status.phase == "Lost":
                volume = claim.spec.volume_name
                return (
                    f'persistentvolumeclaim "{claim.name}" bound to non-existent persistentvolume "{volume}"'
                )
            if claim.metadata.deletion_timestamp is not None:
                return f'persistentvolumeclaim "{claim.name}" is being deleted'
        if missing := self.missing_claim(pod):
            return missing
        return "pod has unbound immediate PersistentVolumeClaims" if self._immediate(pod) else None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        out_of_reach = np.zeros(len(nodes), np.bool_)
        for volume in self._bound(pod):
            out_of_reach |= ~self._reaching(volume, nodes)
        yield Rejection(out_of_reach, "node(s) didn't match PersistentVolume's node affinity", False)
        yield Rejection(
            ~self._match(pod, nodes)[0], "node(s) didn't find available persistent volumes to bind", False
        )

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        store = self.cluster.store
        if any(
            claim.status.phase == "Lost" or claim.metadata.deletion_timestamp for claim in self.claims(pod)
        ):
            return None
        for claim in self._immediate(pod):
            return f"the claim {claim.name} {volumes.why_unbound(store, claim)}"
        for claim in self.claims(pod):
            volume = volumes.volume_of(store, claim)
            if volume is not None and not volumes.reaches(volume, node.labels):
                return f"the volume of the claim {claim.name} is tied to {volume.spec.node_affinity.required}"
            selected = claim.metadata.annotations.get(SELECTED_NODE)
            if volume is None and selected not in (None, node.name):
                return f"a volume for the claim {claim.name} is being made for {selected}"
        names = " or ".join(claim.name for claim in self._unbound(pod))
        return f"no free volume suits the claim {names}, and its class can make none there" if names else None

    def reserve(self, pod: Pod, node: NodeInfo) -> None:
        store, here = self.cluster.store, Nodes.of(self.snapshot, node.record)
        matched = {claim.name: volume for claim, volume, _ in self._match(pod, here)[1]}
        self._reserved[pod] = reserved = []
        for claim in self._unbound(pod):
            if SELECTED_NODE not in claim.metadata.annotations:
                volume = matched.get(claim.name)
                reserved.append((claim.name, volume.name if volume and not volume.spec.claim_ref else None))
                store.apply(volumes.annotated(claim, {SELECTED_NODE: node.name, RESERVED: ""}))
                if volume is not None:
                    store.apply(volumes.claimed(volume, volumes.reference_to(claim)))

    def pre_bind(self, pod: Pod, node: NodeInfo) -> Wait | None:
        unbound = self._unbound(pod)
        for claim in unbound:
            self._waiting.setdefault((claim.namespace, claim.name), {})[pod] = None
            self.cluster.store.apply(volumes.annotated(claim, {RESERVED: None}))
        self._reserved.pop(pod, None)
        return Wait(self.args.bind_timeout_seconds) if unbound else None

    def unreserve(self, pod: Pod, node: NodeInfo) -> None:
        store = self.cluster.store
        for name in pod.template.rules.claims:
            self._waiting.get((pod.namespace, name), {}).pop(pod, None)
        for name, volume_name in self._reserved.pop(pod, ()):
            claim = store.get(PersistentVolumeClaim, pod.namespace, name)
            if claim is not None and RESERVED in claim.obj.metadata.annotations:
                store.apply(volumes.annotated(claim.obj, {SELECTED_NODE: None, RESERVED: None}))
                if volume := store.get(PersistentVolume, "", volume_name or ""):
                    store.apply(volumes.claimed(volume.obj, None))

    def _on_claim(self, claim: Record[PersistentVolumeClaim]) -> None:
        if claim.deleted or volumes.is_bound(claim.obj):
            for pod in self._waiting.pop((claim.namespace, claim.name), ()):
                if missing := self.missing_claim(pod):
                    self.scheduler.reject(pod, missing)
                elif not self._unbound(pod):
                    self.scheduler.allow(pod)

    def _bound(self, pod: Pod) -> list[PersistentVolume]:
        found = (
            volumes.volume_of(self.cluster.store, claim)
            for claim in self.claims(pod)
            if volumes.is_bound(claim)
        )
        return [volume for volume in found if volume]

    def _unbound(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return [claim for claim in self.claims(pod) if not volumes.is_bound(claim)]

    def _immediate(self, pod: Pod) -> list[PersistentVolumeClaim]:
        """Return the unbound claims that are not the scheduler's to bind."""
        store, unbound = self.cluster.store, self._unbound(pod)
        return [
            claim
            for claim in unbound
            if claim.spec.volume_name or not volumes.waits_for_consumer(store, claim)
        ]

    def _match(self, pod: Pod, nodes: Nodes) -> tuple[Mask, _Choices]:
        """Return where all unbound claims can be served, and where each free volume would be taken."""
        served = np.ones(len(nodes), np.bool_)
        choices: _Choices = []
        for claim in sorted(self._unbound(pod), key=volumes.size_of):
            selected, found = claim.metadata.annotations.get(SELECTED_NODE), self._index.matching(claim)
            if selected is not None and not (found and found[0].spec.claim_ref):
                names = nodes.column("name", lambda node: node.name, object)
                served &= (names == selected) & self._provisions(claim, nodes)
                continue
            matched = np.zeros(len(nodes), np.bool_)
            for volume in found:
                takes = self._reaching(volume, nodes) & ~matched
                for _, other, taken in choices:
                    takes = takes & ~taken if other is volume else takes
                if takes.any():
                    choices.append((claim, volume, takes))
                    matched |= takes
            served &= matched if selected else matched | self._provisions(claim, nodes)
        return served, choices

    def _provisions(self, claim: PersistentVolumeClaim, nodes: Nodes) -> Mask:
        kind = volumes.class_of(self.cluster.store, claim)
        key = (self, kind and (kind.provisioner, kind.allowed_topologies))
        return nodes.column(key, lambda node: volumes.can_provision(kind, node.labels), np.bool_)

    def _reaching(self, volume: PersistentVolume, nodes: Nodes) -> Mask:
        return nodes.column(
            volume.spec.node_affinity, lambda node: volumes.reaches(volume, node.labels), np.bool_
        )
