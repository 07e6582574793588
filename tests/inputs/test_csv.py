"""Traces, curves and usage."""

import gzip
import math
from pathlib import Path

import pytest

import ksim
from ksim.inputs import write_resolved
from ksim.inputs.traces import read_jobs
from tests.build import deployment, pool, priority_class, scenario

GPU = "nvidia.com/gpu"
CLEAN = "time,namespace,owner,container,cpu,memory\n0,default,Deployment/web,main,0.5,1Gi\n"
CLEAN += "60,default,Deployment/web,main,1.125,2Gi\n"
HEADER, FIRST, SECOND = CLEAN.splitlines()


def usage(write, content):
    return ksim.load(deployment("web"), scenario(usage=write("usage.csv", content))).usage


def dated(first, second):
    return CLEAN.replace("\n0,", f"\n{first},").replace("\n60,", f"\n{second},")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), id="Excel"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), id="semicolons and decimal commas"),
        pytest.param(CLEAN.replace(",", ";"), id="semicolons and decimal points"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN.replace("0.5", '"0,5"').replace("1.125", '"1,125"'), id="quoted decimal commas"),
        pytest.param(f"{HEADER.upper().replace(',', ' , ')}\n{FIRST}\n{SECOND}", id="loose header"),
        pytest.param(
            f"Use in May,,,,,\n\n{HEADER}\n,,,,,\n{FIRST}\n\n{SECOND},\n\n", id="title and empty rows"
        ),
        pytest.param(f"{HEADER}\n{SECOND}\n{FIRST}\n{FIRST}\n", id="unsorted and repeated"),
        pytest.param(dated("2025-01-31T23:59:30Z", "2025-02-01T01:00:30+01:00"), id="ISO dates"),
        pytest.param(dated("2025-01-31 09:00", "2025-01-31 09:01"), id="dates without a zone"),
        pytest.param(dated(1738314000, 1738314060), id="Unix times"),
        pytest.param(dated("0s", "1m"), id="durations"),
        pytest.param(CLEAN.replace(",", "\t").encode("utf-16"), id="Unicode text"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0), id="gzipped"),
        pytest.param(dated("31/01/2025 23:59", "01/02/2025 00:00"), id="day first"),
        pytest.param(dated("1/31/25 11:59 PM", "2/1/25 12:00 AM"), id="month first"),
        pytest.param(dated("2025/01/31 9:00:00", "2025/01/31 9:01:00"), id="year first"),
        pytest.param(dated("01.02.2025 09:00", "01.02.2025 09:01"), id="dots"),
        pytest.param(dated("31 Jan 2025", '"January 31, 2025 00:01"'), id="months by name"),
        pytest.param(CLEAN + "Total,,,,1.625,3Gi\n", id="totals"),
        pytest.param(
            f"{HEADER}\nmin,,,,millicores,MiB\n0,,Deployment/web,main,500,1024\n1,,Deployment/web,main,1125,2048",
            id="units",
        ),
    ],
)
def test_a_usage_file_reads_the_same_however_it_was_saved(write, content):
    (series,) = usage(write, content)
    assert (series.namespace, series.owner, series.container) == ("default", "Deployment/web", "main")
    assert (series.cpu.times, series.cpu.values) == ((0, 60), (500, 1125))
    assert series.memory.values == (2**30, 2**31)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5", "-1"), "usage.csv:2: column cpu: '-1' is negative"),
        (CLEAN.replace("0.5", "0,5"), "usage.csv:2: this row has 7 cells"),
        (
            CLEAN.replace("1.125", '"1,125"'),
            "usage.csv:3: column cpu: '1,125' could be a fraction or thousands",
        ),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), "usage.csv:3: column cpu: '1.125' could be"),
        (CLEAN.replace("main,1", "mian,1"), "usage.csv:3: column container: .*Did you mean 'main'"),
        (CLEAN.replace("web", "api"), "usage.csv:2: column owner: no pod has the owner Deployment/api"),
        (CLEAN.replace("owner", "app"), "has no column 'owner'"),
        (dated("01/02/2024", 60), "usage.csv:2: column time: '01/02/2024' could have the day or"),
        (dated(0, "2025-01-31"), "usage.csv:2: column time: this is an offset"),
        (dated(45717.375, 45717.5), "usage.csv:2: column time: .*day numbers"),
        (dated(0, 0), "usage.csv:3: column cpu: line 2 has another value"),
        (CLEAN.replace("web", "wéb").encode("cp1252"), "usage.csv:2: .*Save it as UTF-8"),
        (HEADER, "no rows"),
    ],
)
def test_a_bad_row_is_named_by_its_line(write, content, message):
    with pytest.raises(ksim.InputError, match=message):
        usage(write, content)


