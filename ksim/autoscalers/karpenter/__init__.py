"""Karpenter 1.13: it buys a node that suits the pods that wait, and gives up those that it can do without."""

from ksim.api.kubernetes import karpenter as api
from ksim.autoscalers.karpenter.disruption.controller import DisruptionController
from ksim.autoscalers.karpenter.disruption.queue import Queue
from ksim.autoscalers.karpenter.disruption.ranking import Ranking
from ksim.autoscalers.karpenter.explain import Explainer
from ksim.autoscalers.karpenter.lifecycle import Lifecycle
from ksim.autoscalers.karpenter.provisioner import Provisioner
from ksim.autoscalers.karpenter.scheduling.scheduler import Simulator
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.autoscalers.karpenter.static import StaticPools
from ksim.autoscalers.karpenter.termination import Terminator
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud


class Karpenter:
    """It watches nothing and costs nothing until the input has a NodePool."""

    def __init__(self, cluster: Cluster, cloud: Cloud, always_tick: bool = False) -> None:
        self._cluster, self._cloud, self._always = cluster, cloud, always_tick
        cluster.on.input_grew.append(self._start)
        self._start()

    def _start(self) -> None:
        cluster, cloud = self._cluster, self._cloud
        if cloud.owner is None and any(type(obj) is api.NodePool for obj in cluster.scenario.all_objects()):
            state = ClusterState(cluster, cloud)
            terminator = Terminator(state, self._always)
            cloud.owner = lifecycle = Lifecycle(state, terminator)
            simulator, ranking = Simulator(state), Ranking(state)
            Provisioner(simulator, lifecycle, self._always)
            StaticPools(state, lifecycle, terminator)
            if state.settings.disruption_enabled:
                DisruptionController(simulator, ranking, Queue(state, lifecycle, terminator), self._always)
            Explainer(state, ranking, terminator)
