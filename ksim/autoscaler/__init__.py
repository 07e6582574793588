"""Cluster Autoscaler. It asks the scheduler's filters, and buys from a `Cloud`."""

from ksim.autoscaler.loop import ClusterAutoscaler

__all__ = ["ClusterAutoscaler"]
