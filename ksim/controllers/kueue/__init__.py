"""Kueue: it decides by quota when a job may start. The scheduler still places the pods."""

from ksim.cluster.cluster import Cluster
from ksim.controllers.kueue.jobs import JobIntegration
from ksim.controllers.kueue.pods import PodIntegration
from ksim.controllers.kueue.queues import Queues

__all__ = ["start_kueue"]


def start_kueue(cluster: Cluster) -> None:
    queues = Queues(cluster)
    JobIntegration(cluster, queues)
    PodIntegration(cluster, queues)
