import pytest

from tests.build import applied, by_name, container, pod, pool, run

IMAGES = {"pullRate": "100Mi/s", "sizes": {"big:1": "1000Mi", "docker.io/library/small:1": "200Mi"}}


def using(name, *images, **fields):
    containers = [container(f"c{place}", image=image, **fields) for place, image in enumerate(images)]
    return pod(name, containers=containers)


@pytest.mark.parametrize(
    ("settings", "started"),
    [
        ({}, {"a": 10, "b": 12, "c": 10}),
        ({"serializeImagePulls": False}, {"a": 12, "b": 4, "c": 12}),
        ({"maxParallelImagePulls": 2}, {"a": 12, "b": 4, "c": 12}),
    ],
)
def test_pulls_queue_or_share_the_rate_and_happen_once(settings, started):
    pods = using("a", "big:1"), using("b", "small:1"), using("c", "big:1")
    events = [applied(50, using("later", "big:1", "small:1"))]
    result = run(*pods, nodePools=[pool()], images=IMAGES, kubelet=settings, events=events)
    assert by_name(result, "started") == {**started, "later": 50}


def test_a_failing_pull_is_tried_again_with_back_off_while_the_pod_holds_its_room():
    result = run(using("a", "gone"), nodePools=[pool()], images={"failing": ["gone:latest"]}, duration=700)
    assert result.pods.select("phase", "scheduled", "started").row(0) == ("Pending", 0, None)
    assert [one["why"] for one in result.summary["stuck"]] == [
        "container c0 is in ImagePullBackOff, in pod a"
    ]
    assert result.events.filter(reason="Failed")["count"].to_list() == [len([0, 10, 30, 70, 150, 310, 610])]


def test_an_image_that_may_not_be_pulled_never_starts():
    result = run(using("a", "big:1", imagePullPolicy="Never"), nodePools=[pool()], images=IMAGES)
    assert by_name(result, "started") == {"a": None}
    assert "ErrImageNeverPull" in result.events["reason"]


def test_a_pull_starts_over_after_a_node_failure():
    events = [{"at": 5, "do": "fail", "nodes": "main-0", "for": 20}]
    result = run(using("a", "big:1"), nodePools=[pool()], images=IMAGES, events=events)
    assert by_name(result, "started") == {"a": 35}


@pytest.mark.parametrize("seed", range(3))
def test_a_pulled_image_draws_the_next_pod_to_its_node(seed):
    result = run(
        using("a", "big:1"),
        nodePools=[pool(count=4)],
        images=IMAGES,
        behaviors=[{"runtime": 5}],
        events=[applied(50, using("b", "big:1"))],
        seed=seed,
    )
    assert result.pods["node"].n_unique() == 1
