import pytest

import ksim
from tests import build

GPU = "nvidia.com/gpu"
CLASSES = [build.priority_class(name, value) for name, value in {"low": 1, "mid": 5, "high": 9}.items()]
POLICIES = ["Random", "YoungestFirst", "LeastLostWork", "FitGpp", "LongestRemaining", "BoundedLoss"]


def pod(name, gpus=1, rank="low", grace=0, **spec):
    return build.pod(
        name, limits={GPU: gpus}, priorityClassName=rank, terminationGracePeriodSeconds=grace, **spec
    )


def run(policy, nodes, timeline, *, behaviors=(), guards=None, duration=5000, seed=None, plugins=(), **more):
    """`nodes` gives GPUs by name, and `timeline` the objects that are applied at each time."""
    return build.run(
        *CLASSES,
        *(build.node(name, cpu=64, extra={GPU: gpus}) for name, gpus in nodes.items()),
        events=[build.applied(at, *objects) for at, objects in timeline.items()],
        behaviors=[{"runtime": "10h"}, *behaviors],
        scheduler={"preemption": policy, "guards": guards or {}},
        duration=duration,
        seed=seed,
        plugins=plugins,
        **more,
    )


def does(name, **behavior):
    return {"match": {"owner": f"Pod/{name}"}, **behavior}


def victims(result):
    return {name: at for name, at in build.by_name(result, "terminating").items() if at is not None}


@pytest.mark.parametrize(
    ("policy", "victim"),
    [
        pytest.param("DefaultPreemption", "lowest"),
        pytest.param("YoungestFirst", "young"),
        pytest.param("LeastLostWork", "saved", id="10 s since its checkpoint, against 50 s and more"),
        pytest.param("BoundedLoss", "saved"),
        pytest.param("LongestRemaining", "long"),
        pytest.param("FitGpp", "quick"),
        pytest.param("NoPreemption", None),
    ],
)
@pytest.mark.parametrize("one_node", [True, False], ids=["within a node", "between nodes"])
def test_each_policy_picks_by_its_own_rule(policy, victim, one_node):
    nodes = {"a": 5} if one_node else dict.fromkeys("abcde", 1)
    timeline = {
        0: [pod("lowest", grace=30), *(pod(name, rank="mid", grace=30) for name in ("saved", "long"))],
        10: [pod("quick", rank="mid", grace=5)],
        50: [pod("young", rank="mid", grace=30)],
        100: [pod("urgent", rank="high")],
    }
    behaviors = [does("saved", checkpoint={"every": 90}), does("long", runtime="20h")]

    assert victims(run(policy, nodes, timeline, behaviors=behaviors)) == ({victim: 100} if victim else {})


def test_random_takes_any_pod_but_the_same_one_for_a_seed():
    timeline = {0: [pod(f"p{number}") for number in range(4)], 10: [pod("urgent", rank="high")]}

    def chosen(seed):
        [name] = victims(run("Random", {"a": 2, "b": 2}, timeline, seed=seed, duration=20))
        return name

    assert {chosen(seed) for seed in range(12)} == {"p0", "p1", "p2", "p3"}
    assert chosen(3) == chosen(3)


def test_lost_work_is_size_times_time():
    timeline = {0: [pod("small", 1)], 60: [pod("large", 4)], 100: [pod("urgent", rank="high")]}

    # 1 x 100 s against 4 x 40 s.
    assert victims(run("LeastLostWork", {"a": 5}, timeline)) == {"small": 100}


@pytest.mark.parametrize("policy", ["LeastLostWork", "BoundedLoss", "FitGpp"])
def test_a_gang_counts_whole(policy):
    members = build.template(limits={GPU: 1}, priorityClassName="low", restartPolicy="Never")
    members["spec"]["terminationGracePeriodSeconds"] = 0
    gang = build.job("gang", members, parallelism=3, completions=3)
    stream = {"name": "gang", "every": "1h", "from": 60, "count": 1, "gang": True, "template": gang}
    timeline = {0: [pod("single", 1, cpu=2)], 100: [pod("urgent", rank="high")]}

    result = run(policy, dict.fromkeys("abcd", 1), timeline, arrivals=[stream])

    # 100 s of one GPU against 40 s of three.
    assert victims(result) == {"single": 100}


@pytest.mark.parametrize("policy", POLICIES)
def test_room_that_is_being_freed_is_used_before_anyone_else_is_evicted(policy):
    timeline = {
        0: [pod("large", 4, grace=60, nodeName="a")],
        10: [pod("first", rank="high")],
        15: [pod("small", 1, nodeName="b")],
        20: [pod("second", rank="high")],
    }
    events = {**timeline, 0: [*timeline[0], pod("filler", rank="high", nodeName="b")]}

    result = run(policy, {"a": 4, "b": 1}, events, behaviors=[does("filler", runtime=12)])

    assert victims(result) == {"large": 10}


def test_fitgpp_prefers_one_job_to_several_and_falls_back_on_several():
    timeline = {0: [pod("x", nodeName="a"), pod("y", nodeName="a")], 10: [pod("urgent", 2, "high")]}
    with_large = {**timeline, 1: [pod("large", 2, grace=90, nodeName="b")]}

    assert victims(run("FitGpp", {"a": 2, "b": 2}, with_large)) == {"large": 10}
    assert victims(run("FitGpp", {"a": 2}, timeline)) == {"x": 10, "y": 10}


