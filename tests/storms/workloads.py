"""Random pods, and every kind of thing that owns them."""

from tests import build

ZONE, HOST, GPU = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "nvidia.com/gpu"
GPU_MILLI = "alibabacloud.com/gpu-milli"
CLASSES = {"spare": -20, "low": 10, "mid": 100, "high": 1000, "polite": 2000}
SCALED = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")


class Workloads:
    """`restless` allows what may never come to rest: leaks, crash loops, CronJobs and endless streams."""

    def __init__(self, dice, *, restless, gpus, nodes):
        self.dice, self.restless, self.gpus, self.nodes = dice, restless, gpus, nodes
        self.objects, self.arrivals, self.behaviors = [], [], []
        self.owners = []
        """The objects that an event may aim at."""

    def add(self, name):
        kinds = [self.scaled] * 4 + [self.daemons, self.job, self.bare, self.stream, self.stream, self.gangs]
        self.dice.pick(*kinds, self.group, self.cron if self.restless else self.job)(name)

    def pods(self, app, *, plain=False, **spec):
        """A `plain` pod has one container and no volume, so its time can be accounted for from outside."""
        dice = self.dice
        cpu, memory = dice.pick(0.1, 0.5, 1, 1, 1.5, 2, 3), dice.pick("256Mi", "1Gi", "2Gi")
        limits = dice.pick({}, {}, {"cpu": cpu, "memory": memory}, {"cpu": 2 * cpu}, {"memory": "3Gi"})
        if not plain and dice.chance(0.08):
            cpu, memory, limits = None, None, {}
        pods = build.template(cpu, memory, limits, {"app": app}, **spec)
        if self.gpus and dice.chance(0.5):
            limits[GPU] = dice.pick(1, 1, 1, 2)
            pods["spec"]["containers"][0]["resources"]["limits"] = limits
            if limits[GPU] == 1 and dice.chance(0.6):
                pods["metadata"]["annotations"] = {GPU_MILLI: dice.pick("250", "400", "700")}
        if dice.chance(0.12):
            pods["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        pods["spec"] |= dice.some(
            priorityClassName=(0.7, dice.pick(*CLASSES)),
            terminationGracePeriodSeconds=(0.5, dice.pick(0, 1, 10, 90)),
            **self._placement(app),
        )
        if not plain:
            helper = build.container("helper", dice.pick(0.1, 2), "64Mi")
            sidecar = build.container("proxy", 0.1, "64Mi", restartPolicy="Always")
            claim = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": self.claim()}}}
            pods["spec"] |= dice.some(
                initContainers=(0.25, dice.pick([helper], [sidecar], [sidecar, helper])),
                volumes=(0.06, [claim]),
            )
        return pods

    def _placement(self, app):
        dice, own = self.dice, {"matchLabels": {"app": app}}
        term = {"labelSelector": own, "topologyKey": dice.pick(HOST, HOST, ZONE)}
        rule = dice.pick(
            {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
            {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term}]},
        )
        spread = term | {"maxSkew": 1, "whenUnsatisfiable": dice.pick("DoNotSchedule", "ScheduleAnyway")}
        lost = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
        toleration = dice.pick(
            {"key": "repair", "operator": "Exists"},
            {"key": "repair", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 20},
            lost | {"tolerationSeconds": dice.pick(0, 30)},
        )
        return {
            "affinity": (0.2, {dice.pick("podAntiAffinity", "podAntiAffinity", "podAffinity"): rule}),
            "topologySpreadConstraints": (0.2, [spread]),
            "nodeSelector": (0.15, dice.pick({"tier": "gold"}, {ZONE: "a"})),
            "tolerations": (0.4, [toleration]),
        }

    def claim(self):
        return {
            "accessModes": [self.dice.pick("ReadWriteOnce", "ReadWriteOncePod")],
            "storageClassName": "disk",
            "resources": {"requests": {"storage": "1Gi"}},
        }

    def behave(self, owner, **fields):
        dice = self.dice
        leak = {"ramp": {"0s": "100Mi", dice.pick("4m", "15m"): dice.pick("4Gi", "9Gi")}}
        common = dice.some(
            startup=(0.6, dice.pick(5, 20, {"uniform": {"min": 1, "max": 40}})),
            shutdown=(0.6, dice.pick(0, 5, 45)),
            cpu=(0.4, dice.pick("30%", "250%", 3)),
            memory=(0.3 * self.restless, dice.pick(leak, leak, "50%", "180%")),
        )
        self.behaviors.append({"match": {"owner": owner}, **common, **fields})

    def _work(self, owner, *, retried=True):
        dice = self.dice
        checkpoint = dice.some(every=(0.7, dice.pick(10, 45)), onTermination=(0.5, True), restore=(0.5, 7))
        self.behave(
            owner,
            runtime=dice.pick(30, 120, 400, {"exponential": {"mean": 200, "max": 600}}),
            **dice.some(
                checkpoint=(0.5, checkpoint),
                exitCode=(0.25 * retried, {"choice": [0, 1], "weights": [3, 1]}),
            ),
        )

    def _own(self, obj):
        self.objects.append(obj)
        self.owners.append(obj)
        return f"{obj['kind']}/{obj['metadata']['name']}"

    def scaled(self, name):
        dice = self.dice
        kind = dice.pick("Deployment", "Deployment", "StatefulSet", *SCALED)
        obj = build.workload(kind, name, self.pods(name), replicas=dice.randint(1, 6))
        obj["spec"] |= dice.some(minReadySeconds=(0.15, 10), **self._of_kind(kind))
        if kind == "ReplicationController":
            obj["apiVersion"], obj["spec"]["selector"] = "v1", {"app": name}
        load = {dice.pick("steps", "ramp"): {"0s": 1, "4m": dice.pick(3, 12), "11m": dice.pick(0, 0.5, 2)}}
        ramp = {"ramp": {"0s": "20%", "5m": "300%"}}
        fields = dice.some(load=(0.4, load), cpu=(0.1, ramp), runtime=(0.08 * self.restless, 200))
        self.behave(self._own(obj), **fields)
        if dice.chance(0.6):
            self._budget(name, dice.pick("minAvailable", "maxUnavailable"), dice.pick(1, 1, 2, "50%", "34%"))
        if dice.chance(0.5 if "load" in fields else 0.05):
            target = {"apiVersion": obj["apiVersion"], "kind": kind, "name": name}
            spec = {"scaleTargetRef": target, "maxReplicas": 8, "targetCPUUtilizationPercentage": 60}
            self.objects.append(named("autoscaling/v1", "HorizontalPodAutoscaler", name, spec=spec))

    def _of_kind(self, kind):
        dice = self.dice
        if kind == "Deployment":
            surge, unavailable = dice.pick((0, 1), (1, 0), ("50%", "50%"))
            rolling = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
            return {"strategy": (0.6, dice.pick(rolling, rolling, {"type": "Recreate"}))}
        if kind == "StatefulSet":
            return {
                "podManagementPolicy": (0.5, "Parallel"),
                "volumeClaimTemplates": (0.6, [{"metadata": {"name": "data"}, "spec": self.claim()}]),
            }
        return {}

    def _budget(self, app, bound, value):
        policy = self.dice.some(unhealthyPodEvictionPolicy=(0.3, "AlwaysAllow"))
        self.objects.append(build.budget(app, **{bound: value}, **policy))

    def daemons(self, name):
        pods = self.pods(name, plain=True)
        for field in ("affinity", "topologySpreadConstraints"):
            pods["spec"].pop(field, None)
        pods["spec"]["containers"] = [build.container(cpu=self.dice.pick(0.1, 0.5), memory="128Mi")]
        surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        obj = build.workload("DaemonSet", name, pods, **self.dice.some(updateStrategy=(0.3, surge)))
        self.behave(self._own(obj))

    def _job_spec(self, name):
        dice = self.dice
        pods = self.pods(name, plain=dice.chance(0.7), restartPolicy=dice.pick("Never", "OnFailure"))
        ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        never = pods["spec"]["restartPolicy"] == "Never"
        spec = {"template": pods, "parallelism": dice.randint(1, 3), "completions": dice.randint(1, 4)}
        return spec | dice.some(
            completionMode=(0.3, "Indexed"),
            backoffLimit=(0.4, dice.pick(0, 2, 20)),
            activeDeadlineSeconds=(0.1, 500),
            ttlSecondsAfterFinished=(0.2, dice.pick(0, 60)),
            podReplacementPolicy=(0.2, "Failed"),
            podFailurePolicy=(0.3 * never, {"rules": [ignore]}),
        )

    def job(self, name):
        self._work(self._own(named("batch/v1", "Job", name, spec=self._job_spec(name))))

    def cron(self, name):
        spec = {
            "schedule": self.dice.pick("*/4 * * * *", "*/7 * * * *"),
            "concurrencyPolicy": self.dice.pick("Allow", "Forbid", "Replace"),
            "jobTemplate": {"spec": self._job_spec(name)},
        }
        self._work(self._own(named("batch/v1", "CronJob", name, spec=spec)))

    def bare(self, name):
        dice = self.dice
        pods = self.pods(name, plain=dice.chance(0.5), restartPolicy=dice.pick("Never", "OnFailure"))
        pods["spec"] |= dice.some(nodeName=(0.3, dice.pick(*self.nodes)), activeDeadlineSeconds=(0.15, 200))
        pods["metadata"]["name"] = name
        owner = self._own({"apiVersion": "v1", "kind": "Pod", **pods})
        dice.pick(self._work, self.behave)(owner)

    def _arrive(self, name, template, most, **fields):
        dice = self.dice
        pace = dice.pick({"rate": "1/min"}, {"every": dice.pick(1, 30, 100)})
        self.arrivals.append(
            {"name": name, "template": template, "count": dice.randint(1, most), **pace, **fields}
            | dice.some(**{"from": (0.4, dice.pick(10, 60, 300))})
        )
        self._work(f"Arrivals/{name}")

    def stream(self, name):
        dice = self.dice
        if dice.chance(0.25):
            self._arrive(name, {"kind": "Job", "spec": self._job_spec(name)}, 4)
            return
        template = {"kind": "Pod", **self.pods(name, plain=dice.chance(0.8))}
        self._arrive(name, template, 12, resubmit=dice.chance(0.7))
        if dice.chance(0.15):
            self._budget(name, "minAvailable", 1)

    def gangs(self, name):
        size = {"choice": [2, 3, 4]}
        pods = self.pods(name, plain=True, restartPolicy="Never")
        spec = {"parallelism": size, "completions": size, "template": pods}
        self._arrive(name, {"kind": "Job", "spec": spec}, 4, gang=True)

    def group(self, name):
        """Pods that are placed together, and then each do their own work."""
        pods = self.pods(name, plain=True, restartPolicy="Never")
        pods["metadata"]["labels"]["least"] = str(least := self.dice.randint(2, 3))
        if self.dice.chance(0.5):
            spec = {"minAvailable": least, "tasks": [{"name": "worker", "replicas": 3, "template": pods}]}
            self.objects.append(named("batch.volcano.sh/v1alpha1", "Job", name, spec=spec))
            self._work(f"Job/{name}")
            return
        pods["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = name
        self.objects.append(
            named("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": least})
        )
        self._work(self._own(build.job(name, pods, parallelism=3, completions=3)))


def named(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
