"""Merging, --set and patches."""

import numpy as np
import pytest

import ksim
from ksim.api.values.distributions import Exponential, Lognormal
from tests.build import container, deployment, node, pod, pool, scenario, template

STREAM = {
    "name": "work",
    "rate": {"steps": {"0s": "1/s", "1m": "2/s"}},
    "count": 5,
    "template": {"kind": "Pod", **template(cpu={"choice": [1, 2, 4]})},
}
BASE = [
    deployment("web", 2, template(cpu=1, memory="1Gi")),
    node("ip-1.ec2.internal"),
    scenario(
        duration="1h",
        nodePools=[pool("a", 3, zones=["x", "y"]), pool("b", 1)],
        arrivals=[STREAM],
        behaviors=[{"name": "all", "runtime": {"lognormal": {"median": 60, "sigma": 1}}}],
        scheduler={"preemption": "BoundedLoss"},
    ),
]


def resources(loaded):
    return loaded.objects[0].spec.template.spec.containers[0].resources


def test_an_object_replaces_one_of_the_same_identity_only():
    unnamed = pod("", metadata={"generateName": "a-"})
    loaded = ksim.load(
        pod("a", cpu=1), unnamed, pod("a", metadata={"namespace": "b"}), unnamed, pod("a", cpu=2)
    )
    assert [item.spec.containers[0].resources.requests["cpu"] for item in loaded.objects] == [
        2000,
        *[1000] * 3,
    ]


def test_maps_merge_by_key_items_by_name_and_unnamed_items_are_appended():
    pools = [{"name": "b", "allocatable": {"cpu": 9}}, pool("c"), {"name": "a", "zones": ["x"]}]
    spec = ksim.load(BASE, scenario(nodePools=pools, behaviors=[{"startup": 1}], duration=None)).spec
    assert [(one.name, one.allocatable["cpu"], one.zones) for one in spec.node_pools] == [
        ("a", 4000, ("x",)),
        ("b", 9000, ()),
        ("c", 4000, ()),
    ]
    assert spec.node_pools[1].allocatable["memory"] == 16 * 2**30
    assert (len(spec.behaviors), spec.duration) == (2, None)


def test_a_curve_or_another_family_of_distribution_replaces_the_whole():
    def runtime(value):
        return (
            ksim.load(BASE, scenario(behaviors=[{"name": "all", "runtime": value}])).spec.behaviors[0].runtime
        )

    assert isinstance(runtime({"exponential": {"mean": 5}}), Exponential)
    wider = runtime({"lognormal": {"sigma": 2}})
    assert (type(wider), wider.median, wider.sigma) == (Lognormal, 60, 2)
    later = scenario(arrivals=[{"name": "work", "rate": {"steps": {"0s": "7/s"}}}])
    assert ksim.load(BASE, later).spec.arrivals[0].rate.constant == 7


