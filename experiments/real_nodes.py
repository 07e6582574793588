"""Rank the job policies on the Philly trace, as the costs that other simulators leave out are added in turn.

python experiments/real_nodes.py TRACES_DIR [--seeds N] [--jobs N] [--out DIR]

The folder has philly-103959.csv. Only the last step draws anything, so only it takes several seeds.
"""

import argparse
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from tiresias import THEIR_GPUS, philly

import ksim
from ksim.figures import style

POLICIES = ("SRTF", "EasySJF", "SJF", "Tiresias", "EASY", "FCFS")
GPUS_PER_NODE = 2
ROOM = {"cpu": 64, "memory": "512Gi", "nvidia.com/gpu": GPUS_PER_NODE}
PACKING = {"type": "MostAllocated", "resources": [{"name": "nvidia.com/gpu"}]}
PROFILE = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": PACKING}}]}],
}
NODES: dict[str, object] = {
    "nodePools": [{"name": "gpu", "count": THEIR_GPUS // GPUS_PER_NODE, "allocatable": ROOM}]
}
FAILURES = {"every": {"exponential": {"mean": "3d"}}, "do": "fail", "nodes": {"count": 1}, "for": "2h"}
STEPS: dict[str, tuple[dict[str, object], dict[str, object]]] = {
    "Ideal": ({}, {}),
    "Nodes and gangs": (NODES, {"speed": {"acrossNodes": 0.8}}),
    "Grace periods": ({}, {"shutdown": "2m", "checkpoint": {"onTermination": True, "restore": "2m"}}),
    "Checkpoints": ({}, {"checkpoint": {"every": "6h", "restore": "2m"}}),
    "Failures": ({"events": [FAILURES]}, {}),
}
"""What each step adds to the Scenario, and to the behaviour."""
MEASURES = {"completion": "completion_seconds.mean", "lost": "lost_gpu_seconds.sum"}


def measure(traces: Path, seeds: int, jobs: int | None, out: Path) -> pl.DataFrame:
    scenario, tables = philly(traces, THEIR_GPUS), []
    behavior: dict[str, object] = {"shutdown": "0s", "checkpoint": {"onTermination": True}}
    for number, (step, (fields, habits)) in enumerate(STEPS.items()):
        behavior |= habits
        scenario |= fields | {"behaviors": [behavior]}
        study = ksim.sweep(
            ksim.load(scenario, PROFILE),
            vary={"scheduler.jobPolicy": list(POLICIES)},
            seeds=seeds if "events" in scenario else 1,
            jobs=jobs,
            out=out / f"step-{number}",
        )
        if study.failures:
            raise SystemExit(str(study))
        table = study.measure(MEASURES)
        tables.append(table.select("seed", *MEASURES, policy="scheduler.jobPolicy", step=pl.lit(step)))
    return pl.concat(tables)


@style.styled
def draw(means: pl.DataFrame) -> Figure:
    figure, (plot,) = style.new_figure("Job policies, as real costs are added", 1, 1, height=4.2)
    for policy, marker, colour in zip(POLICIES, "osD^vP", style.COLOURS, strict=False):
        hours = means.filter(policy=policy)["completion"] / 3600
        plot.plot(list(STEPS), hours, marker=marker, color=colour, label=policy)
    plot.set_ylim(bottom=0)
    plot.margins(x=0.06)
    style.unit_axis(plot.yaxis, "number", "Mean completion time, hours")
    style.legend(plot)
    return figure


def report(runs: pl.DataFrame, means: pl.DataFrame) -> None:
    print(f"| Step | {' | '.join(POLICIES)} |\n" + "|---" * (len(POLICIES) + 1) + "|")
    for step in STEPS:
        rows = means.filter(step=step).with_columns(rank=pl.col("completion").rank("min"))
        cells = {row["policy"]: f"{row['completion'] / 3600:.1f} ({row['rank']})" for row in rows.to_dicts()}
        print(f"| {step} | {' | '.join(cells[policy] for policy in POLICIES)} |")
    last = {policy: runs.filter(step=list(STEPS)[-1], policy=policy) for policy in POLICIES}
    spans = [(rows["completion"].to_numpy() / 3600, rows["lost"].to_numpy() / 3600) for rows in last.values()]
    print(f"| Its range over seeds | {' | '.join(f'{h.min():.1f} to {h.max():.1f}' for h, _ in spans)} |")
    print(f"| GPU-hours lost in it | {' | '.join(f'{lost.mean():,.0f}' for _, lost in spans)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, default=Path("results/real-nodes"))
    arguments = parser.parse_args()
    try:
        runs = measure(arguments.traces, arguments.seeds, arguments.jobs, arguments.out)
    except ksim.InputError as error:
        parser.error(str(error))
    runs.write_csv(arguments.out / "runs.csv")
    means = runs.group_by("step", "policy", maintain_order=True).agg(pl.col(*MEASURES).mean())
    style.save_all({"real-nodes": draw(means)}, arguments.out, "png")
    report(runs, means)


if __name__ == "__main__":
    main()