@pytest.mark.parametrize(
    ("gpus", "evicted_at"),
    [
        pytest.param(1, 1000, id="1,000 lost, 1,000 allowed"),
        pytest.param(2, 1200, id="2,200 against 2,000 after 100 s, then 2,400 against 4,000"),
        pytest.param(4, 1300, id="5,200 against 8,000 after three doublings"),
    ],
)
def test_bounded_loss_waits_until_its_bound_covers_the_loss(gpus, evicted_at):
    policy = {"name": "BoundedLoss", "args": {"maxLoss": 1000, "doubling": 100}}
    timeline = {0: [pod("old", gpus)], 1000: [pod("urgent", rank="high")]}

    assert victims(run(policy, {"a": gpus}, timeline)) == {"old": evicted_at}


def test_bounded_loss_bounds_the_sum_and_finds_a_later_checkpoint():
    policy = {"name": "BoundedLoss", "args": {"maxLoss": 1500}}
    timeline = {0: [pod("x"), pod("y")], 1000: [pod("urgent", 2, "high")]}

    result = run(policy, {"a": 2}, timeline, behaviors=[{"checkpoint": {"every": 2000}}])

    # It looks every ten minutes: 2 x 1,000 s, 2 x 1,600 s, and then 2 x 200 s.
    assert victims(result) == {"x": 2200, "y": 2200}


def test_a_policy_that_waits_is_asked_at_once_when_cheap_victims_would_do():
    timeline = {
        0: [pod("old", nodeName="a"), pod("peer", rank="high", nodeName="b")],
        1000: [pod("urgent", 2, "high")],
        1010: [pod("young", nodeName="b")],
    }
    policy = {"name": "BoundedLoss", "args": {"maxLoss": 100}}

    result = run(policy, {"a": 2, "b": 2}, timeline, behaviors=[does("peer", runtime=1020)])

    assert victims(result) == {"young": 1020}


def test_bounded_loss_loses_nothing_if_room_comes_free_meanwhile():
    policy = {"name": "BoundedLoss", "args": {"maxLoss": 100, "doubling": 100}}
    timeline = {0: [pod("old")], 1000: [pod("urgent", rank="high")]}

    result = run(policy, {"a": 1}, timeline, behaviors=[does("old", runtime=1150)])

    assert victims(result) == {}
    assert build.by_name(result, "scheduled")["urgent"] == 1150


@pytest.mark.parametrize("policy", ["DefaultPreemption", *POLICIES])
def test_immunity_delays_a_preemption_until_it_ends(policy):
    timeline = {5: [pod("batch")], 10: [pod("urgent", rank="high")]}

    assert victims(run(policy, {"a": 1}, timeline, guards={"immunity": 70})) == {"batch": 75}


@pytest.mark.parametrize("policy", ["DefaultPreemption", *POLICIES])
def test_a_job_is_preempted_no_more_often_than_the_cap(policy):
    streams = [
        {"name": "batch", "every": "1h", "count": 1, "resubmit": True, "template": pod("batch")},
        {"name": "urgent", "every": 100, "from": 100, "count": 5, "template": pod("urgent", rank="high")},
    ]
    short = {"match": {"owner": "Arrivals/urgent"}, "runtime": 10}

    result = run(policy, {"a": 1}, {}, arrivals=streams, behaviors=[short], guards={"maxPreemptions": 2})

    assert victims(result) == {"batch-0": 100, "batch-0-r1": 200}


def answering(answer):
    class Mine(ksim.PreemptionPolicy):
        def preempt(self, pod, cluster):
            node = cluster.nodes[0]
            return answer(pod, node, {one.name: one for one in node.pods}, cluster)

    return Mine


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda pod, node, on, _: (node, [pod]), "default/urgent is not running"),
        (lambda pod, node, on, _: (node, [on["x"]]), "free too little"),
        (lambda pod, node, on, _: (node, [on["x"], on["x"]]), "free too little"),
        (lambda pod, node, on, _: (node, []), "free too little"),
        (lambda pod, node, on, _: (node, [on["x"], on["peer"]]), "default/peer has priority 9"),
        (lambda pod, node, on, _: (node, [on["x"], on["immune"]]), "default/immune is protected"),
        (lambda pod, node, on, _: [on["x"], on["y"]], "preempt returned"),
        (lambda pod, node, on, _: (node.name, [on["x"], on["y"]]), "preempt returned"),
        (lambda pod, node, on, _: on["nobody"], "raised KeyError"),
        (lambda pod, node, on, cluster: cluster.retry_in(0), "retry_in"),
    ],
)
def test_an_impossible_answer_names_the_policy_the_pod_and_the_time(answer, fault):
    timeline = {
        0: [pod("x"), pod("y"), pod("peer", rank="high")],
        90: [pod("immune")],
        100: [pod("urgent", 2, "high")],
    }

    with pytest.raises(ksim.PluginError, match=f"Plugin Mine, for pod default/urgent at 100s: .*{fault}"):
        run("Mine", {"a": 4}, timeline, guards={"immunity": 60}, plugins=[answering(answer)])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("BoundedLos", "BoundedLoss"),
        ("FIFO", "no preemption policy"),
        ({"name": "BoundedLoss", "args": {"doubling": 0}}, "doubling"),
        ({"name": "Random", "args": {"seed": 1}}, "seed"),
    ],
)
def test_a_bad_choice_is_bad_input(policy, message):
    with pytest.raises(ksim.InputError, match=message):
        run(policy, {"a": 1}, {})
