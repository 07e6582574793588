"""`ksim rightsize`. Use is sampled each hour, so that days play quickly."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import ksim
from ksim.cli import main
from ksim.figures.rightsizing import of_advice
from ksim.studies.rightsizing.advice import open_advice
from tests.build import container, deployment, job, node, pod, pool, scenario, template

MI, HOUR = 2**20, 3600


def web(name="web", replicas=2, cpu=2, memory="4Gi", limits=None):
    return deployment(name, replicas, template(cpu, memory, limits))


def hpa(target=50, least=2, most=10, resource="cpu"):
    metric = {"name": resource, "target": {"type": "Utilization", "averageUtilization": target}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": metric}],
    }
    head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return head | {"metadata": {"name": "web"}, "spec": spec}


def policy(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "it"}, "spec": spec}


def nightly(usual, spike, hour=2):
    return lambda at: spike if at % 24 == hour else usual


@pytest.fixture
def measured(tmp_path):
    """Load objects with each Deployment's use for one pod: cores and Mi, or functions of the hour."""

    def load(*objects, hours=24, pools=None, **uses):
        rows = ["time,namespace,owner,container,cpu,memory"]
        for name, use in uses.items():
            for at in range(use[2] if len(use) > 2 else hours):
                cpu, memory = (amount(at) if callable(amount) else amount for amount in use[:2])
                rows.append(f"{at * HOUR},default,Deployment/{name},main,{cpu},{memory}Mi")
        (tmp_path / "usage.csv").write_text("\n".join(rows))
        pools = [pool(count=2, cpu=16, memory="64Gi", hourlyCost=1)] if pools is None else pools
        fields = scenario(usage="usage.csv", nodePools=pools, behaviors=[{"shutdown": "1s"}])
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all([*objects, fields]))
        return ksim.load(tmp_path / "cluster.yaml")

    return load


def advise(loaded, **options):
    return ksim.rightsize(loaded, **options).to_dict()


def new(found, name="web"):
    (change,) = (change for change in found["changes"] if change["owner"] == f"Deployment/{name}")
    return change["containers"][0]["after"]


def amounts(cpu, memory):
    return {key: value for key, value in {"cpu": cpu, "memory": memory}.items() if value}


@pytest.mark.parametrize(
    ("limits", "use", "requests", "new_limits"),
    [
        pytest.param(None, (0.2, 500), ("220m", "550Mi"), (None, None), id="a tenth on top"),
        pytest.param(("4", "8Gi"), (0.2, 500), ("220m", "550Mi"), ("4", "8Gi"), id="limits stay"),
        pytest.param(("2", "4Gi"), (0.2, 500), ("220m", "600Mi"), ("220m", "600Mi"), id="Guaranteed"),
        pytest.param(None, (0.2, nightly(500, 2000)), ("220m", "2200Mi"), (None, None), id="a nightly spike"),
        pytest.param(("4", "5Gi"), (2.5, 4500), ("2750m", "4950Mi"), ("5", "5400Mi"), id="too low"),
        pytest.param(("3", "8Gi"), (3, 500), ("3300m", "550Mi"), ("12", "8Gi"), id="held at its limit"),
    ],
)
def test_requests_follow_use_and_limits_leave_room(measured, limits, use, requests, new_limits):
    found = advise(measured(web(limits=limits and amounts(*limits)), web=use))

    assert new(found) == {"requests": amounts(*requests), "limits": amounts(*new_limits)}


def test_headroom_sets_the_caution(measured):
    found = advise(measured(web(), web=(0.2, 500)), headroom="50%")

    assert new(found)["requests"] == amounts("300m", "750Mi")


def test_a_fixed_pool_keeps_room_to_lose_a_node(measured, tmp_path):
    # Nine pods of 1.1 cores go three to a node.
    loaded = measured(web(replicas=9, cpu=4), pools=[pool(count=10, hourlyCost=1)], web=(1, 500))

    found = advise(loaded, out=tmp_path / "advice")

    assert (found["before"]["nodes"], found["after"]["nodes"]) == (10, 4)
    assert found["changes"][0]["monthly_saving"] == 6 * 730
    loss = scenario(duration="1h", events=[{"at": "1m", "do": "fail", "nodes": "main-0"}])
    played = ksim.run(ksim.load(tmp_path / "cluster.yaml", tmp_path / "advice/changes.yaml", loss))
    assert played.summary["workloads"][0]["serving"] == 9


