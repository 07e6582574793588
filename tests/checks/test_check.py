"""`ksim check`: what it finds, what it spares, and what it proves."""

import json
from pathlib import Path

import pytest
import yaml

import ksim
from ksim.checks import trials
from ksim.cli import main
from tests.build import (
    budget,
    container,
    deployment,
    node,
    pool,
    priority_class,
    scenario,
    template,
    workload,
)
from tests.checks import planted
from tests.checks.planted import ZONE, ZONES, guarded, hpa, spread
from tests.cluster import dumps

SIX_NODES = scenario(nodePools=[pool(count=6, zones=ZONES)], behaviors=[{"startup": "20s", "shutdown": "5s"}])
WEB = guarded(deployment("web", 3, spread("web")))
CART = deployment("cart", 1, template("100m"))


def check(*inputs, **options):
    return ksim.check(ksim.load(*inputs), **{"jobs": 1, "seeds": 1} | options)


def serious(answer):
    return {
        (finding.owner.partition("/")[2], finding.trial): finding
        for finding in answer.findings
        if finding.effect != "degraded"
    }


def effects(answer):
    return {(finding.owner, finding.trial): finding.effect for finding in answer.findings}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with `base.yaml` and `cart.yaml`. Return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Path("base.yaml").write_text(yaml.safe_dump_all([SIX_NODES, *WEB]))
    Path("cart.yaml").write_text(f"# The cart.\n{yaml.safe_dump(CART)}")

    def command(*arguments):
        quickly = ("--jobs", "1", "--seeds", "1") if arguments[0] == "check" else ()
        with pytest.raises(SystemExit) as ended:
            main((*arguments, *quickly))
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.mark.parametrize(
    ("seed", "kinds"),
    [(0, ()), (1, planted.WEAK[:5]), (2, planted.WEAK[5:10]), (3, planted.WEAK[10:]), (4, None), (5, None)],
)
def test_it_finds_each_planted_weak_spot_and_blames_nothing_sound(seed, kinds):
    objects, spots = planted.planted(seed, kinds)
    expected = {
        (name, trial): found for name, spot in spots.items() for trial, found in spot.expected.items()
    }

    answer = check(objects)

    assert serious(answer).keys() == expected.keys()
    assert answer.passed == (not spots)
    for key, (effect, words) in expected.items():
        assert (serious(answer)[key].effect, words in serious(answer)[key].cause) == (effect, True), key


def test_the_dry_run_skips_only_nodes_that_tell_nothing_new(monkeypatch):
    objects, _ = planted.planted(6, planted.WEAK[:8])
    whole = check(objects)
    monkeypatch.setattr(trials, "_ALL_NODES_PLAYED", 0)
    monkeypatch.setattr(trials, "_ALL_RESTARTED_ALONE", 0)
    monkeypatch.setattr(trials, "_RESTART_GROUPS", 2)

    screened = check(objects)

    assert screened.trials["skipped"] > 0
    assert effects(screened) == effects(whole)


def test_a_lone_replica_is_down_for_detection_toleration_and_startup():
    found = serious(check(SIX_NODES, CART))

    assert 40 + 300 + 20 <= found["cart", "node"].seconds <= 55 + 300 + 20
    assert found["cart", "drain"].seconds in (20, 40, 60)  # It may move to a node whose turn is to come.
    assert ("cart", "rollout") not in found


def test_a_replica_that_waits_for_its_own_node_is_only_degraded():
    objects, _ = planted.planted(0, ())
    answer = check(objects[:2], guarded(planted.stateful("db", 3)))

    assert effects(answer) == {("StatefulSet/db", "node"): "degraded", ("StatefulSet/db", "zone"): "degraded"}
    assert answer.passed


def test_a_long_min_ready_seconds_is_no_stuck_rollout():
    soaked = deployment("web", 3, spread("web"), minReadySeconds=1200, progressDeadlineSeconds=3600)

    assert check(SIX_NODES, *guarded(soaked)).findings == []


