import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from tests.build import applied, by_name, deployment, node, pod, pool, run, template, workload

ZONES = pool(count=4, zones=["a", "b"])


def on_node(at, do, span=None, **fields):
    return {"at": at, "do": do, "nodes": "main-0", **({"for": span} if span else {}), **fields}


def desired(result):
    rows = result.workloads.sort("time").select("time", "desired").rows()
    return [row for row, before in zip(rows, [(None, None), *rows], strict=False) if row[1] != before[1]]


def scale(at, replicas, **fields):
    return {"at": at, "do": "scale", "target": "Deployment/web", "replicas": replicas, **fields}


def test_every_starts_after_one_interval_and_after_waits_for_the_undoing():
    events = [
        {"name": "off", "every": 100, "do": "cordon", "nodes": "main-0", "for": 30},
        {"after": "off", "do": "label", "nodes": "main-0", "labels": {"seen": "yes"}},
    ]
    actions = run(nodePools=[pool()], events=events, duration=210).actions
    assert actions.select("do", "started", "finished", "outcome").rows() == [
        ("cordon", 100, 130, "done"),
        ("label", 130, 130, "done"),
        ("cordon", 200, None, "running"),
    ]


@pytest.mark.parametrize(
    ("events", "free_at"),
    [
        pytest.param([on_node(0, "cordon", 50)], 50, id="cordon"),
        pytest.param([on_node(0, "cordon", 50), on_node(5, "cordon", 10)], 50, id="one within another"),
        pytest.param([on_node(0, "cordon", 20), on_node(5, "cordon", 50)], 55, id="one over another"),
        pytest.param([on_node(0, "cordon"), on_node(5, "cordon", 10)], None, id="cordoned before"),
        pytest.param([on_node(0, "cordon", 20), on_node(5, "cordon")], None, id="made lasting"),
        pytest.param([on_node(0, "cordon"), on_node(1, "uncordon", 2)], None, id="uncordon"),
        pytest.param([on_node(0, "drain", 50)], 50, id="drain"),
        pytest.param([on_node(0, "fail", 30), on_node(5, "partition", 10)], 30, id="partition in a failure"),
        pytest.param([on_node(0, "fail", 20), on_node(5, "partition", 30)], 35, id="partition outlasts"),
        pytest.param([on_node(0, "fail", 40), on_node(20, "recover")], 20, id="recovered early"),
        pytest.param([on_node(0, "remove", 70)], 73, id="remove, and the next retry"),
        pytest.param([on_node(0, "label", 50, labels={"tier": "other"})], 50, id="label"),
        pytest.param(
            [
                on_node(0, "taint", 20, taint="k=1:NoSchedule"),
                on_node(5, "taint", 30, taint="k=2:NoSchedule"),
            ],
            35,
            id="two values of a taint",
        ),
        pytest.param(
            [on_node(0, "taint", taint="k=1:NoSchedule"), on_node(1, "untaint", 2, taint="k:NoSchedule")],
            None,
            id="untaint",
        ),
    ],
)
def test_for_undoes_its_own_event_and_no_other(events, free_at):
    probe = applied(10, pod("probe", nodeSelector={"tier": "web"}))
    result = run(nodePools=[pool(labels={"tier": "web"})], events=[*events, probe])
    assert by_name(result, "started") == {"probe": free_at}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=5))
def test_whatever_is_undone_leaves_the_scale_as_it_was(spans):
    events = [scale(at, index + 2, **{"for": span}) for index, (at, span) in enumerate(spans)]
    assert desired(run(deployment("web"), events=events))[-1] == (max(at + span for at, span in spans), 1)


def test_undoing_an_apply_rolls_back_but_keeps_a_later_scale():
    events = [{**applied(10, deployment("web", 2, template(cpu=2))), "for": 20}, scale(20, 3)]
    result = run(deployment("web"), nodePools=[pool(cpu=32)], events=events)
    assert desired(result) == [(0, 1), (10, 2), (20, 3)]
    assert result.pods.filter(phase="Running")["cpu_request"].to_list() == [1, 1, 1]


def test_undoing_an_apply_deletes_what_it_created():
    event = {**applied(10, deployment("web"), pod("lone"), node("extra")), "for": 20}
    result = run(events=[event])
    assert result.pods["terminating"].to_list() == [30, 30]
    assert result.nodes.select("added", "removed").rows() == [(10, 30)]


@pytest.mark.parametrize("target", ["Deployment/web", "Deployment/default/web", "Namespace/default"])
def test_delete_cascades_and_for_brings_the_object_back(target):
    events = [{"at": 10, "do": "delete", "target": target, "for": 50}]
    pods = run(deployment("web"), nodePools=[pool()], events=events).pods.sort("created")
    assert pods.select("created", "terminating").rows() == [(0, 10), (60, None)]


def test_restart_replaces_the_pods():
    events = [{"at": 10, "do": "restart", "target": "Deployment/web"}]
    pods = run(deployment("web"), nodePools=[pool()], events=events, behaviors=[{"startup": 3}]).pods
    assert pods.sort("created").select("created", "terminating").rows() == [(0, 13), (10, None)]


