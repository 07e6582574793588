"""How much faster a sweep is on several cores than on one. Run it on an idle machine.

python experiments/sweep_benchmark.py [--jobs 2] [--pods 100000] [--seeds 8]
"""

import argparse
import time

import ksim


def busy_cluster(pods: int) -> ksim.Scenario:
    container = {"name": "work", "resources": {"requests": {"cpu": {"choice": [1, 2, 4]}}}}
    template = {"kind": "Pod", "spec": {"restartPolicy": "Never", "containers": [container]}}
    return ksim.load(
        {
            "apiVersion": "ksim/v1",
            "kind": "Scenario",
            "nodePools": [{"name": "main", "count": 100, "allocatable": {"cpu": 16, "memory": "64Gi"}}],
            "arrivals": [{"name": "batch", "rate": "1/s", "count": pods, "template": template}],
            "behaviors": [{"runtime": {"exponential": {"mean": "9m"}}}],
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--pods", type=int, default=100_000, help="in each run")
    parser.add_argument("--seeds", type=int, default=8, help="for each of two cases")
    options = parser.parse_args()

    # Imports and compiled code are loaded before the clock starts, which favours the single process.
    ksim.sweep(busy_cluster(100), jobs=1)
    scenario, seconds, tables = busy_cluster(options.pods), [], []
    for jobs in (1, options.jobs):
        start = time.perf_counter()
        study = ksim.sweep(scenario, vary={"nodePools.main.count": [90, 100]}, seeds=options.seeds, jobs=jobs)
        seconds.append(time.perf_counter() - start)
        tables.append(study.table)
        if study.failures:
            raise SystemExit(str(study))
        print(f"jobs={jobs}: {len(study.runs)} runs in {seconds[-1]:.1f}s")
    print(f"{seconds[0] / seconds[1]:.2f} times as fast. The same table: {tables[0].equals(tables[1])}.")


if __name__ == "__main__":
    main()
