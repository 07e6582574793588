import json

import pytest
from polars.testing import assert_frame_equal

import ksim
from ksim.cli import main
from tests.build import applied, container, deployment, job, node, pod, pool, scenario, template
from tests.scheduler.parts import CLASSES, ZONE, behaving, claim, explain, near, ranked, storage_class, user

PORT = [container(cpu=2, ports=[{"containerPort": 80, "hostPort": 80}])]


def test_each_node_is_excluded_by_its_first_rule_in_plain_words():
    ssd = {"disk": "ssd"}
    objects = [
        node("cordoned", labels=ssd, unschedulable=True),
        node("tainted", labels=ssd, taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}]),
        node("spinning", labels={"disk": "hdd"}),
        node("tiny", cpu=1, labels=ssd),
        *(node(name, labels=ssd) for name in ("full", "listening", "hostile")),
        pod("big", "3500m", nodeName="full"),
        pod("proxy", containers=PORT, nodeName="listening"),
        pod("db", labels={"app": "db"}, nodeName="hostile"),
        pod("p", containers=PORT, nodeSelector=ssd, affinity=near("podAntiAffinity", "db")),
    ]

    answer = explain("p", *objects)

    assert {one.nodes[0]: one.cause for one in answer.excluded} == {
        "cordoned": "cordoned",
        "tainted": "the pod does not tolerate the taint team=ml:NoSchedule",
        "spinning": "nodeSelector needs disk=ssd, but the label is hdd",
        "listening": "host port 80/TCP is taken",
        "tiny": "the pod needs 2 cpu and the whole node has 1",
        "full": "1500m cpu short (needs 2, 500m free)",
        "hostile": "anti-affinity: a pod with app=db is in the same kubernetes.io/hostname",
    }
    assert str(answer).split("\n\n")[:2] == ["default/p is Pending: no node can take it.", answer.message]


@pytest.mark.parametrize(("cpu", "said"), [(3, True), (4, False)])
def test_room_in_total_but_on_no_one_node(cpu, said):
    objects = [node("a"), node("b"), pod("x", 3, nodeName="a"), pod("y", 2, nodeName="b"), pod("p", cpu)]

    answer = explain("p", *objects)

    note = "no one node: 2 nodes have 3 cpu free between them, at most 2 on one, and the pod needs 3."
    assert (note in str(answer), "in total" in str(answer)) == (said, said)
    assert [one.nodes for one in answer.excluded] == [["b"], ["a"]], "the nearest miss comes first"


@pytest.mark.parametrize(("use", "said"), [("10%", True), ("90%", False)])
def test_full_by_request_and_idle_in_fact(use, said):
    answer = explain("p", node("a"), pod("x", 4), pod("p"), at="1m", behaviors=[{"cpu": use}])

    assert ("100% of their cpu is requested and 10% is used" in str(answer)) == said
    assert ("idle in fact" in str(answer)) == said


def test_without_a_time_no_other_pod_is_placed():
    objects = [node("a"), pod("first", 4), pod("p", 4)]

    assert explain("p", *objects).feasible == ["a"]
    assert "--at 0" in str(explain("p", *objects))
    assert explain("p", *objects, at=0).feasible == []


def test_without_a_time_no_claim_is_bound():
    objects = [node("a"), storage_class(late=False), claim(), user()]

    assert "--at 0" in str(explain("p", *objects))
    assert explain("p", *objects, at=0).node == "a"


def test_a_placed_pod_shows_the_scores_of_its_own_moment():
    objects = [node("a"), node("b"), pod("x", 2, "8Gi", nodeName="a")]
    events = [applied(10, pod("p", 1, "4Gi")), applied(20, pod("later", 3, nodeName="b"))]

    answer = explain("p", *objects, at=30, events=events)

    assert (answer.node, answer.time, answer.status) == ("b", 10, "was placed on b at 10s.")
    assert {name: scores["NodeResourcesFit"] for name, scores in answer.scores.items()} == {"a": 25, "b": 75}
    assert [line.split() for line in str(answer).splitlines()[3:6]] == [
        ["node", "total", "NodeResourcesFit"],
        ["b", str(300 + 100 + 75), "75"],
        ["a", str(300 + 100 + 25), "25"],
    ]


@pytest.mark.parametrize(
    ("target", "at", "words"),
    [
        ("p", 20, "room is kept for it on a. It waits for default/victim to stop."),
        ("p", 50, "was placed on a at 40s, after 30s of waiting."),
        ("p", 50, "It preempted default/victim."),
        ("victim", 50, "It ended at 40s: Preempted."),
        ("Node/a", 20, "Node/a has 100% of its cpu requested."),
        ("p", "1h", "ends the run at 2m."),
    ],
)
def test_a_preemption_is_told_from_each_side(target, at, words):
    events = [applied(10, ranked("p", "high"))]

    answer = explain(
        target, *CLASSES, node("a"), ranked("victim", "low"), at=at, events=events, duration="2m"
    )

    assert words in str(answer)


