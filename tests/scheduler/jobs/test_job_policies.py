import pickle
import random

import numpy as np
import pytest

import ksim
from tests import build
from tests.build import deployment, pod, pool, priority_class, scenario, template

GPU = "nvidia.com/gpu"
FREE = {"shutdown": "0s", "checkpoint": {"onTermination": True}}


class Srtf(ksim.JobPolicy):
    def schedule(self, waiting, running, cluster):
        plan = cluster.plan(keep=[])
        for job in sorted([*running, *waiting], key=lambda job: job.oracle_remaining):
            plan.place(job)
        return plan


@pytest.fixture
def load(tmp_path):
    """Rows are name, arrival, runtime and GPUs, and then the `more` columns."""

    def load(rows, policy=None, *objects, nodes=1, gpus=4, behavior=FREE, more=(), **fields):
        columns = ["name", "arrival", "runtime", "gpu", *more]
        (tmp_path / "jobs.csv").write_text("\n".join(",".join(map(str, row)) for row in (columns, *rows)))
        trace = {
            "format": "csv",
            "file": str(tmp_path / "jobs.csv"),
            "columns": {name: name for name in columns},
        }
        given = {
            "nodePools": [pool(count=nodes, extra={GPU: gpus})],
            "arrivals": [{"name": "jobs", "trace": trace}],
            "behaviors": [behavior],
            "scheduler": {"jobPolicy": policy} if policy else {},
        }
        return ksim.load(*objects, scenario(**given | fields))

    return load


def column(result, name="finished"):
    return dict(result.jobs.select("job", name).iter_rows())


QUEUE = [("a", 0, 100, 3), ("head", 1, 50, 4), ("long", 2, 200, 1), ("short", 3, 20, 1)]


@pytest.mark.parametrize(
    ("policy", "ends"),
    [
        ("FCFS", [100, 150, 350, 170]),
        ("SJF", [100, 150, 350, 23]),
        ("EASY", [100, 150, 350, 23]),
        ("EasySJF", [100, 150, 350, 23]),
        # `short` takes over from `head` at 3, beside `a`, which then has 79 left against 48.
        ("SRTF", [150, 71, 271, 23]),
        ("DRF", [100, 252, 202, 120]),
    ],
)
def test_each_policy_orders_a_small_queue_by_its_rule(load, policy, ends):
    assert column(ksim.run(load(QUEUE, policy))) == dict(zip([row[0] for row in QUEUE], ends, strict=True))


def test_easy_backfills_a_long_job_into_what_the_head_will_not_need(load):
    rows = [("a", 0, 100, 2), ("head", 1, 50, 3), ("spare", 2, 500, 1), ("late", 3, 500, 1)]
    assert column(ksim.run(load(rows, "EASY"))) == {"a": 100, "head": 150, "spare": 502, "late": 650}


def test_easy_goes_by_estimates(load):
    rows = [("a", 0, 100, 3, 100), ("head", 1, 50, 4, 50), ("modest", 2, 10, 1, 99), ("frank", 3, 10, 1, 97)]
    assert column(ksim.run(load(rows, "EASY", more=["estimate"]))) == {
        "a": 100,
        "head": 150,
        "modest": 160,
        "frank": 13,
    }


def test_easy_keeps_whole_nodes_for_a_gang(load):
    rows = [("a", 0, 100, 4), ("b", 0, 300, 4), ("gang", 1, 50, 8), ("long", 2, 500, 1), ("short", 3, 90, 1)]
    ends = column(ksim.run(load(rows, "EASY", nodes=3)))
    assert (ends["gang"], ends["short"], ends["long"]) == (150, 93, 650)


def test_tiresias_demotes_a_job_at_its_threshold_of_gpu_time(load):
    policy = {"name": "Tiresias", "args": {"thresholds": ["400s"]}}
    assert column(ksim.run(load([("a", 0, 300, 4), ("b", 1, 50, 4)], policy))) == {"a": 350, "b": 150}


def test_fair_share_serves_the_user_who_holds_least(load):
    rows = [("a1", 0, 500, 2, "a"), ("a2", 0, 100, 2, "a"), ("a3", 1, 100, 2, "a"), ("b1", 2, 100, 2, "b")]
    assert column(ksim.run(load(rows, "DRF", more=["user"]))) == {"a1": 500, "a2": 100, "b1": 200, "a3": 300}


