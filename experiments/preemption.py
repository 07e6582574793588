"""Compare the preemption policies: how long urgent jobs wait, against how much work is lost.

python experiments/preemption.py [TRACES_DIR] [--seeds N] [--other-seeds N] [--jobs N] [--out DIR]

It runs workloads/preemption.yaml. Given a folder with the openb_*.csv files of cluster-trace-gpu-v2023
(github.com/alibaba/clusterdata), it also runs that trace, squeezed. A study that was stopped resumes.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ksim
from ksim.figures import style
from ksim.results.words import duration

SYNTHETIC = Path(__file__).parents[1] / "workloads/preemption.yaml"
BASELINE, OURS = "DefaultPreemption", "BoundedLoss"
RIVALS = ("NoPreemption", "Random", "YoungestFirst", "LeastLostWork", "FitGpp", "LongestRemaining")
BOUNDS = ("15m", "1h", "3h")
"""The values of BoundedLoss's `maxLoss` that are tried beside its default."""
HIGH, LOW = {"priorityClass": "high"}, {"priorityClass": "low"}
MEASURES = {
    "lost": "lost_gpu_seconds.sum",
    "preemptions": "preemptions.sum",
    "needless": "needless_preemptions.sum",
    "wait": lambda result: result.metric("pending_seconds.p95", match=HIGH),
    "wait_p99": lambda result: result.metric("pending_seconds.p99", match=HIGH),
    "slowdown": lambda result: result.metric("slowdown.p95", match=LOW),
}


def scenario(**fields: object) -> dict[str, object]:
    return {"apiVersion": "ksim/v1", "kind": "Scenario", **fields}


def priority_class(name: str, **fields: object) -> dict[str, object]:
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**head, "metadata": {"name": name}, **fields}


def squeezed(traces: Path) -> ksim.Scenario:
    """The trace's arrivals come 200 times as fast, on a tenth of its GPU nodes. The seed picks the nodes."""
    nodes = {"format": "alibaba-openb", "file": str(traces / "openb_node_list_gpu_node.csv")}
    pods = {"format": "alibaba-openb", "file": str(traces / "openb_pod_list_default.csv"), "speed": 200}
    stream = {
        "name": "trace",
        "trace": pods,
        "priorityClasses": {"LS": "high", "BE": "low"},
    }
    return ksim.load(
        priority_class("high", value=1000),
        priority_class("low", value=10, globalDefault=True),
        scenario(
            duration="2d", nodePools=[{"name": "alibaba", "count": "10%", "trace": nodes}], arrivals=[stream]
        ),
    )


def measure(
    workload: ksim.Scenario, policies: Mapping[str, object], seeds: int, jobs: int | None, out: Path
) -> pl.DataFrame:
    variants = {name: scenario(scheduler={"preemption": policy}) for name, policy in policies.items()}
    study = ksim.sweep(workload, variants=variants, seeds=seeds, jobs=jobs, out=out)
    if study.failures:
        raise SystemExit(str(study))
    return study.measure(MEASURES).select("seed", *MEASURES, policy="variant")


def compare(workload: ksim.Scenario, arguments: argparse.Namespace, out: Path) -> pl.DataFrame:
    """Return a row for each policy and seed, with the baseline's figures for that seed beside it."""
    others: dict[str, object] = {name: name for name in RIVALS}
    others |= {f"{OURS} {bound}": {"name": OURS, "args": {"maxLoss": bound}} for bound in BOUNDS}
    few = min(arguments.other_seeds or arguments.seeds, arguments.seeds)
    target = measure(
        workload, {BASELINE: BASELINE, OURS: OURS}, arguments.seeds, arguments.jobs, out / "target"
    )
    runs = pl.concat([target, measure(workload, others, few, arguments.jobs, out / "others")])
    baseline = runs.filter(policy=BASELINE).select("seed", baseline_lost="lost", baseline_wait="wait")
    return runs.join(baseline, on="seed", maintain_order="left")


