"""Replay the Philly trace as the simulator of Tiresias does, and compare with what that simulator gave.

python experiments/tiresias.py TRACES_DIR [--gpus N]

The folder has philly-103959.csv, with the columns job, submit, runtime and gpus.
"""

import argparse
import math
from pathlib import Path

import ksim

THRESHOLDS = (3250, 7200)
THEIR_GPUS, TOLERANCE = 32, 0.001
THEIRS = {
    "FCFS": (97_552.86, 0),
    "WhateverFits": (57_407.57, 0),
    "SRTF": (32_307.32, 553),
    "TheirTiresias": (40_739.26, 645),
}
"""Mean completion time and preemptions, from SymbioticLab/Tiresias at 959f9b0."""


class WhateverFits(ksim.JobPolicy):
    def schedule(self, waiting: ksim.Jobs, running: ksim.Jobs, cluster: ksim.JobCluster) -> ksim.Plan:
        plan = cluster.plan(keep=running)
        plan.place_each(waiting)
        return plan


class TheirTiresias(ksim.JobPolicy):
    """A demoted job joins the end of its queue, as does one that waits. Demotion may come late."""

    def __init__(self) -> None:
        self.queues: list[list[ksim.Job]] = [[] for _ in range(len(THRESHOLDS) + 1)]
        self.levels: dict[ksim.Job, int] = {}

    def schedule(self, waiting: ksim.Jobs, running: ksim.Jobs, cluster: ksim.JobCluster) -> ksim.Plan:
        present = {*waiting, *running}
        self.queues = [[job for job in queue if job in present] for queue in self.queues]
        self.queues[0] += [job for job in waiting if job not in self.levels]
        self.levels = {job: level for level, queue in enumerate(self.queues) for job in queue}
        for job in running:
            level = self.levels[job]
            if level < len(THRESHOLDS) and job.attained >= THRESHOLDS[level]:
                self.queues[level].remove(job)
                self.queues[level + 1].append(job)
        plan = cluster.plan(keep=[])
        for level, queue in enumerate(self.queues):
            placed = {job for job in queue if plan.place(job)}
            queue.sort(key=lambda job, placed=placed: job not in placed)  # type: ignore[misc]
            for job in placed if level < len(THRESHOLDS) else ():
                # Seconds are taken from GPU-seconds here.
                cluster.retry_in(max(math.ceil((THRESHOLDS[level] - job.run_seconds) / job.gpus), 1))
        return plan


def philly(traces: Path, gpus: int) -> dict[str, object]:
    """Placement and preemption are free of cost."""
    columns = {"name": "job", "arrival": "submit", "runtime": "runtime", "gpu": "gpus"}
    trace = {"format": "csv", "file": str(traces.absolute() / "philly-103959.csv"), "columns": columns}
    room = {"cpu": 64, "memory": "512Gi", "nvidia.com/gpu": gpus, "pods": gpus}
    return {
        "apiVersion": "ksim/v1",
        "kind": "Scenario",
        "nodePools": [{"name": "gpu", "count": 1, "allocatable": room}],
        "arrivals": [{"name": "philly", "trace": trace}],
        "behaviors": [{"shutdown": "0s", "checkpoint": {"onTermination": True}}],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    parser.add_argument("--gpus", type=int, default=THEIR_GPUS)
    arguments = parser.parse_args()
    lines, misses = ["| Policy | Mean completion, s | Theirs | Preemptions | Theirs |", "|---" * 5 + "|"], []
    for policy in (*THEIRS, "Tiresias"):
        try:
            scenario = ksim.load(
                philly(arguments.traces, arguments.gpus), set=[f"scheduler.jobPolicy={policy}"]
            )
        except ksim.InputError as error:
            parser.error(str(error))
        result = ksim.run(scenario, plugins=[WhateverFits, TheirTiresias])
        mean, preemptions = (
            result.metric("completion_seconds.mean") or math.nan,
            result.jobs["preemptions"].sum(),
        )
        theirs = THEIRS.get(policy) if arguments.gpus == THEIR_GPUS else None
        beside = (f"{theirs[0]:,.2f}", theirs[1]) if theirs else ("", "")
        lines.append(f"| {policy} | {mean:,.2f} | {beside[0]} | {preemptions} | {beside[1]} |")
        if theirs and not math.isclose(mean, theirs[0], rel_tol=TOLERANCE):
            misses.append(policy)
    print("\n".join(lines))
    if misses:
        raise SystemExit(f"Not within {TOLERANCE:.1%}: {', '.join(misses)}")


if __name__ == "__main__":
    main()
