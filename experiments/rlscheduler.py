"""Work out RLScheduler's table of baselines on the Lublin traces, by that simulator's rules.

python experiments/rlscheduler.py TRACES_DIR

The folder has lublin-1.swf.gz and lublin-2.swf.gz: data/lublin_256.swf and data/lublin_256_new2 of
github.com/DIR-LAB/deep-batch-scheduler, compressed.
"""

import argparse
import gzip
import math
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Literal

import ksim

PROCESSORS, WINDOW, TOLERANCE = 256, 1024, 0.002
FIRST_ROWS = (1981, 2756, 4299, 8850, 3316, 2714, 5228, 7762, 4022, 7085)
ORDERS = ("FCFS", "SJF", "F1")
THEIRS = {
    (1, False): (7273.77, 277.35, 258.37),
    (2, False): (7842.47, 787.89, 698.34),
    (1, True): (235.82, 73.31, 75.07),
    (2, True): (247.61, 91.99, 148.25),
}
"""Mean bounded slowdown, by trace and whether it backfills (Zhang et al., SC 2020)."""


def width(job: ksim.Job) -> int:
    return job.requests["cpu"] // 1000


class TheirRules(ksim.JobPolicy):
    """The chosen job keeps its turn until it fits, and its reserved time is worked out once.

    The events of one instant are taken one at a time, arrivals first, so it counts the processors itself.
    """

    class Args(ksim.PluginArgs):
        order: Literal["FCFS", "SJF", "F1"]
        backfill: bool
        first_submit: float
        """In the file, whose own times F1 goes by."""

    def __init__(self) -> None:
        self.queue: dict[ksim.Job, None] = {}
        self.ends: dict[ksim.Job, float] = {}
        self.free = PROCESSORS
        self.chosen: ksim.Job | None = None
        self.reserved = 0.0
        self.offset: float | None = None

    def schedule(self, waiting: ksim.Jobs, running: ksim.Jobs, cluster: ksim.JobCluster) -> ksim.Plan:
        plan, now = cluster.plan(keep=running), cluster.now
        if self.offset is None:
            self.offset = self.args.first_submit - now
        ended = [job for job, end in self.ends.items() if end <= now]
        for job in [job for job in waiting if job not in self.queue]:
            self.queue[job] = None
            self.advance(plan, now)
        for job in ended:
            del self.ends[job]
            self.free += width(job)
            self.advance(plan, now)
        return plan

    def advance(self, plan: ksim.Plan, now: float) -> None:
        while self.queue:
            if self.chosen is None:
                self.chosen = min(self.queue, key=self.rank)
                self.reserved = self.earliest(self.chosen, now)
            if width(self.chosen) > self.free:
                break
            self.start(self.chosen, plan, now)
            self.chosen = None
        for job in list(self.queue) if self.args.backfill else ():
            if width(job) <= self.free and now + job.oracle_remaining < self.reserved:
                self.start(job, plan, now)

    def rank(self, job: ksim.Job) -> float:
        if self.args.order == "F1":
            submit = job.submitted + (self.offset or 0.0)
            return math.log10(job.oracle_remaining or 0.1) * width(job) + 870 * math.log10(submit or 0.1)
        return job.oracle_remaining if self.args.order == "SJF" else job.submitted

    def earliest(self, job: ksim.Job, now: float) -> float:
        free, time = self.free, now
        for other in sorted(self.ends, key=self.ends.__getitem__):
            if free < width(job):
                free, time = free + width(other), self.ends[other]
        return time

    def start(self, job: ksim.Job, plan: ksim.Plan, now: float) -> None:
        if not plan.place(job):
            raise RuntimeError(f"{job.name} does not fit")
        del self.queue[job]
        self.ends[job] = now + job.oracle_remaining
        self.free -= width(job)


def slowdown(rows: list[str], policy: object, folder: Path) -> float:
    (folder / "window.swf").write_text("\n".join(rows), encoding="ascii")
    room = {"cpu": PROCESSORS, "memory": "1Ti", "pods": PROCESSORS}
    scenario = {
        "apiVersion": "ksim/v1",
        "kind": "Scenario",
        "nodePools": [{"name": "machine", "count": 1, "allocatable": room}],
        "arrivals": [{"name": "lublin", "trace": {"format": "swf", "file": str(folder / "window.swf")}}],
        "scheduler": {"jobPolicy": policy},
    }
    return ksim.run(ksim.load(scenario), plugins=[TheirRules]).metric("bounded_slowdown.mean")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    traces = parser.parse_args().traces
    try:
        texts = {n: gzip.decompress((traces / f"lublin-{n}.swf.gz").read_bytes()).decode() for n in (1, 2)}
    except OSError as error:
        parser.error(str(error))
    print("| Trace | Backfilling | Order | ksim | Theirs | ksim's built-in policy |\n" + "|---" * 6 + "|")
    worst = 0.0
    with TemporaryDirectory() as folder:
        for (trace, backfill), published in THEIRS.items():
            rows = [line for line in texts[trace].splitlines() if line.partition(";")[0].strip()]
            windows = [rows[first : first + WINDOW] for first in FIRST_ROWS]
            built_in = {"FCFS": "EASY", "SJF": "EasySJF"} if backfill else {"FCFS": "FCFS", "SJF": "SJF"}
            for order, theirs in zip(ORDERS, published, strict=True):
                values = []
                for window in windows:
                    args = {"order": order, "backfill": backfill, "firstSubmit": float(window[0].split()[1])}
                    values.append(slowdown(window, {"name": "TheirRules", "args": args}, Path(folder)))
                own, mean = "", fmean(values)
                if name := built_in.get(order):
                    own = (
                        f"{fmean(slowdown(window, name, Path(folder)) for window in windows):,.2f} (`{name}`)"
                    )
                worst = max(worst, abs(mean / theirs - 1))
                how = "EASY" if backfill else "none"
                print(f"| {trace} | {how} | {order} | {mean:,.2f} | {theirs:,.2f} | {own} |", flush=True)
    print(f"\nThe largest difference is {worst:.3%}.")
    if worst > TOLERANCE:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
