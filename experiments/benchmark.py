"""Prints pods per CPU-second and peak memory, each for a whole process from start to summary.

With scenario files, it measures those. With none, it measures all that docs/performance.md reports.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import speed_scenarios as scenarios
from production import production

_PLAY = """
import json, sys, tempfile, ksim
scenario = ksim.load(json.load(sys.stdin))
counted = {"owner": "Arrivals/work"} if any(one.name == "work" for one in scenario.spec.arrivals) else None
result = ksim.run(scenario)
if not counted:
    with tempfile.TemporaryDirectory() as folder:
        result.save(folder)
print(int(result.metric("pods.count", match=counted)))
"""
_BASELINE_PODS = {"plain": 3000, "spread": 1500, "preempt": 300}
_SCALED_PODS = 100_000


class Cost(NamedTuple):
    pods: int
    cpu_seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.pods / self.cpu_seconds


def measure(source: object) -> Cost:
    command = [sys.executable, "-c", _PLAY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdin
        assert child.stdout
        with child.stdin:
            json.dump(source, child.stdin)
        pods = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("The run failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(int(pods), usage.ru_utime + usage.ru_stime, peak)


def baseline(script: Path, mix: str) -> float:
    """Return the pods per CPU-second of a real scheduler, API server and etcd."""
    arguments = ["--nodes", "5000", "--pods", str(_BASELINE_PODS[mix]), "--mix", mix]
    text = subprocess.run(
        [sys.executable, script, *arguments], check=True, capture_output=True, text=True
    ).stdout
    return float(re.findall(r"([\d.]+) pods per control plane CPU-second", text)[0])


def report(name: str, source: object, rounds: int, real: Callable[[], float] | None = None) -> Cost:
    """Print the round with the median time. A machine drifts, so each round has a baseline of its own."""
    pairs = [(real() if real else 0.0, measure(source)) for _ in range(rounds)]
    cost = sorted(cost for _, cost in pairs)[rounds // 2]
    line = f"{name:<28} {cost.pods:>9,} {cost.cpu_seconds:>7.1f} {cost.rate:>10,.0f} {cost.peak_mib:>8.0f}"
    if real:
        typical = median(rate for rate, _ in pairs)
        each = ", ".join(f"{one.rate:,.0f}/{rate:.1f} = {one.rate / rate:.0f}x" for rate, one in pairs)
        line += f" {typical:>10.1f} {cost.rate / typical:>5.0f}x  {each}"
    print(line, flush=True)
    return cost


def draw(by_pods: dict[int, Cost], by_nodes: dict[int, Cost], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(list(by_pods), [cost.cpu_seconds for cost in by_pods.values()], "o-", color="#0072B2")
    left.set(xlabel="Pods, on 5,000 nodes", ylabel="CPU time (s)", title="Cost against pods")
    right.semilogx(list(by_nodes), [1e6 / cost.rate for cost in by_nodes.values()], "o-", color="#0072B2")
    right.set(
        xlabel=f"Nodes, with {_SCALED_PODS:,} pods",
        ylabel="CPU time per pod (µs)",
        title="Cost against nodes",
    )
    left.set_yticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
    left.minorticks_off()
    right.set_ylim(0, 1.15 * right.get_ylim()[1])
    for axes in (left, right):
        axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="SCENARIO")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="SCRIPT",
        help="a script that times a real control plane: see docs/performance.md",
    )
    parser.add_argument("--figure", type=Path, default=Path("results/figures/performance.png"))
    parser.add_argument("--rounds", type=int, default=1, help="how often to measure each, for a median")
    args = parser.parse_args()

    def row(name: str, source: object, *, beside_real: bool = True) -> Cost:
        like = "spread" if name == "production" else name
        mixes = [mix for mix in _BASELINE_PODS if mix in like and args.baseline and beside_real]
        return report(
            name, source, args.rounds, partial(baseline, args.baseline, mixes[0]) if mixes else None
        )

    print(f"{'scenario':<28}      pods   CPU s pods/CPU s peak MiB       real  ratio  by round")
    if args.files:
        for path in args.files:
            row(path.name, str(path))
        return
    row("production", production())
    million = row("plain", scenarios.plain())
    row("spread", scenarios.spread())
    row("preempt", scenarios.preempt())
    row("backlog", scenarios.backlog())
    row("distinct", scenarios.distinct())
    by_nodes = {
        nodes: row(f"plain, {nodes:,} nodes", scenarios.plain(nodes, _SCALED_PODS), beside_real=False)
        for nodes in (500, 5000, 50_000)
    }
    few = row("plain, 10,000 pods", scenarios.plain(pods=10_000), beside_real=False)
    draw({cost.pods: cost for cost in (few, by_nodes[5000], million)}, by_nodes, args.figure)


if __name__ == "__main__":
    main()
