"""Pods with no owner join the first workload that selects them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ksim.cluster.cache.selector_index import SelectorIndex
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.engine.clock import Phase, Waker

Accepts = Callable[[Pod], bool]


class Adoption:
    """Does for all workloads what upstream's `ClaimPods` does in the sync of each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._adopters: dict[Record[Any], Accepts | None] = {}
        self._index = SelectorIndex[Record[Any]]()
        self._orphans: list[Pod] = []
        self._look_at_all = False
        # Before the controllers, which would otherwise create the pods that they are about to adopt.
        self._waker = Waker(cluster.clock, Phase.KUBELET, self._adopt, partial(str, "the adoption of pods"))

    def offer(self, record: Record[Any], accepts: Accepts | None = None) -> None:
        """Let it adopt the pods that match its selector and that it accepts, now and later."""
        if record.stand_in:
            return
        if not self._adopters:
            self._cluster.on.pod_created.append(self._on_created)
        self._adopters[record] = accepts
        self._index.put(record, record.namespace, record.selector)
        self._look_at_all = True
        self._waker.wake()

    def _on_created(self, pod: Pod) -> None:
        if pod.owner is None and not self._look_at_all and self._adopter(pod) is not None:
            self._orphans.append(pod)
            self._waker.wake()

    def _adopt(self) -> None:
        pods = list(self._cluster.pods.values()) if self._look_at_all else self._orphans
        self._orphans, self._look_at_all = [], False
        for pod in pods:
            if pod.owner is None and pod.active and (record := self._adopter(pod)) is not None:
                self._cluster.set_owner(pod, record)
                if record.on_pod is not None:
                    record.on_pod(pod)

    def _adopter(self, pod: Pod) -> Record[Any] | None:
        rules = pod.template.rules
        for record in self._index.selecting(rules.namespace, rules.labels):
            accepts = self._adopters[record]
            if not record.deleted and (accepts is None or accepts(pod)):
                return record
        return None
