"""One production-like cluster under Cluster Autoscaler and under Karpenter: cost against evictions and waits.

python experiments/karpenter.py [SCENARIO] [--nodes N] [--hours H] [--seeds N] [--out FOLDER] [--speed]

SCENARIO is a file of your own in place of the generated cluster. Its pools with `autoscale` become NodePools.
With --speed, it times one run under each instead.
"""

import argparse
import math
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from matplotlib.figure import Figure

import ksim
from ksim.api.values.quantity import parse_quantity
from ksim.figures import style

Document = dict[str, Any]

BASELINE = "Cluster Autoscaler"
WAITS, BUDGETS = ("0s", "10m", "1h"), ("10%", "50%")
WARM_UP = 3600
"""Karpenter starts with no nodes, so the first hour is left out."""
CORES, ZONES = 16, ["a", "b", "c"]
FAMILIES, EIGHTHS = 100, (1, 2, 3, 4, 5, 6, 7, 8)
"""Each family has these sizes, in eighths of the largest node of the pools."""


def pods(name: str, millicores: int, **spec: object) -> Document:
    requests = {"cpu": f"{millicores}m", "memory": f"{3 * millicores}Mi"}
    container = {"name": "main", "image": f"{name}:1", "resources": {"requests": requests}}
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}


def document(version: str, kind: str, name: str, **spec: object) -> Document:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def service(name: str, replicas: int, millicores: int, scaled: bool) -> Iterator[Document]:
    own = {"matchLabels": {"app": name}}
    spread = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "labelSelector": own}
    template = pods(
        name, millicores, topologySpreadConstraints=[spread | {"whenUnsatisfiable": "ScheduleAnyway"}]
    )
    yield document("apps/v1", "Deployment", name, replicas=replicas, selector=own, template=template)
    yield document("policy/v1", "PodDisruptionBudget", name, selector=own, maxUnavailable="25%")
    if scaled:
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        bounds = {"minReplicas": 2, "maxReplicas": 3 * replicas, "targetCPUUtilizationPercentage": 60}
        yield document("autoscaling/v1", "HorizontalPodAutoscaler", name, scaleTargetRef=target, **bounds)


def cluster(nodes: int) -> list[Document]:
    """Services fill 70% of the nodes. Half follow a daily load, and each is rolled out once a day."""
    rng, left = random.Random(0), 700 * CORES * nodes
    objects: list[Document] = []
    events: list[Document] = []
    behaviors: list[Document] = [
        {"startup": "20s", "shutdown": "5s"},
        {"match": {"owner": "Arrivals/jobs"}, "runtime": {"lognormal": {"median": "20m", "sigma": 0.7}}},
    ]
    while left > 0:
        name, scaled = f"service-{len(events)}", len(events) % 2 == 0
        replicas, size = math.ceil(2 + rng.lognormvariate(2, 0.8)), rng.choice([250, 500, 1000, 2000])
        left -= replicas * size
        objects += service(name, replicas, size, scaled)
        events.append({"at": rng.randrange(WARM_UP, 86400), "do": "restart", "target": f"Deployment/{name}"})
        shift = rng.gauss(0, 1)
        waves = {f"{hour}h": 1 + 0.5 * math.sin((hour + shift) * math.pi / 12) for hour in range(24)}
        load = {
            "ramp": {at: f"{0.6 * replicas * size * wave:.0f}m" for at, wave in waves.items()},
            "repeat": "24h",
        }
        behaviors += [{"match": {"owner": f"Deployment/{name}"}, "load": load}] * scaled
    for name in ("network", "logs", "metrics", "storage"):
        own = {"matchLabels": {"app": name}}
        template = pods(
            name, 50, tolerations=[{"operator": "Exists"}], priorityClassName="system-node-critical"
        )
        objects.append(document("apps/v1", "DaemonSet", name, selector=own, template=template))
    job = {"kind": "Job", "spec": {"template": pods("jobs", 4000, restartPolicy="Never")}}
    boot = {"lognormal": {"median": "90s", "sigma": 0.3, "max": "5m"}}
    general = {"name": "general", "count": nodes, "zones": ZONES, "hourlyCost": CORES / 20}
    general |= {"allocatable": {"cpu": CORES, "memory": f"{4 * CORES}Gi"}}
    general |= {"autoscale": {"max": 3 * nodes, "provisionTime": boot}}
    system = {"name": "system", "count": 1, "allocatable": {"cpu": 2, "memory": "8Gi"}, "hourlyCost": 0.1}
    system |= {"taints": [{"key": "system", "effect": "NoSchedule"}], "zones": ZONES[:1]}
    fields = {"nodePools": [system, general], "behaviors": behaviors, "events": events}
    fields["arrivals"] = [{"name": "jobs", "rate": f"{nodes / 2:g}/h", "template": job}]
    return [{"apiVersion": "ksim/v1", "kind": "Scenario", **fields}, *objects]


