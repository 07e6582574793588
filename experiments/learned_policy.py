"""Train an agent to choose the next job, and set it beside the built-in policies on jobs that it never saw.

python experiments/learned_policy.py TRACES_DIR [--generations N] [--windows N] [--seed N]

The folder has lublin-1.swf.gz and lublin-2.swf.gz, as for rlscheduler.py. It needs the extra `gym`.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ksim
from ksim.engine.draws import Floats
from ksim.gym import CLUSTER_FEATURES, JOB_FEATURES, JobEnv
from ksim.gym.observation import Observation
from ksim.results.words import duration
from ksim.studies.intervals import paired_difference

Agent = Callable[[Observation], int]

HALF = 3_900_000
"""About half of the jobs of the first trace come before this time."""
TRAINING_JOBS, TEST_JOBS, TRAINING_WINDOWS = 256, 512, 64
POPULATION, ELITE, WINDOWS_EACH = 16, 4, 3
BUILT_IN = ("FCFS", "SJF", "EASY", "EasySJF", "SRTF")
LEARNED, RULE = "Learned", "Shortest that fits"
METRICS = ("bounded_slowdown.mean", "completion_seconds.mean", "queued_seconds.max")
CORES, AGE, LENGTH = map(JOB_FEATURES.index, ("cores", "age", "expected_remaining"))
TERMS = ("cores", "length", "age", "cores x length", "free cores", "constant")


def windows_of(file: Path, jobs: int, **span: int) -> ksim.Scenario:
    """One machine of 256 processors, on which preemption costs nothing."""
    room = {"cpu": 256, "memory": "1Ti", "pods": 256}
    return ksim.load(
        {
            "apiVersion": "ksim/v1",
            "kind": "Scenario",
            "nodePools": [{"name": "machine", "count": 1, "allocatable": room}],
            "arrivals": [
                {"name": "log", "trace": {"format": "swf", "file": str(file), "window": jobs, **span}}
            ],
            "behaviors": [{"shutdown": 0, "checkpoint": {"onTermination": True}}],
        }
    )


def scorer(weights: Floats) -> Agent:
    """Start the job with the best score, or wait if none is above 0. The terms are scaled to about 1."""

    def choose(seen: Observation) -> int:
        jobs, free = seen["jobs"], seen["cluster"][CLUSTER_FEATURES.index("free_cores")]
        cores, length, age = (jobs[:, CORES] - 3) / 2, (jobs[:, LENGTH] - 6) / 3, (jobs[:, AGE] - 6) / 3
        scores = weights[:4] @ [cores, length, age, cores * length] + weights[4] * (free - 5) + weights[5]
        return int(np.where(seen["action_mask"], np.append(scores, 0), -np.inf).argmax())

    return choose


def shortest_that_fits(seen: Observation) -> int:
    return int(np.where(seen["action_mask"][:-1], seen["jobs"][:, LENGTH], np.inf).argmin())


def at_random(seed: int) -> Agent:
    random = np.random.default_rng(seed)
    return lambda seen: int(random.choice(seen["action_mask"].nonzero()[0]))


def play(env: JobEnv, agent: Agent, window: int) -> float:
    """Return the episode's penalty."""
    seen, _ = env.reset(options={"seed": window})
    penalty, over = 0.0, False
    while not over:
        seen, reward, terminated, truncated, _ = env.step(agent(seen))
        penalty, over = penalty - reward, terminated or truncated
    return penalty


def train(env: JobEnv, generations: int, seed: int) -> Floats:
    """The cross-entropy method. All of one generation play the same windows."""
    random = np.random.default_rng(seed)
    mean, spread = np.zeros(len(TERMS)), np.ones(len(TERMS))
    for _ in range(generations):
        windows = random.choice(TRAINING_WINDOWS, WINDOWS_EACH, replace=False).tolist()
        population = random.normal(mean, spread, (POPULATION, len(TERMS)))
        # Logarithms, so that one congested window does not decide alone.
        losses = [
            np.log([play(env, scorer(weights), window) for window in windows]).mean()
            for weights in population
        ]
        elite = population[np.argsort(losses)[:ELITE]]
        mean, spread = elite.mean(axis=0), 0.7 * spread + 0.3 * elite.std(axis=0)
    return mean


def evaluate(scenario: ksim.Scenario, agents: dict[str, Agent], windows: int) -> dict[str, Floats]:
    """Return, for each policy, a row of the metrics for each window."""

    def measure(result: ksim.Result) -> list[float]:
        assert result.metric("finished.count") == TEST_JOBS
        return [result.summary["metrics"][name] for name in METRICS]  # type: ignore[misc]

    policies = {"scheduler.jobPolicy": BUILT_IN}
    study = ksim.sweep(scenario, vary=policies, seeds=windows, jobs=1)
    rows = {
        str(runs[0].values["scheduler.jobPolicy"]): [measure(run.result) for run in runs]
        for runs in study.cases.values()
    }
    env = JobEnv(scenario, objective="bounded_slowdown")
    for name, agent in agents.items():
        for window in range(windows):
            play(env, agent, window)
            rows.setdefault(name, []).append(measure(env.result()))
    return {name: np.array(values) for name, values in rows.items()}


def report(title: str, rows: dict[str, Floats]) -> None:
    print(
        f"\n{title}\n\n| Policy | Bounded slowdown | Minus the agent's | Windows in which it beats the agent "
        "| Completion | Longest wait |"
    )
    print("|---" * 6 + "|")
    ours = rows[LEARNED][:, 0]
    for name, values in rows.items():
        slowdown, completion, wait = values.mean(axis=0)
        mean, margin = paired_difference(ours.tolist(), values[:, 0].tolist())
        versus = f"{mean:+,.1f} ± {margin:,.1f} | {(values[:, 0] < ours).sum()}" if name != LEARNED else " | "
        print(f"| {name} | {slowdown:,.1f} | {versus} | {duration(completion)} | {duration(wait)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, metavar="TRACES_DIR")
    parser.add_argument("--generations", type=int, default=12)
    parser.add_argument("--windows", type=int, default=10, help="of each test set; at least 2")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    arguments = parser.parse_args()
    if arguments.windows < 2:
        parser.error("--windows: an interval needs at least 2.")
    first, second = (arguments.traces.absolute() / f"lublin-{number}.swf.gz" for number in (1, 2))
    try:
        env = JobEnv(windows_of(first, TRAINING_JOBS, until=HALF), objective="bounded_slowdown")
        unseen = {
            "The second half of trace 1": windows_of(first, TEST_JOBS, **{"from": HALF}),
            "Trace 2": windows_of(second, TEST_JOBS),
        }
    except ksim.InputError as error:
        parser.error(str(error))
    began = time.process_time()
    weights = train(env, arguments.generations, arguments.seed)
    episodes = arguments.generations * POPULATION * WINDOWS_EACH
    print(f"Trained for {episodes:,} episodes, in {time.process_time() - began:.0f} CPU-seconds.")
    print(
        "Weights:",
        ", ".join(f"{term} {weight:+.2f}" for term, weight in zip(TERMS, weights, strict=True)),
        flush=True,
    )
    agents = {"Random": at_random(arguments.seed), RULE: shortest_that_fits, LEARNED: scorer(weights)}
    for title, scenario in unseen.items():
        report(title, evaluate(scenario, agents, arguments.windows))


if __name__ == "__main__":
    main()
