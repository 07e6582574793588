"""Times `Simulation.fork()` early and late in a run, beside playing that far again.

python experiments/fork_cost.py [--nodes 20 500] [--hours 1 12] [--input FILE]

The made-up cluster has about 20 pods a node: a DaemonSet, Deployments that are restarted now and then, and
a stream of batch pods. Nodes fail and are drained.
"""

import argparse
import pickle
import time
from typing import Any

import ksim


def cluster(nodes: int) -> ksim.Scenario:
    def pod(app: str, **spec: Any) -> dict[str, Any]:
        resources = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}}
        containers = [{"name": "main", "image": f"{app}:1", "resources": resources}]
        return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **spec}}

    def workload(kind: str, app: str, **spec: Any) -> dict[str, Any]:
        spec |= {"selector": {"matchLabels": {"app": app}}, "template": pod(app)}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app}, "spec": spec}

    apps = [f"app-{index}" for index in range(nodes // 2)]
    batch = {"kind": "Pod", **pod("batch", restartPolicy="Never")}
    often = {"exponential": {"mean": f"{20 * 3600 / nodes}s"}}
    scenario = {
        "apiVersion": "ksim/v1",
        "kind": "Scenario",
        "duration": "30d",
        "nodePools": [{"name": "main", "count": nodes, "allocatable": {"cpu": 16, "memory": "64Gi"}}],
        "arrivals": [{"name": "batch", "rate": f"{24 * nodes}/h", "template": batch}],
        "behaviors": [
            {"startup": "10s", "shutdown": "5s"},
            {"match": {"owner": "Arrivals/batch"}, "runtime": {"exponential": {"mean": "10m"}}},
        ],
        "events": [
            {"every": often, "do": "fail", "nodes": {"count": 1}, "for": "10m"},
            {"every": often, "do": "drain", "nodes": {"count": 1}, "force": True, "then": "uncordon"},
            *(
                {"every": {"exponential": {"mean": "1d"}}, "do": "restart", "target": f"Deployment/{app}"}
                for app in apps
            ),
        ],
    }
    deployments = [workload("Deployment", app, replicas=30) for app in apps]
    return ksim.load([workload("DaemonSet", "logs"), *deployments, scenario])


def measure(name: str, scenario: ksim.Scenario, hours: list[float]) -> None:
    simulation, played = ksim.Simulation(scenario), 0.0
    for hour in hours:
        began = time.process_time()
        simulation.run(until=hour * 3600)
        played += time.process_time() - began
        forks = []
        for _ in range(3):
            began = time.process_time()
            simulation.fork()
            forks.append(time.process_time() - began)
        size = len(pickle.dumps(simulation)) / 1e6
        print(f"{name:>12} {hour:>6g} {played:>10.2f} {min(forks) * 1000:>10.0f} {size:>12.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[20, 500])
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 12])
    parser.add_argument("--input", help="time this input in place of the made-up cluster")
    options = parser.parse_args()
    print(f"{'cluster':>12} {'hours':>6} {'play (s)':>10} {'fork (ms)':>10} {'pickle (MB)':>12}")
    if options.input:
        measure("input", ksim.load(options.input), options.hours)
    else:
        for nodes in options.nodes:
            measure(f"{nodes} nodes", cluster(nodes), options.hours)


if __name__ == "__main__":
    main()
