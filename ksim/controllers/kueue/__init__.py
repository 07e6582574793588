"""Kueue 0.15: it decides by quota when a job may start. The scheduler still places the pods."""

from ksim.cluster.cluster import Cluster
from ksim.controllers.kueue.jobs import JobIntegration
from ksim.controllers.kueue.manager import Manager
from ksim.controllers.kueue.pods import PodIntegration

__all__ = ["start_kueue"]


def start_kueue(cluster: Cluster) -> None:
    manager = Manager(cluster)
    JobIntegration(cluster, manager)
    PodIntegration(cluster, manager)