def test_a_curve_from_a_file_is_the_curve_written_inline(write):
    def load(points):
        return (
            ksim.load(scenario(behaviors=[{"load": {"ramp": points, "repeat": "2h"}}])).spec.behaviors[0].load
        )

    inline = load({"0h": 0.5, "1h": 30})
    assert load(write("one.csv", "Time;Cores\n3600;30\n0;0,5")) == inline
    assert load({"file": write("two.csv", "time,api,web\n0,9,500m\n1h,9,30"), "column": "web"}) == inline
    with pytest.raises(ksim.InputError, match="Say which"):
        load("two.csv")


OPENB = """
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
late,6000,1024,1,460,T4|V100,BE,Running,300,390,330
never,1000,1024,0,0,,BE,Pending,200,250,
early,500,2048,2,1000,,LS,Failed,100,150,100
skipped,500,2048,0,0,,LS,Failed,99,150,100
"""


def replay(*others, stream=None, **trace):
    loaded = ksim.load(others, scenario(arrivals=[{"name": "log", "trace": trace, **(stream or {})}]))
    return loaded.traces["log"], loaded.warnings


def test_openb_is_squeezed_from_its_start_and_leaves_out_what_never_ran(write):
    trace = {"format": "alibaba-openb", "file": write("pods.csv", OPENB), "from": 100, "speed": 4}
    jobs, warnings = replay(priority_class("high", 9), stream={"priorityClasses": {"LS": "high"}}, **trace)
    assert jobs.name.tolist() == ["early", "late"]
    assert (jobs.arrival.tolist(), jobs.runtime.tolist()) == ([0, (300 - 100) / 4], [50, 390 - 330])
    requests = {name: column.tolist() for name, column in jobs.requests.items()}
    assert requests == {"cpu": [500, 6000], "memory": [2**31, 2**30], GPU: [2, 1]}
    assert (jobs.gpu_milli.tolist(), jobs.gpu_models.tolist()) == ([1000, 460], [(), ("T4", "V100")])
    assert warnings == ("Jobs whose runtime is unknown are left out of a replay: 1 of Arrivals/log.",)
    assert len(read_jobs("pods.csv", "alibaba-openb")) == 4


def test_a_node_list(write):
    trace = {
        "format": "alibaba-openb",
        "file": write("n.csv", "sn,cpu_milli,memory_mib,gpu,model\na,8000,1,2,T4"),
    }
    (node,) = ksim.load(scenario(nodePools=[{"name": "p", "trace": trace}])).node_lists["p"]
    assert (node.allocatable, node.gpu_model) == ({"cpu": 8000, "memory": 2**20, GPU: 2}, "T4")


def test_dlrm_instances_may_precede_and_outlive_the_trace(write):
    rows = """
    instance_sn,role,app_name,cpu_request,gpu_request,rdma_request,memory_request,disk_request,\
    max_instance_per_node,creation_time,scheduled_time,deletion_time
    a,HN,x,12,1,25,1.5,640.0,8,,,70.0
    b,CN,y,64,0,1,2.0,255.0,-1,10.0,15.0,
    """
    pools = scenario(nodePools=[pool(extra={"ephemeral-storage": "4Ti"})])
    jobs, warnings = replay(pools, format="alibaba-dlrm", file=write("d.csv", rows))
    assert (jobs.arrival.tolist(), jobs.runtime.tolist()) == ([0, 10], [70, math.inf])
    assert (jobs.app.tolist(), jobs.max_per_node.tolist()) == (["x", "y"], [8, 0])
    assert jobs.requests["memory"].tolist() == [1.5 * 2**30, 2 * 2**30]
    assert jobs.requests["ephemeral-storage"].tolist() == [640 * 2**30, 255 * 2**30]
    assert "alibabacloud.com/rdma" in warnings[0]


def test_a_job_log_is_read_through_its_mapping(write):
    rows = """
    JobID|Submit|Elapsed|NCPUS|ReqMem|gpu|Nodes
    7|2025-03-01T10:05:00|1.5|4|512|0.25|1
    7|2025-03-01T10:00:00|0-02:00:00|8|2.048E+3|2|3
    """
    columns = {"name": "JobID", "arrival": "Submit", "runtime": "Elapsed", "cpu": "NCPUS", "memory": "ReqMem"}
    mapping = {"columns": columns | {"pods": "Nodes"}, "units": {"memory": "Mi", "runtime": "min"}}
    jobs, _ = replay(format="csv", file=write("log.csv", rows), **mapping)
    assert (jobs.arrival.tolist(), jobs.runtime.tolist()) == ([0, 300], [7200, 90])
    assert (jobs.name.tolist(), jobs.pods.tolist()) == (["7-2", "7"], [3, 1])
    assert jobs.requests["memory"].tolist() == [2**31, 2**29]
    assert (jobs.requests[GPU].tolist(), jobs.gpu_milli.tolist()) == ([2, 1], [1000, 250])


