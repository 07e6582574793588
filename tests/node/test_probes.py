"""Probes. Their ticks count from the pod's start, but those of readiness from the container's."""

import pytest

import ksim
from tests.build import container, deployment, pool, run, scenario, template
from tests.cluster.test_observed import new_pods, play, sibling

HTTP = {"httpGet": {"port": 80}}


def probed(answers=0, events=(), duration=600, **probes):
    probes = {f"{kind}Probe": HTTP | fields for kind, fields in probes.items()}
    web = deployment("web", pods=template(containers=[container(**probes)]))
    behaviors = [{"startup": answers, "shutdown": 1}]
    return run(web, nodePools=[pool()], behaviors=behaviors, events=list(events), duration=duration)


def changes(result, column):
    rows = result.workloads.select("time", column).rows()
    return [row for row, before in zip(rows, [(0, 0), *rows], strict=False) if row[1] != before[1]]


def times(result, reason):
    return result.events.filter(result.events["reason"] == reason)["time"].to_list()


def silence(at, seconds):
    return {"at": at, "do": "unresponsive", "target": "Deployment/web", "for": seconds}


@pytest.mark.parametrize(
    ("startup", "probes", "ready"),
    [
        (12, {"readiness": {}}, 20),
        (0, {"readiness": {"initialDelaySeconds": 25}}, 30),
        (12, {"readiness": {"periodSeconds": 5, "successThreshold": 3}}, 25),
        (12, {"startup": {"periodSeconds": 7}, "readiness": {}}, 14),
        (12, {"startup": {"periodSeconds": 7}, "readiness": {"initialDelaySeconds": 20}}, 14 + 10),
        (12, {"startup": {"periodSeconds": 0}}, 20),
    ],
)
def test_a_pod_is_ready_when_its_probes_have_seen_it_answer(startup, probes, ready):
    assert probed(startup, **probes).pods["ready"].to_list() == [ready]


def test_without_a_readiness_probe_it_is_ready_before_it_serves():
    result = probed(25, liveness={})
    assert (changes(result, "ready"), changes(result, "serving")) == ([(0, 1)], [(25, 1)])


def test_a_liveness_probe_kills_a_slow_starter_for_ever():
    # Tries at 10, 20 and 30; it exits at 31. Then 40 to 60; after 10 s of back-off, 80 to 100.
    result = probed(50, duration=105, liveness={}, readiness={})
    killings = result.events.filter(result.events["reason"] == "Killing")
    assert killings.select("time", "last_time", "count").rows() == [(30, 100, 3)]
    assert result.pods["ready"].to_list() == [None]
    assert "Liveness probe failed" in result.summary["stuck"][0]["why"]


@pytest.mark.parametrize(("tries", "restarts"), [(5, 0), (4, 1)])
def test_a_startup_probe_saves_it_if_it_waits_long_enough(tries, restarts):
    result = probed(50, duration=60, startup={"failureThreshold": tries}, liveness={})
    assert result.pods["restarts"].to_list() == [restarts]


@pytest.mark.parametrize(
    ("seconds", "ready"),
    [(100, [(0, 1), (130 + 2, 0), (210, 1)]), (24, [(0, 1)]), (30, [(0, 1), (132, 0), (140, 1)])],
)
def test_three_probes_in_a_row_must_time_out(seconds, ready):
    result = probed(events=[silence(105, seconds)], readiness={"timeoutSeconds": 2})
    assert changes(result, "ready") == ready
    assert changes(result, "serving")[1:] == [(105, 0), (max(105 + seconds, ready[-1][0]), 1)]


def test_a_liveness_probe_restarts_a_program_that_hangs():
    result = probed(events=[silence(105, 30)], liveness={"terminationGracePeriodSeconds": 5})
    assert (times(result, "Killing"), result.pods["restarts"].to_list()) == ([130 + 1], [1])


def test_a_run_without_a_duration_ends_in_spite_of_a_loop_of_kills():
    assert not probed(50, duration=None, liveness={}).summary["warnings"]


def test_a_start_up_from_a_dump_has_the_probes_in_it():
    probes = [container(cpu=1, livenessProbe=HTTP, readinessProbe=HTTP | {"initialDelaySeconds": 40})]
    web = deployment("web", pods=template(containers=probes))
    result = play(sibling("a", 45, containers=probes), more=[web])
    assert set(new_pods(result)["ready"]) == {100 + 45}
    assert result.pods["restarts"].sum() == 0


@pytest.mark.parametrize(
    ("behavior", "cause", "said"),
    [
        # It is killed at 30 s, and at 50 s is up again.
        ({"startup": 100, "shutdown": 1}, "Liveness probe failed", "Unhealthy at 30s: Liveness probe failed"),
        ({"ephemeralStorage": {"steps": {0: 0, 45: "105Gi"}}}, "DiskPressure", "low on resource: ephemeral"),
    ],
)
def test_the_summary_and_explain_name_what_took_a_pod_down(behavior, cause, said):
    web = deployment("web", pods=template(containers=[container(livenessProbe=HTTP)]))
    loaded = ksim.load(web, scenario(nodePools=[pool()], behaviors=[behavior], duration=55))
    result = ksim.run(loaded)
    assert result.summary["counts"]["events_by_cause"] == {cause: 1}
    assert f"{cause} (1 time)" in result._repr_html_()
    assert said in str(ksim.explain(loaded, result.pods["name"][0], at=55))
