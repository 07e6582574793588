"""What a job's row says, above all of one that did not simply run and finish."""

import pytest

from tests import build

GPU = "nvidia.com/gpu"
CLASSES = [build.priority_class("low", 1), build.priority_class("top", 9)]


def once(name, at=0, cpu=4, resubmit=None, **spec):
    stream = {"name": name, "from": at, "every": 1, "count": 1, "template": build.pod(name, cpu, **spec)}
    return stream if resubmit is None else stream | {"resubmit": resubmit}


def lasts(**runtimes):
    return [
        {"match": {"owner": f"Arrivals/{name}"}, "runtime": seconds} for name, seconds in runtimes.items()
    ]


def row(result, job):
    return result.jobs.filter(job=job).row(0, named=True)


def preempted(resubmit=None, behaviors=(), **fields):
    """A job of 1,000 s is preempted after 250 s, with 30 s of grace, for one of 100 s."""
    streams = [
        once("long", 0, 4, resubmit, priorityClassName="low"),
        once("urgent", 250, priorityClassName="top"),
    ]
    behaviors = [*lasts(long=1000, urgent=100), *behaviors]
    return build.run(*CLASSES, nodePools=[build.pool()], arrivals=streams, behaviors=behaviors, **fields)


def trace(folder, rows, **stream):
    (folder / "jobs.csv").write_text("\n".join(["name,arrival,runtime,gpu,user", *rows]))
    columns = {name: name for name in ("name", "arrival", "runtime", "gpu", "user")}
    return {
        "name": "log",
        "trace": {"format": "csv", "file": str(folder / "jobs.csv"), "columns": columns},
        **stream,
    }


@pytest.mark.parametrize("resubmit", [None, True])
def test_a_preempted_job_comes_back_and_its_times_add_up(resubmit):
    job = row(preempted(resubmit), "long-0")

    assert (job["outcome"], job["attempts"], job["finished"]) == ("succeeded", 2, 380 + 1000)
    assert (job["queued_seconds"], job["run_seconds"]) == (100, 250 + 1000)


@pytest.mark.parametrize(
    "event",
    [
        pytest.param({"do": "drain", "force": True, "for": 100}, id="drain"),
        pytest.param({"do": "fail", "for": 20}, id="short failure"),
        pytest.param({"do": "fail", "for": 900}, id="long failure"),
        pytest.param({"do": "partition", "for": 400}, id="partition"),
    ],
)
@pytest.mark.parametrize("source", ["template", "trace"])
def test_the_default_is_to_resubmit_finite_work(event, source, tmp_path):
    stream = once("long") if source == "template" else trace(tmp_path, ["a,0,1000,1,ann"])
    fields = {
        "nodePools": [build.pool(extra={GPU: 1}), build.pool("tiny", cpu=1)],
        "events": [{"at": 50, "nodes": "main-0", **event}],
    }

    default, asked = (
        build.run(arrivals=[stream | given], behaviors=lasts(long=1000), **fields)
        if source == "template"
        else build.run(arrivals=[stream | given], **fields)
        for given in ({}, {"resubmit": True})
    )

    assert default.jobs["outcome"].to_list() == ["succeeded"]
    assert default.pods["name"][-1].endswith("-r1")
    assert default.jobs.equals(asked.jobs)


def test_a_pod_without_a_runtime_is_not_resubmitted():
    streams = [once("server", priorityClassName="low"), once("urgent", 5, priorityClassName="top")]

    result = build.run(*CLASSES, nodePools=[build.pool()], arrivals=streams, behaviors=lasts(urgent=9))

    assert result.pods["name"].to_list() == ["server-0", "urgent-0"]