@pytest.mark.parametrize(
    ("rows", "mapping", "message"),
    [
        ("arrival,end,cpu\n5,9,1\n5,4,1", {}, "log.csv:3: column end: the job ends before it starts"),
        ("arrival,cpu\n,1", {}, "log.csv:2: column arrival: this cell is empty"),
        ("name,arrival,cpu\nfirst,soon,\nsecond,0,1", {}, "log.csv:2: column arrival: 'soon'"),
        ("arrival,gpu\n0,1.5", {}, "log.csv:2: column gpu"),
        ("arrival,cores\n0,1", {}, "no column says what a job requests"),
        ("arrival,cpu\n0,1", {"columns": {"cpu": "cores"}}, "has no column 'cores'"),
        ("arrival,cpu\n0,1", {"columns": {"cpus": "cpu"}}, "trace.columns.cpus: .*Did you mean 'cpu'"),
        ("arrival,cpu\n0,1", {"units": {"runtime": "hours"}}, "not a unit of time"),
    ],
)
def test_a_bad_job_log_is_named(write, rows, mapping, message):
    with pytest.raises(ksim.InputError, match=message):
        replay(format="csv", file=write("log.csv", rows), **mapping)


def test_a_job_log_that_lacks_a_unit_or_runtimes_gets_warnings(write):
    _, (memory, runtime) = replay(format="csv", file=write("log.csv", "arrival,took,memory\n0,9,2048"))
    assert "give `units`" in memory
    assert "never end" in runtime


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["1,250", "1,234,567"], [1250, 1_234_567]),
        (["1,250", "12.5"], [1250, 12.5]),
        (["1.250", "1.234,5"], [1250, 1234.5]),
        (["1,250", "0,5"], [1.25, 0.5]),
        (["3,600", "600"], [3600, 600]),
        (["1 250", "1'250.5"], [1250, 1250.5]),
        (["43200", "43260"], [43_200, 43_260]),
    ],
)
def test_the_column_settles_what_a_separator_means(write, cells, seconds):
    rows = "arrival;runtime;cpu\n" + "".join(f"{row};{cell};1\n" for row, cell in enumerate(cells))
    assert replay(format="csv", file=write("log.csv", rows))[0].runtime.tolist() == seconds


def test_a_job_called_total_is_kept_and_a_row_that_adds_up_is_not(write):
    rows = "name,arrival,runtime,cpu\na,1,10,1\ntotal,2,20,2\nTotal,3,30,3\n"
    assert replay(format="csv", file=write("log.csv", rows))[0].name.tolist() == ["a", "total"]


def test_a_class_is_matched_in_any_letter_case(write):
    file, stream = (
        write("log.csv", "arrival,runtime,cpu,class\n0,1,1,RUSH"),
        {"priorityClasses": {"rush": "high"}},
    )
    jobs, warnings = replay(priority_class("high", 9), stream=stream, format="csv", file=file)
    assert (jobs.service_class.tolist(), warnings) == (["rush"], ())


@pytest.mark.parametrize(
    ("start", "arrivals", "load"),
    [
        pytest.param(None, [1800, 7200], ((0, 3600), (1000, 3000)), id="the earliest date"),
        pytest.param(
            "2025-03-01T08:00:00Z", [5400, 10800], ((0, 3600, 7200), (1000, 1000, 3000)), id="before"
        ),
        pytest.param("2025-03-01T09:45:00Z", [4500], ((0, 900), (2500, 3000)), id="within"),
    ],
)
def test_dated_files_share_one_clock(write, start, arrivals, load):
    write("log.csv", "arrival,runtime,cpu,command\n2025-03-01 09:30,1,1,hunter2\n2025-03-01 11:00,1,1,ls")
    write("load.csv", "time,cores\n2025-03-01 09:00,1\n2025-03-01 10:00,3")
    streams = [{"name": "log", "trace": {"format": "csv", "file": "log.csv"}}]
    loaded = ksim.load(
        scenario(startTime=start, arrivals=streams, behaviors=[{"load": {"ramp": "load.csv"}}])
    )
    inline = {str(time): f"{value}m" for time, value in zip(*load, strict=True)}
    write_resolved(loaded, "saved")
    for each in (loaded, ksim.load("saved")):
        assert each.traces["log"].arrival.tolist() == arrivals
        assert (
            each.spec.behaviors == ksim.load(scenario(behaviors=[{"load": {"ramp": inline}}])).spec.behaviors
        )
    assert not any(b"hunter2" in file.read_bytes() for file in Path("saved/data").iterdir())


def test_the_published_traces_have_their_published_sizes(shared):
    jobs, _ = replay(format="alibaba-openb", file=shared / "traces/openb_pod_list_default.csv")
    assert (len(jobs), jobs.runtime.sum()) == (7255, 210_028_342)
    jobs, _ = replay(format="alibaba-dlrm", file=shared / "traces/disaggregated_DLRM_trace.csv")
    assert (len(jobs), (jobs.runtime == math.inf).sum(), len(set(jobs.app))) == (23_871, 8878, 156)


def test_a_curve_with_no_values_is_refused_by_its_column(write):
    write("load.csv", "time,cores\n0,\n60,")
    with pytest.raises(ksim.InputError, match=r"load\.csv: the column cores is empty"):
        ksim.load(scenario(behaviors=[{"load": {"ramp": "load.csv"}}]))