@pytest.mark.parametrize(
    ("objects", "fields", "words"),
    [
        ([pod("p", schedulingGates=[{"name": "quota"}])], {}, "waiting for scheduling gates: [quota]"),
        ([pod("p", nodeName="a")], {}, "came with a as its node. As a new pod it would fit on 1 of 1 node."),
        ([pod("p", 9, nodeName="a")], {}, "It ended at 1s: OutOfcpu."),
        ([pod("p", 9)], {"events": [{"at": 2, "do": "delete", "target": "Pod/p"}]}, "was deleted at 2s"),
        ([pod("p")], {"behaviors": [behaving("p", runtime=3)]}, "It ended at 3s"),
        (
            [storage_class(), claim(), user()],
            {"controllers": {"volumeProvisionTime": 9}},
            "for VolumeBinding",
        ),
    ],
)
def test_a_pod_that_no_filter_holds_up(objects, fields, words):
    assert words in str(explain("p", node("a"), *objects, at=5, **fields))


def test_with_no_nodes_it_says_so():
    assert explain("p", pod("p")).message == "no nodes available to schedule pods"


@pytest.mark.parametrize("target", ["Deployment/web", "Deployment/default/web", "deploy/web"])
def test_an_owner_stands_for_its_longest_waiting_pod(target):
    answer = explain(target, node("a"), deployment("web", 3, template(3)))

    assert answer.message.startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert "2 of 3 Pending" in str(answer)


QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "q"},
    "spec": {"hard": {"pods": 0}},
}


@pytest.mark.parametrize("target", ["Deployment/web", "Arrivals/batch"])
def test_an_owner_whose_pods_are_refused_says_why(target):
    stream = {"name": "batch", "every": 10, "count": 1, "template": pod("batch")}

    assert "exceeded quota: q" in str(explain(target, node("a"), QUOTA, deployment("web"), arrivals=[stream]))


def test_a_job_that_kueue_holds_back_says_so():
    held = job("train") | {"metadata": {"name": "train", "labels": {"kueue.x-k8s.io/queue-name": "missing"}}}
    flavor = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "any"}}

    assert "Kueue keeps Job/default/train suspended" in str(explain("Job/train", node("a"), flavor, held))


@pytest.mark.parametrize(
    ("target", "at", "words"),
    [
        ("Deployment/wbe", None, "Did you mean 'Deployment/web'"),
        ("twin", None, "several namespaces: one, two"),
        ("Arrivals/late", None, "has had no pod by 0s. Give a later time"),
        ("Node/mian-0", None, "Did you mean 'main-0'"),
        ("one/twin", "9:00", "^at: "),
        ("refused", None, "exceeded quota"),
    ],
)
def test_a_question_about_nothing_is_refused_with_advice(target, at, words):
    twins = [pod("twin", metadata={"namespace": name}) for name in ("one", "two")]
    full = [
        {**QUOTA, "metadata": {"name": "q", "namespace": "full"}},
        pod("refused", metadata={"namespace": "full"}),
    ]
    stream = {"name": "late", "every": 10, "from": 100, "count": 1, "template": pod("late")}

    with pytest.raises(ksim.InputError, match=words):
        explain(target, deployment("web"), *twins, *full, at=at, nodePools=[pool()], arrivals=[stream])


def test_asking_changes_no_later_result():
    """A result explains the Pending pods. Here that moves the window, and has preemption draw its offset."""
    streams = [
        {"name": rank, "rate": "1/s", "count": 100, "template": ranked(rank, rank)}
        for rank in ("low", "high")
    ]
    pools = [pool(count=120, zones=["a", "b"])]
    given = ksim.load([*CLASSES, scenario(nodePools=pools, arrivals=streams, scheduler={"cycleTime": 0.6})])
    asked = ksim.Simulation(given)
    for time in range(5, 140, 15):
        asked.run(until=time)
        asked.result()
    asked.run()

    assert asked.result().pods["preempted_by"].count() > 0
    assert_frame_equal(asked.result().pods, ksim.run(given).pods)


def test_the_command_prints_the_answer_and_the_warnings_of_the_run(tmp_path, capsys):
    path = tmp_path / "in.json"
    path.write_text(json.dumps([node("a", labels={ZONE: "z"}), claim(), user()]))

    with pytest.raises(SystemExit) as ended:
        main(["explain", str(path), "--pod", "p", "--at", "1m", "--json"])

    out, err = capsys.readouterr()
    assert (ended.value.code, json.loads(out)["node"]) == (0, "a")
    assert "no StorageClass" in err