def test_a_preemption_has_its_grace_period_checkpoint_and_lost_work(load):
    behavior = {"shutdown": "20s", "checkpoint": {"every": "60s", "restore": "5s"}}
    result = ksim.run(load([("a", 0, 1000, 4), ("b", 100, 50, 4)], behavior=behavior), plugins=[Srtf])
    assert column(result) == {"b": 100 + 20 + 50, "a": 170 + 5 + 1000 - 60}
    assert column(result, "lost_gpu_seconds")["a"] == 4 * (40 + 20 + 5)
    assert column(result, "preemptions") == {"a": 1, "b": 0}


@pytest.mark.parametrize("order", [(900, 500, 700), (500, 700, 900), (700, 900, 500)])
def test_a_newcomer_takes_the_node_of_the_job_that_is_left_out(load, order):
    rows = [*((f"j{runtime}", 0, runtime, 4) for runtime in order), ("new", 10, 5, 4)]
    result = ksim.run(load(rows, nodes=3), plugins=[Srtf])
    assert column(result, "preemptions") == {"j500": 0, "j700": 0, "j900": 1, "new": 0}
    assert result.jobs["migrations"].sum() == 0


def test_a_policy_that_names_other_nodes_migrates_a_job(load):
    class Move(ksim.JobPolicy):
        def schedule(self, waiting, running, cluster):
            plan = cluster.plan(keep=[])
            for job in running + waiting:
                assert plan.place(job, nodes=[cluster.nodes[int(cluster.now >= 30)]])
            if not cluster.now:
                cluster.retry_in(30)
            return plan

    result = ksim.run(load([("a", 0, 100, 4)], nodes=2, behavior=FREE | {"shutdown": "7s"}), plugins=[Move])
    assert result.jobs.select("finished", "migrations", "preemptions").row(0) == (107, 1, 0)
    assert result.pods["node"].n_unique() == 2


def test_it_is_asked_once_in_each_instant_and_sees_each_job(load):
    seen = []

    class Watch(Srtf):
        def schedule(self, waiting, running, cluster):
            seen.append((cluster.now, [(job.name, job.attained, job.oracle_remaining) for job in running]))
            jobs = running + waiting
            assert jobs.attained.tolist() == [job.attained for job in jobs]
            return super().schedule(waiting, running, cluster)

    rows = [("a", 0, 100, 4), ("b", 10, 20, 2), ("c", 10, 20, 2)]
    events = [{"at": "50s", "do": "label", "nodes": {}, "labels": {"new": "yes"}}]
    ksim.run(load(rows, events=events), plugins=[Watch])
    assert seen == [(0, []), (10, [("a", 40, 90)]), (30, []), (50, [("a", 120, 70)]), (120, [])]


def test_a_job_that_can_never_fit_blocks_nothing(load):
    result = ksim.run(load([("huge", 0, 10, 5), ("a", 1, 10, 1)], "FCFS"))
    assert column(result) == {"huge": None, "a": 11}


def test_a_service_keeps_its_room_and_preempts_by_priority(load):
    web = deployment("web", 1, template(limits={GPU: 2}, priorityClassName="high"))
    events = [
        {"at": "10s", "do": "scale", "target": "Deployment/web", "replicas": 2},
        {"at": "40s", "do": "scale", "target": "Deployment/web", "replicas": 1},
    ]
    rows = [("a", 0, 100, 2), ("b", 0, 200, 2)]
    result = ksim.run(load(rows, "SRTF", web, priority_class("high", 9), events=events))
    assert column(result) == {"a": 130, "b": 330}


def test_the_real_filters_decide(load):
    apart = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    slow = build.job("slow", template(labels={"app": "x"}, restartPolicy="Never"), podFailurePolicy=ignore)
    quick = pod("quick", labels={"app": "x"}, affinity=affinity)
    behaviors = [FREE | {"runtime": "500s"}, {"match": {"owner": "Pod/quick"}, "runtime": "50s"}]
    events = [{"at": "10s", "do": "apply", "objects": [quick]}]
    result = ksim.run(load([], "SRTF", slow, arrivals=[], behaviors=behaviors, events=events))
    assert column(result) == {"quick": 60, "slow": 550}


