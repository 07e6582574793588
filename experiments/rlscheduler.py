"""Work out RLScheduler's table of baselines on the Lublin traces, by that simulator's rules.

python experiments/rlscheduler.py TRACES_DIR

The folder has lublin-1.swf.gz and lublin-2.swf.gz: data/lublin_256.swf and data/lublin_256_new2 of
github.com/DIR-LAB/deep-batch-scheduler, compressed. They and the published table are those of cd433e3.
"""

import argparse
import gzip
import math
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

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


class Facts(NamedTuple):
    """What is known of a waiting job."""

    processors: int
    runtime: float
    rank: float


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
        self.queue: dict[ksim.Job, Facts] = {}
        self.started: dict[ksim.Job, tuple[float, int]] = {}
        """The end and the processors of each running job."""
        self.free = PROCESSORS
        self.chosen: ksim.Job | None = None
        self.reserved = 0.0
        self.offset: float | None = None

    def schedule(self, waiting: ksim.Jobs, running: ksim.Jobs, cluster: ksim.JobCluster) -> ksim.Plan:
        plan, now = cluster.plan(keep=running), cluster.now
        if self.offset is None:
            self.offset = self.args.first_submit - now
        ended = [job for job, (end, _) in self.started.items() if end <= now]
        for job in waiting[len(self.queue) :]:
            processors, runtime, submit = job.requests["cpu"] // 1000, job.oracle_remaining, now + self.offset
            f1 = math.log10(runtime or 0.1) * processors + 870 * math.log10(submit or 0.1)
            self.queue[job] = Facts(
                processors, runtime, {"FCFS": submit, "SJF": runtime, "F1": f1}[self.args.order]
            )
            self.advance(plan, now)
        for job in ended:
            self.free += self.started.pop(job)[1]
            self.advance(plan, now)
        return plan

    def advance(self, plan: ksim.Plan, now: float) -> None:
        while self.queue:
            if self.chosen is None:
                self.chosen = min(self.queue, key=lambda job: self.queue[job].rank)
                self.reserved = self.earliest(self.queue[self.chosen].processors, now)
            if self.queue[self.chosen].processors > self.free:
                break
            self.start(self.chosen, plan, now)
            self.chosen = None
        for job, facts in list(self.queue.items()) if self.args.backfill else ():
            if facts.processors <= self.free and now + facts.runtime < self.reserved:
                self.start(job, plan, now)

    def earliest(self, needed: int, now: float) -> float:
        free, time = self.free, now
        for end, processors in sorted(self.started.values()):
            if free < needed:
                free, time = free + processors, end
        return time

    def start(self, job: ksim.Job, plan: ksim.Plan, now: float) -> None:
        if not plan.place(job):
            raise RuntimeError(f"{job.name} does not fit")
        facts = self.queue.pop(job)
        self.started[job] = now + facts.runtime, facts.processors
        self.free -= facts.processors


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
    return ksim.run(ksim.load(scenario), plugins=[TheirRules]).metric("bounded_slowdown.mean") or math.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    traces = parser.parse_args().traces
    try:
        texts = {n: gzip.decompress((traces / f"lublin-{n}.swf.gz").read_bytes()).decode() for n in (1, 2)}
    except OSError as error:
        parser.error(str(error))
    print("| Trace | Backfilling | Order | ksim | Theirs |\n" + "|---" * 5 + "|")
    worst = 0.0
    with TemporaryDirectory() as folder:
        for (trace, backfill), published in THEIRS.items():
            rows = [line for line in texts[trace].splitlines() if line.partition(";")[0].strip()]
            windows = [rows[first : first + WINDOW] for first in FIRST_ROWS]
            for order, theirs in zip(ORDERS, published, strict=True):
                values = []
                for window in windows:
                    args = {"order": order, "backfill": backfill, "firstSubmit": float(window[0].split()[1])}
                    values.append(slowdown(window, {"name": "TheirRules", "args": args}, Path(folder)))
                mean = fmean(values)
                worst = max(worst, abs(mean / theirs - 1))
                how = "EASY" if backfill else "none"
                print(f"| {trace} | {how} | {order} | {mean:,.2f} | {theirs:,.2f} |", flush=True)
    print(f"\nThe largest difference is {worst:.3%}.")
    if worst > TOLERANCE:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
