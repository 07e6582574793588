"""Cut the requests of a cluster that is 95% requested and 10% used, and see what each node saved costs.

python experiments/right_sizing.py [--seeds N] [--out FOLDER]
"""

import argparse
import math
import random
from pathlib import Path
from typing import NamedTuple

import polars as pl
from matplotlib.figure import Figure

import ksim
from ksim.figures import style

NODES, CORES, GIB_PER_CORE = 40, 16, 4
REQUESTED, USED = 0.95, 0.10
KEPT = (100, 50, 40, 30, 25, 20, 15, 12, 10)
"""The percentages of each request that are tried."""
WAYS = {"Requests only": ["requests"], "Requests and limits": ["requests", "limits"]}
MEASURES = {
    "oom_kills": "OOM kills a day",
    "evictions": "Evictions a day",
    "throttled": "Share of pod time throttled",
    "unserved": "Share of wanted CPU not served",
}

Document = dict[str, object]


class Service(NamedTuple):
    name: str
    replicas: int
    cores: float
    use: float
    """Its mean use, as a share of its request."""
    peak_hour: int
    spiky: bool


def draw_services() -> list[Service]:
    """Most use very little of their request, and a few use a good part of it."""
    rng = random.Random(0)
    services: list[Service] = []
    left = NODES * CORES * REQUESTED
    while left >= 1:
        cores = rng.choice([1, 2, 2, 4]) if left > 40 else 1
        replicas = min(rng.randint(3, 8), int(left // cores))
        left -= replicas * cores
        use, peak, spiky = rng.lognormvariate(0, 0.5), rng.randint(11, 17), rng.random() < 0.25
        services.append(Service(f"service-{len(services)}", replicas, cores, use, peak, spiky))
    scale = USED * NODES * CORES / sum(one.replicas * one.cores * one.use for one in services)
    largest_first = sorted(services, key=lambda one: -one.cores)  # or so full a cluster has no room for them
    return [one._replace(use=one.use * scale) for one in largest_first]


def deployment(service: Service) -> Document:
    labels, memory = {"app": service.name}, f"{service.cores * GIB_PER_CORE}Gi"
    resources = {
        "requests": {"cpu": service.cores, "memory": memory},
        "limits": {"cpu": 2 * service.cores, "memory": memory},
    }
    pods = {"containers": [{"name": "main", "image": "app:1", "resources": resources}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": service.name},
        "spec": {
            "replicas": service.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pods},
        },
    }


def daily(service: Service, mean: float, swing: float, spike: float) -> Document:
    """Rise and fall by `swing` of the mean. A spiky service peaks at `spike` times the mean."""
    peak = service.peak_hour * 60
    points = {peak - 600: 1 - swing, peak: 1 + swing}
    if service.spiky:
        points |= {peak + 10: spike, peak + 20: 1 + swing}
    ramp = {f"{minute}m": f"{100 * mean * factor:.3f}%" for minute, factor in points.items()}
    return {"ramp": ramp, "repeat": "24h"}


def cluster() -> ksim.Scenario:
    services = draw_services()
    behaviors = [
        {
            "match": {"owner": f"Deployment/{one.name}"},
            "load": daily(one, one.use * one.replicas, swing=0.6, spike=5),
            "memory": daily(one, one.use, swing=0.2, spike=2),
        }
        for one in services
    ]
    pool = {
        "name": "main",
        "count": NODES,
        "allocatable": {"cpu": CORES, "memory": f"{CORES * GIB_PER_CORE}Gi"},
    }
    return ksim.load(
        [deployment(one) for one in services],
        scenario(duration="1d", nodePools=[pool], behaviors=behaviors),
    )


def scenario(**fields: object) -> Document:
    return {"apiVersion": "ksim/v1", "kind": "Scenario", **fields}


def nodes_for(kept: int) -> int:
    """The cluster shrinks with its requests, so it stays about as full."""
    return math.ceil(NODES * kept / 100)


def cut(way: str, kept: int) -> Document:
    paths = [f"containers.*.resources.{part}.{name}" for part in WAYS[way] for name in ("cpu", "memory")]
    return scenario(
        patches=[{"set": dict.fromkeys(paths, f"{kept}%")}],
        nodePools=[{"name": "main", "count": nodes_for(kept)}],
    )


def measures(result: ksim.Result) -> dict[str, float]:
    def metric(name: str) -> float:
        return result.metric(name) or 0.0

    return {
        "oom_kills": metric("oom_kills.sum"),
        "evictions": result.pods.filter(reason="Evicted").height,
        "throttled": metric("throttled_seconds.sum") / (metric("desired.mean") * 86400),
        "unserved": 1 - metric("cpu_served.mean") / metric("cpu_wanted.mean"),
        "least_ready": (result.metric("ready.min", from_="1m") or 0.0) / metric("desired.mean"),
    }


def study(seeds: int) -> pl.DataFrame:
    """Return a row for each run."""
    cases = {f"{way}, {kept}%": (way, kept) for way in WAYS for kept in KEPT}
    sweep = ksim.sweep(cluster(), variants={name: cut(*case) for name, case in cases.items()}, seeds=seeds)
    if sweep.failures:
        raise SystemExit(sweep.failures[0].error)
    return pl.DataFrame(
        {"way": way, "kept": kept, "nodes_saved": NODES - nodes_for(kept), **measures(run.result)}
        for name, (way, kept) in cases.items()
        for run in sweep.cases[name]
    )


@style.styled
def draw(runs: pl.DataFrame) -> Figure:
    figure, panels = style.new_figure("Right-sizing: what each node saved costs", 2, 2, height=5.6)
    for axes, (column, title) in zip(panels, MEASURES.items(), strict=True):
        for way, marker in zip(WAYS, "os", strict=True):
            value = pl.col(column)
            steps = (
                runs.filter(way=way)
                .group_by("nodes_saved")
                .agg(mean=value.mean(), low=value.min(), high=value.max())
            )
            saved, mean, low, high = steps.sort("nodes_saved").get_columns()
            (line,) = axes.plot(saved, mean, marker=marker, markersize=4, label=way)
            axes.fill_between(saved, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set_title(title)
        style.unit_axis(axes.yaxis, "share" if title.startswith("Share") else "number", "")
        style.from_zero(axes)
    for axes in panels[2:]:
        style.count_axis(axes.xaxis, f"Nodes saved, of {NODES}")
    panels[0].legend(title="What is cut", alignment="left")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results/figures"))
    options = parser.parse_args()
    runs = study(options.seeds)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=4, tbl_hide_column_data_types=True):
        print(runs.group_by("way", "kept", "nodes_saved", maintain_order=True).mean())
    print(*style.save_all({"right-sizing": draw(runs)}, options.out, "png"))


if __name__ == "__main__":
    main()