@pytest.mark.parametrize("victim", ["web", "agent"])
def test_pods_that_fit_by_request_and_not_by_use_are_found_to_run_out_of_memory(victim):
    """A node of 16Gi holds two pods of 5Gi and an agent of 4Gi, and no third. BestEffort is killed first."""
    requests = {name: None if name == victim else "3Gi" for name in ("web", "agent")}
    uses = [{"memory": "5Gi"}, {"match": {"owner": "DaemonSet/agent"}, "memory": "4Gi"}]
    objects = [
        *guarded(deployment("web", 6, spread("web", None, memory=requests["web"]))),
        workload("DaemonSet", "agent", template(None, requests["agent"])),
    ]

    found = serious(check(scenario(nodePools=[pool(count=3, zones=ZONES)], behaviors=uses), *objects))

    assert (found[victim, "node"].effect, found[victim, "node"].reason) == ("stuck", "out-of-memory")
    assert "now" not in [trial for _, trial in found]


@pytest.mark.parametrize(
    ("rolling", "effect"),
    [({"maxUnavailable": "100%"}, "down"), ({"maxSurge": 1, "maxUnavailable": 0}, "stuck")],
)
def test_the_rollout_of_a_daemon_set_is_mended(rolling, effect, tmp_path):
    pods = template(containers=[container(cpu="10m", ports=[{"containerPort": 80, "hostPort": 80}])])
    ingress = workload("DaemonSet", "ingress", pods, updateStrategy={"rollingUpdate": rolling})

    (finding,) = check(SIX_NODES, ingress, out=tmp_path).findings

    assert (finding.trial, finding.effect, finding.proved) == ("rollout", effect, True)


def test_blockers_of_a_drain_take_no_room_from_the_others():
    """Each of three nodes keeps a pod that cannot be evicted, and `web` needs three nodes."""
    held = [deployment("held", 3, spread("held")), budget("held", maxUnavailable=0)]
    answer = check(
        scenario(nodePools=[pool(count=3, zones=ZONES)]), held, guarded(deployment("web", 3, template(3)))
    )

    assert [name for name, trial in serious(answer) if trial == "drain"] == ["held"]


def test_the_victim_of_a_peak_is_named_with_its_preemptor():
    urgent = deployment("urgent", 3, spread("urgent", 1, priorityClassName="high"))
    inputs = SIX_NODES, priority_class("high", 100), WEB, guarded(urgent), hpa("urgent", 3, 24)

    assert "preempted by" in serious(check(inputs))["web", "peak"].cause


@pytest.mark.parametrize(("most", "passed"), [(6, False), (12, True)])
def test_the_autoscaler_helps_a_peak_up_to_its_maximum(most, passed):
    nodes = scenario(nodePools=[pool(count=6, zones=ZONES, autoscale={"max": most})])

    assert check(nodes, guarded(deployment("web", 3, spread("web", 1))), hpa("web", 3, 36)).passed == passed


@pytest.mark.parametrize(
    ("load", "expected"), [("2x", {}), ("10x", {("Deployment/web", "peak"): "degraded"})]
)
def test_a_load_multiplies_known_demand(load, expected):
    """Three pods at 40% are at the HPA's 80% under 2x, and would have to be 15 under 10x."""
    known = scenario(behaviors=[{"cpu": "40%"}])

    assert effects(check(SIX_NODES, known, WEB, hpa("web", 3, 6), load=load)) == expected


def test_a_replay_shows_the_same_outage_in_place_of_the_inputs_own_events():
    own = scenario(duration="1m", events=[{"at": "5s", "do": "fail", "nodes": {}}])
    answer = check(SIX_NODES, own, CART, seeds=2)

    assert {finding.trial for finding in answer.findings} == {"node", "zone", "drain"}
    for finding in answer.findings:
        (replayed,) = ksim.run(ksim.load(SIX_NODES, own, CART, finding.replay)).summary["workloads"]
        assert replayed["seconds_down"] == pytest.approx(finding.seconds, abs=0.01)


def test_it_says_in_which_seeds_chance_strikes():
    """Without the default spread, only chance keeps two pods in different zones."""
    nodes = scenario(nodePools=[pool(count=4, zones=["a", "b"])])
    pair = guarded(deployment("pair", 2, template("100m", schedulerName="plain")))
    profile = {"schedulerName": "plain", "plugins": {"score": {"disabled": [{"name": "PodTopologySpread"}]}}}
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}

    answer = check(nodes, pair, config | {"profiles": [profile]}, seeds=8)

    seeds = serious(answer)["pair", "zone"].seeds
    assert 0 < len(seeds) < 8
    assert f"zone ({len(seeds)} of 8 seeds)" in str(answer)


