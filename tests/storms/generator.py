"""A whole small scenario from a seed: a cluster, its workloads, its settings and a storm of events."""

import copy
import random

from tests import build
from tests.storms.workloads import CLASSES, GPU, SCALED, Workloads, named

POLICIES = (
    *("NoPreemption", "Random", "YoungestFirst", "LeastLostWork"),
    *("BoundedLoss", "FitGpp", "LongestRemaining"),
)
ORDERS = ("FIFO", "ShortestFirst", "LeastAttainedService")
GPU_SCORES = ("FGD", "GpuBestFit", "GpuDotProd", "GpuPacking", "GpuClustering", "GpuRandom")
EFFECTS = ("NoSchedule", "NoExecute", "NoExecute", "PreferNoSchedule")


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def some(self, **fields):
        """Keep each `name=(probability, value)` by chance."""
        return {name: value for name, (probability, value) in fields.items() if self.chance(probability)}


def generate(seed):
    """Return the objects, with the Scenario last. Without a `duration`, all its faults and work end."""
    dice = Dice(seed)
    restless, gpus, zones = dice.chance(0.4), dice.chance(0.3), ["a", "b", "c"][: dice.randint(1, 3)]
    pools = [_pool(dice, name, zones, gpus) for name in ("main", "extra")[: dice.randint(1, 2)]]
    nodes = [f"{pool['name']}-{number}" for pool in pools for number in range(pool["count"])]
    workloads = Workloads(dice, restless=restless, gpus=gpus, nodes=nodes)
    for number in range(dice.randint(2, 5)):
        workloads.add(f"w{number}")
    storm = Storm(dice, pools, nodes, workloads.owners, restless=restless)
    scenario = build.scenario(
        seed=seed,
        nodePools=pools,
        arrivals=workloads.arrivals,
        behaviors=workloads.behaviors,
        events=[storm.event(number) for number in range(dice.randint(2, 9))],
        **_settings(dice, gpus, restless),
        **({"duration": "30m"} if restless else {}),
    )
    sharing = scenario["scheduler"].get("gpuSharing")
    return [*_fixtures(dice, sharing), *workloads.objects, scenario]


def _pool(dice, name, zones, gpus):
    count = dice.randint(len(zones), 4) if name == "main" else dice.randint(1, 2)
    extra = dice.some(pods=(0.15, 4), **{GPU: (0.9 * gpus, dice.pick(1, 2, 4))})
    provision = dice.pick(20, 90, {"uniform": {"min": 10, "max": 200}})
    fields = dice.some(
        hourlyCost=(0.8, dice.pick(0.1, 0.38, 3)),
        labels=(0.6, {"tier": "gold"}),
        autoscale=(0.3, {"min": dice.randint(0, 1), "max": count + 3, "provisionTime": provision}),
    )
    return build.pool(
        name, count, dice.pick(2, 4, 4, 8), dice.pick("4Gi", "8Gi"), extra, zones=zones, **fields
    )


