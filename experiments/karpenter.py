"""One production-like cluster under Cluster Autoscaler and under Karpenter: cost against evictions and waits.

python experiments/karpenter.py [SCENARIO] [--nodes N] [--hours H] [--seeds N] [--out FOLDER] [--speed]

SCENARIO is a file of your own in place of production.py. Its pools with `autoscale` become NodePools.
With --speed, it times one run under each instead.
"""

import argparse
import random
import time
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from matplotlib.figure import Figure
from production import production

import ksim
from ksim.api.values.quantity import parse_quantity
from ksim.figures import style

Document = dict[str, Any]

BASELINE = "Cluster Autoscaler"
WAITS, BUDGETS = ("0s", "10m", "1h"), ("10%", "50%")
WARM_UP = 3600
"""The first hour is left out, since both spend it on the nodes that they were given."""
TYPES, EIGHTHS = 800, (1, 2, 4, 8)
"""Each made-up family has these sizes, which double as a cloud's do, in eighths of the largest node."""
ON_DEMAND = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}


def instance_type(
    name: str, pool: Document, share: float = 1, memory: float = 1, markup: float = 1
) -> Document:
    cores, size = (float(parse_quantity(pool["allocatable"][key])) for key in ("cpu", "memory"))
    capacity = {"cpu": cores * share, "memory": round(size * share * memory)}
    cost = pool["hourlyCost"] * share * (0.6 + 0.4 * memory) * markup
    return {"name": name, "capacity": capacity, "zones": pool["zones"], "hourlyCost": {"on-demand": cost}}


def instance_types(pools: list[Document]) -> Iterator[Document]:
    """The pools' own, a family of the same shape and price, and others that cost up to 30% more."""
    yield from (instance_type(pool["name"], pool) for pool in pools)
    draws, largest = random.Random(0), max(pools, key=lambda pool: pool["hourlyCost"])
    for family in count():
        memory, markup = (draws.choice([0.5, 1, 2]), draws.uniform(1, 1.3)) if family else (1, 1)
        for eighths in EIGHTHS:
            yield instance_type(f"f{family}.{eighths}", largest, eighths / 8, memory, markup)


def nodes_of(pool: Document) -> Iterator[Document]:
    """Those that it starts with, as a dump of a cluster under Karpenter would have them."""
    for number, zone in zip(range(pool["count"]), cycle(pool["zones"])):
        name = f"{pool['name']}-{number}"
        labels = pool.get("labels", {}) | {
            "karpenter.sh/nodepool": pool["name"],
            "karpenter.sh/capacity-type": "on-demand",
            "node.kubernetes.io/instance-type": pool["name"],
            "topology.kubernetes.io/zone": zone,
            "kubernetes.io/hostname": name,
        }
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": pool.get("taints", [])},
            "status": {"allocatable": {"pods": 110} | pool["allocatable"]},
        }


def under_karpenter(documents: list[Document], **disruption: object) -> list[Document]:
    """Both start with the same nodes, buy on demand at the same price for a core, and wait as long."""
    *objects, scenario = documents
    scaled = [pool for pool in scenario["nodePools"] if "autoscale" in pool]
    cloud = {"instanceTypes": list(islice(instance_types(scaled), TYPES))}
    cloud["provisionTime"] = scaled[0]["autoscale"].get("provisionTime", "90s")
    for pool in scaled:
        spec = {"requirements": [ON_DEMAND], "taints": pool.get("taints", [])}
        template = {"metadata": {"labels": pool.get("labels", {})}, "spec": spec}
        head = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": pool["name"]}}
        objects += [head | {"spec": {"template": template, "disruption": disruption}}, *nodes_of(pool)]
    fixed = [pool for pool in scenario["nodePools"] if pool not in scaled]
    return [*objects, scenario | {"nodePools": fixed, "cloud": cloud}]


def later_pods(result: ksim.Result) -> pl.DataFrame:
    return result.pods.filter(pl.col("created") > WARM_UP, ~pl.col("owner").str.starts_with("DaemonSet/"))


def evictions(result: ksim.Result) -> int:
    evicted = result.pods.filter(pl.col("terminating") > WARM_UP, reason="EvictionByEvictionAPI")
    return len(evicted.filter(~pl.col("owner").str.starts_with("DaemonSet/")))