def test_a_pod_whose_gate_opens_at_once_is_still_the_policys(load):
    kueue = {"apiVersion": "kueue.x-k8s.io/v1beta2"}
    quota = {
        "coveredResources": ["cpu"],
        "flavors": [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": 99}]}],
    }
    queues = [
        kueue | {"kind": "ResourceFlavor", "metadata": {"name": "any"}},
        kueue
        | {
            "kind": "ClusterQueue",
            "metadata": {"name": "all"},
            "spec": {"namespaceSelector": {}, "resourceGroups": [quota]},
        },
        kueue | {"kind": "LocalQueue", "metadata": {"name": "q"}, "spec": {"clusterQueue": "all"}},
    ]
    pods = [
        pod(name, cpu, labels={"kueue.x-k8s.io/queue-name": "q"})
        for name, cpu in zip("abc", (3, 4, 1), strict=True)
    ]
    result = ksim.run(load([], "FCFS", *queues, *pods, arrivals=[], behavior={"runtime": "10s"}))
    assert column(result) == {"a": 10, "b": 20, "c": 30}


def test_waiting_jobs_make_the_autoscaler_add_nodes(load):
    pools = [pool(count=0, extra={GPU: 4}, autoscale={"min": 0, "max": 2})]
    result = ksim.run(load([("a", 0, 900, 4), ("b", 0, 900, 4)], "EASY", nodePools=pools))
    assert (set(result.jobs["outcome"]), result.pods["node"].n_unique()) == ({"succeeded"}, 2)


def test_a_service_that_preempts_keeps_the_room_from_a_job_that_waited_for_it(load):
    web = deployment("web", 0, template(limits={GPU: 4}, priorityClassName="high"))
    events = [{"at": "20s", "do": "scale", "target": "Deployment/web", "replicas": 1, "for": "100s"}]
    rows = [("a", 0, 500, 2), ("b", 0, 900, 2), ("new", 10, 50, 2)]
    behavior = FREE | {"shutdown": "30s"}
    result = ksim.run(load(rows, "SRTF", web, priority_class("high", 9), events=events, behavior=behavior))
    assert column(result, "preemptions") == {"a": 1, "b": 1, "new": 0}
    assert column(result)["new"] == 120 + 30 + 50


def test_a_pod_group_is_one_job(load):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    members = [pod(f"g{n}", 2, labels={"scheduling.x-k8s.io/pod-group": "g"}) for n in range(2)]
    objects = [pod("first", 2), group | {"spec": {"minMember": 2}}, *members, pod("last", 2)]
    result = ksim.run(load([], "FCFS", *objects, arrivals=[], behavior={"runtime": "10s"}))
    assert column(result) == {"first": 10, "g0": 20, "g1": 20, "last": 30}


@pytest.mark.parametrize(("gpus", "model", "end"), [(4, "V100", 120), (4, "A100", 60), (8, "A100", 80)])
def test_speed_depends_on_the_gpu_model_and_on_spanning_nodes(load, gpus, model, end):
    pools = [pool(count=2, extra={GPU: 4}, labels={"nvidia.com/gpu.product": model})]
    behavior = {"speed": {"gpuModels": {"A100": 2}, "acrossNodes": 0.75}}
    assert column(ksim.run(load([("a", 0, 120, gpus)], nodePools=pools, behavior=behavior))) == {"a": end}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda waiting, cluster: None, "returned None"),
        (lambda waiting, cluster: cluster.plan(keep=waiting), "a, which is not running"),
        (lambda waiting, cluster: cluster.plan(keep=[]).place("a"), "not one of the jobs"),
        (lambda waiting, cluster: cluster.plan(keep=[]).place(waiting[0], "nowhere"), "no node 'nowhere'"),
        (lambda waiting, cluster: cluster.retry_in(0), "above 0"),
    ],
)
def test_an_impossible_plan_is_a_plugin_error(load, answer, message):
    class Broken(ksim.JobPolicy):
        def schedule(self, waiting, running, cluster):
            return answer(waiting, cluster)

    with pytest.raises(ksim.PluginError, match=f"Broken, at 0s: .*{message}"):
        ksim.run(load([("a", 0, 10, 1)]), plugins=[Broken])


def test_an_unknown_policy_gets_the_nearest_name(load):
    with pytest.raises(ksim.InputError, match=r"jobPolicy.*Tiresias"):
        ksim.run(load(QUEUE, "Tiresais"))


