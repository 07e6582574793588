"""When a pod is tried: back-off, queueing hints, the flush, gates and the time that an attempt takes."""

import pytest

import ksim
from tests.build import applied, by_name, container, node, pod, run
from tests.scheduler.parts import CLASSES, ZONE, attempts, behaving, config, failures, near, placed, ranked


def winner(frees_at, *objects, behaviors=()):
    """A high pod fails at 10 s. A low one arrives just as the room comes free."""
    result = run(
        *CLASSES,
        *objects,
        node("a"),
        ranked("holder", "low", nodeName="a"),
        events=[applied(10, ranked("high", "meek")), applied(frees_at, ranked("low", "low"))],
        behaviors=[behaving("holder", runtime=frees_at), *behaviors],
    )
    return [name for name in ("high", "low") if by_name(result, "node")[name]]


@pytest.mark.parametrize(
    ("frees_at", "first_delay", "expected"),
    [(10.5, 1, "low"), (12.5, 1, "high"), (14.5, 5, "low"), (16.5, 5, "high")],
)
def test_a_pod_in_back_off_loses_freed_room_to_a_newcomer(frees_at, first_delay, expected):
    assert winner(frees_at, config(podInitialBackoffSeconds=first_delay)) == [expected]


@pytest.mark.parametrize(("retries", "delay"), [(1, 2), (2, 4), (3, 8), (4, 10), (6, 10)])
def test_the_back_off_doubles_up_to_its_limit(retries, delay):
    wakers = [pod(f"w{number}", 0, nodeName="a") for number in range(retries)]
    ends = [behaving(f"w{number}", runtime=20 - number) for number in range(retries)]

    assert winner(20 + delay - 0.5, *wakers, behaviors=ends) == ["low"]
    assert winner(20 + delay + 1.5, *wakers, behaviors=ends) == ["high"]


def test_an_idle_scheduler_does_not_sit_out_a_back_off():
    result = run(
        node("a"), pod("holder", 4, nodeName="a"), pod("p"), behaviors=[behaving("holder", runtime=0.2)]
    )

    assert placed(result, "p") == ("a", 0.2)


PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
SPREAD = {
    "maxSkew": 1,
    "minDomains": 2,
    "topologyKey": ZONE,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "db"}},
}
CHANGES = [
    {"at": 10, "do": "delete", "target": "Pod/stranger"},
    {"at": 20, "do": "label", "nodes": "a", "labels": {"colour": "red"}},
    applied(30, pod("passer", 0, nodeName="a")),
    applied(40, pod("cache", 0, labels={"app": "cache"}, nodeName="a")),
    {"at": 50, "do": "delete", "target": "Pod/db"},
    {"at": 60, "do": "label", "nodes": "a", "labels": {"disk": "ssd"}},
    applied(70, node("small", cpu=1)),
    applied(80, node("large", cpu=8)),
]


@pytest.mark.parametrize(
    ("fields", "tried"),
    [
        pytest.param({"cpu": 8}, [0, 10, 50, 80], id="room: any pod gone, or a node that is large enough"),
        pytest.param({"nodeSelector": {"disk": "ssd"}}, [0, 60], id="selector: a node that passes"),
        pytest.param(PORT, [0, 50], id="port: its holder gone"),
        pytest.param({"affinity": near("podAffinity", "cache")}, [0, 40], id="affinity: its friend bound"),
        pytest.param({"affinity": near("podAntiAffinity", "db")}, [0, 50], id="anti-affinity: its foe gone"),
        pytest.param({"labels": {"app": "db"}, "topologySpreadConstraints": [SPREAD]}, [0, 50], id="spread"),
    ],
)
def test_only_a_change_that_may_help_wakes_a_pod(fields, tried):
    at_once = {"nodeName": "a", "terminationGracePeriodSeconds": 0}
    residents = [pod("stranger", 0, **at_once), pod("db", labels={"app": "db"}, **PORT, **at_once)]

    assert (
        attempts("p", node("a", labels={ZONE: "z"}), *residents, pod("p", **fields), events=CHANGES) == tried
    )


