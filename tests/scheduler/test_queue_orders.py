from collections import Counter

import pytest

import ksim
from tests import build

CLASSES = [build.priority_class("low", 1), build.priority_class("high", 9, preemptionPolicy="Never")]


def once(name, at, rank="low"):
    template = build.pod(name, priorityClassName=rank, terminationGracePeriodSeconds=0)
    return {"name": name, "every": "1h", "from": at, "count": 1, "resubmit": True, "template": template}


def starts(order, streams, runtimes, *objects):
    result = build.run(
        *CLASSES,
        *objects,
        build.node("a", cpu=1),
        arrivals=streams,
        behaviors=[
            {"match": {"owner": f"Arrivals/{name}"}, "runtime": one} for name, one in runtimes.items()
        ],
        scheduler={"queueSort": order},
    )
    return [job.removesuffix("-0") for job in result.pods.sort("scheduled")["job"]]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("PrioritySort", "first urgent long short"),
        ("FIFO", "first long short urgent"),
        ("ShortestFirst", "first short urgent long"),
        ({"name": "ShortestFirst", "args": {"priorityFirst": True}}, "first urgent short long"),
    ],
)
def test_waiting_jobs_start_in_the_order_asked_for(order, expected):
    streams = [once("first", 0), once("long", 10), once("short", 20), once("urgent", 30, "high")]
    runtimes = {"first": 100, "long": 300, "short": 50, "urgent": 200}

    assert starts(order, streams, runtimes) == expected.split()


def test_no_back_off_lets_a_newcomer_overtake():
    """Jobs of 1 s end so fast that the waiting ones are always in back-off, the oldest for longest."""
    names = [f"j{number}" for number in range(12)]
    streams = [once(name, number * 0.5) for number, name in enumerate(names)]

    assert starts("FIFO", streams, dict.fromkeys(names, 1)) == names


@pytest.mark.parametrize(
    ("order", "expected"),
    [("FIFO", "served urgent served fresh"), ("LeastAttainedService", "served urgent fresh served")],
)
def test_a_preempted_job_keeps_its_place_and_its_service(order, expected):
    # Its class outranks the others, which cannot take the room that is kept for it.
    streams = [once("served", 0), once("fresh", 10), once("urgent", 50, "top")]
    runtimes = dict.fromkeys(("served", "fresh", "urgent"), 100)

    assert starts(order, streams, runtimes, build.priority_class("top", 99)) == expected.split()


class EachByItself(ksim.Plugin):
    """FIFO in the plain queue. As it also claims to filter by anything, every attempt is made in full."""

    def queue_key(self, pod):
        return pod.work.submitted, pod.uid

    def pre_filter(self, pod, nodes):
        return None


@pytest.mark.parametrize("policy", ["DefaultPreemption", "BoundedLoss"])
@pytest.mark.parametrize("seed", range(2))
def test_attempts_that_are_left_out_change_no_placement(seed, policy):
    def stream(name, rate):
        template = build.pod(name, cpu={"choice": [1, 2, 3]}, priorityClassName=name)
        return {"name": name, "rate": rate, "until": "20m", "resubmit": True, "template": template}

    def pods(order, *plugins):
        args = {"maxLoss": 5, "doubling": 200} if policy == "BoundedLoss" else {}
        return build.run(
            build.priority_class("low", 1),
            build.priority_class("top", 9),
            nodePools=[build.pool(count=3)],
            arrivals=[stream("low", "3/min"), stream("top", "2/min")],
            behaviors=[{"runtime": {"exponential": {"mean": 90}}}],
            events=[{"at": 600 + 20 * n, "do": "delete", "target": f"Pod/low-{22 + n}"} for n in range(4)],
            scheduler={"queueSort": order, "preemption": {"name": policy, "args": args}, "tieBreak": "fixed"},
            plugins=plugins,
            seed=seed,
        ).pods.select("name", "node", "scheduled", "ended", "reason", "pending_seconds")

    quick = pods("FIFO")

    assert quick["pending_seconds"].median() > 10
    assert "Preempted" in quick["reason"]
    assert quick.equals(pods("EachByItself", EachByItself))


class LeastServedOwner(ksim.Plugin):
    def __init__(self):
        self.served = Counter()

    def queue_key(self, pod):
        return self.served[pod.name[0]], pod.name

    def post_bind(self, pod, node):
        self.served[pod.name[0]] += 1


class OldestOnlyLater(ksim.Plugin):
    def queue_key(self, pod):
        return pod.uid if self.scheduler.now < 90 else -pod.uid


@pytest.mark.parametrize(
    ("order", "cpu", "expected"),
    [
        pytest.param(LeastServedOwner, 1, "a1 b1 a2 b2 a3 b3", id="by state, one at a time"),
        pytest.param(LeastServedOwner, 2, "a1 b1 a2 b2 a3 b3", id="by state, within one round"),
        pytest.param(OldestOnlyLater, 1, "a1 a2 b3 b2 b1 a3", id="by the time"),
    ],
)
def test_a_plugins_key_is_that_of_the_moment(order, cpu, expected):
    result = build.run(
        *map(build.pod, ["a1", "a2", "a3", "b1", "b2", "b3"]),
        nodePools=[build.pool(cpu=cpu)],
        behaviors=[{"runtime": 60}],
        scheduler={"queueSort": order.__name__},
        plugins=[order],
    )

    assert result.pods.sort("scheduled", "name")["name"].to_list() == expected.split()
