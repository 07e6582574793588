import math

import polars as pl
import pytest

import ksim
from tests.build import by_name, container, pool, priority_class, run

OPENB = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
    "creation_time,deletion_time,scheduled_time\n"
)
DLRM = (
    "instance_sn,role,app_name,cpu_request,cpu_limit,gpu_request,gpu_limit,rdma_request,rdma_limit,memory_request,"
    "memory_limit,disk_request,disk_limit,max_instance_per_node,creation_time,scheduled_time,deletion_time\n"
)
NO_EXECUTE = {"do": "taint", "nodes": "main-0", "taint": "repair:NoExecute"}


def stream(name="batch", cpu=1, memory=None, limits=None, **fields):
    spec = {"containers": [container(cpu=cpu, memory=memory, limits=limits)]}
    return {"name": name, "template": {"kind": "Pod", "spec": spec}, **fields}


def created(**fields):
    return run(arrivals=[stream(**fields)]).pods["created"]


def replay(tmp_path, kind, text, trace=None, **fields):
    (tmp_path / "trace.csv").write_text(text)
    return {
        "name": "log",
        "trace": {"format": kind, "file": str(tmp_path / "trace.csv"), **(trace or {})},
        **fields,
    }


@pytest.mark.parametrize(
    ("fields", "times"),
    [
        ({"count": 3}, [0, 10, 20]),
        ({"from": "5s", "until": "35s"}, [5, 15, 25]),
        ({"count": 2, "until": "1h"}, [0, 10]),
        ({"count": 0}, []),
    ],
)
def test_every_starts_at_from_and_stops_before_until(fields, times):
    assert created(every="10s", **fields).to_list() == times


def test_times_and_names_run_on_across_blocks():
    pods = run(arrivals=[stream(every="100ms", count=1100)]).pods.sort("created")
    assert pods["created"].to_list() == [index / 10 for index in range(1100)]
    assert pods["name"][-1] == "batch-1099"


def test_a_rate_follows_its_curve_by_the_clock():
    times = created(
        rate={"steps": {"0s": "9/s", "100s": "0/s", "200s": "4/s", "400s": "0/s"}}, **{"from": 50}
    )
    for start, end, mean in [(0, 50, 0), (50, 100, 450), (100, 200, 0), (200, 400, 800), (400, math.inf, 0)]:
        assert abs(times.is_between(start, end).sum() - mean) <= 4 * math.sqrt(mean)


def test_draws_do_not_depend_on_the_cluster_or_on_other_streams_and_fields():
    def drawn(nodes, *others, memory="1Gi"):
        mine = stream(rate="1/s", count=50, cpu={"uniform": {"min": "100m", "max": 2}}, memory=memory)
        pods = run(nodePools=[pool(count=nodes)], arrivals=[*others, mine], behaviors=[{"runtime": 9}]).pods
        return pods.filter(owner="Arrivals/batch").sort("created").select("name", "created", "cpu_request")

    alone = drawn(1)
    assert alone["cpu_request"].n_unique() > 40
    assert alone.equals(drawn(5, stream("other", rate="2/s", count=9), memory={"choice": ["1Gi", "2Gi"]}))


def test_a_drawn_limit_is_also_the_request_and_combines_with_other_holes():
    mine = stream(every=1, count=40, cpu=None, limits={"cpu": {"choice": [1, 3]}, "memory": "1Gi"})
    mine["template"]["spec"] |= {
        "priorityClassName": {"choice": ["low", "high"]},
        "initContainers": [container("init", limits={"cpu": 2, "memory": "1Gi"})],
    }
    pods = run(priority_class("low", 1), priority_class("high", 2), arrivals=[mine]).pods
    assert set(pods.select("cpu_request", "priority", "qos").rows()) == {
        (cpu, priority, "Guaranteed") for cpu in (2, 3) for priority in (1, 2)
    }


@pytest.mark.parametrize("resubmit", [False, True])
def test_a_refused_pod_is_an_event_and_the_stream_goes_on(resubmit):
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {"pods": 1}},
    }
    arrivals = [stream(every=10, count=4, resubmit=resubmit)]
    result = run(quota, nodePools=[pool()], arrivals=arrivals, behaviors=[{"runtime": 25}])
    assert by_name(result, "created") == {"batch-0": 0, "batch-3": 30}
    assert result.events.filter(reason="FailedCreate").select("kind", "count").rows() == [("Arrivals", 2)]
    assert "2 arrivals never ran" in str(result.summary)


def test_an_endless_stream_needs_a_duration():
    with pytest.raises(ksim.InputError, match="never ends"):
        created(rate="1/s")


