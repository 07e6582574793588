"""Seeded clusters of sound workloads, with weak spots planted among them."""

import random
from typing import NamedTuple

from tests.build import budget, deployment, pod, pool, scenario, template, workload

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONES = ["a", "b", "c"]


class Spot(NamedTuple):
    objects: list
    expected: dict
    """The effect and words of the cause, for each trial that is to call it down or stuck."""
    pools: tuple = ()
    behaviors: tuple = ()
    mendable: bool = True


def own(name):
    return {"matchLabels": {"app": name}}


def spread(name, cpu="100m", **spec):
    constraint = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    constraint |= {"nodeTaintsPolicy": "Honor", "labelSelector": own(name)}
    return template(cpu, topologySpreadConstraints=[constraint], **spec)


def apart(name):
    return {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": own(name)}]}}


def guarded(obj):
    return [obj, budget(obj["metadata"]["name"], maxUnavailable=1)]


def hpa(name, least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return {**head, "metadata": {"name": name}, "spec": spec}


def stateful(name, replicas):
    claim = {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"]}
    claims = [{"metadata": {"name": "data"}, "spec": claim | {"resources": {"requests": {"storage": "1Gi"}}}}]
    return workload("StatefulSet", name, spread(name), replicas=replicas, volumeClaimTemplates=claims)


def dedicated(name, count, zones=ZONES):
    """Return a pool for one workload, and what that puts in its pods."""
    taint = {"key": "for", "value": name, "effect": "NoSchedule"}
    nodes = pool(name, count, zones=zones, labels={"for": name}, taints=[taint])
    return nodes, {"nodeSelector": {"for": name}, "tolerations": [taint]}


def sound(name, draw):
    replicas = draw.randint(2, 6)
    return draw.choice(
        [
            guarded(deployment(name, replicas, spread(name))),
            [*guarded(deployment(name, replicas, spread(name))), hpa(name, replicas, replicas + 3)],
            guarded(deployment(name, 3, spread(name, affinity=apart(name)))),
            [deployment(name, 3, spread(name)), budget(name, minAvailable="50%")],
            guarded(stateful(name, 3)),
            [workload("DaemonSet", name, template("10m", tolerations=[{"operator": "Exists"}]))],
            [deployment(name, 0), budget(name, minAvailable=1)],
        ]
    )


def one_replica(name, draw):
    down = ("down", "one replica")
    return Spot([deployment(name, 1, template("100m"))], {"node": down, "zone": down, "drain": down})


def one_node(name, draw):
    nodes, spec = dedicated(name, 1)
    objects, down = [deployment(name, 3, template("100m", **spec))], ("down", "all replicas on one node")
    return Spot(objects, {"node": down, "zone": down, "drain": down}, (nodes,), mendable=False)


def one_zone(name, draw):
    pods = template("100m", nodeSelector={ZONE: draw.choice(ZONES)}, affinity=apart(name))
    expected = {"zone": ("down", "all replicas in one zone")}
    return Spot(guarded(deployment(name, 2, pods)), expected, mendable=False)


def strict_budget(name, draw):
    rule = draw.choice([{"maxUnavailable": 0}, {"minAvailable": 3}, {"minAvailable": "90%"}])
    objects = [deployment(name, 3, spread(name)), budget(name, **rule)]
    return Spot(objects, {"drain": ("stuck", "allows no eviction")})


def two_budgets(name, draw):
    objects = [*guarded(deployment(name, 3, spread(name))), budget(name, f"{name}-too", minAvailable=1)]
    return Spot(objects, {"drain": ("stuck", "more than one budget")}, mendable=False)


def zonal_volume(name, draw):
    expected = dict.fromkeys(("node", "drain", "rollout"), ("down", "one replica"))
    return Spot([stateful(name, 1)], expected | {"zone": ("down", "volume tied to the zone")}, mendable=False)


def no_node_to_spare(name, draw):
    nodes, spec = dedicated(name, 3)
    objects = guarded(deployment(name, 3, template("100m", affinity=apart(name), **spec)))
    stuck = ("stuck", "anti-affinity with no node to spare")
    return Spot(objects, dict.fromkeys(("node", "zone", "rollout"), stuck), (nodes,))


def no_room_for_a_zone(name, draw):
    """Six nodes hold two pods each. Ten pods fit on five nodes, and eight on four."""
    nodes, spec = dedicated(name, 6)
    objects = guarded(deployment(name, 10, template("1500m", **spec)))
    return Spot(objects, {"zone": ("stuck", "no room: 3 cpu missing, for 2 pods")}, (nodes,))


def recreate(name, draw):
    strategy = draw.choice([{"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": "100%"}}])
    objects = guarded(deployment(name, 3, spread(name), strategy=strategy))
    return Spot(objects, {"rollout": ("down", "strategy")})


def greedy_hpa(name, draw):
    pods = draw.choice([spread(name, 1), spread(name, "1m", memory="4Gi")])
    objects = [*guarded(deployment(name, 3, pods)), hpa(name, 3, 90)]
    return Spot(objects, {"peak": ("stuck", "no room")})


def full_quota(name, draw):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
    objects = [*guarded(deployment(name, 3, spread(name))), quota | {"spec": {"hard": {"pods": 3}}}]
    for obj in objects:
        obj["metadata"]["namespace"] = name
    return Spot(objects, {"rollout": ("stuck", "exceeded quota")})


def no_second_replica_set(name, draw):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
    hard = {"count/replicasets.apps": 1}
    objects = [*guarded(deployment(name, 3, spread(name))), quota | {"spec": {"hard": hard}}]
    for obj in objects:
        obj["metadata"]["namespace"] = name
    return Spot(objects, {"rollout": ("stuck", "its new ReplicaSet is refused")}, mendable=False)


def too_large(name, draw):
    objects = guarded(deployment(name, 2, template(64)))
    return Spot(objects, {"now": ("down", "no room")}, mendable=False)


def crashing(name, draw):
    behavior = {"match": {"owner": f"Deployment/{name}"}, "runtime": "5s", "exitCode": 1}
    objects = guarded(deployment(name, 2, spread(name)))
    return Spot(objects, {"now": ("down", "crashing")}, behaviors=(behavior,), mendable=False)


def bare_pod(name, draw):
    expected = dict.fromkeys(("node", "zone"), ("down", "bare pod")) | {"drain": ("stuck", "bare pod")}
    return Spot([pod(name, "100m", restartPolicy="Always")], expected, mendable=False)


WEAK = (
    *(one_replica, one_node, one_zone, strict_budget, two_budgets, zonal_volume, no_node_to_spare),
    *(no_room_for_a_zone, recreate, greedy_hpa, full_quota, too_large, crashing, bare_pod),
    no_second_replica_set,
)


def planted(seed, kinds=None):
    """Return the input, and the weak spots by the name of their workload."""
    draw = random.Random(seed)
    kinds = draw.sample(WEAK, 4) if kinds is None else kinds
    names = draw.sample([f"app-{number}" for number in range(30)], len(kinds) + 5)
    spots = {name: kind(name, draw) for name, kind in zip(names, kinds, strict=False)}
    groups = [*(spot.objects for spot in spots.values()), *(sound(name, draw) for name in names[-5:])]
    draw.shuffle(groups)
    times = {"startup": draw.choice(["0s", "20s", "3m"]), "shutdown": draw.choice(["1s", "30s"])}
    fields = {
        "seed": seed,
        "nodePools": [
            pool("main", draw.choice([9, 10, 12]), zones=ZONES),
            *(nodes for spot in spots.values() for nodes in spot.pools),
        ],
        "behaviors": [times, *(behavior for spot in spots.values() for behavior in spot.behaviors)],
    }
    disk = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disk"}}
    disk |= {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
    return [scenario(**fields), disk, *(obj for group in groups for obj in group)], spots