def test_proved_fixes_remove_their_findings_and_bring_no_new_one(tmp_path):
    kinds = planted.one_replica, planted.strict_budget, planted.no_room_for_a_zone, planted.zonal_volume
    objects, spots = planted.planted(7, (*kinds, planted.recreate, planted.no_node_to_spare))

    before = check(objects, out=tmp_path)
    after = check(objects, tmp_path / "fixes.yaml")

    for (name, _), finding in serious(before).items():
        assert finding.proved == spots[name].mendable, finding
        assert finding.proved != finding.fix.startswith("no safe change")
    assert serious(after).keys() == {key for key, finding in serious(before).items() if not finding.proved}
    assert before.fixes.requests == {"cpu": "100m", "memory": "0"}
    assert before.fixes.nodes >= 2 + 1


def test_a_fix_that_brings_a_new_finding_is_not_offered(tmp_path):
    """The quota has no room for a second replica."""
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "tight"}}

    answer = check(SIX_NODES, CART, quota | {"spec": {"hard": {"pods": 1}}}, out=tmp_path)

    assert serious(answer)["cart", "node"].fix.startswith("no safe change")
    assert answer.fixes.objects == []


def test_fixes_for_a_dump_add_nodes_and_hold_nothing_secret(tmp_path):
    nodes = [node(zone, labels={ZONE: zone}) for zone in ZONES]
    pods = template(containers=[container(cpu=3, env=[{"name": "KEY", "value": "hunter2"}])])
    web = guarded(deployment("web", 3, pods))
    last = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(web[0])}
    web[0]["metadata"] |= {"uid": "1", "annotations": last}

    answer = check(nodes, web, out=tmp_path)

    assert {key: finding.proved for key, finding in serious(answer).items()} == {
        ("web", trial): True for trial in ("node", "zone", "rollout")
    }
    assert check(nodes, web, tmp_path / "fixes.yaml").passed
    assert not [path for path in tmp_path.rglob("*.*") if "hunter2" in path.read_text()]


def test_workers_find_the_same():
    assert check(SIX_NODES, WEB, CART, seeds=2, jobs=2) == check(SIX_NODES, WEB, CART, seeds=2)


def test_dask_finds_the_same():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as dask:
        there = check(SIX_NODES, WEB, CART, jobs=None, cluster=dask.scheduler_address)

    assert there.findings == check(SIX_NODES, WEB, CART).findings


def test_the_status_follows_what_is_new(command):
    Path("strict.yaml").write_text(yaml.safe_dump(budget("web", maxUnavailable=0)))
    base = "--base", "base.yaml", "--base", "cart.yaml"

    assert command("check", "base.yaml")[0] == 0
    assert command("check", "base.yaml", "cart.yaml")[0] == 1
    assert command("check", "base.yaml", "cart.yaml", *base)[0] == 0
    status, out, _ = command("check", "base.yaml", "cart.yaml", "strict.yaml", *base, "--json")

    (finding,) = json.loads(out)["findings"]
    assert status == 1
    assert finding.items() >= {"namespace": "default", "owner": "Deployment/web", "trial": "drain"}.items()


def test_findings_are_accepted_by_file_or_annotation_with_a_reason(command):
    Path("some.yaml").write_text("- {owner: Deployment/cart, trial: drain, reason: at night}")
    Path("mute.yaml").write_text("- {owner: Deployment/cart}")
    annotation = "--set", "Deployment/cart.metadata.annotations={ksim/accept: a cache}"

    status, out, _ = command("check", "base.yaml", "cart.yaml", "--accept", "some.yaml", "--json")
    assert status == 1
    assert [(found["trial"], found["accepted"]) for found in json.loads(out)["accepted"]] == [
        ("drain", "at night")
    ]
    assert command("check", "base.yaml", "cart.yaml", *annotation)[0] == 0
    status, _, errors = command("check", "base.yaml", "--accept", "mute.yaml")
    assert (status, "mute.yaml:1" in errors, "reason" in errors) == (2, True, True)


