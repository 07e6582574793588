"""Times `Simulation.fork()` early and late in a run, beside playing that far again.

python experiments/fork_cost.py [--nodes 20 500] [--hours 1 12] [--input FILE]
"""

import argparse
import pickle
import time

from production import production

import ksim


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
            measure(f"{nodes} nodes", ksim.load(production(nodes, max(options.hours))), options.hours)


if __name__ == "__main__":
    main()
