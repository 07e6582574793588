"""The metrics APIs, as an HPA sees them. Each answer is a straight line, so that an HPA can sleep on it."""

from math import inf

from ksim.api.scenario.spec import ScenarioSpec
from ksim.cluster.protocols import Meter, Trend
from ksim.cluster.records import Health, Pod


class MetricError(Exception):
    """The metric cannot be worked out. The text is upstream's."""

    def __init__(self, message: str, until: float = inf) -> None:
        super().__init__(message)
        self.until = until
        """When time alone could put that right."""


class UnknownMetric(MetricError):
    """A real cluster would have the metric, but nothing in the input gives it."""


def is_scraped(pod: Pod) -> bool:
    return pod.node is not None and pod.node.health is Health.UP


class MetricsClient:
    """Resource metrics come from the kubelets, and all others from the Scenario's `externalMetrics`."""

    def __init__(self, meter: Meter, spec: ScenarioSpec) -> None:
        self._meter = meter
        self._curves = {metric.name: metric.value for metric in spec.external_metrics}

    def knows_use(self, pod: Pod, resource: str) -> bool:
        return self._meter.knows_use(pod, resource)

    def get_resource_metric(
        self, pod: Pod, resource: str, container: str
    ) -> tuple[float, float, float] | None:
        """Return the fields of a Trend for the pod or one container of it, or None if there is no sample."""
        trends = self._meter.trends(pod, resource) if is_scraped(pod) else {}
        if container or not trends:
            return trends.get(container)
        total, total_slope, first_end = 0.0, 0.0, inf
        for value, slope, until in trends.values():
            total += value
            total_slope += slope
            if until < first_end:
                first_end = until
        return total, total_slope, first_end

    def get_external_metric(self, name: str, now: float) -> Trend:
        """Return it in thousandths, as upstream counts."""
        curve = self._curves.get(name)
        if curve is None:
            raise UnknownMetric("it is not among the Scenario's `externalMetrics`")
        return Trend(1000 * curve.value(now), 1000 * curve.slope(now), curve.next_break(now))
