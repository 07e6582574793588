"""The metrics APIs, as an HPA sees them. Each answer is a straight line, so that an HPA can sleep on it."""

from math import inf

from ksim.cluster.protocols import Meter
from ksim.cluster.records import Health, Pod


def is_scraped(pod: Pod) -> bool:
    return pod.node is not None and pod.node.health is Health.UP


class MetricsClient:
    """Resource metrics, which come from the kubelets."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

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
