"""The expanders. Each keeps the options that it likes best, and a draw settles the rest."""

import math
from bisect import bisect_left
from collections.abc import Callable

import yaml
from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaError, SchemaValidator, core_schema

from ksim.api.errors import InputError
from ksim.api.kubernetes.config_map import ConfigMap
from ksim.api.values.quantity import CPU, GPU, MEMORY
from ksim.autoscalers.cluster_autoscaler.estimator import Option
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record

# The price expander values pods by the hour at Google Cloud's base prices, in dollars.
_POD_PRICES = {CPU: 0.033174 / 1000, MEMORY: 0.004446 / 2**30, GPU: 0.7}
_STABILIZER = 500 * _POD_PRICES[CPU] + 500 * 2**20 * _POD_PRICES[MEMORY]
_CLUSTER_SIZES = (2, 6, 20, 60, 200)
"""Past each of these, the preferred node has twice the cores."""
_GPU_UNFITNESS = 1000.0


class Expander:
    """Chooses among the groups that could help."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._names = cluster, cluster.scenario.spec.autoscaler.expander
        self._draws = cluster.stream("expander")
        self._priorities: list[tuple[int, SchemaValidator]] = []
        if "price" in self._names:
            self._check_prices()
        if "priority" in self._names:
            cluster.store.watch(ConfigMap, self._on_config_map)
            if not cluster.scenario.of(ConfigMap):
                cluster.warn(
                    "The `priority` expander prefers no pool, since the input lacks the ConfigMap "
                    "cluster-autoscaler-priority-expander."
                )

    def best_option(self, options: list[Option], ready_nodes: int) -> Option:
        cost_by: dict[str, Callable[[Option], float]] = {
            "least-waste": _waste,
            "most-pods": lambda option: -len(option.pods),
            "least-nodes": lambda option: option.nodes,
            "price": lambda option: self._price(option, ready_nodes),
            "priority": lambda option: -self._priority(option),
            "random": lambda _: 0,
        }
        for name in self._names:
            costs = list(map(cost_by[name], options))
            options = [option for option, cost in zip(options, costs, strict=True) if cost == min(costs)]
            if name == "random":
                break
        return options[int(self._draws.next() * len(options))]

    def _price(self, option: Option, ready_nodes: int) -> float:
        worth = sum(pod.requests[name] * price for pod in option.pods for name, price in _POD_PRICES.items())
        if option.node.hourly_cost is None:
            raise self._unpriced(option.group.pool.name)
        ratio = (option.nodes * option.node.hourly_cost + _STABILIZER) / (worth + _STABILIZER)
        if option.node.capacity[GPU]:
            return _GPU_UNFITNESS * ratio
        preferred = 1000 << bisect_left(_CLUSTER_SIZES, ready_nodes)
        cores = max(option.node.capacity[CPU], 1)
        unfitness = max(preferred / cores, cores / preferred)
        return ((unfitness - 1) * (1 - math.tanh((option.nodes - 1) / 15)) + 1) * ratio

    def _check_prices(self) -> None:
        scenario = self._cluster.scenario
        listed = scenario.cloud.prices or scenario.spec.cloud.instance_types
        for pool in () if listed else scenario.spec.node_pools:
            if pool.autoscale is not None and pool.hourly_cost is None:
                raise self._unpriced(pool.name)

    def _unpriced(self, pool: str) -> InputError:
        message = "the `price` expander needs this pool's `hourlyCost`. Add it."
        return self._cluster.scenario.error(("nodePools", pool), message)

    def _priority(self, option: Option) -> int:
        names = (option.group.name, option.group.pool.name)
        return max(
            (rank for rank, pattern in self._priorities if any(map(pattern.isinstance_python, names))),
            default=-1,
        )

    def _on_config_map(self, record: Record[ConfigMap]) -> None:
        try:
            self._priorities = [] if record.deleted else _parse(record.obj.data.get("priorities", ""))
        except (yaml.YAMLError, RecursionError, ValidationError, SchemaError):
            advice = "write whole numbers, each with a list of regular expressions, as in `10: [spot-.*]`."
            raise self._cluster.scenario.error(record.obj, advice, ("data", "priorities")) from None


def _parse(text: str) -> list[tuple[int, SchemaValidator]]:
    """Pydantic's regular expressions take linear time, as Go's do."""
    priorities = TypeAdapter(dict[int, list[str]]).validate_python(yaml.load(text, yaml.BaseLoader))
    return [
        (rank, SchemaValidator(core_schema.str_schema(pattern=pattern)))
        for rank, patterns in priorities.items()
        for pattern in patterns
    ]


def _waste(option: Option) -> float:
    """Return the idle share of CPU plus that of memory."""
    capacities = {name: option.nodes * option.node.capacity[name] for name in (CPU, MEMORY)}
    return sum(
        (capacity - sum(pod.requests[name] for pod in option.pods)) / max(capacity, 1)
        for name, capacity in capacities.items()
    )
