import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

import ksim
from tests import build
from tests.results.test_jobs import lasts, once

gymnasium = pytest.importorskip("gymnasium", reason="the extra `gym` is not installed")

from gymnasium.utils.env_checker import check_env  # noqa: E402

from ksim.gym import CLUSTER_FEATURES, JOB_FEATURES, JobEnv  # noqa: E402

WAIT = 32
FREE = {"shutdown": 0, "checkpoint": {"onTermination": True}}
each_choice = pytest.mark.parametrize("choose", ["job", "victims"])


def busy(**fields):
    """Pods and gangs on two nodes, one of which fails."""
    pods = {"name": "pods", "rate": "2/min", "count": 25, "template": build.pod("a", {"choice": [1, 2, 4]})}
    gang = build.job(
        "b", build.template(3, restartPolicy="Never"), parallelism=2, completions=2, backoffLimit=1
    )
    return build.scenario(
        nodePools=[build.pool(count=2)],
        arrivals=[pods, {"name": "gangs", "rate": "20/h", "count": 4, "gang": True, "template": gang}],
        behaviors=[{"runtime": {"exponential": {"mean": 90}}}],
        events=[{"at": 200, "do": "fail", "nodes": "main-0", "for": 100}],
        **fields,
    )


def play(env, choose):
    """Return the rewards up to the end, and whether that was a truncation."""
    rewards = []
    while True:
        observation, reward, terminated, truncated, _ = env.step(choose(env.action_masks().nonzero()[0]))
        assert observation in env.observation_space
        rewards.append(reward)
        if terminated or truncated:
            return rewards, truncated


def finished(env):
    return dict(env.result().jobs.select("job", "finished").iter_rows())


@each_choice
def test_it_passes_gymnasiums_checks(choose):
    with warnings.catch_warnings(action="error", category=UserWarning):
        check_env(gymnasium.make("ksim/Jobs-v0", scenario=busy(), choose=choose, seeds=3).unwrapped)


@each_choice
@pytest.mark.parametrize("objective", ["completion_seconds", "bounded_slowdown"])
@pytest.mark.parametrize("seed", range(2))
def test_the_rewards_add_up_to_the_results_column(choose, objective, seed):
    env = JobEnv(busy(), choose=choose, objective=objective, slots=3)
    env.reset(options={"seed": seed})

    rewards, truncated = play(env, np.random.default_rng(seed).choice)

    result = env.result()
    assert (len(result.jobs), result.summary["counts"]["jobs_unfinished"], truncated) == (29, 0, False)
    assert -sum(rewards) == pytest.approx(result.metric(f"{objective}.sum"))


def test_choosing_a_job():
    streams = [once("long", cpu=3), once("short", cpu=2), once("tiny", cpu=1)]
    env = JobEnv(
        build.scenario(
            nodePools=[build.pool()], arrivals=streams, behaviors=lasts(long=100, short=10, tiny=5)
        )
    )

    _, info = env.reset()
    assert (info["jobs"], env.action_masks().nonzero()[0].tolist()) == (
        ["long-0", "short-0", "tiny-0"],
        [0, 1, 2],
    )
    seen, *_ = env.step(1)
    assert seen["action_mask"].nonzero()[0].tolist() == [1, WAIT]
    assert np.sinh(seen["jobs"][:3, JOB_FEATURES.index("expected_remaining")]) == pytest.approx(
        [100, 5, 0], 1e-5
    )
    assert np.sinh(seen["cluster"][CLUSTER_FEATURES.index("free_cores")]) == pytest.approx(2, 1e-5)
    _, reward, *_, info = env.step(0)  # It is masked, so this waits.
    assert (info["time"], reward) == (10, -3 * 10)
    play(env, min)

    assert finished(env) == {"short-0": 10, "long-0": 110, "tiny-0": 15}


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        pytest.param([WAIT], {"a-0": 100, "b-0": 100, "c-0": 110}, id="none"),
        pytest.param([1], {"a-0": 100, "b-0": 110, "c-0": 30}, id="enough"),
        pytest.param([0, WAIT], {"a-0": 100, "b-0": 100, "c-0": 110}, id="too little, then none"),
        pytest.param([0, 0], {"a-0": 100, "b-0": 110, "c-0": 30}, id="the needless one goes on"),
    ],
)
def test_choosing_victims(actions, expected):
    streams = [once("a", cpu=1), once("b", cpu=3), once("c", 20, cpu=2)]
    given = build.scenario(
        nodePools=[build.pool()], arrivals=streams, behaviors=[FREE, *lasts(a=100, b=100, c=10)]
    )
    env = JobEnv(given, choose="victims")

    seen, info = env.reset()
    ends = [env.step(action)[2] for action in actions]

    assert (info["time"], info["jobs"]) == (20, ["a-0", "b-0"])
    assert np.sinh(seen["arrival"][JOB_FEATURES.index("cores")]) == pytest.approx(2, 1e-5)
    assert ends == [False] * (len(actions) - 1) + [True]
    assert finished(env) == expected


@each_choice
def test_resets_forks_and_pickles_play_alike(choose):
    env = JobEnv(busy(), choose=choose, seeds=[4])
    env.reset()
    first = env.step(0)[1]
    fork, copy = env.fork(), pickle.loads(pickle.dumps(env))

    rest, *others = (play(one, min)[0] for one in (env, fork, copy))
    env.reset()

    assert others == [rest, rest]
    assert play(env, min)[0] == [first, *rest]


def test_an_episode_may_start_late_and_be_cut_off():
    env = JobEnv(busy(duration=600), warm_up="5m", seeds=1)

    assert env.reset()[1]["time"] >= 300
    assert env.result().metric("scheduled.count") > 0
    assert play(env, min)[1]


@pytest.mark.parametrize(
    "wrong", [{"choose": "node"}, {"objective": "cost"}, {"slots": 0}, {"seeds": []}, {"warm_up": "x"}]
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ksim.InputError, match=f"^{next(iter(wrong))}: "):
        JobEnv(busy(), **wrong)


def test_taking_the_first_job_that_fits_is_as_in_the_simulator_of_tiresias(shared):
    env = JobEnv(shared / "scenarios/philly.yaml", seeds=1)
    env.reset()

    assert -sum(play(env, min)[0]) / 1450 == pytest.approx(57_407.57, abs=0.01)


def test_the_experiments_agent_learns_to_take_short_jobs_first():
    script = runpy.run_path(str(Path(__file__).parents[1] / "experiments/learned_policy.py"))
    streams = [once("long"), once("short")]
    given = build.scenario(nodePools=[build.pool()], arrivals=streams, behaviors=lasts(long=1000, short=10))
    env = JobEnv(given, objective="bounded_slowdown")

    weights = script["train"](env, generations=1, seed=0)

    assert script["play"](env, script["scorer"](weights), 0) == pytest.approx(1 + 1010 / 1000)
