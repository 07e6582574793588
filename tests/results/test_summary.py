"""The summary leads with what went wrong, and says what was assumed."""

import re

import pytest

import ksim
from tests import build as b
from tests.cluster.dumps import dumped, owned_by, running
from tests.results.test_text import shown

DRAIN = {"at": "1m", "do": "drain", "nodes": "main-0"}


def workloads(result):
    return {workload["owner"]: workload for workload in result.summary["workloads"]}


def on_first_node():
    prefer = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["main-0"]}]}
    terms = [{"weight": 100, "preference": prefer}]
    return b.template(
        "100m", affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    )


@pytest.mark.parametrize(
    ("event", "shutdown", "outages"),
    [
        pytest.param(DRAIN, "0s", [(60, 60)], id="it stops before its replacement starts"),
        pytest.param(DRAIN, "5s", [(60, 60)], id="it stops serving at SIGTERM"),
        pytest.param({"at": "1m", "do": "restart", "target": "Deployment/web"}, "0s", [], id="surge"),
        pytest.param(
            {"at": "1m", "do": "scale", "target": "Deployment/web", "replicas": 0}, "0s", [], id="off"
        ),
    ],
)
def test_losing_the_last_pod_is_an_interruption_even_with_no_start_up(event, shutdown, outages, tmp_path):
    web = b.deployment("web", 1, on_first_node())
    fields = {"nodePools": [b.pool(count=2)], "behaviors": [{"shutdown": shutdown}], "duration": "2m"}
    b.run(web, events=[event], **fields).save(tmp_path)
    result = ksim.Result.open(tmp_path)

    found = workloads(result)["Deployment/web"]
    assert [(span["from"], span["until"]) for span in found["outages"]] == outages
    assert ("interrupted at 1m" in shown(result)) == bool(outages)
    if event["do"] != "scale":
        assert result.metric("serving.min", from_="1m") == (0 if outages else 1)
        assert result.metric("serving.min", until="1m") == result.metric("serving.mean") == 1


def test_outages_come_first_and_longest_first_and_daemon_sets_last(tmp_path):
    startups = {"quick": "10s", "slow": "40s"}
    behaviors = [
        {"match": {"owner": f"Deployment/{name}"}, "startup": took} for name, took in startups.items()
    ]
    result = b.run(
        b.workload("DaemonSet", "agent", b.template("100m")),
        b.deployment("many", 2, b.template(3)),
        *(b.deployment(name, 1, on_first_node()) for name in startups),
        nodePools=[b.pool(count=2)],
        behaviors=behaviors,
        events=[{"at": "1m", "do": "fail", "nodes": "main-0"}],
        duration="20m",
    )
    found = workloads(result)
    assert found["Deployment/slow"]["seconds_down"] - found["Deployment/quick"]["seconds_down"] == 40 - 10
    assert found["Deployment/many"]["times_down"] == 0
    order = ["Deployment/slow", "Deployment/quick", "Deployment/many", "DaemonSet/agent"]
    for text in (shown(result), ksim.report(result, out=tmp_path / "page.html").read_text()):
        assert sorted(order, key=text.index) == order
        assert "only lost or gained nodes: DaemonSet/agent" in text


@pytest.mark.parametrize(
    ("given", "seconds"), [(dumped(b.deployment("web"), age=900), 30), (b.deployment("web"), 0)]
)
def test_a_first_start_is_an_outage_only_of_a_dumps_workload(given, seconds):
    result = b.run(given, nodePools=[b.pool()], behaviors=[{"startup": "30s"}])
    assert workloads(result)["Deployment/web"]["seconds_down"] == seconds


def test_a_run_without_nodes_says_so_first():
    text = shown(b.run(b.deployment("web")))
    assert text.index("no nodes to run on") < text.index("Outages")


def test_a_daemon_set_that_does_not_fit_did_not_merely_lose_a_node():
    result = b.run(b.workload("DaemonSet", "agent", b.template(5)), nodePools=[b.pool(cpu=4)], duration="1m")
    assert "Never served at all: DaemonSet/agent" in shown(result)


def test_demand_above_an_hpas_maximum_is_shown():
    metric = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 2,
        "metrics": [{"type": "Resource", "resource": metric}],
    }
    hpa = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}
    web = b.deployment("web", 2, b.template(1, limits={"cpu": 1}))
    load = {"load": {"steps": {"0s": 1, "10m": 4}}}

    result = b.run(web, hpa | {"spec": spec}, nodePools=[b.pool()], behaviors=[load], duration="20m")

    found = workloads(result)["Deployment/web"]
    assert found["unserved_cpu_seconds"] == (4 - 2) * 600
    assert found["unserved_share"] == pytest.approx(1200 / (600 + 4 * 600))
    # Two pods at 100% of a target of 50% ask for four. The HPA sees that within two of its rounds.
    assert (found["at_maximum"]["max_replicas"], found["at_maximum"]["most_wanted"]) == (2, 4)
    assert 600 - 30 <= found["at_maximum"]["seconds"] <= 600
    assert "40% of the CPU that it wanted" in shown(result)
    assert "HPAs held at their maximum" in shown(result)


def test_a_drain_prints_three_blockers_and_keeps_all(tmp_path):
    apps = ("cart", "shop", "web", "www")
    objects = [obj for app in apps for obj in (b.deployment(app), b.budget(app, minAvailable=1))]

    result = b.run(*objects, nodePools=[b.pool()], events=[DRAIN], duration="5m")

    assert len(result.summary["actions"][0]["blockers"]) == len(apps)
    budgets = [f"PodDisruptionBudget/default/{app}" for app in apps]
    assert sum(name in shown(result) for name in budgets) == 3
    assert "and 1 more" in shown(result)
    page = ksim.report(result, out=tmp_path / "page.html").read_text()
    assert all(name in page for name in budgets)


def test_what_still_waits_names_every_owner_in_one_way():
    crashes = {"match": {"owner": "Deployment/crashing"}, "runtime": "1s", "exitCode": 1}
    objects = b.deployment("large", 2, b.template(9)), b.deployment("crashing"), b.job("held", suspend=True)

    result = b.run(*objects, nodePools=[b.pool()], behaviors=[crashes], duration="4m")

    names = {re.search(r"[A-Z]\w+/[\w/]+", stuck["what"])[0] for stuck in result.summary["stuck"]}
    assert names == {"Deployment/default/large", "Deployment/default/crashing", "Job/default/held"}


def test_alike_warnings_are_one():
    jobs = [b.job(f"job-{number}", managedBy="example.com/queue") for number in range(5)]
    (warning,) = b.run(*jobs).summary["warnings"]
    assert warning.endswith("job-2 and 2 more.")


def test_alike_assumptions_are_one_with_their_subjects(tmp_path):
    def broker(app):
        pods = [
            running(f"{app}-{number}", "a", owned_by("BrokerSet", app, "example.com/v1"), labels={"app": app})
            for number in range(2)
        ]
        return [*pods, b.budget(app, maxUnavailable=1)]

    result = b.run(b.node("a"), *broker("x"), *broker("y"), events=[DRAIN | {"nodes": "a"}], duration="2m")

    (entry,) = [entry for entry in result.summary["assumed"] if "custom owner" in entry["what"]]
    assert sorted(entry["subjects"]) == [f"PodDisruptionBudget/default/{app}" for app in "xy"]
    for text in (shown(result), ksim.report(result, out=tmp_path / "page.html").read_text()):
        assert "Assumed" in text
        assert entry["change"] in text
