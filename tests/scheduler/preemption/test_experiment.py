import runpy
from pathlib import Path

import polars as pl

import ksim

EXPERIMENT = Path(__file__).parents[3] / "experiments/preemption.py"


def test_each_policy_is_compared_with_the_default_on_its_own_seeds():
    script = runpy.run_path(str(EXPERIMENT))
    runs = pl.DataFrame(
        {"lost": [10, 30, 5], "baseline_lost": [10, 30, 10], "wait": [2, 4, 6], "baseline_wait": [2, 4, 2]}
    ).with_columns(
        workload=pl.lit("w"),
        policy=pl.Series(["DefaultPreemption", "DefaultPreemption", "Random"]),
        **dict.fromkeys(("preemptions", "needless", "wait_p99", "slowdown"), 0),
    )

    table = script["means"](runs)

    assert table.select("seeds", "lost_ratio", "wait_ratio").rows() == [(2, 1, 1), (1, 0.5, 3)]


def test_the_squeezed_trace_is_the_busy_scenario(shared):
    squeezed = runpy.run_path(str(EXPERIMENT))["squeezed"](shared / "traces")
    busy = ksim.load(shared / "scenarios/openb-busy.yaml")

    def start(scenario):
        simulation = ksim.Simulation(scenario)
        simulation.run(until="14h")
        return simulation.result()

    ours, theirs = start(squeezed), start(busy)

    assert len(ours.pods) > 100
    assert ours.pods.equals(theirs.pods)
