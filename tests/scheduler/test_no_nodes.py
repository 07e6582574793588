"""With no node at all, a pod is retried on its back-off alone."""

from tests.build import applied, by_name, node, pod, run


def test_the_first_node_wakes_no_pod():
    # kube-scheduler 1.34.3 bound these within 0.2 s of the expected times.
    created = {"a": 0.3, "b": 7.3, "c": 21.3, "d": 27.3}
    events = [*(applied(time, pod(name)) for name, time in created.items()), applied(33.3, node("first"))]
    assert by_name(run(events=events, duration=60), "scheduled") == {"a": 41, "b": 37, "c": 40, "d": 37}


def test_a_pod_that_is_deleted_meanwhile_is_not_tried():
    events = [applied(100, node("first")), {"at": 101, "do": "delete", "target": "Pod/gone"}]
    scheduled = by_name(run(pod("gone"), pod("kept"), events=events, duration=200), "scheduled")
    assert scheduled == {"gone": None, "kept": 2 + 3 + 5 + 9 + 8 * 11}