def test_nodes_that_could_go_anyway_are_no_saving_of_a_change(measured):
    # Two pods that fill a node each need three of the ten. At a core each, they need two.
    loaded = measured(web(cpu=4), pools=[pool(count=10, hourlyCost=1)], web=(1, 500))

    found = advise(loaded)

    assert (found["spare_nodes"], found["after"]["nodes"]) == (7, 2)
    assert (found["changes"][0]["nodes_saved"], found["changes"][0]["monthly_saving"]) == (1, 730)


def test_a_node_that_a_selector_needs_keeps_no_other_from_going(measured):
    nodes = [node(f"n{number}", labels={"role": "db"} if number > 3 else None) for number in range(6)]
    db = deployment("db", 1, template(1, nodeSelector={"role": "db"}))

    found = advise(measured(*nodes, web(), db, pools=[], web=(0.2, 500)))

    assert found["after"]["pools"] == {"db": 2, "nodes": 2}


def test_memory_that_grows_each_day_is_not_lowered(measured):
    loaded = measured(web(limits=amounts(2, "4Gi")), hours=96, web=(0.2, lambda hour: 1000 + 2 * hour))

    assert new(advise(loaded))["limits"] == amounts("220m", "4Gi")


def test_nodes_that_anti_affinity_needs_stay(measured):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    spread = deployment("web", 4, template(2, "4Gi", affinity=apart))

    assert advise(measured(spread, pools=[pool(count=8)], web=(0.1, 100)))["after"]["nodes"] == 5


def test_the_dearest_pool_shrinks_first(measured):
    pools = [pool("cheap", 4, hourlyCost=1), pool("dear", 4, hourlyCost=3)]

    # Twelve pods of 1.1 cores need four nodes, and one to lose.
    found = advise(measured(web(replicas=12), pools=pools, web=(1, 100)))

    assert found["after"]["pools"] == {"cheap": 3, "dear": 2}


def test_the_nodes_of_a_dump_need_no_pool_to_go(measured, tmp_path):
    nodes = [node(f"n{number}") for number in range(5)]
    bare = pod("bare", cpu="100m", nodeName="n4", metadata={"uid": "1"}, restartPolicy="Always")

    found = advise(measured(*nodes, bare, web(), pools=[], web=(0.1, 100)), out=tmp_path / "advice")

    played = ksim.run(ksim.load(tmp_path / "cluster.yaml", tmp_path / "advice/changes.yaml"))
    assert found["after"]["nodes"] == played.metric("ready_nodes.max") == 2
    assert played.metric("running_pods.min") == 3


def test_the_node_autoscaler_is_played(measured):
    pools = [pool(count=6, hourlyCost=1, autoscale={"min": 1, "max": 6})]

    found = advise(measured(web(replicas=6, cpu=3), pools=pools, web=(0.1, 100)))

    assert (found["before"]["nodes"], found["after"]["nodes"]) == (6, 1)


def test_karpenter_is_played(measured):
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "it"}
    spec = {"template": {"spec": {"requirements": [], "nodeClassRef": node_class}}}
    node_pool = {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "it"},
        "spec": spec,
    }
    kind = {"name": "m", "capacity": {"cpu": 4, "memory": "16Gi"}, "hourlyCost": {"on-demand": 1}}
    cloud = scenario(cloud={"instanceTypes": [kind]})

    found = advise(measured(web(replicas=6, cpu=3), node_pool, cloud, pools=[], web=(0.1, 100)))

    assert (found["before"]["nodes"], found["after"]["nodes"]) == (6, 1)
    assert found["changes"][0]["monthly_saving"] == 5 * 730


def test_an_hpa_does_not_eat_the_saving_as_it_does_the_vpas(measured, tmp_path):
    loaded = measured(web(), hpa(), web=(0.5, 1000))

    def replicas(strategy):
        advise(loaded, strategy=strategy, out=tmp_path / strategy)
        played = ksim.run(ksim.load(tmp_path / "cluster.yaml", tmp_path / strategy / "changes.yaml"))
        return played.metric("desired.max"), played.metric("cpu_requested.max")

    # One core and a tenth, at a target of 85%. The VPA's pods of 587m hold 50% each.
    assert replicas("ksim") == (2, pytest.approx(1.3))
    assert replicas("vpa") == (4, pytest.approx(4 * 0.587))


def test_an_hpa_on_memory_keeps_its_target_and_its_replicas(measured):
    found = advise(measured(web(), hpa(resource="memory"), web=(0.2, 500)))

    assert new(found)["requests"]["memory"] == "1100Mi"
    assert found["changes"][0]["hpa_targets"] == []