def _fixtures(dice, sharing):
    for name, value in CLASSES.items():
        yield build.priority_class(name, value, **({"preemptionPolicy": "Never"} if name == "polite" else {}))
    mode = dice.pick("WaitForFirstConsumer", "WaitForFirstConsumer", "Immediate")
    yield named("storage.k8s.io/v1", "StorageClass", "disk", provisioner="disk.csi", volumeBindingMode=mode)
    if dice.chance(0.08):
        most = dice.pick(5, 12)
        hard = {"pods": most, "count/replicasets.apps": most // 3, "count/jobs.batch": most // 3}
        yield named("v1", "ResourceQuota", "cap", spec={"hard": hard})
    if sharing and dice.chance(0.5):
        profile = {"plugins": {"score": {"enabled": [{"name": dice.pick(*GPU_SCORES), "weight": 10}]}}}
        version = "kubescheduler.config.k8s.io/v1"
        yield {"apiVersion": version, "kind": "KubeSchedulerConfiguration", "profiles": [profile]}


def _settings(dice, gpus, restless):
    order = {"name": dice.pick(*ORDERS), "args": {"priorityFirst": dice.chance(0.5)}}
    soft = {"evictionSoft": {"memory.available": "1Gi"}, "evictionSoftGracePeriod": {"memory.available": 30}}
    return {
        "scheduler": dice.some(
            preemption=(0.5, dice.pick(*POLICIES)),
            queueSort=(0.3, order),
            cycleTime=(0.2, dice.pick(0.01, 0.5)),
            tieBreak=(0.3, "fixed"),
            guards=(0.2, dice.pick({"maxPreemptions": 1}, {"immunity": 60})),
            gpuSharing=(0.7 * gpus, True),
        ),
        "controllers": dice.some(
            volumeProvisionTime=(0.4, 15),
            defaultUnreachableTolerationSeconds=(0.4, 30),
            terminatedPodGcThreshold=(0.1, 2),
        ),
        "autoscaler": dice.some(
            scaleDownUnneededTime=(0.8, dice.pick(20, 120)),
            scaleDownDelayAfterAdd=(0.8, 60),
            maxNodeProvisionTime=(0.5, 240),
            cloudReportsStockouts=(0.3, True),
            expander=(0.5, dice.pick("most-pods", "least-nodes", "random")),
        ),
    } | dice.some(
        images=(0.15, {"pullRate": "50Mi/s", "defaultSize": "400Mi"}), kubelet=(0.25 * restless, soft)
    )


class Storm:
    """Times and spans come from short lists, so that events overlap and often share an instant."""

    def __init__(self, dice, pools, nodes, owners, *, restless):
        self.dice, self.pools, self.nodes, self.owners, self.restless = dice, pools, nodes, owners, restless

    def event(self, number):
        dice = self.dice
        verbs = [self.outage, self.outage, self.drain, self.drain, self.capacity, self.mark]
        event = dice.pick(*verbs, *[self.change] * 3 * bool(self.owners))()
        when = {"at": dice.pick(0, 60, 60, 300, 10 * dice.randint(0, 70), round(dice.uniform(0, 700), 3))}
        if number and dice.chance(0.15):
            when = {"after": f"e{dice.randrange(number)}"}
        elif self.restless and dice.chance(0.15):
            when = {"every": dice.pick(300, {"exponential": {"mean": 400}})}
        return {"name": f"e{number}", **when, **event}

    def span(self, probability=1):
        return self.dice.some(**{"for": (probability, self.dice.pick(0, 10, 55, 60, 120, 400, 600))})

    def some_nodes(self):
        dice = self.dice
        some = ({"count": 1}, {"count": 1}, {"count": "50%"}, {"zone": "a"}, {"pool": "main"}, {})
        return {"nodes": dice.pick(*some, dice.pick(*self.nodes))}

    def outage(self):
        if self.dice.chance(0.1):
            return {"do": "recover", **self.some_nodes()}
        span = self.span(0.8 if self.restless else 1)
        return {"do": self.dice.pick("fail", "partition"), **self.some_nodes(), **span}

    def drain(self):
        dice = self.dice
        then = dice.pick("uncordon", "uncordon", "remove", "replace")
        after = {"then": then} | dice.some(surge=(0.5 * (then == "replace"), 1))
        options = dice.some(parallel=(0.5, dice.pick(2, 5)), force=(0.8, True), timeout=(0.6, 100))
        return {"do": "drain", **self.some_nodes(), **options, **dice.pick(after, self.span(0.9))}

    def capacity(self):
        dice, pool = self.dice, self.dice.pick(*self.pools)["name"]
        return dice.pick(
            {"do": "remove", **self.some_nodes(), **self.span(0.8), **dice.some(notice=(0.5, 30))},
            {"do": "remove", "nodes": {"count": 1}, **self.span(0.5)},
            {"do": "add", "nodes": {"pool": pool, "count": dice.randint(1, 2)}, **self.span(0.5)},
            {"do": "stockout", "nodes": dice.pick({"pool": pool}, {"zone": "a"}), **self.span()},
        )

    def mark(self):
        dice = self.dice
        taint = f"repair=yes:{dice.pick(*EFFECTS)}"
        event = dice.pick(
            {"do": dice.pick("cordon", "uncordon")},
            {"do": dice.pick("taint", "taint", "untaint"), "taint": taint},
            {"do": "taint", "taint": dice.pick(taint, "node.kubernetes.io/out-of-service=yes:NoExecute")},
            {"do": "label", "labels": {"tier": dice.pick("gold", "tin")}},
        )
        return event | self.some_nodes() | self.span(0.7 if self.restless else 1)

    def change(self):
        dice, obj = self.dice, self.dice.pick(*self.owners)
        kind = obj["kind"]
        target = {"target": f"{kind}/{obj['metadata']['name']}"}
        options = [{"do": "delete", **target, **self.span(0.8 * (kind != "Pod"))}]
        if kind in SCALED:
            options += [{"do": "scale", **target, "replicas": dice.randint(0, 9), **self.span(0.4)}] * 2
        if kind in ("Deployment", "StatefulSet", "DaemonSet"):
            newer = copy.deepcopy(obj)
            newer["spec"]["template"]["spec"]["containers"][0]["image"] = f"app:{dice.randint(2, 3)}"
            options += [{"do": "restart", **target}, {"do": "apply", "objects": [newer], **self.span(0.5)}]
        return dice.pick(*options)