@pytest.mark.parametrize(
    ("setting", "read", "value"),
    [
        ("nodePools.b.count=7", lambda s: s.spec.node_pools[1].count.of(0), 7),
        ("nodePools.1.count=7", lambda s: s.spec.node_pools[1].count.of(0), 7),
        ("nodePools.*.hourlyCost=2", lambda s: [one.hourly_cost for one in s.spec.node_pools], [2, 2]),
        (
            "nodePools.a.allocatable[nvidia.com/gpu]=8",
            lambda s: s.spec.node_pools[0].allocatable["nvidia.com/gpu"],
            8,
        ),
        ("nodePools.a.zones=[p, q]", lambda s: s.spec.node_pools[0].zones, ("p", "q")),
        (
            "controllers.nodeMonitorGracePeriod=2m",
            lambda s: s.spec.controllers.node_monitor_grace_period,
            120,
        ),
        ("duration=null", lambda s: s.spec.duration, None),
        ("behaviors.all.runtime.lognormal.sigma=3", lambda s: s.spec.behaviors[0].runtime.sigma, 3),
        ("scheduler.preemption.args.x=1", lambda s: s.spec.scheduler.preemption.name, "BoundedLoss"),
        ("Deployment/web.spec.replicas=9", lambda s: s.objects[0].spec.replicas, 9),
        (
            "Deployment/default/web.spec.strategy.type=Recreate",
            lambda s: s.objects[0].spec.strategy.type,
            "Recreate",
        ),
        ("Node/ip-1.ec2.internal.spec.unschedulable=true", lambda s: s.objects[1].spec.unschedulable, True),
    ],
)
def test_set(setting, read, value):
    assert read(ksim.load(BASE, set=[setting])) == value


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("duration", "write PATH=VALUE"),
        ("a..b=1", "is not a path"),
        ("duraton=1h", "Did you mean 'duration'"),
        ("duration=9:00", "--set duration: Scenario, duration: .*9h30m"),
        ("duration.x=1", "inside a single value"),
        ("nodePools.c.count=1", "no item 'c'"),
        ("nodePools.2.count=1", "no item '2'"),
        ("events.upgrade.at=1", "no item 'upgrade'"),
        ("arrivals.work.template.spec.priorityClasName=x", "Did you mean 'priorityClassName'"),
        ("Deployment/wep.spec.replicas=1", "Did you mean 'Deployment/web'"),
        ("Deployment/web.spec.replica=1", "Did you mean 'replicas'"),
        (
            "Deployment/web.spec.replicas=-1",
            "--set Deployment/web.spec.replicas: Deployment/web, spec.replicas",
        ),
        ("Deployment/web.spec.template.spec.containers.0.resources.limits.cpu=1m", "after --set"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.load(BASE, set=[setting])


def test_the_requests_as_first_given_outlast_settings_and_patches():
    patch = {"match": {"owner": "Deployment/web"}, "set": {"containers.*.resources.requests.cpu": "50%"}}
    path = "Deployment/web.spec.template.spec.containers.main.resources.requests"
    changed = resources(ksim.load(BASE, scenario(patches=[patch]), set={path: {"cpu": "600m"}}))
    assert changed.requests == {"cpu": 300}
    assert changed.first_requests == {"cpu": 1000, "memory": 2**30}
    assert resources(ksim.load(BASE)).first_requests is None


def test_a_patched_distribution_follows_the_draw_of_the_first():
    patch = {"set": {"containers.*.resources.requests.cpu": "25%"}}
    holes = ksim.load(BASE, scenario(patches=[patch])).spec.arrivals[0].template.holes
    drawn = {hole.plain.section: hole.values(np.array([0.1, 0.5, 0.9])).tolist() for hole in holes}
    assert drawn == {"firstRequests": [1000, 2000, 4000], "requests": [250, 500, 1000]}
    assert len({hole.key for hole in holes}) == 1


def test_a_patch_reaches_dumped_pods_by_their_top_owner_and_only_the_container_named():
    owner = {"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}
    containers = [container("main", limits={"cpu": 2}), container("proxy", cpu=1)]
    dumped = pod("web-5d8f-x", metadata={"uid": "1", "ownerReferences": [owner]}, containers=containers)
    match = {"owner": "Deployment/web", "container": "main"}
    patch = {"match": match, "set": {"containers.*.resources.requests.cpu": "10%"}}
    _, patched, other = ksim.load(deployment("web"), dumped, pod("other"), scenario(patches=[patch])).objects
    assert [one.resources.requests["cpu"] for one in patched.spec.containers] == [200, 1000]
    assert other.spec.containers[0].resources.requests == {"cpu": 1000}


def test_a_patch_that_changes_nothing_gets_a_warning():
    patch = {"set": {"containers.*.resources.limits.cpu": "50%"}}
    assert ksim.load(BASE, scenario(patches=[patch])).warnings == ("A patch changes no pod: patches.0.",)


def test_a_patch_of_an_unknown_field_is_refused():
    with pytest.raises(ksim.InputError, match="Did you mean 'resources'"):
        ksim.load(BASE, scenario(patches=[{"set": {"containers.*.resource.requests.cpu": 1}}]))