@pytest.mark.parametrize(("shutdown", "end"), [("30s", 380), ("5s", 355), ("0s", 350)])
def test_a_killed_job_counts_as_run_again_after_the_end(shutdown, end):
    result = preempted(resubmit=False, behaviors=[{"shutdown": shutdown}])

    job = row(result, "long-0")
    assert (job["outcome"], job["finished"], job["completion_seconds"]) == ("deleted", None, end + 1000)
    assert job["slowdown"] == (end + 1000) / 1000
    assert (result.summary["counts"]["jobs_deleted"], result.summary["counts"]["jobs_unfinished"]) == (1, 0)


def test_a_job_that_fails_early_is_no_quick_completion():
    behaviors = [{"runtime": 1000, "memory": "2Gi"}]

    result = build.run(
        nodePools=[build.pool()], arrivals=[once("big", limits={"memory": "1Gi"})], behaviors=behaviors
    )

    assert result.jobs.select("outcome", "completion_seconds").rows() == [
        ("failed", result.summary["duration"] + 1000)
    ]


def test_a_refused_job_has_a_row():
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "one"},
        "spec": {"hard": {"pods": 1}},
    }

    result = build.run(
        quota, nodePools=[build.pool()], arrivals=[once("a") | {"count": 2}], behaviors=lasts(a=60)
    )

    assert result.jobs.select("outcome", "completion_seconds").rows() == [("succeeded", 60), ("failed", 59)]


def test_unfinished_jobs_have_their_times_so_far():
    result = build.run(
        nodePools=[build.pool()], arrivals=[once("a") | {"count": 3}], behaviors=lasts(a=60), duration=100
    )

    assert result.jobs.select("queued_seconds", "run_seconds").rows() == [(0, 60), (59, 40), (98, 0)]


@pytest.mark.parametrize(
    ("stream", "pool", "outcome"),
    [
        pytest.param(once("b", 1, cpu=5), {}, "unschedulable", id="too large"),
        pytest.param(once("b", 1, nodeSelector={"disk": "ssd"}), {}, "unschedulable", id="no such label"),
        pytest.param(once("b", 1, cpu=4), {}, "unfinished", id="behind another"),
        pytest.param(
            once("b", 1, cpu=5),
            {"cpu": 8, "taints": [{"key": "a", "effect": "NoSchedule"}]},
            "unschedulable",
            id="taint",
        ),
        pytest.param(
            once("b", 1, cpu=5),
            {"cpu": 8, "count": 0, "autoscale": {"max": 1}},
            "unfinished",
            id="node on its way",
        ),
        pytest.param(
            once("b", 1) | {"gang": True, "template": build.job("b", parallelism=5, completions=5)},
            {},
            "unschedulable",
            id="gang",
        ),
        pytest.param(
            once("b", 1)
            | {"template": build.job("b", build.template(5, restartPolicy="Never"), completions=3)},
            {},
            "unschedulable",
            id="completions with no pod yet",
        ),
    ],
)
def test_a_job_that_can_never_fit_is_counted_apart(stream, pool, outcome):
    pools = [build.pool(), *([build.pool("other", **pool)] if pool else [])]

    result = build.run(
        nodePools=pools, arrivals=[once("a"), stream], behaviors=[{"runtime": 60}], duration=30
    )

    jobs, counts = result.jobs.filter(owner="Arrivals/b"), result.summary["counts"]
    assert set(jobs["outcome"]) == {outcome}
    assert set(jobs["completion_seconds"]) == {None if outcome == "unschedulable" else 29}
    assert counts["jobs_unschedulable"] == (len(jobs) if outcome == "unschedulable" else 0)
    assert counts["jobs_unschedulable"] + counts["jobs_unfinished"] == 1 + len(jobs)


def test_a_job_that_can_never_fit_does_not_meet_a_deadline():
    result = build.run(
        nodePools=[build.pool()],
        arrivals=[once("a"), once("b", cpu=5)],
        behaviors=[{"runtime": 60}],
        expect=[{"metric": "completion_seconds.max", "max": 100}],
    )

    assert (result.metric("completion_seconds.max"), result.summary["passed"]) == (60, False)


