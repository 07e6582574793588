"""Run the protocol of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), through ksim's scheduler.

python experiments/gpu_packing.py TRACES_DIR [--seeds N] [--out DIR]

TRACES_DIR holds the openb_*.csv files of cluster-trace-gpu-v2023, from github.com/alibaba/clusterdata.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import ksim
from ksim.figures import style
from ksim.inputs.traces import read_jobs

NODES = "openb_node_list_gpu_node.csv"
GPU = "nvidia.com/gpu"
TRACES = ("default", "gpuspec33")
LOADS = (100, 130)
PLUGINS = {
    "Random": "GpuRandom",
    "DotProd": "GpuDotProd",
    "GpuClustering": "GpuClustering",
    "GpuPacking": "GpuPacking",
    "BestFit": "GpuBestFit",
    "FGD": "FGD",
}
PUBLISHED = {
    "Random": [(86.30, 0.33), (87.47, 0.32), (83.87, 0.26), (86.46, 0.13)],
    "DotProd": [(90.62, 0.19), (90.85, 0.20), (79.82, 0.25), (89.14, 0.38)],
    "GpuClustering": [(91.65, 0.61), (91.88, 0.62), (81.09, 0.22), (92.12, 0.68)],
    "GpuPacking": [(91.78, 0.53), (92.00, 0.54), (82.22, 0.39), (93.22, 0.63)],
    "BestFit": [(92.86, 0.14), (93.08, 0.13), (80.40, 0.27), (93.09, 0.15)],
    "FGD": [(95.23, 0.11), (95.39, 0.08), (87.84, 0.18), (94.55, 0.14)],
}
"""Mean and standard deviation in the authors' artifact, by trace and then by load. Used only to compare."""


def read_pods(file: Path) -> pl.DataFrame:
    jobs = read_jobs(file, "alibaba-openb")
    return pl.DataFrame(
        {
            "cpu": jobs.requests["cpu"],
            "memory": jobs.requests["memory"],
            "milli": jobs.gpu_milli,
            "demand": jobs.requests[GPU] * jobs.gpu_milli,
            "gpuModels": ["|".join(models) for models in jobs.gpu_models],
        }
    )


def inflated(pods: pl.DataFrame, capacity: int, seed: int) -> pl.DataFrame:
    """Shuffle the pods, then add copies drawn at random until they ask for the highest load."""
    random = np.random.default_rng(seed)
    rows = random.permutation(len(pods)).tolist()
    milli, demand = pods["milli"].to_list(), pods["demand"].to_list()
    total, most = sum(demand), capacity * max(LOADS) / 100
    while any(demand) and total + milli[row := int(random.integers(len(pods)))] <= most:
        rows.append(row)
        total += demand[row]
    return pods.select(pl.all().gather(rows)).with_columns(
        name=pl.Series([f"pod-{number:06}" for number in range(len(rows))])
    )


def typical_pods(pods: pl.DataFrame) -> list[dict[str, object]]:
    """FGD learns from the trace as recorded. The order settles which of equally common kinds it keeps."""
    kind = ["cpu", "milli", "demand", "gpuModels"]
    groups = pods.group_by(kind).len().sort(kind, descending=True)
    return [
        {
            "cpu": f"{cpu}m",
            "gpus": demand / 1000,
            "models": models.split("|") if models else [],
            "count": count,
        }
        for cpu, _, demand, models, count in groups.iter_rows()
    ]


def cluster(traces: Path) -> dict[str, object]:
    pool = {
        "name": "openb",
        "trace": {"format": "alibaba-openb", "file": str(traces / NODES)},
        "allocatable": {"pods": 1001},
    }
    scheduler = {"gpuSharing": True, "tieBreak": "fixed", "preemption": "NoPreemption"}
    return {"apiVersion": "ksim/v1", "kind": "Scenario", "nodePools": [pool], "scheduler": scheduler}


def arrivals(file: Path) -> dict[str, object]:
    """All pods are queued at time 0, in order. None ends, so one that does not fit is not tried again."""
    stream = {"name": "pods", "trace": {"format": "csv", "file": str(file), "units": {"cpu": "m"}}}
    return {"apiVersion": "ksim/v1", "kind": "Scenario", "duration": "1s", "arrivals": [stream]}


def scored_by(plugin: str, pods: pl.DataFrame) -> dict[str, object]:
    profile = {
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": plugin}]}},
        "pluginConfig": [{"name": "FGD", "args": {"typicalPods": typical_pods(pods)}}] * (plugin == "FGD"),
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "profiles": [profile],
    }


