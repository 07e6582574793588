"""ksim's columns, caches and batches must place the same pods on the same nodes at the same times."""

import os

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.build import pool, priority_class, run, template
from tests.scheduler.naive import NaiveScheduler, Node, Pod

GIB = 2**30
EXAMPLES = int(os.environ.get("KSIM_EXAMPLES", "30"))


def pools(counts):
    one = st.fixed_dictionaries(
        {
            "count": counts,
            "cpu": st.sampled_from([2, 3, 4]),
            "memory": st.sampled_from([4, 8]),
            "slots": st.sampled_from([2, 3, 110]),
            "zones": st.sampled_from([["a"], ["a", "b"], ["b", "c", "a"]]),
            "taint": st.sampled_from([None, None, "NoSchedule", "PreferNoSchedule"]),
        }
    )
    return st.lists(one, min_size=2, max_size=2)


def streams(counts, *, peers, priorities=(0, 1, 2), every=(0.25, 0.5, 1, 3, 7)):
    one = st.fixed_dictionaries(
        {
            "count": counts,
            "from": st.sampled_from([0, 0, 1, 5.5, 20, 40]),
            "every": st.sampled_from(every),
            "cpu": st.sampled_from([500, 1000, 1500, 2000, 3000]),
            "memory": st.sampled_from([1, 2, 3]),
            "priority": st.sampled_from(priorities),
            "runtime": st.sampled_from([2, 5, 11.5, 30, 90, 400]),
            "grace": st.sampled_from([0, 3, 30]),
            "pool": st.sampled_from([None, None, None, "p0", "p1"]),
            "tolerant": st.booleans(),
            "spread": st.sampled_from([False, False, peers]),
            "shuns": st.sampled_from([None, None, None, *(["s0", "s1"] if peers else [])]),
        }
    )
    return st.lists(one, min_size=3, max_size=6)


def arrivals(name, stream):
    spec = {"priorityClassName": f"p{stream['priority']}", "terminationGracePeriodSeconds": stream["grace"]}
    if stream["pool"]:
        spec["nodeSelector"] = {"pool": stream["pool"]}
    if stream["tolerant"]:
        spec["tolerations"] = [{"key": "special", "operator": "Exists"}]
    if stream["spread"]:
        rule = {
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule",
        }
        spec["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": {"app": name}}}]
    if stream["shuns"]:
        term = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": stream["shuns"]}},
        }
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    body = template(
        f"{stream['cpu']}m", f"{stream['memory']}Gi", labels={"app": name}, restartPolicy="Never", **spec
    )
    return {
        "name": name,
        "template": {"kind": "Pod", **body},
        "resubmit": False,
        **{key: stream[key] for key in ("count", "from", "every")},
    }


def assert_agreement(pools, streams, seed, duration):
    streams = {f"s{index}": stream for index, stream in enumerate(streams)}
    pools = {f"p{index}": one for index, one in enumerate(pools)}
    table = run(
        *(priority_class(f"p{value}", value) for value in range(3)),
        seed=seed,
        duration=duration,
        nodePools=[
            pool(
                name,
                one["count"],
                one["cpu"],
                f"{one['memory']}Gi",
                {"pods": one["slots"]},
                zones=one["zones"],
                labels={"pool": name},
                taints=[{"key": "special", "effect": one["taint"]}] if one["taint"] else [],
            )
            for name, one in pools.items()
        ],
        arrivals=[arrivals(name, stream) for name, stream in streams.items()],
        behaviors=[
            {"match": {"labels": {"app": name}}, "runtime": one["runtime"]} for name, one in streams.items()
        ],
    ).pods.sort("uid")

    nodes = [
        Node(
            f"{name}-{index}", zone, one["cpu"] * 1000, one["memory"] * GIB, one["slots"], name, one["taint"]
        )
        for name, one in pools.items()
        for index in range(one["count"])
        for zone in [one["zones"][index % len(one["zones"])]]
    ]
    pods = []
    # The table gives only the order of arrival, which no decision bears on.
    for uid, (name, created) in enumerate(table.select("name", "created").rows()):
        app = name.partition("-")[0]
        facts = {key: value for key, value in streams[app].items() if key not in ("count", "from", "every")}
        pods.append(Pod(name, created, app, uid=uid, **facts | {"memory": facts["memory"] * GIB}))
    NaiveScheduler(nodes, pods, seed).run(duration)

    assert table.select("name", "node", "scheduled", table["terminating"].is_not_null()).rows() == [
        (pod.name, pod.node and pod.node.name, pod.scheduled, pod.terminating) for pod in pods
    ]


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(pools(st.integers(1, 4)), streams(st.integers(1, 12), peers=True), st.integers(0, 99))
def test_small_clusters_with_every_kind_of_rule(pools, streams, seed):
    assert_agreement(pools, streams, seed, 800)


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(pools(st.integers(1, 2)), streams(st.integers(10, 30), peers=False), st.integers(0, 99))
def test_a_backlog_of_many_shapes(pools, streams, seed):
    assert_agreement(pools, streams, seed, 400)


@settings(max_examples=EXAMPLES // 6, phases=[Phase.generate])
@given(
    pools(st.integers(55, 130)),
    streams(st.integers(40, 110), peers=False, every=[0.125, 0.25]),
    st.integers(0, 99),
)
def test_the_window_above_100_nodes(pools, streams, seed):
    assert_agreement(pools, streams, seed, 45)


def test_like_pods_that_fail_for_different_reasons_in_one_instant_are_woken_apart():
    node_fields = ("count", "cpu", "memory", "slots", "zones", "taint")
    nodes = [(4, 2, 8, 3, ["a"], "NoSchedule"), (4, 2, 8, 3, ["b", "c", "a"], "PreferNoSchedule")]
    fields = "count from every cpu memory priority runtime grace pool tolerant spread shuns"
    pods = [
        (12, 5.5, 1, 1000, 3, 0, 30, 0, None, True, False, "s1"),
        (7, 0, 0.25, 2000, 3, 2, 90, 30, "p1", False, False, "s0"),
        (4, 40, 0.25, 3000, 3, 2, 400, 0, "p0", False, True, None),
        (7, 20, 7, 2000, 1, 1, 90, 3, None, True, False, None),
        (10, 20, 1, 1000, 3, 0, 11.5, 3, "p1", True, True, "s0"),
        (5, 0, 1, 1000, 1, 0, 400, 0, None, False, True, "s0"),
    ]

    assert_agreement(
        [dict(zip(node_fields, row, strict=True)) for row in nodes],
        [dict(zip(fields.split(), row, strict=True)) for row in pods],
        seed=52,
        duration=200,
    )
