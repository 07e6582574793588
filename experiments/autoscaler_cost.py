"""What does a shorter wait for nodes cost? Scale-down settings against placeholder pods, on a daily cycle.

python experiments/autoscaler_cost.py [--seeds N] [--out FOLDER]
"""

import argparse
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

import ksim
from ksim.figures import style

SCENARIO = Path(__file__).parents[1] / "workloads" / "daily-cycle.yaml"
SETTINGS = {
    "Eager: 80%, 2 min": (0.8, "2m"),
    "Default: 50%, 10 min": (0.5, "10m"),
    "Patient: 50%, 2 h": (0.5, "2h"),
}
"""The threshold of utilisation, and the wait: both for an unneeded node and after a scale-up."""
HEADROOM = "Deployment/headroom.spec.replicas"
PLACEHOLDERS = [0, 1, 2, 4, 6, 8]
CORES_EACH, DAYS = 4, 2


def variant(threshold: float, wait: str) -> dict[str, object]:
    settings = {
        "scaleDownUtilizationThreshold": threshold,
        "scaleDownUnneededTime": wait,
        "scaleDownDelayAfterAdd": wait,
    }
    return {"apiVersion": "ksim/v1", "kind": "Scenario", "autoscaler": settings}


def real_pods(result: ksim.Result) -> pl.DataFrame:
    """Placeholders wait by design, and the first pods find the cluster as it was given."""
    return result.pods.filter(pl.col("priority") >= 0, pl.col("created") > 0)


def measure(seeds: int) -> pl.DataFrame:
    study = ksim.sweep(
        ksim.load(SCENARIO),
        variants={name: variant(*values) for name, values in SETTINGS.items()},
        vary={HEADROOM: PLACEHOLDERS},
        seeds=seeds,
    )
    runs = study.measure(
        {
            "cost": lambda result: result.nodes["cost"].sum() / DAYS,
            "p99": lambda result: real_pods(result)["pending_seconds"].quantile(0.99),
            "waited": lambda result: (real_pods(result)["pending_seconds"] > 10).mean(),
            "evictions": lambda result: len(real_pods(result).filter(reason="EvictionByEvictionAPI")) / DAYS,
        }
    )
    return runs.group_by("variant", cores=pl.col(HEADROOM).cast(int) * CORES_EACH, maintain_order=True).agg(
        pl.col("cost", "p99", "waited", "evictions").mean(),
        p99_min=pl.col("p99").min(),
        p99_max=pl.col("p99").max(),
    )


@style.styled
def draw(table: pl.DataFrame) -> Figure:
    figure, (tail, share) = style.new_figure("Cost against waiting for nodes", rows=2, height=6)
    for name, colour in zip(SETTINGS, style.COLOURS, strict=False):
        rows = table.filter(variant=name)
        tail.plot(rows["cost"], rows["p99"], "o-", color=colour, label=name)
        tail.vlines(rows["cost"], rows["p99_min"], rows["p99_max"], color=colour, alpha=0.4)
        share.plot(rows["cost"], rows["waited"], "o-", color=colour)
        for cost, waited, cores in rows.select("cost", "waited", "cores").rows():
            share.annotate(cores, (cost, waited), (4, 4), textcoords="offset points", color=colour, size=8)
    tail.set_title("Mean and range over seeds. Along each line, placeholders hold more and more cores.")
    share.set_title("The numbers are the cores that placeholders hold.")
    style.unit_axis(tail.yaxis, "seconds", "Pending time, p99")
    style.unit_axis(share.yaxis, "share", "Pods that wait over 10 s")
    style.unit_axis(share.xaxis, "number", "Cost a day")
    style.from_zero(tail)
    style.from_zero(share)
    style.legend(tail)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results/figures"))
    arguments = parser.parse_args()
    table = measure(arguments.seeds)
    with pl.Config(tbl_rows=-1, float_precision=2):
        print(table)
    print(*style.save_all({"autoscaler-cost": draw(table)}, arguments.out, "png"))


if __name__ == "__main__":
    main()