def allocation_by_load(queue: pl.DataFrame, result: ksim.Result, capacity: int) -> pl.DataFrame:
    """Return the mean percentage allocated after the attempts whose arrived load rounds to each value."""
    placed = pl.col("name").is_in(result.pods.drop_nulls("node")["name"].implode())
    return (
        queue.select(
            load=(pl.col("demand").cum_sum() * 100 / capacity).round().cast(pl.Int64),
            allocated=(pl.col("demand") * placed).cum_sum() * 100 / capacity,
        )
        .group_by("load", maintain_order=True)
        .mean()
    )


def measure(traces: Path, seeds: int, scratch: Path) -> pl.DataFrame:
    capacity = round(ksim.run(ksim.load(cluster(traces))).metrics[f"{GPU}_allocatable"][0] * 1000)
    recorded = {trace: read_pods(traces / f"openb_pod_list_{trace}.csv") for trace in TRACES}
    curves, file = [], scratch / "pods.csv"
    for seed in range(seeds):
        for trace, pods in recorded.items():
            queue = inflated(pods, capacity, seed)
            log = queue.select("name", "cpu", "memory", "gpuModels", gpu=pl.col("demand") / 1000, arrival=0)
            log.write_csv(file, float_precision=3)
            for policy, plugin in PLUGINS.items():
                start = time.process_time()
                result = ksim.run(
                    ksim.load(cluster(traces), arrivals(file), scored_by(plugin, pods)), seed=seed
                )
                spent = time.process_time() - start
                print(f"{trace}, {policy}, seed {seed}: {spent:.1f} CPU-seconds", file=sys.stderr)
                curve = allocation_by_load(queue, result, capacity)
                curves.append(curve.select(pl.all(), trace=pl.lit(trace), policy=pl.lit(policy), seed=seed))
    return pl.concat(curves).select("trace", "policy", "seed", "load", "allocated")


@style.styled
def draw(curves: pl.DataFrame) -> Figure:
    figure, axes = style.new_figure("GPUs left unallocated as the cluster fills", 1, 2, height=3.8)
    titles = ("Any GPU model will do", "A third of GPU pods name their models")
    for plot, trace, title in zip(axes, TRACES, titles, strict=True):
        shown = curves.filter(pl.col("trace") == trace, pl.col("load").is_between(75, max(LOADS)))
        for policy in reversed(PLUGINS):
            left = 1 - pl.col("allocated") / 100
            line = (
                shown.filter(policy=policy)
                .group_by("load")
                .agg(mean=left.mean(), low=left.min(), high=left.max())
            )
            load, mean, low, high = line.sort("load")
            plot.plot(load / 100, mean, label=policy)
            plot.fill_between(load / 100, low, high, alpha=0.15, linewidth=0)
        plot.plot([0.75, 1, 1.3], [0.25, 0, 0], ":", color=style.GREY, label="Ideal")
        plot.set_title(title)
        plot.set_ylim(-0.005, 0.3)
        style.unit_axis(plot.xaxis, "share", "GPUs asked for, as a share of all")
        style.unit_axis(plot.yaxis, "share", "GPUs unallocated")
    style.legend(axes[-1])
    return figure


def report(allocation: pl.DataFrame) -> None:
    """Print each mean beside the published one. Ten seeds may differ by 0.3 points, or 1.5 deviations."""
    cells = [(trace, load) for trace in TRACES for load in LOADS]
    print("| Policy | " + " | ".join(f"`{trace}`, {load}%" for trace, load in cells) + " |")
    print("|---" * (len(cells) + 1) + "|")
    close = 0
    for policy, published in PUBLISHED.items():
        texts = []
        for (trace, load), (theirs, deviation) in zip(cells, published, strict=True):
            ours = allocation.filter(trace=trace, policy=policy, load=load)["allocated"].to_numpy().mean()
            within = abs(ours - theirs) <= max(0.3, 1.5 * deviation)
            close += within
            texts.append(f"{ours:.2f} ({theirs:.2f}){'' if within else ' !'}")
        print(f"| {policy} | " + " | ".join(texts) + " |")
    print(f"{close} of {len(cells) * len(PUBLISHED)} means are close to the published ones, in brackets.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/gpu-packing"))
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1.")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as scratch:
            curves = measure(arguments.traces.absolute(), arguments.seeds, Path(scratch))
    except (ksim.InputError, OSError) as error:
        parser.error(str(error))
    allocation = curves.filter(pl.col("load").is_in(LOADS))
    allocation.write_csv(arguments.out / "allocation.csv", float_precision=4)
    curves.write_csv(arguments.out / "curves.csv", float_precision=4)
    style.save_all({"gpu-packing": draw(curves)}, arguments.out, "png")
    report(allocation)


if __name__ == "__main__":
    main()