@pytest.mark.parametrize(
    ("item", "requests", "limits"),
    [
        pytest.param({"min": amounts("500m", "1Gi")}, ("500m", "1Gi"), ("4", "8Gi"), id="min"),
        pytest.param({"maxLimitRequestRatio": {"cpu": 2}}, ("220m", "550Mi"), ("400m", "600Mi"), id="ratio"),
    ],
)
def test_limit_ranges_hold(measured, item, requests, limits):
    limit_range = policy("LimitRange", limits=[{"type": "Container", **item}])

    found = advise(measured(web(limits=amounts(4, "8Gi")), limit_range, web=(0.2, 500)))

    assert new(found) == {"requests": amounts(*requests), "limits": amounts(*limits)}


def test_a_raise_stays_within_a_quota_with_room_to_roll_out(measured):
    quota = policy("ResourceQuota", hard={"requests.cpu": "4800m"})

    found = advise(measured(web(cpu=1), quota, web=(2, 500)))

    assert new(found)["requests"]["cpu"] == "1600m"
    assert found["after"]["refused_pods"] == 0


def test_a_raise_that_no_node_holds_is_taken_back(measured):
    found = advise(measured(web(replicas=4, cpu=2), pools=[pool(count=2)], web=(2, 500)))

    assert new(found)["requests"] == amounts("2", "550Mi")
    assert found["changes"][0]["notes"] == ["backed off after Pending pods"]
    assert found["after"]["pending_pods"] == 0


def test_it_backs_off_where_packed_pods_peak_together(measured):
    # By the 90th percentile all fit on one node, and could not get the 12 cores that they want at night.
    loaded = measured(web(replicas=6), pools=[pool(count=4)], web=(nightly(0.1, 2), 100))

    found, baseline = advise(loaded), advise(loaded, strategy="krr")

    assert baseline["after"]["unserved_share"] > 0.1
    assert found["after"]["unserved_share"] == 0
    assert found["changes"][0]["notes"] == ["backed off after unserved CPU"]


def test_the_later_days_test_the_advice_and_harm_on_them_is_mended(measured):
    guaranteed = web(limits=amounts(2, "4Gi"))

    calm = advise(measured(guaranteed, hours=72, web=(0.2, lambda at: 590 if at == 60 else 500)))
    rough = advise(measured(guaranteed, hours=72, web=(0.2, lambda at: 2000 if at == 60 else 500)))

    assert calm["reported_on"] == {"from": 48 * HOUR, "until": 72 * HOUR}
    assert (new(calm)["limits"]["memory"], calm["first_try"]) == ("600Mi", None)
    assert rough["first_try"]["oom_kills"] > 0 == rough["after"]["oom_kills"]
    assert "OOM kills for Deployment/web" in rough["warnings"][0]


def test_what_has_too_little_data_is_left_alone(measured):
    found = advise(measured(web(), web("new"), web("none"), web=(0.2, 500), new=(0.2, 500, 6)))

    assert [change["owner"] for change in found["changes"]] == ["Deployment/web"]
    assert {item["owner"]: item["why"][:15] for item in found["left_alone"]} == {
        "Deployment/new": "too little data",
        "Deployment/none": "too little data",
    }


def test_what_keda_scales_on_cpu_is_left_alone(measured):
    trigger = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
    keda = policy("ScaledObject", scaleTargetRef={"name": "web"}, minReplicaCount=2, triggers=[trigger])

    found = advise(measured(web(), keda | {"apiVersion": "keda.sh/v1alpha1"}, web=(0.2, 500)))

    assert found["changes"] == []
    assert "a ScaledObject sets its HPA's target" in found["left_alone"][0]["why"]


def test_changes_rank_by_the_resource_that_fills_the_nodes(measured, tmp_path):
    # Memory fills the nodes, so the greater cut in CPU saves next to nothing.
    objects = web("cpu", 2, 2, "600Mi"), web("memory", 8, "110m", "12Gi")
    loaded = measured(*objects, pools=[pool(count=9, hourlyCost=1)], cpu=(0.1, 540), memory=(0.1, 3000))

    found = advise(loaded, top=1, out=tmp_path / "advice")

    assert [change["owner"] for change in found["changes"]] == ["Deployment/memory", "Deployment/cpu"]
    assert found["changes"][1]["monthly_saving"] == 0
    assert found["top_alone"]["nodes"] == found["after"]["nodes"] == 3
    assert "Deployment/cpu" not in (tmp_path / "advice/top.yaml").read_text()


