"""The entries of the Scenario's `externalMetrics`, as HPAs and KEDA read them."""

from ksim.controllers.external_metrics.sources import ExternalMetrics, MetricError, Source, UnknownMetric

__all__ = ["ExternalMetrics", "MetricError", "Source", "UnknownMetric"]
