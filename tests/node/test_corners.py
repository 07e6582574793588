"""What happens on a node when two things overlap."""

from tests.build import applied, by_name, container, node, pod, run, workload
from tests.cluster.dumps import dumped, owned_by, running

NODE = node("n", extra={"ephemeral-storage": "10Gi"})
SERVICE = {"restartPolicy": "Always"}
CRITICAL = SERVICE | {"priorityClassName": "system-node-critical"}


def of(name, **fields):
    return {"match": {"owner": f"Pod/{name}"}, **fields}


def on_node(at, do, seconds=None):
    return {"at": at, "do": do, "nodes": "n", "for": seconds}


def shutting_down(*events):
    kubelet = {"shutdownGracePeriod": 60, "shutdownGracePeriodCriticalPods": 10}
    pods = pod("plain", **SERVICE), pod("agent", **CRITICAL)
    return run(NODE, *pods, kubelet=kubelet, events=[on_node(10, "shutdown"), *events], duration=200)


def test_a_reboot_forgets_pressure():
    fields = {"behaviors": [of("hog", ephemeralStorage="12Gi")], "events": [on_node(60, "fail", 20)]}
    result = run(NODE, pod("hog"), pod("other", **SERVICE), duration=200, **fields)
    assert by_name(result, "reason") == {"hog": "Evicted", "other": None}


def test_nothing_is_written_while_the_node_is_off():
    # The limit is passed after 100 s of running, which is at 300.
    volumes = [{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}]
    writer = pod("a", containers=[container(volumeMounts=[{"name": "v"}])], volumes=volumes, **SERVICE)
    behaviors = [{"ephemeralStorage": {"ramp": {0: 0, 200: "2Gi"}}, "shutdown": 0}]
    result = run(NODE, writer, behaviors=behaviors, events=[on_node(10, "fail", 200)], duration=400)
    assert result.pods["ended"].to_list() == [310]


def test_a_critical_pod_over_its_disk_limit_does_not_keep_the_run_going():
    over = pod("agent", limits={"ephemeral-storage": "1Gi"}, **CRITICAL)
    fields = {"behaviors": [of("agent", ephemeralStorage="2Gi")], "events": [on_node(30, "cordon")]}
    assert not run(NODE, over, pod("other", **SERVICE), **fields).summary["warnings"]


def test_a_pod_that_was_resized_on_its_way_is_admitted_at_its_new_size():
    shrink = {"at": 12, "do": "resize", "target": "Pod/a", "resources": {"requests": {"cpu": 1}}}
    events = [on_node(5, "partition", 20), applied(10, pod("a", 3)), shrink, applied(60, pod("b", 2))]
    assert by_name(run(NODE, events=events), "started") == {"a": 25, "b": 60}


def test_a_reboot_ends_a_shutdown():
    assert by_name(shutting_down(on_node(12, "fail"), on_node(15, "recover")), "ended")["agent"] is None


def test_a_node_that_is_cut_off_does_not_report_its_shutdown():
    assert shutting_down(on_node(12, "partition")).pods["ended"].to_list() == [None, None]


def test_readiness_is_probed_while_a_liveness_kill_is_under_way():
    probe = {"tcpSocket": {"port": 1}}
    main = container(livenessProbe=probe | {"failureThreshold": 1}, readinessProbe=probe)
    web = workload("Deployment", "web", {"metadata": {"labels": {}}, "spec": {"containers": [main]}})
    result = run(
        NODE, web, events=[{"at": 15, "do": "unresponsive", "target": "Deployment/web"}], duration=50
    )
    assert result.workloads.select("time", "ready").row(-1) == (40 + 1, 0)


def test_no_event_starts_a_critical_pod_before_its_victim_has_stopped():
    silence = {"at": 15, "do": "unresponsive", "target": "Pod/agent", "for": 1}
    events = [applied(10, pod("agent", 2, nodeName="n", **CRITICAL)), silence]
    assert by_name(run(NODE, pod("victim", 4), events=events), "started")["agent"] == 10 + 30


def test_a_template_that_was_mended_gives_sound_pods():
    daemons = dumped(workload("DaemonSet", "d", updateStrategy={"type": "OnDelete"}))
    typo = [container(cpu=1, image="app:typo")]
    old = running(
        "d-1", "n", owned_by("DaemonSet", "d"), phase="Pending", labels={"app": "d"}, containers=typo
    )
    old["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "ImagePullBackOff"}}
    result = run(NODE, daemons, old, events=[{"at": 10, "do": "delete", "target": "Pod/d-1"}], duration=99)
    assert result.pods["ready"].to_list() == [None, 10]