def measure(documents: list[Document], seeds: int) -> pl.DataFrame:
    def pools(wait: str, budget: str) -> list[Document]:
        case = under_karpenter(documents, consolidateAfter=wait, budgets=[{"nodes": budget}])
        return [given for given in case if given["kind"] == "NodePool"]

    budgets = {
        f"Karpenter, budget {budget};{wait}": pools(wait, budget) for budget in BUDGETS for wait in WAITS
    }
    ignoring = {f"Karpenter, ignoring preferences;{wait}": pools(wait, BUDGETS[0]) for wait in WAITS}
    scenario = under_karpenter(documents)
    studies = (
        ksim.sweep(ksim.load(documents), variants={f"{BASELINE};": []}, seeds=seeds),
        ksim.sweep(ksim.load(scenario), variants=budgets, seeds=seeds),
        ksim.sweep(
            ksim.load(scenario, set=["karpenter.preferencePolicy=Ignore"]), variants=ignoring, seeds=seeds
        ),
    )
    per_day = 86400 / (documents[-1]["duration"] - WARM_UP)
    measures = {
        "cost": lambda result: result.metric("cost.sum", from_=WARM_UP) * per_day,
        "evictions": lambda result: evictions(result) * per_day,
        "waits": lambda result: (later_pods(result)["pending_seconds"] > 10).sum() * per_day,
    }
    runs = pl.concat(study.measure(measures).select("variant", *measures) for study in studies)
    name = pl.col("variant").cast(str).str.split(";")
    groups = runs.group_by(autoscaler=name.list.first(), after=name.list.last(), maintain_order=True)
    return groups.agg(pl.col(*measures).mean())


@style.styled
def draw(table: pl.DataFrame) -> Figure:
    figure, panels = style.new_figure("Cost against evictions and waits", rows=2, height=6)
    for axes, column, title in zip(
        panels, ("evictions", "waits"), ("Evictions a day", "Pods a day that wait over 10 s"), strict=True
    ):
        for rows, colour in zip(table.partition_by("autoscaler"), style.COLOURS, strict=False):
            name = rows["autoscaler"][0]
            axes.plot(rows["cost"], rows[column], "o-", color=colour, label=name)
            offset = (-24, -4) if name.endswith(BUDGETS[0]) else (7, 0)
            for cost, value, wait in rows.select("cost", column, "after").rows():
                axes.annotate(wait, (cost, value), offset, textcoords="offset points", color=colour, size=8)
        style.unit_axis(axes.yaxis, "number", title)
        style.from_zero(axes)
    panels[0].set_title("Means over seeds. The labels are consolidateAfter.")
    style.unit_axis(panels[1].xaxis, "number", "Cost a day")
    style.legend(panels[0])
    return figure


def time_both(documents: list[Document]) -> None:
    ksim.run(ksim.load(documents, set=["duration=1m"]))  # so that neither pays for the imports
    for name, case in ((BASELINE, documents), ("Karpenter", under_karpenter(documents))):
        start = time.process_time()
        result = ksim.run(ksim.load(case))
        seconds = time.process_time() - start
        print(
            f"{name}: {seconds:.0f} CPU seconds, {len(result.pods):,} pods, {len(result.nodes):,} nodes",
            flush=True,
        )


def read(path: Path) -> list[Document]:
    """The Scenario must be the file's first document."""
    scenario, *objects = filter(None, yaml.load_all(path.read_bytes(), yaml.CSafeLoader))
    manifests = [str(path.parent / name) for name in scenario.get("manifests", [])]
    return [*objects, scenario | {"manifests": manifests}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", nargs="?", type=Path)
    parser.add_argument("--nodes", type=int, default=40)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results/figures"))
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    documents = (
        read(arguments.scenario) if arguments.scenario else production(arguments.nodes, arguments.hours)
    )
    documents[-1]["duration"] = arguments.hours * 3600
    if arguments.speed:
        time_both(documents)
        return
    table = measure(documents, arguments.seeds)
    with pl.Config(tbl_rows=-1, fmt_str_lengths=40, float_precision=0):
        print(table)
    print(*style.save_all({"karpenter": draw(table)}, arguments.out, "png"))


if __name__ == "__main__":
    main()
