"""Plays one scenario under all the checkers."""

import pickle
import random
from unittest import mock

import ksim
from ksim import bootstrap, wiring
from tests.storms import endings, instants
from tests.storms.books import Books, require
from tests.storms.feature_rules import FeatureRules

TABLES = ("pods", "jobs", "workloads", "nodes", "node_load", "actions", "events", "metrics")


def observed(scenario, objects):
    """Return a simulation, and books and rules that were opened before its first node came."""
    opened, add_nodes = [], bootstrap.add_nodes

    def open_books(cluster, adopt):
        opened.append(Books(cluster, recorder.call_args.args[1]))
        instants.watch(opened[0])
        opened.append(FeatureRules(opened[0], objects))
        add_nodes(cluster, adopt)

    with (
        mock.patch.object(wiring, "Recorder", wraps=wiring.Recorder) as recorder,
        mock.patch.object(bootstrap, "add_nodes", open_books),
    ):
        simulation = ksim.Simulation(scenario)
    return simulation, *opened


def play(objects, *, twice=False):
    """Raise a Violation, or return counts of what was seen. The Scenario is the last object."""
    scenario = ksim.load(objects)
    simulation, books, rules = observed(scenario, objects)
    simulation.run()
    result = simulation.result()
    endings.check(books, result, objects[-1])
    rules.check(result)
    if twice:
        pauses_and_forks_change_nothing(
            scenario, result, [entry.ended for entry in books.all.values() if entry.ended]
        )
        books.seen["runs repeated with pauses and forks"] += 1
    books.seen.update(pods=len(books.all), actions=len(result.actions))
    return books.seen


def pauses_and_forks_change_nothing(scenario, result, busy_moments):
    """This run has no observer, so it also shows that the books disturb nothing."""
    dice, end = random.Random(result.summary["seed"]), result.summary["duration"]
    first, second = sorted([dice.choice(busy_moments or [0]), round(dice.uniform(0, end), 3) % (end or 1)])
    simulation = ksim.Simulation(scenario)
    simulation.run(until=first)
    simulation.result()
    fork = simulation.fork()
    simulation.run(until=second)
    unpickled = pickle.loads(pickle.dumps(simulation))
    for rule, other in (("pausing", simulation), ("forking", fork), ("pickling", unpickled)):
        other.run()
        require_same(other.result(), result, rule)


def require_same(again, result, rule):
    for name in TABLES:
        require(getattr(again, name).equals(getattr(result, name)), rule, "changes", name)
    require(again.summary == result.summary, rule, "changes the summary")
