"""Forks and pickles of a Simulation. The storms also fork, at random instants."""

import pickle
import subprocess
import sys
import threading
import tracemalloc

import pytest

import ksim
from tests.build import budget, deployment, pod, pool, priority_class, scenario, template
from tests.storms.play import TABLES

SLOW = [{"startup": "20s", "shutdown": "25s"}]
DRAIN = {"at": 60, "do": "drain", "nodes": {"pool": "main"}, "then": "replace", "parallel": 2, "surge": 1}
STORIES = {
    "drain": [
        deployment("web", 4),
        budget("web", maxUnavailable=1),
        scenario(
            nodePools=[pool(count=3, provisionTime="30s")],
            behaviors=SLOW,
            events=[DRAIN, {"at": 100, "do": "stockout", "nodes": {"pool": "main"}, "for": "90s"}],
        ),
    ],
    "removal with notice": [
        deployment("web", 4),
        scenario(
            nodePools=[pool(count=2)],
            behaviors=SLOW,
            events=[{"at": 60, "do": "remove", "nodes": "main-0", "notice": "40s", "for": "1m"}],
        ),
    ],
    "preemption": [
        priority_class("high", 100),
        deployment("web", 4),
        scenario(
            nodePools=[pool()],
            behaviors=SLOW,
            events=[{"at": 60, "do": "apply", "objects": [pod("urgent", 3, priorityClassName="high")]}],
        ),
    ],
    "scale-up": [
        deployment("web", 2),
        scenario(
            nodePools=[pool(autoscale={"min": 1, "max": 4, "provisionTime": "80s"})],
            behaviors=SLOW,
            events=[{"at": 60, "do": "scale", "target": "Deployment/web", "replicas": 12, "for": "3m"}],
        ),
    ],
}


def stream(rate="1/s", **fields):
    arrivals = [
        {"name": "work", "rate": rate, "template": {"kind": "Pod", **template(restartPolicy="Never")}}
    ]
    behaviors = [{"runtime": {"exponential": {"mean": "5s"}}}]
    return ksim.load(scenario(nodePools=[pool(count=3)], arrivals=arrivals, behaviors=behaviors, **fields))


def paused(given, until, **options):
    simulation = ksim.Simulation(given, **options)
    simulation.run(until=until)
    return simulation


def outcome(simulation):
    simulation.run()
    result = simulation.result()
    return {name: getattr(result, name).rows() for name in TABLES} | {"summary": result.summary}


def unpickled(simulation):
    return pickle.loads(pickle.dumps(simulation))


@pytest.mark.parametrize("copy", [ksim.Simulation.fork, unpickled])
@pytest.mark.parametrize("story", STORIES)
def test_parent_and_copies_end_as_a_run_that_was_never_copied(story, copy):
    given = ksim.load(STORIES[story])
    parent = ksim.Simulation(given)
    copies = [copy(parent)]
    for moment in (60, 75, 95, 130):
        parent.run(until=moment)
        copies.append(copy(parent))
    copies.append(copy(copies[2]))

    expected = outcome(ksim.Simulation(given))
    for simulation in (parent, *copies):
        assert outcome(simulation) == expected


@pytest.mark.parametrize("disturbed", ["parent", "copy"])
def test_what_is_done_to_one_never_reaches_the_other(disturbed):
    given, failure = stream(duration="10m"), {"do": "fail", "nodes": "main-0"}
    parent, unforked = paused(given, "5m"), paused(given, "5m")
    hit, spared = (parent, parent.fork())[:: 1 if disturbed == "parent" else -1]

    hit.do(failure)
    unforked.do(failure)

    assert outcome(hit) == outcome(unforked)
    assert outcome(spared) == outcome(ksim.Simulation(given))
    assert (hit.result().actions.height, spared.result().actions.height) == (1, 0)


def test_a_fork_does_not_copy_the_history():
    def allocated(simulation):
        simulation.fork()
        tracemalloc.start()
        simulation.fork()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    given = stream(
        duration="90m", events=[{"every": "5m", "do": "cordon", "nodes": {"count": 2}, "for": "1m"}]
    )
    early, late = paused(given, "10m"), paused(given, "90m")
    assert allocated(late) < 2 * allocated(early)
    assert outcome(late.fork()) == outcome(ksim.Simulation(given))


def test_a_large_cluster_needs_no_deep_recursion():
    """Each Deployment leads to nodes, and each node to other Deployments."""
    apps = [deployment(f"app-{index}", 3, template("100m")) for index in range(400)]
    simulation = paused(ksim.load([*apps, scenario(nodePools=[pool(count=400)])]), 1)
    assert unpickled(simulation.fork()).result().pods["node"].n_unique() == 400


def test_another_process_plays_a_pickle_on_without_the_plugins_file(tmp_path):
    plugin = tmp_path / "picky.py"
    plugin.write_text(
        "import ksim\n"
        "class Picky(ksim.Plugin):\n"
        "    def filter(self, pod, node):\n"
        "        return 'not this one' if node.name == 'main-3' else None\n"
    )
    simulation = paused(ksim.load(STORIES["drain"]), 95, plugins=[plugin])
    plugin.unlink()
    code = (
        "import pickle, sys; run = pickle.load(sys.stdin.buffer); run.run(); print(run.result().pods.rows())"
    )
    worker = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(simulation), capture_output=True)
    assert worker.stdout.decode().strip() == str(outcome(simulation)["pods"]), worker.stderr.decode()


@pytest.mark.parametrize("copy", [ksim.Simulation.fork, pickle.dumps])
def test_a_process_of_the_users_is_refused_until_it_has_ended(copy):
    def watcher(env):
        yield env.timeout(10)

    simulation = ksim.Simulation(stream(duration="1m"))
    simulation.env.process(watcher(simulation.env))
    simulation.run(until=5)
    with pytest.raises(ksim.SimulationError, match="SimPy process"):
        copy(simulation)
    simulation.run(until=10)
    copy(simulation)


def test_a_fork_takes_processes_of_its_own():
    parent, seen = paused(stream(duration="1m"), 5), []
    fork = parent.fork()
    fork.env.timeout(10).callbacks.append(lambda _: seen.append((fork.env.now, parent.env.now)))
    fork.run()
    assert seen == [(15, 5)]


def test_a_simulation_is_not_copied_while_it_plays():
    simulation = ksim.Simulation(stream(duration="1m"))
    simulation.env.timeout(10).callbacks.append(lambda _: simulation.fork())
    with pytest.raises(ksim.SimulationError, match="while it plays"):
        simulation.run()


def test_a_fork_has_its_own_copy_of_a_plugins_state():
    class TakesTurns(ksim.Plugin):
        placed = 0

        def filter(self, pod, node):
            return None if node.name == f"main-{self.placed % 3}" else "not its turn"

        def reserve(self, pod, node):
            self.placed += 1

    given = stream(duration="2m")
    parent = paused(given, "1m", plugins=[TakesTurns])
    fork = parent.fork()
    assert outcome(parent) == outcome(fork) == outcome(ksim.Simulation(given, plugins=[TakesTurns]))
    assert fork.result().pods["node"].to_list()[:4] == ["main-0", "main-1", "main-2", "main-0"]


@pytest.mark.parametrize("make", [threading.Lock, lambda: (number for number in range(3))])
def test_a_plugin_that_cannot_be_copied_is_named(make):
    class Hoarder(ksim.Plugin):
        def reserve(self, pod, node):
            self.kept = make()

    simulation = paused(stream(duration="1m"), 30, plugins=[Hoarder])
    with pytest.raises(ksim.SimulationError, match="Hoarder holds"):
        simulation.fork()
    simulation.run()