@pytest.mark.parametrize(
    ("strategy", "more", "use", "requests", "limits"),
    [
        # The 95th percentile of 0 to 23 is 21.85.
        ("krr", [], (lambda at: at / 100, nightly(500, 1000)), ("219m", "1150Mi"), (None, "1150Mi")),
        ("krr", [], (0.001, 10), ("10m", "100Mi"), (None, "100Mi")),
        ("krr", [hpa()], (0.2, 1000), ("2", "1150Mi"), ("4", "1150Mi")),
        # Bucket n ends at 200m or 200M times 1.05**n - 1: here 511m and 1,077,095,457 bytes. Add 15%.
        ("vpa", [], (0.5, 10), ("587m", "250Mi"), ("1174m", "500Mi")),
        ("vpa", [], (0.001, nightly(10, 1000)), ("25m", "1238659775"), ("50m", "2477319550")),
    ],
)
def test_the_baselines_follow_their_rules(measured, strategy, more, use, requests, limits):
    found = advise(measured(web(limits=amounts(4, "8Gi")), *more, web=use), strategy=strategy)

    assert new(found) == {"requests": amounts(*requests), "limits": amounts(*limits)}


def test_kubectl_and_kustomize_take_the_patches(measured, tmp_path):
    kubectl = shutil.which("kubectl", path=os.environ.get("K8S_BIN"))
    if kubectl is None:
        pytest.skip("there is no kubectl on the PATH or in K8S_BIN")
    two = [container("other", cpu=1), container(cpu=2, memory="4Gi", limits={"cpu": 4})]
    objects = [deployment("api", 2, template(containers=two)), web(), hpa()]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    (tmp_path / "api.yaml").write_text(yaml.safe_dump(objects[0]))
    (tmp_path / "kustomization.yaml").write_text("resources: [all.yaml]\ncomponents: [advice/patches]")
    advise(measured(*objects, web=(0.5, 500), api=(0.2, 500)), out=tmp_path / "advice")
    (patch,) = (tmp_path / "advice/patches").glob("*api.yaml")

    def run(*arguments):
        return list(yaml.safe_load_all(subprocess.check_output([kubectl, *arguments], cwd=tmp_path)))

    api, _, scaler = run("kustomize", ".")
    assert [api] == run("patch", "--local", "-f", "api.yaml", "--patch-file", patch, "-o", "yaml")
    other, main_container = api["spec"]["template"]["spec"]["containers"]
    assert (main_container["resources"]["requests"], other) == (amounts("220m", "550Mi"), two[0])
    assert scaler == hpa(target=85)


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def test_the_command_writes_a_folder_that_report_draws(measured, tmp_path, capsys):
    measured(web(), web=(0.2, 500))

    assert (
        command("rightsize", tmp_path / "cluster.yaml", "--out", tmp_path / "advice", "--json", "--jobs", 2)
        == 0
    )
    assert new(json.loads(capsys.readouterr().out))["requests"] == amounts("220m", "550Mi")
    (figure,) = of_advice(open_advice(tmp_path / "advice")).values()
    lines = {line.get_label(): max(line.get_ydata()) for line in figure.axes[0].lines}
    assert lines == {"Busiest pod": 0.2, "Request today": 2, "New request": 0.22}


def test_new_advice_replaces_the_old_and_keeps_what_was_edited(measured, tmp_path):
    folder = tmp_path / "advice"
    advise(measured(web("old"), old=(0.2, 500)), out=folder)
    (folder / "changes.yaml").write_text("mine")

    advise(measured(web(), web=(0.2, 500)), out=folder)

    assert (folder / "changes.yaml.edited").read_text() == "mine"
    assert sorted(path.name for path in (folder / "patches").iterdir()) == [
        "001-default-deployment-web.yaml",
        "kustomization.yaml",
    ]


def test_bad_input_is_refused(measured, tmp_path):
    loaded = measured(web(), job("once"), web=(0.2, 500))

    for options, message in (
        ({"out": tmp_path}, "holds other files than advice"),
        ({"strategy": "kr"}, "Did you mean 'krr'"),
        ({"headroom": "10"}, "headroom: "),
    ):
        with pytest.raises(ksim.InputError, match=message):
            ksim.rightsize(loaded, **options)
    with pytest.raises(ksim.InputError, match="needs measured use"):
        ksim.rightsize(ksim.load(web()))


def test_advice_of_the_first_format_opens():
    stored = open_advice(Path(__file__).with_name("format_1"))

    assert "from 6 nodes to 3, and from 876 a month to 438" in str(stored)
    assert len(of_advice(stored)) == 6
