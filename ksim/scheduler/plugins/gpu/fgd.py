"""Fragmentation gradient descent."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ksim.api.base import StrictModel
from ksim.api.kubernetes.selectors import Requirement, Selector
from ksim.api.scenario.pools import GPU_MODEL
from ksim.api.values.quantity import CPU, Millicores
from ksim.api.values.units import Share
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.fragmentation import COVERAGE, Census, PodKind, TypicalPods
from ksim.cluster.gpus import WHOLE, Need
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import node_rules
from ksim.engine.transient import Cache
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, PluginArgs, Scores
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.plugins.gpu.devices import device_table
from ksim.scheduler.plugins.gpu.score import GpuScore

_SHAPES_KEPT = 1024


class TypicalPod(StrictModel):
    """A kind of pod by which fragmentation is measured."""

    cpu: Millicores = 0
    gpus: float = Field(default=0, ge=0, le=2**20, description="A whole number, or a part of one.")
    models: tuple[str, ...] = ()
    count: int = Field(default=1, ge=1, lt=2**31)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError("write a whole number of `gpus`, or a part of one such as 0.5.")
        return self

    def kind(self) -> PodKind:
        where = Selector([Requirement(GPU_MODEL, "In", self.models)] if self.models else [])
        milli = round(min(self.gpus, 1) * WHOLE)
        return PodKind(self.cpu, milli, max(int(self.gpus), int(milli > 0)), node_rules(where, None, ()))


class FGD(GpuScore):
    """The node and device on which the pod adds the least fragmentation."""

    class Args(PluginArgs):
        typical_pods: tuple[TypicalPod, ...] = ()
        """Without it they are the pods created so far, counted again whenever their number has doubled."""
        coverage: Share = Field(default=COVERAGE, gt=0, le=1)

    args: Args

    def __init__(self) -> None:
        super().__init__()
        counts = Counter[PodKind]()
        for pod in self.args.typical_pods:
            counts[pod.kind()] += pod.count
        self._typical = TypicalPods(counts, self.args.coverage)
        self._census, self._counted = Census(), 0
        self._known = Cache[tuple[int, Need], Ints]()
        """By the pod's shape: each row's score, and the load version at which it was worked out."""
        if not counts:
            self.cluster.on.pod_created.append(self._on_created)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        assert nodes.rows is not None
        versions, shape = self.snapshot.load_versions, (pod.requests[CPU], Need.of(pod.template.size))
        known = self._known.get(shape)
        if known is None or known.shape[1] != len(versions):
            if len(self._known) >= _SHAPES_KEPT:
                self._known.clear()
            known = self._known[shape] = np.full((2, len(versions)), -1, np.int64)
        scores, seen = known
        rows = nodes.rows[seen[nodes.rows] != versions[nodes.rows]]
        if len(rows):
            stale = Nodes(self.snapshot, rows)
            options = self._options(pod, device_table(stale), stale.free[CPU], self._accepting(rows))
            scores[rows], seen[rows] = options.max(axis=1), versions[rows]
        current: Scores = scores[nodes.rows]
        return current

    def device_for(self, pod: Pod, node: Node, free: Sequence[int]) -> int:
        rows = np.array([node.row])
        # The pod holds its CPU already.
        cpu = Nodes(self.snapshot, rows).free[CPU] + pod.requests[CPU]
        return int(self._options(pod, np.array([free]), cpu, self._accepting(rows)).argmax())

    def _options(self, pod: Pod, devices: Ints, cpu: Ints, accepting: Mask) -> Ints:
        """Return a score for each node and each way to place the pod there, or -1 where there is no room."""
        need, typical = Need.of(pod.template.size), self._typical
        roomy = devices >= need.milli
        if 0 < need.milli < WHOLE:
            # Of neighbours with the same room, the first stands for both.
            roomy[:, 1:] &= devices[:, 1:] != devices[:, :-1]
            lines, ways = roomy.nonzero()
            after = devices[lines]
            after[np.arange(len(lines)), ways] -= need.milli
        else:
            lines, ways = np.arange(len(devices)), np.zeros(len(devices), np.intp)
            after = devices - need.milli * (roomy & (roomy.cumsum(axis=1) <= need.gpus))
        before = typical.unusable(devices, cpu, accepting)[lines]
        gain = typical.in_gpus(
            before - typical.unusable(after, cpu[lines] - pod.requests[CPU], accepting[lines])
        )
        options = np.full(devices.shape, -1, np.int64)
        options[lines, ways] = MAX_NODE_SCORE / (1 + np.exp(-gain.clip(-500, 500)))
        return options

    def _accepting(self, rows: Ints) -> Mask:
        typical = self._typical
        return self.snapshot.column(typical, typical.accepting, (np.bool_, (len(typical),))).values(rows)

    def _on_created(self, pod: Pod) -> None:
        self._census.add(pod)
        if self._census.total >= max(2 * self._counted, 1):
            self._counted = self._census.total
            self._typical = TypicalPods(self._census.counts, self.args.coverage)
            self._known.clear()
