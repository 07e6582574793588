"""Traces in the formats that they are published in, and what a run takes from them."""

import gzip
import json
import math

import pytest

import ksim
from tests.build import applied, pod, scenario

GPU = "nvidia.com/gpu"
GIB = 2**30


def nodes(count=2, cpu=8, **more):
    return {"name": "main", "count": count, "allocatable": {"cpu": cpu, "memory": "64Gi", **more}}


@pytest.fixture
def load(tmp_path):
    def load(format, text, trace=None, stream=None, **fields):
        path = tmp_path / "log.gz"
        path.write_bytes(gzip.compress(text.encode()))
        arrivals = [
            {"name": "log", "trace": {"format": format, "file": str(path), **(trace or {})}, **(stream or {})}
        ]
        return ksim.load(scenario(**{"nodePools": [nodes(**{GPU: 8})], "arrivals": arrivals, **fields}))

    return load


def rows(loaded, *resources):
    jobs = loaded.traces["log"]
    estimates = [None if math.isnan(seconds) else seconds for seconds in jobs.estimate]
    asked = (jobs.requests[name] for name in resources)
    return list(
        zip(
            jobs.name,
            jobs.arrival,
            jobs.runtime,
            estimates,
            jobs.user,
            jobs.service_class,
            *asked,
            strict=True,
        )
    )


SWF = """\
; Computer: secret-machine
 9  10 5 100  4 -1 -1  8 600 1024 1  7 1 -1  2 -1 -1 -1
10  10 5  50 -1 -1 -1  2  -1   -1 0 -1 1 -1 -1 -1 -1 -1
10  10 5  20  2 -1 -1  2  -1   -1 2 -1 1 -1 -1 -1 -1 -1
11  30 5  -1 -1 -1 -1  2  60   -1 5  7 1 -1  2 -1 -1 -1
"""
SACCT = """\
JobID|JobName|User|QOS|Submit|Start|End|Timelimit|AllocTRES|
41|secret-name|u1|low|2025-03-01T09:00:00|2025-03-01T09:05:00|2025-03-01T10:05:00|1-00:00:00|cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=16G,node=1|
41.batch|batch|||2025-03-01T09:05:00|2025-03-01T09:05:00|2025-03-01T10:05:00||cpu=4,mem=16G,node=1|
41.0|srun|||2025-03-01T09:05:00|2025-03-01T09:05:00|2025-03-01T10:05:00||cpu=4,mem=16G,node=1|
42_1|b|u2|high|2025-03-01T09:01:00|2025-03-01T09:01:00|2025-03-01T09:01:30|UNLIMITED|cpu=2,mem=512M,node=2|
43|c|u2|low|2025-03-01T09:02:00|None|2025-03-01T09:03:00|01:00:00||
44|d|u2|low|2025-03-01T09:03:00|2025-03-01T09:03:00|Unknown|01:00:00|cpu=1,mem=1G,node=1|
"""
SACCT_IN_COLUMNS = """\
       JobID              Submit    Elapsed  AllocCPUS   NNodes     ReqMem      State
------------ ------------------- ---------- ---------- -------- ---------- ----------
7            2025-03-01T09:00:00   00:01:00          4        2        2Gc  COMPLETED
7.extern     2025-03-01T09:00:00   00:01:00          4        2             COMPLETED
8            2025-03-01T09:00:10 1-00:00:00          4        2        2Gn    TIMEOUT
9            2025-03-01T09:00:20   00:00:00          4        2        2Gn CANCELLED+
"""


def attempt(start, end, *gpus):
    detail = [{"ip": "secret-host", "gpus": [f"gpu{n}" for n in range(count)]} for count in gpus]
    return {"start_time": f"2017-10-07 {start}", "end_time": end and f"2017-10-07 {end}", "detail": detail}


def philly_job(name, submitted, vc, *attempts):
    return {
        "jobid": name,
        "submitted_time": f"2017-10-07 {submitted}",
        "vc": vc,
        "user": "u1",
        "attempts": attempts,
    }


PHILLY = json.dumps(
    [
        philly_job(
            "a", "01:00:00", "x", attempt("01:01:00", "01:02:00", 8, 8), attempt("01:10:00", "01:12:00", 8, 8)
        ),
        philly_job("b", "01:00:30", "y", attempt("01:01:00", "01:01:10", 1)),
        philly_job("running", "01:00:40", "y", attempt("01:01:00", None, 1)),
        philly_job("unscheduled", "01:00:50", "y"),
    ]
)