def instance_types(like: Document) -> Iterator[Document]:
    """The first family has the pool's shape and price. Others vary in memory, and cost up to 30% more."""
    rng, cores = random.Random(0), float(parse_quantity(like["allocatable"]["cpu"]))
    gibibytes = float(parse_quantity(like["allocatable"]["memory"])) / 2**30
    for family in range(FAMILIES):
        memory, markup = (rng.choice([0.5, 1, 2]), rng.uniform(1, 1.3)) if family else (1, 1)
        for share in (eighths / 8 for eighths in EIGHTHS):
            capacity = {"cpu": cores * share, "memory": f"{gibibytes * share * memory}Gi"}
            cost = like["hourlyCost"] * share * (0.6 + 0.4 * memory) * markup
            name, prices = f"f{family}.{cores * share:g}", {"on-demand": cost, "spot": 0.4 * cost}
            yield {"name": name, "capacity": capacity, "zones": like["zones"], "hourlyCost": prices}


def under_karpenter(documents: list[Document], **disruption: object) -> list[Document]:
    """Both buy on demand, at the same price for a core, and wait as long for a node."""
    scenario, *objects = documents
    scaled = [pool for pool in scenario["nodePools"] if "autoscale" in pool]
    largest = max(scaled, key=lambda pool: pool["hourlyCost"])
    cloud = {"instanceTypes": list(instance_types(largest))}
    cloud["provisionTime"] = largest["autoscale"].get("provisionTime", "90s")
    on_demand = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
    for pool in scaled:
        spec = {"requirements": [on_demand], "taints": pool.get("taints", [])}
        template = {"metadata": {"labels": pool.get("labels", {})}, "spec": spec}
        objects.append(
            document("karpenter.sh/v1", "NodePool", pool["name"], template=template, disruption=disruption)
        )
    fixed = [pool for pool in scenario["nodePools"] if pool not in scaled]
    return [scenario | {"nodePools": fixed, "cloud": cloud}, *objects]


def later_pods(result: ksim.Result) -> pl.DataFrame:
    return result.pods.filter(pl.col("created") > WARM_UP, ~pl.col("owner").str.starts_with("DaemonSet/"))


def evictions(result: ksim.Result) -> int:
    evicted = result.pods.filter(pl.col("terminating") > WARM_UP, reason="EvictionByEvictionAPI")
    return len(evicted.filter(~pl.col("owner").str.starts_with("DaemonSet/")))


def measure(documents: list[Document], seeds: int) -> pl.DataFrame:
    settings = {
        f"Karpenter, budget {budget};{wait}": {"consolidateAfter": wait, "budgets": [{"nodes": budget}]}
        for budget in BUDGETS
        for wait in WAITS
    }
    variants = {
        name: [one for one in under_karpenter(documents, **disruption) if one["kind"] == "NodePool"]
        for name, disruption in settings.items()
    }
    studies = (
        ksim.sweep(ksim.load(documents), variants={f"{BASELINE};": []}, seeds=seeds),
        ksim.sweep(ksim.load(under_karpenter(documents)), variants=variants, seeds=seeds),
    )
    per_day = 86400 / (documents[0]["duration"] - WARM_UP)
    measures = {
        "cost": lambda result: result.metric("cost.sum", from_=WARM_UP) * per_day,
        "evictions": lambda result: evictions(result) * per_day,
        "waits": lambda result: (later_pods(result)["pending_seconds"] > 10).sum() * per_day,
        "p99": lambda result: later_pods(result)["pending_seconds"].quantile(0.99),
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
        for rows, colour, rise in zip(
            table.partition_by("autoscaler"), style.COLOURS, (0, -13, 6), strict=False
        ):
            axes.plot(rows["cost"], rows[column], "o-", color=colour, label=rows["autoscaler"][0])
            for cost, value, wait in rows.select("cost", column, "after").rows():
                axes.annotate(
                    wait, (cost, value), (5, rise), textcoords="offset points", color=colour, size=8
                )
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
    return [
        scenario | {"manifests": [str(path.parent / name) for name in scenario.get("manifests", [])]},
        *objects,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", nargs="?", type=Path)
    parser.add_argument("--nodes", type=int, default=12)
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results/figures"))
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    documents = read(arguments.scenario) if arguments.scenario else cluster(arguments.nodes)
    documents[0]["duration"] = arguments.hours * 3600
    if arguments.speed:
        time_both(documents)
        return
    table = measure(documents, arguments.seeds)
    with pl.Config(tbl_rows=-1, float_precision=0):
        print(table)
    print(*style.save_all({"karpenter": draw(table)}, arguments.out, "png"))


if __name__ == "__main__":
    main()
