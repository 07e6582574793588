"""Cluster Autoscaler. It asks the scheduler's filters, and buys from a `Cloud`."""

from ksim.autoscalers.cluster_autoscaler.static_autoscaler import ClusterAutoscaler

__all__ = ["ClusterAutoscaler"]