@pytest.mark.parametrize(
    ("format", "text", "resources", "expected"),
    [
        pytest.param(
            "swf",
            SWF,
            ["cpu", "memory"],
            [("9", 10, 100, 600, "7", "2", 4000, 4 * 2**20), ("10", 10, 50, None, "", "", 2000, 0)],
            id="swf",
        ),
        pytest.param(
            "sacct",
            SACCT,
            ["cpu", "memory", GPU],
            [
                ("41", 0, 3600, 86400, "u1", "low", 4000, 16 * GIB, 2),
                ("42_1", 60, 30, None, "u2", "high", 2000, GIB / 2, 0),
            ],
            id="sacct -p",
        ),
        pytest.param(
            "sacct",
            SACCT_IN_COLUMNS,
            ["memory"],
            [("7", 0, 60, None, "", "", 4 * 2 * GIB), ("8", 10, 86400, None, "", "", 2 * 2 * GIB)],
            id="sacct",
        ),
        pytest.param(
            "philly",
            PHILLY,
            [GPU],
            [("a", 0, 60 + 120, None, "u1", "x", 16), ("b", 30, 10, None, "u1", "y", 1)],
            id="philly",
        ),
    ],
)
def test_a_format_is_read_and_saved_without_what_no_run_reads(
    load, tmp_path, format, text, resources, expected
):
    loaded = load(format, text)
    assert rows(loaded, *resources) == expected
    assert any("runtime is unknown" in warning for warning in loaded.warnings)
    ksim.run(loaded).save(tmp_path / "out")
    assert rows(ksim.load(tmp_path / "out/input/scenario.yaml"), *resources) == expected
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out/input").rglob("*.*"))


def test_a_job_keeps_its_user_and_estimate(load):
    simulation = ksim.Simulation(load("swf", SWF))
    simulation.run(until=20)
    assert [(work.user, work.estimate) for work in simulation._cluster.open_work] == [("7", 600), ("", None)]


def test_steps_are_no_jobs_in_a_csv_file_either(load):
    text = "JobID,arrival,runtime,cpu\n1,0,5,1\n1.batch,0,5,\n1.0,0,5,1\n2.0,1,5,1\n"
    assert load("csv", text, {"columns": {"name": "JobID"}}).traces["log"].name.tolist() == ["1", "2.0"]


def test_a_list_of_pods_without_times_arrives_at_once(load):
    text = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1000,1024,8,1000\nb,1000,1024,1,460\n"
    result = ksim.run(load("alibaba-openb", text, behaviors=[{"runtime": "1m"}]))
    assert result.pods.select("created", "ended").rows() == [(0, 60), (0, 60)]


@pytest.mark.parametrize(
    ("format", "text", "trace", "words"),
    [
        ("swf", SWF + "12 40 5\n", {}, "log.gz:6: this is no job"),
        ("swf", "; nothing\n", {}, "no jobs"),
        ("swf", SWF, {"window": 2}, "only 2 jobs"),
        ("swf", SWF, {"resample": "1d"}, "spans 10s"),
        ("swf", SWF, {"until": "5s"}, "no job arrives"),
        ("sacct", "JobID|JobName|State\n1|a|COMPLETED\n", {}, "Take it with `sacct"),
        ("sacct", SACCT.replace("mem=512M", "mem=lots"), {}, "log.gz:5: 'lots' is not an amount"),
        ("sacct", SACCT.replace("mem=512M,node=2", "m+"), {}, "cut this short"),
        ("philly", "job,submit\n1,2\n", {}, "format: csv"),
        ("philly", PHILLY, {"classes": ["z"]}, "no job has the class 'z'"),
        (
            "alibaba-openb",
            "name,cpu_milli,memory_mib,num_gpu,creation_time\na,1,1,0,0\n",
            {},
            "deletion_time",
        ),
    ],
)
def test_a_bad_trace_is_refused(load, format, text, trace, words):
    with pytest.raises(ksim.InputError, match=words):
        load(format, text, trace)


def test_classes_choose_a_virtual_cluster(load):
    assert load("philly", PHILLY, {"classes": ["y"]}).traces["log"].name.tolist() == ["b"]


