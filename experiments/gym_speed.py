"""Time the Gymnasium environment under random actions, beside a plain run of the same scenario under FCFS.

python experiments/gym_speed.py SCENARIO.yaml
"""

import argparse
import time

import numpy as np

import ksim
from ksim.gym import JobEnv

REPEATS = 4
"""The best counts. The first also loads the compiled code."""


def plain_run(scenario: ksim.Scenario) -> float:
    simulation, began = ksim.Simulation(scenario), time.process_time()
    simulation.run()
    return time.process_time() - began


def episode(env: JobEnv) -> tuple[float, float, int]:
    """Return the CPU seconds of its steps and of its reset, and how many steps it has."""
    random, began = np.random.default_rng(0), time.process_time()
    seen, _ = env.reset()
    reset, steps, over = time.process_time(), 0, False
    while not over:
        allowed = seen["action_mask"].nonzero()[0]
        seen, _, terminated, truncated, _ = env.step(allowed[random.integers(len(allowed))])
        steps, over = steps + 1, terminated or truncated
    return time.process_time() - reset, reset - began, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario")
    try:
        scenario = ksim.load(parser.parse_args().scenario, set={"scheduler.jobPolicy": "FCFS"})
    except ksim.InputError as error:
        parser.error(str(error))
    print(f"FCFS: {min(plain_run(scenario) for _ in range(REPEATS)):.2f} CPU-seconds")
    for choose in ("job", "victims"):
        env = JobEnv(scenario, choose=choose, seeds=1)
        seconds, reset, steps = map(min, zip(*(episode(env) for _ in range(REPEATS)), strict=True))
        print(f"{choose}: {steps:,} steps, {steps / seconds:,.0f} a CPU-second; reset {reset * 1000:.0f} ms")


if __name__ == "__main__":
    main()