@pytest.mark.parametrize(
    ("closed", "opening"),
    [
        ({"taints": [{"key": "k", "effect": "NoSchedule"}]}, {"do": "untaint", "taint": "k:NoSchedule"}),
        ({"unschedulable": True}, {"do": "uncordon"}),
    ],
)
def test_a_pod_kept_off_a_node_sleeps_until_it_opens(closed, opening):
    others = [pod(name, 0, nodeName="a", terminationGracePeriodSeconds=0) for name in ("stranger", "db")]
    events = [*CHANGES[:6], {"at": 90, "nodes": "a", **opening}]

    assert attempts("p", node("a", **closed), *others, pod("p"), events=events) == [0, 90]


@pytest.mark.parametrize(("patience", "tried"), [("5m", [10, 330, 660, 990]), ("10m", [10, 630])])
def test_the_flush_tries_a_pod_at_the_first_half_minute_after_its_patience_is_over(patience, tried):
    settings = {"podMaxInUnschedulablePodsDuration": patience}

    assert (
        attempts("p", node("a"), events=[applied(10, pod("p", 8))], scheduler=settings, duration=1000)
        == tried
    )


def test_a_pod_is_not_tried_until_its_last_gate_is_gone():
    def gated(*names):
        return pod("p", schedulingGates=[{"name": f"example.com/{name}"} for name in names])

    events = [applied(10, gated("b")), applied(500, gated())]
    held = run(node("a"), gated("a", "b"), events=events, duration=499)

    assert (by_name(held, "reason"), failures(held, "p")) == ({"p": "SchedulingGated"}, [])
    assert attempts("p", node("a"), gated("a", "b"), events=events) == [500]
    assert by_name(run(node("a"), gated("a", "b"), events=events), "reason") == {"p": None}


def test_each_attempt_takes_the_cycle_time_whether_it_fails_or_not():
    pods = [ranked("last", "low", 1), ranked("too-big", "mid", 8), ranked("first", "high", 1)]

    result = run(*CLASSES, node("a"), *pods, scheduler={"cycleTime": 2})

    assert by_name(result, "scheduled") == {"first": 2, "too-big": None, "last": 6}


def test_an_attempt_that_has_begun_is_not_overtaken():
    events = [applied(1, ranked("urgent", "high", 1))]

    result = run(
        *CLASSES,
        node("a"),
        ranked("one", "low", 1),
        ranked("two", "low", 1),
        events=events,
        scheduler={"cycleTime": 2},
    )

    assert by_name(result, "scheduled") == {"one": 2, "urgent": 4, "two": 6}


def test_a_pod_deleted_during_its_attempt_is_not_bound():
    events = [{"at": 1, "do": "delete", "target": "Pod/one"}]

    result = run(node("a"), pod("one"), pod("two"), events=events, scheduler={"cycleTime": 2})

    assert by_name(result, "scheduled") == {"one": None, "two": 4}


def test_a_pod_hears_of_released_room_though_another_failed_earlier_in_its_second():
    class Hesitant(ksim.Plugin):
        def permit(self, pod, node):
            return ksim.Wait(5) if pod.name == "holder" else None

    pods = {0: pod("too-large", 8), 0.2: pod("holder", 4), 0.4: pod("small", 2)}
    events = [applied(at, one) for at, one in pods.items()]

    result = run(node("a", cpu=4), events=events, plugins=[Hesitant], duration=20)

    assert by_name(result, "scheduled")["small"] == 5.2


def test_a_pod_that_lost_the_room_that_it_held_says_that_it_now_lacks_room():
    class Hesitant(ksim.Plugin):
        def permit(self, pod, node):
            return ksim.Wait(10) if pod.name == "work-0" else None

    stream = {
        "name": "work",
        "every": 3,
        "count": 3,
        "template": {"kind": "Pod", "spec": pod("a", 4)["spec"]},
    }

    events = run(node("a", cpu=4), arrivals=[stream], plugins=[Hesitant], duration=20).events

    timeout, lack = events.filter(name="work-0")["message"]
    assert "timeout" in timeout
    assert "1 Insufficient cpu" in lack


def test_a_pod_that_is_tied_to_one_node_gets_it_when_room_comes_free_there():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    tied = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    pods = [pod("here", 4, nodeName="a"), pod("there", 4, nodeName="b"), pod("p", affinity=tied)]
    behaviors = [behaving("there", runtime=20), behaving("here", runtime=50)]

    assert placed(run(node("a"), node("b"), *pods, behaviors=behaviors), "p") == ("a", 50)
