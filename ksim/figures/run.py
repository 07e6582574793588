"""The figures of one run."""

from matplotlib.figure import Figure

from ksim.figures import availability, usage, waiting
from ksim.figures.style import styled
from ksim.results.result import Result, tables_of, window_in


@styled
def of_run(result: Result) -> dict[str, Figure]:
    """Return, by name, the figures that have something to show."""
    tables, window = tables_of(result), window_in(result)
    figures = {
        "pending_distribution": waiting.distribution(tables, window),
        "pending_over_time": waiting.over_time(tables),
        "queue_length": waiting.queue_length(tables),
        "utilisation": usage.utilisation(tables),
        "replicas": availability.replicas(tables, result.summary["workloads"]),
        "nodes": availability.nodes(tables),
        "spike": availability.spike(tables),
        "node_load": usage.heat_map(tables),
        "pressure": usage.pressure(tables, window),
    }
    return {name: figure for name, figure in figures.items() if figure is not None}