@pytest.mark.parametrize(
    ("shortage", "zones"),
    [
        pytest.param({"do": "cordon", "nodes": {}}, ["a", "b"], id="none"),
        pytest.param({"do": "stockout", "nodes": {"zone": "a"}}, ["b", "b"], id="stockout of a zone"),
        pytest.param({"do": "stockout", "nodes": {"pool": "main"}}, [], id="stockout of the pool"),
        pytest.param({"do": "stockout", "for": 5}, ["a", "b"], id="stockout that is over"),
        pytest.param({"do": "fail", "nodes": {"zone": "b"}}, ["a", "a"], id="failed zone"),
        pytest.param({"do": "fail", "nodes": {"zone": "b", "count": 1}}, ["a", "b"], id="failed node"),
    ],
)
def test_added_nodes_go_to_the_zones_that_can_supply_them(shortage, zones):
    add = {"at": 10, "do": "add", "nodes": {"pool": "main", "count": "50%"}, "for": 20}
    result = run(nodePools=[ZONES], events=[{"at": 1, **shortage}, add])
    assert result.nodes.filter(added=10, removed=30)["zone"].to_list() == zones
    assert result.actions["outcome"][-1] == ("done" if zones else "failed")


def test_which_nodes_are_hit_depends_on_the_seed_and_not_on_other_events():
    def hit(seed, *others):
        event = {"every": {"exponential": {"mean": 100}}, "do": "remove", "nodes": {"count": 1}}
        nodes = run(nodePools=[pool(count=20)], events=[*others, event], duration=600, seed=seed).nodes
        return nodes.drop_nulls("removed").select("name", "removed").rows()

    assert hit(1) == hit(1, {"every": 7, "do": "cordon", "nodes": {"count": 2}})
    assert hit(1) != hit(2)


def test_an_event_that_finds_its_node_gone_is_skipped_with_a_warning():
    result = run(nodePools=[pool()], events=[on_node(1, "remove"), on_node(2, "fail")])
    assert result.actions["outcome"].to_list() == ["done", "skipped"]
    assert "at 2s no node matched" in str(result.summary["warnings"])


def test_an_event_may_name_what_comes_later():
    events = [
        {"at": 1, "do": "add", "nodes": {"pool": "main"}},
        {"at": 2, "do": "label", "nodes": "main-1", "labels": {"new": "yes"}},
        {"at": 3, "do": "cordon", "nodes": {"labels": {"new": "yes"}}},
        applied(4, workload("StatefulSet", "db")),
        {"at": 5, "do": "delete", "target": "Pod/db-0"},
    ]
    assert set(run(nodePools=[pool()], events=events).actions["outcome"]) == {"done"}


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"do": "fail", "nodes": "mian-0"}, "no node 'mian-0'. Did you mean 'main-0'"),
        ({"do": "fail", "nodes": "main-4"}, "no node 'main-4'"),
        ({"do": "fail", "nodes": {"zone": "c"}}, "no node is in zone 'c'"),
        ({"do": "drain", "nodes": {"labels": {"tier": "gpu"}}}, "no node meets"),
        ({"do": "add", "nodes": {"pool": "main", "zone": "c"}}, "has no zone 'c'"),
        ({"do": "add", "nodes": "main-9"}, "give the pool"),
        ({"do": "stockout", "nodes": "main"}, "goes by pool, zone or labels"),
        ({"do": "scale", "target": "Deployment/wbe", "replicas": 1}, "Did you mean 'Deployment/web'"),
        ({"do": "scale", "target": "Job/web", "replicas": 1}, "does not work on the kind 'Job'"),
        ({"do": "restart", "target": "Deployment/shop/web"}, "there is no Deployment/shop/web"),
        ({"do": "delete", "target": "Pod/nobody"}, "there is no Pod/nobody"),
        ({"do": "delete", "target": "Node/main-0", "for": 5}, "cannot bring a deleted Node back"),
    ],
)
def test_an_event_that_names_nothing_is_bad_input(event, message):
    with pytest.raises(ksim.InputError, match=f"events.*{message}"):
        run(deployment("web"), nodePools=[ZONES], events=[{"at": "1h", **event}])


def test_repeats_alone_do_not_keep_a_run_going():
    event = {"every": 60, "do": "fail", "nodes": {"count": 1}, "for": 120}
    result = run(
        pod("work"), nodePools=[pool()], events=[{**event, "do": "cordon"}], behaviors=[{"runtime": 90}]
    )
    assert result.actions["started"].max() < 600
    assert not result.summary["warnings"]


def test_every_node_is_as_likely_to_be_hit():
    event = {"every": 100, "do": "fail", "nodes": {"count": 1}, "for": 60}
    events = run(nodePools=[pool(count=4)], events=[event], duration=100 * 400 + 99).events
    hits = events.filter(reason="NodeNotReady").select("name", "count").group_by("name").sum()["count"]
    # Binomial: 400 draws at 1 in 4 have a standard deviation of 8.7.
    assert hits.sum() == 400
    assert all(abs(count - 100) < 35 for count in hits)