def test_nodes_come_from_a_csv_file(tmp_path):
    path = tmp_path / "nodes.csv"
    path.write_text("Host;Cores;RAM;gpu;gpuModel;count\nbig;64;512;8;A100;2\nsmall;8;32;;;\n")
    trace = {"format": "csv", "file": str(path), "columns": {"cpu": "Cores", "memory": "RAM"}}
    listed = ksim.load(
        scenario(nodePools=[{"name": "p", "trace": trace | {"units": {"memory": "Gi"}}}])
    ).node_lists["p"]
    big = {"cpu": 64_000, "memory": 512 * GIB, GPU: 8}
    expected = [(big, "A100"), (big, "A100"), ({"cpu": 8000, "memory": 32 * GIB}, "")]
    assert [(node.allocatable, node.gpu_model) for node in listed] == expected
    with pytest.raises(ksim.InputError, match="under 1Mi"):
        ksim.load(scenario(nodePools=[{"name": "p", "trace": trace}]))


@pytest.mark.parametrize(
    ("cpu", "gpu", "pods"),
    [
        pytest.param(8, 8, 1, id="it fits"),
        pytest.param(17, 0, 3, id="cores divide freely"),
        pytest.param(1, 12, 2, id="6 and 6"),
        pytest.param(1, 30, 15, id="five of 6, six of 5 and ten of 3 would need a fifth node"),
    ],
)
def test_a_job_larger_than_a_node_becomes_a_gang(load, cpu, gpu, pods):
    result = ksim.run(
        load("csv", f"arrival,runtime,cpu,gpu\n0,60,{cpu},{gpu}\n", nodePools=[nodes(4, **{GPU: 8})])
    )
    assert result.pods["ended"].to_list() == [60] * pods
    assert result.jobs["finished"].to_list() == [60]


def test_a_job_larger_than_the_cluster_stays_one_pod(load):
    assert ksim.run(load("csv", "arrival,runtime,cpu\n0,60,17\n")).pods["phase"].to_list() == ["Pending"]


def test_a_gang_is_cut_for_the_nodes_that_an_autoscaler_can_add(load):
    pool = nodes(0) | {"autoscale": {"min": 0, "max": 2}}
    result = ksim.run(load("csv", "arrival,runtime,cpu\n0,60,16\n", nodePools=[pool]))
    assert len(result.pods) == 2


@pytest.mark.parametrize(("match", "ended"), [({}, 10 + 120), ({"labels": {"app": "other"}}, 10 + 30)])
def test_a_jobs_grace_period_lets_it_shut_down(load, match, ended):
    classes = [
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        }
    ]
    events = [applied(10, *classes, pod("urgent", 8, priorityClassName="high"))]
    text = "name,arrival,runtime,cpu,app\na,0,1000,8,mine\nb,900,1,1,other\n"
    behaviors = [{"match": match, "shutdown": "2m"}]
    result = ksim.run(
        load("csv", text, nodePools=[nodes(1)], events=events, behaviors=behaviors, duration="5m")
    )
    assert result.pods.filter(name="a")["ended"].to_list() == [ended]


HUNDRED_JOBS = "name,arrival,runtime,cpu\n" + "".join(f"{n},{n * 10 + n % 5},1,1\n" for n in range(100))


def submitted(loaded, seed):
    return ksim.run(loaded, seed=seed).jobs.sort("submitted").select("job", "submitted").rows()


def test_each_seed_draws_a_window(load):
    loaded = load("csv", HUNDRED_JOBS, {"window": 10, "until": "500s"})
    firsts = set()
    for seed in range(6):
        jobs = submitted(loaded, seed)
        first = int(jobs[0][0])
        firsts.add(first)
        assert jobs == [(str(n), (n - first) * 10 + n % 5 - first % 5) for n in range(first, first + 10)]
    assert len(firsts) > 3
    assert max(firsts) <= 50 - 10


def test_each_seed_resamples_whole_periods(load):
    loaded = load("csv", HUNDRED_JOBS, {"resample": "100s", "speed": 2})
    jobs = submitted(loaded, 0)
    assert [time for _, time in jobs] == [(n * 10 + n % 5) / 2 for n in range(100)]
    originals = [int(name.partition("-")[0]) for name, _ in jobs]
    assert all(job - originals[place // 10 * 10] == place % 10 for place, job in enumerate(originals))
    assert len(set(originals)) < 100
    assert jobs == submitted(loaded, 0) != submitted(loaded, 1)


@pytest.mark.parametrize("gres", ["gpu:8", "gpu:v100:6,gpu:t4:2", "7696487:8"])
def test_slurms_gres_is_already_the_total_over_a_jobs_nodes(load, gres):
    text = f"JobID|Submit|Elapsed|NCPUS|NNodes|AllocGRES\n5|2019-03-01T09:00:00|00:10:00|4|2|{gres}\n"
    assert list(load("sacct", text).traces["log"].requests[GPU]) == [8]
