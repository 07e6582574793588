import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from tests.build import applied, by_name, job, node, pod, pool, priority_class, run, scenario, template

GROUP = "scheduling.x-k8s.io/pod-group"
CLASSES = [priority_class("low", 1), priority_class("high", 10)]


def gang(name, size, at=0, cpu=1, **spec):
    body = job(name, template(cpu, restartPolicy="Never", **spec), parallelism=size, completions=size)
    return {"name": name, "from": at, "every": "1000h", "count": 1, "gang": True, "template": body}


def group(name, size, api="scheduling.x-k8s.io/v1alpha1", **spec):
    spec = {"minMember": size, **spec}
    return {"apiVersion": api, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}


def member(name, of, cpu=1, labels=None, **spec):
    return pod(name, cpu, labels={GROUP: of, **(labels or {})}, **spec)


def starts(result):
    found = {}
    for owner, time in result.pods.select("owner", "scheduled").iter_rows():
        found.setdefault(owner.partition("/")[2], []).append(time)
    return found


def stuck(result):
    return str(result.summary["stuck"])


MINUTE = [{"runtime": "60s"}]


@pytest.mark.parametrize("scheduler", [{}, {"queueSort": "FIFO"}, {"gpuSharing": True}])
def test_two_gangs_that_do_not_fit_together_take_turns(scheduler):
    pods = [member(f"{name}{index}", name) for index in range(3) for name in "ab"]
    result = run(
        group("a", 3), group("b", 3), *pods, nodePools=[pool(cpu=4)], behaviors=MINUTE, scheduler=scheduler
    )
    assert by_name(result, "scheduled") == {"a0": 0, "a1": 0, "a2": 0, "b0": 60, "b1": 60, "b2": 60}


def test_a_waiting_gang_holds_no_room():
    result = run(
        pod("first", 2),
        nodePools=[pool(cpu=4)],
        arrivals=[gang("wide", 4, at=1), gang("narrow", 2, at=2)],
        behaviors=MINUTE,
    )
    assert starts(result) == {"first": [0], "narrow": [2, 2], "wide": [62] * 4}


def test_a_backlog_is_served_in_order_though_its_first_gang_is_deleted():
    arrivals = [gang(name, 2, at) for at, name in enumerate("abcdef")]
    events = [{"at": 30, "do": "delete", "target": "Job/c-0"}]
    result = run(nodePools=[pool(cpu=4)], arrivals=arrivals, events=events, behaviors=MINUTE)
    first = {name: times[0] for name, times in starts(result).items()}
    assert first == {"a": 0, "b": 1, "c": None, "d": 60, "e": 61, "f": 120}


def test_a_gang_takes_one_cycle():
    result = run(
        nodePools=[pool(cpu=4)], arrivals=[gang("a", 3)], behaviors=MINUTE, scheduler={"cycleTime": "1s"}
    )
    assert starts(result) == {"a": [1, 1, 1]}


def test_pods_beyond_the_minimum_are_placed_as_room_comes():
    pods = [member(f"p{index}", "g") for index in range(5)]
    result = run(group("g", 2), *pods, nodePools=[pool(cpu=3)], behaviors=MINUTE)
    assert sorted(result.pods["scheduled"]) == [0, 0, 0, 60, 60]


def test_a_group_waits_for_its_last_pod_and_for_its_pod_group():
    events = [applied(10, member("b", "g")), applied(5, member("c", "late")), applied(20, group("late", 1))]
    result = run(group("g", 2), member("a", "g"), nodePools=[pool()], events=events, behaviors=MINUTE)
    assert by_name(result, "scheduled") == {"a": 10, "b": 10, "c": 20}
    assert any("not exist" in warning and "default/late" in warning for warning in result.summary["warnings"])


def test_min_resources_must_be_free():
    objects = [pod("first", 2), group("g", 1, minResources={"cpu": 3}), member("a", "g")]
    assert by_name(run(*objects, nodePools=[pool(cpu=4)], behaviors=MINUTE), "scheduled")["a"] == 60


def test_pods_of_unlike_sizes_are_packed_if_spreading_fails():
    pods = [member("s0", "g", 1), member("s1", "g", 1), member("large", "g", 2)]
    result = run(group("g", 3), *pods, nodePools=[pool(count=2, cpu=2)], behaviors=MINUTE)
    assert result.pods["scheduled"].to_list() == [0, 0, 0]


def test_a_pod_may_need_to_be_near_a_later_one():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "chief"}}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = [member("worker", "g", affinity=near), member("chief", "g", labels={"role": "chief"})]
    result = run(group("g", 2), *pods, nodePools=[pool(count=3)], behaviors=MINUTE)
    assert result.pods["scheduled"].to_list() == [0, 0]
    assert result.pods["node"].n_unique() == 1


def preempting(size, *residents, **fields):
    return run(
        *CLASSES,
        *residents,
        nodePools=[pool(count=3, cpu=1)],
        arrivals=[gang("urgent", size, at=10, priorityClassName="high"), *fields.pop("arrivals", ())],
        behaviors=[{"runtime": "100s", "shutdown": "5s"}],
        **fields,
    )


def test_a_gang_evicts_no_more_than_it_needs():
    result = preempting(2, pod("a", priorityClassName="low"), pod("b", priorityClassName="low"))
    assert starts(result)["urgent"] == [15, 15]
    assert result.jobs["preemptions"].sum() == 1
    assert result.jobs["needless_preemptions"].sum() == 0


