"""Prometheus' replies as `usage`: an owner's CPU is its total, and its memory that of its fullest pod."""

import json

import pytest

import ksim
from tests.build import deployment, pool, scenario, workload

START, STEP, MI = 1_750_000_000, 300, 2**20
OLD, NEW, LATE = "web-7b6c9d8f55-b2x4k", "web-5f6d7c8b9d-c7m9q", "web-5f6d7c8b9d-zz2zz"


def series(pod, values, first=0, **labels):
    pairs = [[START + STEP * at, str(value)] for at, value in enumerate(values, first) if value is not None]
    return {"metric": {"namespace": "default", "pod": pod, "container": "main", **labels}, "values": pairs}


def reply(*result):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def load(write, owner=None, **replies):
    files = {resource: write(f"{resource}.json", text) for resource, text in replies.items()}
    return ksim.load(owner or deployment("web", 2), scenario(usage=files, nodePools=[pool()], duration="20m"))


def at_each_step(curve, steps=4):
    return [curve.value(STEP * at) for at in range(steps)]


CLEAN = (series(OLD, [1, 1]), series(NEW, [1, 1, 1, 1]), series(LATE, [0.5], first=3))


@pytest.mark.parametrize(
    "result",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param((*CLEAN, series(NEW, [1, 1, 1, 1], job="second")), id="two scrapers"),
        pytest.param((*CLEAN, series(NEW, [9] * 4, container="")), id="the pod's cgroup"),
        pytest.param((*CLEAN, series(NEW, [9] * 4, container="POD")), id="the sandbox"),
        pytest.param((*CLEAN, series("gone-0", [9] * 4)), id="another owner's pod"),
        pytest.param((*CLEAN, series(OLD, ["NaN", "+Inf", -1], first=1)), id="no numbers"),
        pytest.param((CLEAN[0], series(NEW, [1, None, 1, 1]), CLEAN[2]), id="a gap"),
        pytest.param((CLEAN[0], series(NEW, [1, "NaN", 1, 1]), CLEAN[2]), id="NaN"),
    ],
)
def test_an_owner_wants_what_all_its_pods_used_together(write, result):
    played = ksim.run(load(write, cpu=reply(*result)))

    wanted = [played.metric("cpu_wanted.mean", from_=STEP * at, until=STEP * (at + 1)) for at in range(4)]
    assert wanted == pytest.approx([2, 2, 1, 1.5])


def test_a_pod_with_a_gap_keeps_its_part_of_a_load_that_moves(write):
    (use,) = load(write, cpu=reply(series(OLD, [2, 8, 8, 2]), series(NEW, [1, None, None, 1]))).usage

    assert at_each_step(use.cpu_total) == [3000, 12000, 12000, 3000]


@pytest.mark.parametrize(("absent", "total"), [("db-1", 1000), ("db-0", 2000)])
def test_a_long_gap_in_the_last_pod_of_a_stateful_set_is_a_scale_down(write, absent, total):
    gap = [1, *[None] * 6, 1]
    result = [series(pod, gap if pod == absent else [1] * 8) for pod in ("db-0", "db-1")]

    (use,) = load(write, workload("StatefulSet", "db"), cpu=reply(*result)).usage

    assert use.cpu_total.value(3 * STEP) == total


def test_each_pod_of_a_daemon_set_wants_the_mean(write):
    result = series("agent-b2x4k", [1] * 4), series("agent-c7m9q", [2] * 4)

    played = ksim.run(load(write, workload("DaemonSet", "agent"), cpu=reply(*result)))

    assert played.metric("cpu_wanted.max") == 1.5


def test_memory_keeps_the_peak_of_any_pod(write):
    result = series(OLD, [100 * MI, 900 * MI, 100 * MI]), series(NEW, [200 * MI] * 4)

    (use,) = load(write, memory=reply(*result)).usage

    assert at_each_step(use.memory) == [200 * MI, 900 * MI, 200 * MI, 200 * MI]


@pytest.mark.parametrize(
    ("pod", "owner"),
    [
        ("web-db-b2x4k", "DaemonSet/web-db"),
        ("web-7b6c9d8f55-b2x4k", "Deployment/web"),
        (f"{'long' * 13}-7b6c9b2x4k", f"Deployment/{'long' * 13}"),
    ],
)
def test_a_pod_that_is_gone_is_traced_by_its_name(write, pod, owner):
    owners = [deployment("web"), deployment("long" * 13), workload("DaemonSet", "web-db")]

    assert [use.owner for use in load(write, owners, cpu=reply(series(pod, [1]))).usage] == [owner]


def test_a_saved_result_replays_and_holds_no_pod_or_other_label(write, tmp_path):
    memory = series(NEW, [MI, 2 * MI], instance="secret")
    loaded = load(write, cpu=reply(*CLEAN), memory=reply(memory))
    ksim.run(loaded).save(tmp_path / "out")

    again = ksim.load(tmp_path / "out" / "input")

    assert again.usage == loaded.usage
    saved = b"".join(source.data for source in again.provenance.disk.files.values())
    assert b"Deployment/web" in saved
    assert b"secret" not in saved
    assert NEW.encode() not in saved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status": "error", "error": "too many samples"}', "an error of Prometheus: too many samples"),
        ('{"data": {"resultType": "vector", "result": []}}', "not a reply of Prometheus' query_range"),
        ("<html>Sign in</html>", "not a reply of Prometheus' query_range"),
        (reply(series(NEW, ["high"])), "not a reply of Prometheus' query_range"),
        (reply(), "no series has the labels `pod` and `container`"),
        (reply(series(NEW, [5], __name__="container_cpu_usage_seconds_total")), "a counter"),
        (reply(series(NEW, [300 * MI])), "are not cpu in cores"),
        (reply(series("other-0", [1])), "no pod of the input"),
    ],
)
def test_a_file_that_is_not_such_a_reply_is_refused(write, text, message):
    with pytest.raises(ksim.InputError, match=f"cpu.json: .*{message}"):
        load(write, cpu=text)


def test_a_dump_starts_at_the_last_sample_unless_the_past_is_asked_for(write, tmp_path):
    web = deployment("web", 2)
    web["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    files = {"cpu": write("cpu.json", reply(series(NEW, [3] * 288 + [0.5])))}
    loaded = ksim.load(web, scenario(usage=files, nodePools=[pool()]))

    result = ksim.run(loaded)
    result.save(tmp_path / "result")

    assert (
        loaded.usage[0].cpu_total.constant
        == ksim.load(tmp_path / "result/input").usage[0].cpu_total.constant
        == 500
    )
    assert result.summary["window"]["until"] < STEP
    assert "Use stays at its last sample" in [entry["what"] for entry in result.summary["assumed"]]
    assert ksim.load(tmp_path / "result/input", set=["usage.replay=true"]).usage[0].cpu_total.value(0) == 3000
    assert ksim.rightsize(loaded).to_dict()["reported_on"] == {"from": 0, "until": 289 * STEP}