def kueue(cpu):
    def of(kind, spec):
        return {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": kind,
            "metadata": {"name": "default"},
            "spec": spec,
        }

    flavor = {"name": "default", "resources": [{"name": "cpu", "nominalQuota": cpu}]}
    quota = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}
    return of("ResourceFlavor", {}), of("ClusterQueue", quota), of("LocalQueue", {"clusterQueue": "default"})


def test_the_wait_for_kueue_is_time_queued_and_its_quota_can_be_too_small():
    jobs = [
        build.job(name, build.template(cpu, restartPolicy="Never"))
        for name, cpu in [("a", 1), ("b", 1), ("c", 2)]
    ]

    result = build.run(*kueue(1), *jobs, nodePools=[build.pool()], behaviors=[{"runtime": 60}])

    second = result.pods.filter(job="b")
    assert second["pending_seconds"].item() == 0
    assert row(result, "b")["queued_seconds"] == second["scheduled"].item() >= 60
    assert row(result, "c")["outcome"] == "unschedulable"


def test_makespan_goodput_and_fairness(tmp_path):
    stream = trace(tmp_path, ["a,0,100,2,ann", "b,0,50,1,bob", "c,0,1,1,bob"])

    result = build.run(nodePools=[build.pool(extra={GPU: 2})], arrivals=[stream])

    assert result.jobs["user"].to_list() == ["ann", "bob", "bob"]
    assert result.jobs.sort("job")["bounded_slowdown"].to_list() == pytest.approx([1, 150 / 50, 101 / 10])
    ann, bob = 1, (3 + 10.1) / 2
    expected = {"makespan": 150, "goodput": 251 / 300, "fairness": (ann + bob) ** 2 / (2 * (ann**2 + bob**2))}
    assert {name: result.summary["metrics"][name] for name in expected} == pytest.approx(expected)
    assert result.metric("makespan", match={"owner": "Arrivals/log"}) == 150


def test_goodput_leaves_out_lost_work():
    assert preempted().metric("goodput") == pytest.approx((1000 + 100) / 1380)


def test_finish_jobs_stops_the_arrivals_and_plays_on():
    stream = {"name": "a", "every": 10, "template": build.pod("a", 4)}

    result = build.run(
        nodePools=[build.pool()], arrivals=[stream], behaviors=lasts(a=60), duration=30, finishJobs=True
    )

    assert result.jobs["finished"].to_list() == [60, 120, 180, 240]
    assert (result.summary["duration"], result.summary["partial"], result.summary["warnings"]) == (
        240,
        False,
        [],
    )


def test_finish_jobs_stops_cron_jobs_too():
    spec = {"schedule": "* * * * *", "jobTemplate": {"spec": build.job("run")["spec"]}}
    cron_job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "often"}, "spec": spec}

    result = build.run(
        cron_job, nodePools=[build.pool()], behaviors=[{"runtime": 90}], duration=130, finishJobs=True
    )

    assert result.jobs["finished"].to_list() == [60 + 90, 120 + 90]


@pytest.mark.parametrize(("second", "warned"), [("low", True), ("top", False)])
def test_a_preemption_policy_that_is_never_called_is_named(second, warned):
    result = build.run(
        *CLASSES,
        nodePools=[build.pool()],
        arrivals=[once("a", priorityClassName="low"), once("b", 5, priorityClassName=second)],
        behaviors=[{"runtime": 60}],
        scheduler={"preemption": "YoungestFirst"},
    )

    assert (
        any("never called" in text and "YoungestFirst" in text for text in result.summary["warnings"])
        == warned
    )


def test_without_users_fairness_is_between_namespaces():
    """One waits for the other, so their slowdowns are 1 and 2."""
    pods = [build.pod(name, 4) for name in "ab"]
    pods[1]["metadata"]["namespace"] = "other"
    result = build.run(*pods, nodePools=[build.pool(cpu=4)], behaviors=[{"runtime": 100}])
    assert result.metric("fairness") == pytest.approx(3**2 / (2 * (1 + 2**2)))