def test_a_gang_that_cannot_get_in_evicts_nobody():
    result = preempting(3, pod("a", priorityClassName="low"), pod("b", priorityClassName="high"))
    assert starts(result)["urgent"] == [100] * 3
    assert result.jobs["preemptions"].sum() == 0


def test_a_guard_that_spares_one_victim_spares_all():
    events = [applied(8, pod("young", priorityClassName="low"))]
    result = preempting(
        3, pod("old", priorityClassName="low"), events=events, scheduler={"guards": {"immunity": "9s"}}
    )
    assert by_name(result, "ended")["old"] == 8 + 9 + 5
    assert starts(result)["urgent"] == [22] * 3


def test_a_victims_whole_gang_counts_as_room():
    result = preempting(3, arrivals=[gang("lowly", 3, priorityClassName="low")])
    assert starts(result) == {"lowly": [0] * 3 + [115] * 3, "urgent": [15] * 3}
    assert result.jobs["preemptions"].sum() == 1


def test_a_gang_that_is_preempted_in_the_round_that_placed_it_stops_whole():
    arrivals = [gang("lowly", 3, at=1, priorityClassName="low")]
    later = [applied(2, pod("urgent", priorityClassName="high", nodeSelector={"n": "1"}))]
    nodes = [node("a", 2), node("b", 1, labels={"n": "1"}, unschedulable=True)]
    opened = applied(5, node("b", 1, labels={"n": "1"}))
    result = run(
        *CLASSES,
        *nodes,
        arrivals=arrivals,
        events=[*later, opened],
        behaviors=MINUTE,
        scheduler={"queueSort": "FIFO"},
    )
    assert starts(result) == {"lowly": [5] * 3 + [65] * 3, "urgent": [5]}


def test_a_gang_that_can_never_fit_is_reported_and_the_run_ends():
    result = run(
        nodePools=[pool(count=2, cpu=2)], arrivals=[gang("huge", 5), gang("ok", 4)], behaviors=MINUTE
    )
    assert starts(result) == {"huge": [None] * 5, "ok": [0] * 4}
    assert "can never fit: it needs 5 pods at once, and even empty the nodes hold only 4" in stuck(result)


def test_explain_names_the_gang():
    pods = [member(f"p{index}", "g", 2) for index in range(3)]
    loaded = ksim.load([group("g", 3), *pods, node("n"), scenario(duration="10s")])
    assert "needs 3 pods placed at once, and 2 fit: 1 Insufficient cpu" in str(ksim.explain(loaded, "p0"))


def test_the_autoscaler_adds_nodes_for_a_gang():
    pools = [pool(count=1, cpu=2, autoscale={"min": 1, "max": 5})]
    result = run(nodePools=pools, arrivals=[gang("a", 6)], behaviors=MINUTE)
    assert len(set(starts(result)["a"])) == 1
    assert result.pods["node"].n_unique() == 3


def test_a_plugin_that_turns_one_pod_away_turns_all_away():
    class Picky(ksim.Plugin):
        def reserve(self, pod, node):
            return "not yet" if pod.name == "b" and self.scheduler.now < 3 else None

    pods = [member(name, "g") for name in "abc"]
    result = run(group("g", 3), *pods, nodePools=[pool()], behaviors=MINUTE, plugins=[Picky], duration="1m")
    assert result.pods["scheduled"].to_list() == [3, 3, 3]


def test_upstreams_configuration_is_accepted():
    enabled = {"enabled": [{"name": "Coscheduling"}]}
    profile = {
        "plugins": {"multiPoint": enabled, "queueSort": {**enabled, "disabled": [{"name": "*"}]}},
        "pluginConfig": [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10}}],
    }
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    pods = [member(name, "g", 3) for name in "ab"]
    result = run({**config, "profiles": [profile]}, group("g", 2), *pods, nodePools=[pool()])
    assert result.pods["scheduled"].to_list() == [None, None]


def test_the_pods_of_a_traces_job_start_together(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("name,arrival,runtime,cpu,pods\na,0,60,1,3\nb,1,60,1,3\n")
    arrivals = [{"name": "log", "gang": True, "trace": {"format": "csv", "file": str(path)}}]
    assert starts(run(nodePools=[pool(cpu=4)], arrivals=arrivals)) == {"log": [0] * 3 + [60] * 3}


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.integers(0, 100), st.sampled_from(["low", "high"])),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(["0s", "1s"]),
)
def test_every_gang_that_fits_finishes_and_none_runs_in_part(gangs, cycle_time):
    arrivals = [gang(f"g{n}", size, at, priorityClassName=kind) for n, (size, at, kind) in enumerate(gangs)]
    for stream in arrivals:
        stream["template"]["spec"]["backoffLimit"] = 100
    result = run(
        *CLASSES,
        nodePools=[pool(count=3, cpu=2)],
        arrivals=arrivals,
        behaviors=[{"runtime": "60s", "shutdown": "3s"}],
        scheduler={"cycleTime": cycle_time},
    )
    assert result.jobs["finished"].null_count() == 0
    for number, (size, _, _) in enumerate(gangs):
        times = starts(result)[f"g{number}"]
        assert all(times.count(time) == size for time in times)


def test_a_gang_counts_on_the_room_of_its_victims_whole_gang():
    arrivals = [gang("lowly", 2, priorityClassName="low"), gang("urgent", 2, at=5, priorityClassName="high")]
    behaviors = [{"runtime": "60s", "shutdown": "0s"}]
    result = run(*CLASSES, nodePools=[pool(count=2, cpu=1)], arrivals=arrivals, behaviors=behaviors)

    assert starts(result)["urgent"] == [5, 5]
    assert result.events.filter(reason="Preempted")["count"].sum() == 1
