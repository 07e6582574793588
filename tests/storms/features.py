"""Adds some features to the storm of a seed. They have their own dice, so the plain storm stays as it is."""

import copy

from tests import build
from tests.storms.generator import Dice, Storm, generate
from tests.storms.workloads import GPU, SCALED, Workloads, named

QUEUE = "kueue.x-k8s.io/queue-name"
JOB_POLICIES = ("FCFS", "SJF", "EASY", "EasySJF", "SRTF", "Tiresias", "DRF")
# In this order, so that the later ones also reach the workloads that the earlier ones bring.
FEATURES = (
    *("dump", "trace", "volumes", "disks", "keda", "rollouts", "job_policy"),
    *("karpenter", "shutdown", "probes", "resizing", "kueue", "namespaces"),
)
FULL_AFTER = 100
"""The age at which a `writer` has written too much."""


def with_features(seed, folder, names=None):
    """Return the objects, with the Scenario last. A trace is written to `folder`."""
    dice = Dice(f"features {seed}")
    drawn = dice.sample(FEATURES, dice.randint(2, 5))
    features = Features(dice, generate(seed), folder)
    for name in FEATURES:
        if name in (names or drawn):
            getattr(features, name)()
    return [*features.objects, features.scenario]


class Features:
    """Each public method edits the storm to bring in one feature."""

    def __init__(self, dice, objects, folder):
        *self.objects, self.scenario = objects
        self.dice, self.folder = dice, folder
        self.restless = "duration" in self.scenario
        pools = list(self.scenario["nodePools"])
        nodes = [f"{pool['name']}-{number}" for pool in pools for number in range(pool["count"])]
        self.storm = Storm(dice, pools, nodes, [], restless=self.restless)
        self.workloads = Workloads(dice, restless=False, gpus=False, nodes=nodes)
        self.workloads.behaviors = self.scenario["behaviors"]

    def _play(self, **event):
        at = self.dice.pick(0, 60, 60, 300, 10 * self.dice.randint(0, 70))
        self.scenario["events"].append({"at": at, **event})

    def _of(self, *kinds):
        return [obj for obj in self.objects if obj["kind"] in kinds]

    def _service(self, name, replicas, kind="Deployment", **behavior):
        obj = build.workload(kind, name, self.workloads.pods(name, plain=True), replicas=replicas)
        self.objects.append(obj)
        self.workloads.behave(_label(obj), **behavior)
        return obj

    def _change(self, obj):
        self.storm.owners = [obj]
        self._play(**self.storm.change())

    def dump(self):
        """Nodes and a StatefulSet with its pods, in the states that a live cluster shows."""
        dice, then = self.dice, "2025-03-01T10:00:00Z"
        for number in range(2):
            labels = {"pool": "old", "topology.kubernetes.io/zone": "a"}
            self.objects.append(build.node(f"old-{number}", 4, "8Gi", {"ephemeral-storage": "100Gi"}, labels))
        self.scenario["nodePools"].append({"name": "old", "adopt": {"pool": "old"}, "hourlyCost": 0.2})
        obj = build.workload("StatefulSet", "kept", build.template(0.5, "1Gi"), replicas=dice.randint(2, 5))
        obj["metadata"] |= {"uid": "kept", "creationTimestamp": then}
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "kept", "uid": "kept"}
        for number in range(dice.randint(2, 4)):
            metadata = {"uid": f"kept-{number}", "creationTimestamp": then}
            metadata["ownerReferences"] = [owner | {"controller": True}]
            if dice.chance(0.15):
                metadata |= {"deletionTimestamp": "2025-03-01T10:00:30Z", "deletionGracePeriodSeconds": 30}
            ready = {
                "type": "Ready",
                "status": dice.pick("True", "True", "False"),
                "lastTransitionTime": then,
            }
            status, spec = {"phase": "Running", "startTime": then, "conditions": [ready]}, {}
            if dice.chance(0.85):
                spec["nodeName"] = f"old-{dice.randrange(2)}"
            else:
                status = {"phase": "Pending"}
            pod = build.pod(f"kept-{number}", 0.5, "1Gi", None, {"app": "kept"}, metadata, status, **spec)
            pod["spec"]["restartPolicy"] = "Always"
            self.objects.append(pod)
        self.objects += [obj, build.budget("kept", maxUnavailable=1)]
        self.workloads.behave("StatefulSet/kept")
        self._play(do=dice.pick("fail", "partition", "drain"), nodes="old-0", **self.storm.span())
        if dice.chance(0.5):
            self._play(do="scale", target="StatefulSet/kept", replicas=dice.randint(0, 5))

    def trace(self):
        dice = self.dice
        rows = [
            f"t{number},{dice.pick(0, 60, dice.randint(0, 600))},{dice.pick(20, 100, 300)},"
            f"{dice.pick(0.5, 1, 2)},512Mi,{dice.pick(1, 1, 1, 2)},{dice.pick('low', 'mid')},log"
            for number in range(dice.randint(1, 6))
        ]
        file = self.folder / f"trace-{self.scenario['seed']}.csv"
        file.write_text("\n".join(["name,arrival,runtime,cpu,memory,pods,class,app", *rows]))
        trace, classes = {"format": "csv", "file": str(file)}, {"low": "low", "mid": "mid"}
        stream = {"name": "log", "trace": trace, "priorityClasses": classes, "gang": True}
        self.scenario["arrivals"].append(stream)
        self.workloads.behave("Arrivals/log", **dice.some(checkpoint=(0.5, {"every": 45})))

    def volumes(self):
        """The replicas of a Deployment share a volume that only one node can have."""
        claim = self.workloads.claim() | {"accessModes": ["ReadWriteOnce"]}
        self.objects.append(named("v1", "PersistentVolumeClaim", "shared", spec=claim))
        obj = self._service("sharer", self.dice.randint(1, 2))
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": "shared"}}
        obj["spec"]["template"]["spec"]["volumes"] = [volume]
        self._change(obj)

    def disks(self):
        """A Job passes its own limit, or fills its node's disk."""
        pods = self.workloads.pods("writer", plain=True, restartPolicy="Never")
        if self.dice.chance(0.4):
            pods["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"] = "1Gi"
        self.objects.append(build.job("writer", pods, backoffLimit=2))
        written = {"steps": {"0s": "10Mi", f"{FULL_AFTER}s": "105Gi"}}
        self.workloads.behave("Job/writer", runtime=600, ephemeralStorage=written)

    def keda(self):
        dice = self.dice
        trigger = {"type": "aws-sqs-queue", "metadata": {"queueLength": "5"}}
        spec = {"triggers": [trigger], "maxReplicaCount": dice.randint(1, 4), "pollingInterval": 20}
        queue = {"name": "orders", "rate": {"steps": {"0s": "0/s", "1m": "6/min", "6m": "0/s"}}}
        if dice.chance(0.6):
            self._service("taker", 1)
            spec |= {"scaleTargetRef": {"name": "taker"}, "cooldownPeriod": 60}
            self.objects.append(named("keda.sh/v1alpha1", "ScaledObject", "orders", spec=spec))
            queue |= {"drainedBy": "Deployment/taker", "perPod": "4/min"}
        else:
            spec["jobTargetRef"] = {
                "template": self.workloads.pods("taker", plain=True, restartPolicy="Never")
            }
            self.objects.append(named("keda.sh/v1alpha1", "ScaledJob", "orders", spec=spec))
            self.workloads.behave("ScaledJob/orders", runtime=45)
            queue |= {"drainedBy": "ScaledJob/orders", "perJob": 5}
        queue |= dice.some(unavailable=(0.3, [{"from": 120, "until": 200}]))
        self.scenario["externalMetrics"] = [queue]

    def rollouts(self):
        dice = self.dice
        obj = self._service("canary", dice.randint(1, 5), "Rollout")
        steps = [{"setWeight": 25}, {"pause": {"duration": 40}}, {"setWeight": 60}]
        canary = {"steps": steps, "maxSurge": dice.randint(1, 2), "maxUnavailable": dice.randint(0, 1)}
        blue_green = {"activeService": "canary", "scaleDownDelaySeconds": 20}
        obj["apiVersion"] = "argoproj.io/v1alpha1"
        obj["spec"]["strategy"] = dice.pick({"canary": canary}, {"canary": canary}, {"blueGreen": blue_green})
        for _ in range(dice.randint(1, 2)):
            self._play(do="restart", target="Rollout/canary")
        if dice.chance(0.4):
            self._play(do="promote", target="Rollout/canary", full=dice.chance(0.5))

    def job_policy(self):
        settings = self.scenario["scheduler"]
        settings["jobPolicy"] = self.dice.pick(*JOB_POLICIES, "FCFS")
        template = {"kind": "Pod", **build.template(self.dice.pick(1, 2), labels={"app": "line"})}
        self.scenario["arrivals"].append({"name": "line", "every": 20, "count": 5, "template": template})
        self.workloads.behave("Arrivals/line", runtime={"uniform": {"min": 20, "max": 300}})

    def karpenter(self):
        dice = self.dice
        types = [
            {
                "name": name,
                "capacity": {"cpu": cpu, "memory": f"{2 * cpu}Gi"},
                "hourlyCost": {"on-demand": cost},
            }
            for name, cpu, cost in (("small", 2, 0.1), ("medium", 4, 0.19), ("large", 8, 0.37))
        ]
        self.scenario["cloud"] = {"provisionTime": dice.pick(20, 90), "instanceTypes": types}
        node = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}}
        node |= dice.some(expireAfter=(0.4 * self.restless, "12m"), terminationGracePeriod=(0.3, "2m"))
        disruption = {"consolidateAfter": dice.pick("0s", "1m"), "budgets": [{"nodes": dice.pick("1", "2")}]}
        spec = {"template": {"spec": node}, "limits": {"cpu": dice.pick(8, 24)}, "disruption": disruption}
        pool = named("karpenter.sh/v1", "NodePool", "bought", spec=spec)
        self.objects.append(pool)
        self._change(self._service("crowd", dice.randint(4, 8)))
        if dice.chance(0.4):
            drifted = copy.deepcopy(pool)
            drifted["spec"]["template"]["metadata"] = {"labels": {"tier": "gold"}}
            self._play(do="apply", objects=[drifted])
        if dice.chance(0.4):
            self._play(do="remove", nodes={"pool": "bought", "count": 1}, notice=120)

    def shutdown(self):
        if self.dice.chance(0.8):
            periods = {"shutdownGracePeriod": self.dice.pick(20, 60), "shutdownGracePeriodCriticalPods": 10}
            self.scenario["kubelet"] = self.scenario.get("kubelet", {}) | periods
        for _ in range(self.dice.randint(1, 2)):
            self._play(do="shutdown", **self.storm.some_nodes(), **self.storm.span())

    def probes(self):
        """They outwait every start-up, so only an `unresponsive` program fails them."""
        dice = self.dice
        self._service("probed", dice.randint(1, 3))
        for obj in self._of(*SCALED, "Rollout"):
            if obj["metadata"]["name"] == "kept" or (
                obj["metadata"]["name"] != "probed" and dice.chance(0.5)
            ):
                continue
            probe = {"httpGet": {"port": 80}, "periodSeconds": dice.pick(5, 10), "failureThreshold": 2}
            probes = dice.some(
                startupProbe=(0.4, probe | {"failureThreshold": 20}),
                readinessProbe=(0.8, probe),
                livenessProbe=(0.6, probe | {"initialDelaySeconds": 45}),
            )
            obj["spec"]["template"]["spec"]["containers"][0] |= probes
            self._play(do="unresponsive", target=_label(obj), **self.storm.span())

    def resizing(self):
        dice = self.dice
        obj = self._service("sized", dice.randint(1, 3))
        policy = [{"resourceName": "cpu", "restartPolicy": dice.pick("NotRequired", "RestartContainer")}]
        obj["spec"]["template"]["spec"]["containers"] = [
            build.container(cpu=1, memory="256Mi", resizePolicy=policy)
        ]
        for _ in range(dice.randint(1, 3)):
            wanted = {"requests": {"cpu": dice.pick(0.2, 2, 3, 20)}}
            self._play(do="resize", target="Deployment/sized", resources=wanted)

    def kueue(self):
        """Two queues of one cohort. Each pod that goes through one has its name in the label `queue`."""
        dice, version = self.dice, "kueue.x-k8s.io/v1beta2"
        self.objects.append(named(version, "ResourceFlavor", "plain"))
        for name in ("left", "right"):
            cpu = {"name": "cpu", "nominalQuota": dice.pick(2, 4, 6)} | dice.some(borrowingLimit=(0.5, 2))
            ample = [{"name": other, "nominalQuota": "1Ti"} for other in ("memory", GPU)]
            flavor = {"name": "plain", "resources": [cpu, *ample]}
            spec = {
                "namespaceSelector": {},
                "cohortName": "all",
                "queueingStrategy": dice.pick("StrictFIFO", "BestEffortFIFO"),
                "preemption": dice.some(
                    reclaimWithinCohort=(0.6, "Any"), withinClusterQueue=(0.6, "LowerPriority")
                ),
                "resourceGroups": [{"coveredResources": ["cpu", "memory", GPU], "flavors": [flavor]}],
            }
            self.objects.append(named(version, "ClusterQueue", name, spec=spec))
            self.objects.append(named(version, "LocalQueue", name, spec={"clusterQueue": name}))
        self.workloads.arrivals = self.scenario["arrivals"]
        self.workloads.stream("queued")
        streams = [stream["template"] for stream in self.scenario["arrivals"] if "template" in stream]
        for obj in (*streams, *(job for job in self._of("Job") if job["apiVersion"] == "batch/v1")):
            pods = obj["spec"].get("template", obj)
            if pods["metadata"]["labels"]["app"] not in ("line", "writer"):
                queue = pods["metadata"]["labels"]["queue"] = dice.pick("left", "right")
                obj.setdefault("metadata", {}).setdefault("labels", {})[QUEUE] = queue

    def namespaces(self):
        """A twin of each service, with the same names and labels, which no event aims at."""
        for obj in self._of(*SCALED):
            name = obj["metadata"]["name"]
            if not name.startswith("w"):
                continue
            namesakes = [other for other in self.objects if other.get("metadata", {}).get("name") == name]
            for twin in copy.deepcopy(namesakes):
                twin["metadata"]["namespace"] = "twin"
                self.objects.append(twin)
            for event in self.scenario["events"]:
                if event.get("target") == _label(obj):
                    event["target"] = f"{obj['kind']}/default/{name}"


def _label(obj):
    return f"{obj['kind']}/{obj['metadata']['name']}"