def test_sarif_points_at_the_manifest_and_markdown_keeps_text_as_text(command):
    log = json.loads(command("check", "base.yaml", "cart.yaml", "--format", "sarif")[1])
    Path("odd.yaml").write_text("- {owner: Deployment/cart, trial: zone, reason: 'a|b <img> @all'}")
    comment = command("check", "base.yaml", "cart.yaml", "--format", "markdown", "--accept", "odd.yaml")[1]

    assert [result["locations"][0]["physicalLocation"] for result in log["runs"][0]["results"]] == 3 * [
        {"artifactLocation": {"uri": "cart.yaml"}, "region": {"startLine": 2}}
    ]
    assert "| down | Deployment/default/cart | node, drain |" in comment
    assert r"a\|b \<img\> \@all" in comment


def test_its_folder_gives_a_report_and_is_no_input_next_time(command):
    _, out, errors = command("check", ".", "--out", "out")

    assert "-  replicas: 1\n+  replicas: 2" in out
    assert command(*errors.rpartition("ksim ")[2].split())[0] == 0
    assert command("report", "out")[0] == 0
    assert "One replica" in Path("out/report.html").read_text()
    assert command("check", ".", "--out", "out")[0] == 1
    assert not Path("out/report.html").exists()
    assert command("check", ".", "out/fixes.yaml")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cart.yaml"], "no nodes"),
        (["base.yaml", "--load", "lots"], "such as 3x"),
        (["base.yaml", "--out", "."], "other files"),
        (["base.yaml", "--accept", "none.yaml"], "no file"),
        (["base.yaml", "--json", "--format", "sarif"], "not both"),
    ],
)
def test_bad_input_is_named(command, arguments, words):
    status, out, errors = command("check", *arguments)

    assert (status, out, words in errors) == (2, "", True), errors


def test_it_agrees_with_the_real_failure_of_a_zone(shared):
    recordings = shared / "oracle/backtest/recordings"
    truth = json.loads((recordings / "mixed-zone.truth.json").read_text())["workloads"]
    answer = check(recordings / "mixed-zone.json.gz")

    down = [found for found in answer.findings if (found.trial, found.effect) == ("zone", "down")]
    assert {found.name for found in down if "eu-west-1a" in found.where} == {
        real["workload"] for real in truth if real["dark"]
    }


def test_trouble_in_a_dump_is_blamed_on_no_other_trial(tmp_path):
    """Nodes and pods alone. Node `d` is dead, and one of an operator's two pods crashes."""
    nodes = [dumps.dumped(node(name, labels={ZONE: name})) for name in "abcd"]
    nodes[3]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    owners = {"web": ("ReplicaSet", "abc"), "agent": ("DaemonSet", "abcd"), "db": ("Postgres", "a")}
    pods = [
        dumps.running(f"{name}-{host}", host, dumps.owned_by(kind, name), cpu="100m", labels={"app": name})
        for name, (kind, hosts) in owners.items()
        for host in hosts
    ]
    queue = dumps.owned_by("Broker", "queue")
    pods += [
        dumps.running(f"queue-{host}", host, queue, ready=ready, labels={"app": "queue"})
        for host, ready in (("b", 50), ("c", None))
    ]
    pods[-1]["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}

    answer = check(nodes, pods, budget("web", minAvailable=1), budget("queue", minAvailable=1), out=tmp_path)

    assert effects(answer) == {
        ("Node/d", "now"): "degraded",
        ("Broker/queue", "now"): "stuck",
        **{("Postgres/db", trial): "down" for trial in ("node", "zone", "drain")},
    }
    assert "block a drain" in serious(answer)["queue", "now"].cause
    assert answer.fixes.objects == []


@pytest.mark.parametrize(("image", "blamed"), [("example/pause:3.9", False), ("example/worker:1", True)])
def test_placeholders_are_there_to_be_preempted(image, blamed):
    """Six pods of 2 CPUs fill three nodes, so a lost node's web pod takes a spare's room."""
    spares = template(2, priorityClassName="spare")
    spares["spec"]["containers"][0]["image"] = image
    web = guarded(deployment("web", 3, template(2)))
    nodes = scenario(nodePools=[pool(count=3, cpu=4)])

    answer = check(nodes, priority_class("spare", -10), deployment("spares", 3, spares), *web)

    assert (("spares", "node") in serious(answer)) == blamed
    assert ("web", "node") not in serious(answer)