def test_jobs_arrive_under_the_streams_name():
    template = {"kind": "Job", "spec": {"parallelism": 2, "completions": 2}}
    arrivals = [{"name": "train", "every": 60, "count": 2, "template": template}]
    pods = run(nodePools=[pool()], arrivals=arrivals, behaviors=[{"runtime": 5}]).pods.sort("created")
    assert pods.select("owner", "ended").rows() == [("Arrivals/train", time) for time in (5, 5, 65, 65)]


@pytest.mark.parametrize(
    ("event", "again"),
    [
        pytest.param({**NO_EXECUTE, "for": 1}, 20 + 5, id="evicted: once it has ended"),
        pytest.param({"do": "drain", "nodes": "main-0", "force": True}, 20 + 5, id="drained"),
        pytest.param({"do": "remove", "nodes": "main-0"}, 20 + 40, id="collected"),
        pytest.param({"do": "fail", "nodes": "main-0", "for": 15}, 20 + 15, id="killed by a short failure"),
        pytest.param({"do": "delete", "target": "Pod/batch-0"}, None, id="a deletion is no disruption"),
    ],
)
def test_a_disrupted_pod_is_resubmitted(event, again):
    result = disrupted({"at": 20, **event})
    assert by_name(result, "created").get("batch-0-r1") == again
    assert result.jobs.select("job", "finished").rows() == [("batch-0", again and again + 1000)]


def test_a_pod_on_a_dead_node_is_resubmitted_when_it_is_evicted():
    result = disrupted({"at": 20, "do": "fail", "nodes": "main-0"})
    evicted = by_name(result, "terminating")["batch-0"]
    assert evicted in (365, 370)
    assert by_name(result, "created")["batch-0-r1"] == evicted
    assert result.jobs["finished"].to_list() == [evicted + 1000]


def disrupted(event):
    return run(
        nodePools=[pool()],
        arrivals=[stream(every=1, count=1, resubmit=True)],
        behaviors=[{"runtime": 1000, "shutdown": 5}],
        events=[{"at": 1, "do": "add", "nodes": {"pool": "main"}}, event],
    )


def test_a_pod_that_fails_by_itself_is_not_resubmitted():
    arrivals = [stream(every=1, count=1, resubmit=True)]
    result = run(nodePools=[pool()], arrivals=arrivals, behaviors=[{"runtime": 9, "exitCode": 1}])
    assert result.jobs.select("attempts", "outcome").rows() == [(1, "failed")]


def test_a_trace_is_squeezed_classed_and_tied_to_its_gpu_models(tmp_path):
    rows = "a,1000,1024,1,500,V100|A10,LS,Running,100,160,110\nb,2000,1024,0,0,,BE,Running,300,330,300\n"
    gpus = [
        pool(model, extra={"nvidia.com/gpu": 1}, labels={"nvidia.com/gpu.product": model})
        for model in ("T4", "P100", "A10")
    ]
    log = replay(tmp_path, "alibaba-openb", OPENB + rows, {"speed": 10}, priorityClasses={"LS": "high"})
    result = run(priority_class("high", 9), nodePools=gpus, arrivals=[log])
    rows = result.pods.sort("created").select("name", "created", "ended", "priority", "cpu_request").rows()
    assert rows == [("a", 10, 10 + 50, 9, 1), ("b", 30, 30 + 30, 0, 2)]
    assert by_name(result, "node")["a"] == "A10-0"


def test_a_service_of_the_dlrm_trace_is_capped_on_each_node(tmp_path):
    rows = [
        f"{app}{n},CN,{app},1,1,0,0,0,0,1,1,1,1,{cap},,,\n"
        for app, cap in (("x", 2), ("y", -1))
        for n in range(5)
    ]
    log = replay(tmp_path, "alibaba-dlrm", DLRM + "".join(rows))
    pods = run(nodePools=[pool(count=2, cpu=32)], arrivals=[log]).pods
    capped = pods.filter(pl.col("name").str.starts_with("x"))["node"]
    assert dict(capped.value_counts().rows()) == {"main-0": 2, "main-1": 2, None: 1}
    assert pods["node"].null_count() == 1


@pytest.mark.parametrize(("resubmit", "finished"), [(True, 25 + 100), (False, None)])
def test_a_gang_from_a_trace_is_interrupted_as_one(tmp_path, resubmit, finished):
    log = replay(
        tmp_path, "csv", "name,arrival,runtime,cpu,pods\nbig,0,100,4,2\n", gang=True, resubmit=resubmit
    )
    events = [{"at": 20, **NO_EXECUTE, "for": 1}]
    result = run(nodePools=[pool(count=2)], arrivals=[log], behaviors=[{"shutdown": 5}], events=events)
    assert result.pods.filter(created=0)["ended"].to_list() == [25, 25]
    assert result.jobs.select("job", "finished").rows() == [("big", finished)]