def busy(load, seed, policy):
    draw = random.Random(seed)
    rows = [
        (f"j{n}", n * 4, draw.randint(20, 900), draw.choice([1, 1, 2, 3, 4, 8]), draw.randint(1, 3), n % 3)
        for n in range(110)
    ]
    events = [
        {"at": "200s", "do": "fail", "nodes": {"count": 1}, "for": "500s"},
        {"at": "900s", "do": "remove", "nodes": {"count": 1}},
        {"at": "1000s", "do": "add", "nodes": {"pool": "main", "count": 2}},
        {"at": "1500s", "do": "drain", "nodes": {"count": 1}, "force": True, "for": "100s"},
    ]
    behavior = {"shutdown": "15s", "startup": "5s", "checkpoint": {"every": "50s", "restore": "3s"}}
    return load(
        rows, policy, deployment("web", 2), nodes=5, behavior=behavior, more=["cpu", "user"], events=events
    )


@pytest.mark.parametrize("policy", ["EASY", "EasySJF", "Tiresias", "DRF"])
def test_through_failures_every_job_ends_and_no_node_is_overfilled(load, policy):
    result = ksim.run(busy(load, 1, policy))
    assert set(result.jobs["outcome"]) == {"succeeded"}
    assert not any(str(reason).startswith(("OutOf", "Unexpected")) for reason in result.pods["reason"])


@pytest.mark.parametrize("seed", [2, 3])
def test_the_built_in_srtf_and_a_copy_in_mid_run_decide_as_the_plain_loop_does(load, seed):
    expected = ksim.run(busy(load, seed, "Srtf"), plugins=[Srtf]).jobs
    assert set(expected["outcome"]) == {"succeeded"}
    assert np.all(expected.select("preemptions", "migrations").sum().to_numpy() > 0)
    simulation = ksim.Simulation(busy(load, seed, "SRTF"))
    simulation.run(until=300)
    for copy in (simulation.fork(), pickle.loads(pickle.dumps(simulation))):
        copy.run()
        assert copy.result().jobs.equals(expected)


@pytest.mark.parametrize("lost", [[], ["g0"]], ids=["whole", "one deleted as it waits"])
def test_no_pod_of_a_group_starts_before_its_least_number_can(load, lost):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    members = [pod(f"g{n}", 2, labels={"scheduling.x-k8s.io/pod-group": "g"}) for n in range(3)]
    objects = [pod("first", 2), group | {"spec": {"minMember": 2}}, *members]
    events = [{"at": 5, "do": "delete", "target": f"Pod/{name}"} for name in lost]
    result = ksim.run(load([], "SRTF", *objects, arrivals=[], behavior={"runtime": "10s"}, events=events))
    starts = result.pods.filter(owner="Pod/g1")["scheduled"].to_list()
    assert starts == [10]
    assert result.pods["scheduled"].to_list().count(0) == 1


@pytest.mark.parametrize("policy", [None, "FCFS"])
def test_a_wait_for_a_failed_node_is_time_queued(load, policy):
    # The other member has stopped by 130 s, and the gang needs the node that is back at 3,700 s.
    events = [{"at": 100, "do": "fail", "nodes": "main-0", "for": 3600}]
    result = ksim.run(load([("a", 0, 1000, 8)], policy, nodes=2, behavior={"shutdown": 30}, events=events))
    assert result.jobs.select("finished", "run_seconds", "queued_seconds").row(0) == (4700, 1100, 3700 - 130)


@pytest.mark.parametrize(
    "setting",
    [{"cycleTime": 1}, {"queueSort": "FIFO"}, {"guards": {"maxPreemptions": 0}}, {"guards": {"immunity": 9}}],
)
def test_a_setting_that_does_not_bind_a_job_policy_gets_a_warning(load, setting):
    (warning,) = ksim.run(load(QUEUE, scheduler={"jobPolicy": "SRTF", **setting})).summary["warnings"]
    assert f"do not bind a job policy: scheduler.{next(iter(setting))}" in warning


@pytest.mark.parametrize(("policy", "warned"), [("SRTF", True), ("FCFS", False)])
def test_a_budget_that_a_job_policy_breaks_gets_a_warning(load, policy, warned):
    budget = build.budget("train", minAvailable=1)
    rows = [("a", 0, 100, 4, "train"), ("b", 10, 10, 4, "other")]
    warnings = ksim.run(load(rows, policy, budget, more=["app"])).summary["warnings"]
    assert any("do not bind" in warning and "train" in warning for warning in warnings) is warned
