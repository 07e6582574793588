"""Time job policies on a large GPU cluster that has a standing backlog.

python experiments/job_policy_speed.py [--jobs N] [--nodes N] [--load X] [POLICY ...]

FCFS, which does next to nothing, is the baseline.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import ksim

GPUS_PER_NODE = 8
SHARES = {1: 0.6, 2: 0.12, 4: 0.12, 8: 0.1, 16: 0.04, 32: 0.02}
"""Of the jobs, by their GPUs."""


def trace(jobs: int, nodes: int, load: float) -> pl.DataFrame:
    random = np.random.default_rng(0)
    gpus = random.choice(list(SHARES), jobs, p=list(SHARES.values()))
    runtime = np.ceil(random.lognormal(np.log(1800), 1.2, jobs).clip(max=86_400))
    gap = (gpus * runtime).mean() / (load * nodes * GPUS_PER_NODE)
    return pl.DataFrame(
        {
            "arrival": random.exponential(gap, jobs).cumsum().round(3),
            "runtime": runtime,
            "estimate": np.ceil(runtime * random.uniform(1, 3, jobs)),
            "gpu": gpus,
            "cpu": gpus * random.integers(2, 13, jobs),
            "memory": gpus * random.integers(8, 97, jobs) * 2**30,
            "user": random.integers(0, 50, jobs),
        }
    )


def scenario(file: Path, columns: list[str], nodes: int, policy: str) -> ksim.Scenario:
    room = {"cpu": 96, "memory": "768Gi", "nvidia.com/gpu": GPUS_PER_NODE}
    jobs = {"format": "csv", "file": str(file), "columns": {name: name for name in columns}}
    return ksim.load(
        {
            "apiVersion": "ksim/v1",
            "kind": "Scenario",
            "nodePools": [{"name": "gpu", "count": nodes, "allocatable": room}],
            "arrivals": [{"name": "jobs", "trace": jobs}],
            "behaviors": [{"shutdown": "30s", "checkpoint": {"onTermination": True, "restore": "30s"}}],
            "scheduler": {"jobPolicy": policy},
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("policies", nargs="*", metavar="POLICY", default=["SRTF", "EASY", "FCFS"])
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--load", type=float, default=1.2, help="GPU time asked for, over what there is")
    arguments = parser.parse_args()
    rows = trace(arguments.jobs, arguments.nodes, arguments.load)
    print(
        "| Policy | CPU seconds | Jobs done | Mean backlog | Preemptions | Migrations |\n" + "|---" * 6 + "|"
    )
    with TemporaryDirectory() as folder:
        rows.write_csv(file := Path(folder) / "jobs.csv")
        for policy in arguments.policies:
            start = time.process_time()
            jobs = ksim.run(scenario(file, rows.columns, arguments.nodes, policy)).jobs
            seconds = time.process_time() - start
            # By Little's law, over the whole run.
            backlog = jobs.select(pl.col("queued_seconds").sum() / pl.col("finished").max()).item()
            print(
                f"| {policy} | {seconds:.0f} | {jobs['finished'].count():,} | {backlog:,.0f} "
                f"| {jobs['preemptions'].sum():,} | {jobs['migrations'].sum():,} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
