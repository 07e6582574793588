"""What must hold of each feature. The bounds come from the input as it was written."""

import csv
from collections import Counter, defaultdict
from pathlib import Path

from tests.storms.books import require
from tests.storms.features import FULL_AFTER

LOOK_SECONDS = 10
VOLUNTARY = ("Empty", "Underutilized", "Drifted")


class FeatureRules:
    """It hears events, and checks each settled instant and the result."""

    def __init__(self, books, objects):
        self.books, self.clock, self.scenario = books, books.clock, objects[-1]
        self.objects = defaultdict(list)
        for obj in objects:
            self.objects[obj["kind"]].append(obj)
        self.admitted, self.shutdowns, self.disrupted, self.granted = set(), {}, set(), {}
        self.up_since = {}
        books.cluster.on.event.append(self._hear)
        books.cluster.on.node_health.append(self._health_changed)
        books.cluster.on.pod_bound.append(lambda pod: self.granted.update({pod: pod.requests["cpu"]}))
        books.cluster.on.pod_updated.append(self._note_shrinking)
        books.at_binding.append(self.fcfs_keeps_the_order)
        books.at_deletion.append(self.only_some_policies_preempt)
        books.at_rest += [self.quota_is_kept, self.volumes_are_on_one_node, self.full_disks_evict]
        books.at_rest += [self.shutdowns_stop_pods, self.unresponsive_pods_drop_out]
        books.at_rest += [self.keda_keeps_its_maximum, self.canaries_keep_their_surge]

    def _health_changed(self, node):
        self.up_since[node] = self.clock.now
        self.shutdowns.pop(node, None)

    def _undisturbed(self, node, seconds):
        """Whether its kubelet has reported for so long."""
        up = node.health.value == "up" and node.name in self.books.nodes
        return up and self.clock.now - self.up_since.get(node, 0) > seconds

    def _live(self, app):
        return [entry for entry in self.books.live.values() if entry.pod.labels["app"] == app]

    def _hear(self, subject, reason, message):
        if reason == "Admitted":
            self.admitted.add(subject)
        elif reason == "Shutdown":
            self.shutdowns[subject] = self.clock.now
        elif reason == "Killing" and "probe" in str(message):
            self._probes_kill_only_the_unresponsive(subject)
        elif reason == "ResizeCompleted":
            self._a_resize_fits(subject)
        elif reason == "NodeHasDiskPressure":
            wrote = any(pod.labels["app"] == "writer" and pod.node is subject for pod in self.books.all)
            require(wrote, "disk", subject, "is under pressure though nothing wrote there")
        elif reason == "DisruptionTerminating" and str(message).endswith(VOLUNTARY):
            self._karpenter_keeps_its_budget(subject)
        elif reason != "RolloutCompleted" and reason not in (
            "FailedAttachVolume",
            "KEDAScaleTargetActivated",
        ):
            return
        self.books.seen[f"events {reason}"] += 1

    def _unresponsive(self, pod):
        """Return the spans in which an event aims at its owner."""
        kind, name = pod.top.label.split("/")
        targets = (pod.top.label, f"{kind}/{pod.namespace}/{name}")
        events = (event for event in self.scenario["events"] if event["do"] == "unresponsive")
        return [(event["at"], event["at"] + event["for"]) for event in events if event["target"] in targets]

    def _probes_kill_only_the_unresponsive(self, pod):
        began = any(start <= self.clock.now for start, _ in self._unresponsive(pod))
        require(began, "probes", pod, "was killed though it answered")

    def unresponsive_pods_drop_out(self, _):
        """Two failures of a probe take at most two periods of 10 s, and a timeout of 1 s."""
        now = self.clock.now
        for entry in self._live("probed"):
            pod = entry.pod
            for start, stop in self._unresponsive(pod):
                if entry.created < start <= now < stop and entry.node and entry.active:
                    require(not pod.serving, "probes", pod, "serves though it is unresponsive")
                    probed = pod.template.rules.spec.containers[0].readiness_probe
                    if probed and now - start > 22 and self._undisturbed(entry.node, 22):
                        require(not entry.ready, "probes", pod, "is Ready", now - start, "s into its silence")

    def _note_shrinking(self, pod, _):
        """A pod that is resized before the kubelet admits it starts at its new size, with no event."""
        if pod in self.granted:
            self.granted[pod] = min(self.granted[pod], pod.requests["cpu"])

    def _a_resize_fits(self, pod):
        """Only growth needs room. A pod that the kubelet has not started may yet be refused."""
        grew, self.granted[pod] = pod.requests["cpu"] > self.granted[pod], pod.requests["cpu"]
        there = self.books.held[pod.node]
        taken = sum(self.granted[other] for other, entry in there.items() if entry.cpu or other is pod)
        require(not grew or taken <= pod.node.allocatable["cpu"], "resize", pod, "grew past", pod.node)

    def _karpenter_keeps_its_budget(self, claim):
        self.disrupted = {name for name in (*self.disrupted, claim.name) if name in self.books.nodes}
        [budget] = self.objects["NodePool"][0]["spec"]["disruption"]["budgets"]
        require(
            len(self.disrupted) <= int(budget["nodes"]), "karpenter", "disrupts", self.disrupted, "at once"
        )

    def quota_is_kept(self, books):
        if not (queues := self.objects["ClusterQueue"]):
            return
        used = Counter()
        for pod, entry in books.live.items():
            if "queue" in pod.labels and entry.active and not pod.template.rules.gates:
                require({pod, pod.owner} & self.admitted, "quota", pod, "was never admitted")
                used[pod.labels["queue"]] += entry.requests["cpu"] / 1000
        quotas = {
            queue["metadata"]["name"]: queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
            for queue in queues
        }
        total = sum(quota["nominalQuota"] for quota in quotas.values())
        require(used.total() <= total + 1e-9, "quota", "the cohort uses", used, "of", total)
        for name, quota in quotas.items():
            most = quota["nominalQuota"] + quota.get("borrowingLimit", total)
            require(used[name] <= most + 1e-9, "quota", name, "uses", used[name], "of", most)

    def volumes_are_on_one_node(self, books):
        """As upstream, one is taken from a deleted pod whose start a partition has kept secret."""
        users = {}
        for pod, entry in books.live.items():
            if entry.started is None and not entry.active:
                continue
            for claim in pod.template.rules.claims if entry.cpu and entry.ended is None else ():
                node = users.setdefault((pod.namespace, claim), entry.node)
                require(node is entry.node, "volume", claim, "is in use on", node, "and", entry.node)

    def full_disks_evict(self, _):
        """One pod goes at each look, so the writer may wait for a few others, each with its 2 s of grace."""
        longest = FULL_AFTER + 12 * LOOK_SECONDS
        for entry in self._live("writer"):
            if entry.cpu and entry.active and self._undisturbed(entry.node, longest):
                require(entry.running <= longest, "disk", entry.pod, "still runs after", entry.running)

    def shutdowns_stop_pods(self, books):
        period = self.scenario.get("kubelet", {}).get("shutdownGracePeriod", 0)
        for node, since in self.shutdowns.items():
            for pod, entry in books.held[node].items():
                if entry.cpu and node.shutting_down:
                    require(entry.scheduled <= since, "shutdown", pod, "started on", node)
                    require(self.clock.now <= since + period, "shutdown", pod, "outlasts that of", node)

    def keda_keeps_its_maximum(self, _):
        for obj in (*self.objects["ScaledObject"], *self.objects["ScaledJob"]):
            active = sum(entry.active for entry in self._live("taker"))
            require(active <= obj["spec"]["maxReplicaCount"], "keda", "runs", active, "pods")

    def canaries_keep_their_surge(self, _):
        for spec in (obj["spec"] for obj in self.objects["Rollout"]):
            if canary := spec["strategy"].get("canary"):
                active = sum(entry.active for entry in self._live("canary"))
                require(active <= spec["replicas"] + canary["maxSurge"], "rollout", "runs", active, "pods")

    def fcfs_keeps_the_order(self, books, entry):
        """A job that is placed may wait for pods to leave its room, and is nominated meanwhile."""
        if self.scenario["scheduler"].get("jobPolicy") == "FCFS" and entry.pod.labels["app"] == "line":
            for pod in books.waiting:
                if pod.top is entry.pod.top and pod.created < entry.pod.work.submitted:
                    require(pod.nominated, "job policy", "FCFS lets", entry.pod, "pass", pod)

    def only_some_policies_preempt(self, _, entry):
        policy = self.scenario["scheduler"].get("jobPolicy")
        if policy and entry.pod.preempted_by == policy:
            require(policy in ("SRTF", "Tiresias"), "job policy", policy, "preempted", entry.pod)
            require(entry.pod.work, "job policy", policy, "preempted the service", entry.pod)

    def check(self, result):
        self._the_dump_is_taken_over()
        self._the_trace_is_replayed(result)
        if self.objects["ScaledObject"] or self.objects["ScaledJob"]:
            # 6 messages a minute for 5 minutes.
            least, most = result.metric("orders_backlog.min"), result.metric("orders_backlog.max")
            require(0 <= least <= most <= 30 + 1e-6, "keda", "the backlog goes from", least, "to", most)

    def _the_dump_is_taken_over(self):
        for obj in self.objects["Pod"]:
            if obj.get("status", {}).get("phase") == "Running":
                name, node = obj["metadata"]["name"], obj["spec"]["nodeName"]
                entry = next(entry for pod, entry in self.books.all.items() if pod.name == name)
                require((entry.node.name, entry.started) == (node, 0), "dump", name, "did not run on", node)
                self.books.seen["pods of a dump"] += 1

    def _the_trace_is_replayed(self, result):
        for stream in self.scenario["arrivals"]:
            if "trace" in stream:
                rows = csv.DictReader(Path(stream["trace"]["file"]).read_text().splitlines())
                given = {row["name"]: (float(row["arrival"]), float(row["runtime"])) for row in rows}
                jobs = result.jobs.filter(owner="Arrivals/log").select("job", "submitted", "work_seconds")
                require(sorted(jobs["job"]) == sorted(given), "trace", "its jobs are", *jobs["job"])
                for name, submitted, seconds in jobs.rows():
                    same = given[name] == (submitted, given[name][1] if seconds is None else seconds)
                    require(same, "trace", name, "came at", submitted, "to work for", seconds)
                self.books.seen["jobs of a trace"] += len(given)