def means(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.group_by("workload", "policy", maintain_order=True).agg(
        pl.col(*MEASURES).mean(),
        seeds=pl.len(),
        lost_ratio=pl.col("lost").sum() / pl.col("baseline_lost").sum(),
        wait_ratio=pl.col("wait").sum() / pl.col("baseline_wait").sum(),
    )


@style.styled
def draw(table: pl.DataFrame) -> Figure:
    groups = table.partition_by("workload", maintain_order=True)
    figure, axes = style.new_figure(
        "Urgent jobs' waiting against work lost", 1, len(groups), height=4.2, sharex=False
    )
    for plot, group in zip(axes, groups, strict=True):
        draw_workload(plot, group)
    style.legend(axes[-1])
    return figure


def draw_workload(plot: Axes, table: pl.DataFrame) -> None:
    plot.fill_between([0, 0.5], 0.5, 2, color=style.GREEN, alpha=0.12, linewidth=0, label="Target")
    curve = table.filter(pl.col("policy").str.starts_with(OURS)).sort("lost_ratio")
    plot.plot(curve["lost_ratio"], curve["wait_ratio"], "o-", color="black", markersize=4, label=OURS)
    for policy, lost, wait in curve.select("policy", "lost_ratio", "wait_ratio").iter_rows():
        text = policy.removeprefix(OURS) or " 100m"
        offset = (1, -10) if policy.endswith(BOUNDS[-1]) else (1, 4)
        plot.annotate(text, (lost, wait), xytext=offset, textcoords="offset points", fontsize=8)
    colours = (*style.COLOURS[:6], style.GREY)
    for policy, marker, colour in zip((BASELINE, *RIVALS), "sXD^vP*", colours, strict=True):
        row = table.filter(policy=policy)
        plot.plot(row["lost_ratio"], row["wait_ratio"], marker, color=colour, markersize=7, label=policy)
    plot.set_title(table["workload"][0])
    plot.set_yscale("log", base=2)
    plot.margins(x=0.06)
    style.unit_axis(plot.xaxis, "number", "GPU time lost, times the default's")
    style.unit_axis(plot.yaxis, "number", "p95 wait of the high class, times the default's")


def report(table: pl.DataFrame) -> None:
    for group in table.partition_by("workload", maintain_order=True):
        print(f"\n{group['workload'][0]}\n")
        print(
            "| Policy | Seeds | GPU-hours lost | High p95 wait | High p99 wait "
            "| Low p95 slowdown | Preemptions | Needless |"
        )
        print("|---" * 8 + "|")
        for row in group.iter_rows(named=True):
            print(
                f"| {row['policy']} | {row['seeds']} | {row['lost'] / 3600:,.0f} ({row['lost_ratio']:.2f}) "
                f"| {duration(round(row['wait']))} ({row['wait_ratio']:.2f}) "
                f"| {duration(round(row['wait_p99']))} "
                f"| {row['slowdown']:.1f} | {row['preemptions']:,.0f} | {row['needless']:,.0f} |"
            )
        ours = group.filter(policy=OURS).row(0, named=True)
        verdict = "meets" if ours["lost_ratio"] <= 0.5 and ours["wait_ratio"] <= 2 else "misses"
        print(f"\n{OURS} {verdict} its target: at most half the loss, for at most twice the wait.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, nargs="?", metavar="TRACES_DIR")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--other-seeds", type=int, help=f"fewer seeds for all but {BASELINE} and {OURS}")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, default=Path("results/preemption"))
    arguments = parser.parse_args()
    try:
        workloads = {"openb": squeezed(arguments.traces.absolute())} if arguments.traces else {}
        workloads["synthetic"] = ksim.load(SYNTHETIC)
        runs = pl.concat(
            compare(workload, arguments, arguments.out / name).with_columns(workload=pl.lit(name))
            for name, workload in workloads.items()
        )
    except ksim.InputError as error:
        parser.error(str(error))
    runs.select("workload", "policy", "seed", *MEASURES).write_csv(arguments.out / "runs.csv")
    style.save_all({"preemption": draw(means(runs))}, arguments.out, "png")
    report(means(runs))


if __name__ == "__main__":
    main()
