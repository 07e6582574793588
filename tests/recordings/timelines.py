"""Plays a ksim input on the real scheduler and controllers, in real time.

It may have Nodes, Pods, workloads and PriorityClasses, and a Scenario with a `duration`, `apply` events, and
`behaviors` that give an owner its `startup`, `runtime` and `shutdown`. Times are numbers of seconds. Each pod
needs a label `app` with its owner's name. In place of kubelets, this module writes the pods' status.
"""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from urllib.error import HTTPError

import yaml

from tests.recordings.local_cluster import eventually, path_of

MOMENTS = ("created", "scheduled", "ready", "terminating", "ended")


def record(cluster, path):
    """Return each pod's `app`, and when it reached each of the MOMENTS that it did."""
    *objects, scenario = yaml.safe_load_all(path.read_text())
    behaviors = {entry["match"]["owner"].partition("/")[2]: entry for entry in scenario["behaviors"]}
    events = [{"at": 0, "objects": objects}, *sorted(scenario["events"], key=lambda event: event["at"])]
    controllers = cluster.running(
        "kube-controller-manager",
        kubeconfig=cluster.kubeconfig,
        controllers="deployment,replicaset,statefulset,job",
        leader_elect=False,
        secure_port=0,
    )
    with cluster.scheduler(v=3) as scheduler_log, controllers as controllers_log:
        eventually(lambda: "Handlers synced" in scheduler_log.read_text())
        eventually(lambda: controllers_log.read_text().count("Caches are synced") >= 4)
        lives, start = {}, time.monotonic()
        while (now := round(time.monotonic() - start, 1)) < scenario["duration"]:
            while events and events[0]["at"] <= now:
                for obj in events.pop(0)["objects"]:
                    cluster.apply(obj)
            present = {pod["metadata"]["uid"]: pod for pod in cluster.pods()}
            for uid, pod in present.items():
                life = lives.setdefault(uid, {"app": pod["metadata"]["labels"]["app"], "created": now})
                with suppress(HTTPError):  # It has just gone.
                    _tend(cluster, pod, life, behaviors.get(life["app"], {}), now)
            for uid in lives.keys() - present.keys():
                lives[uid].setdefault("ended", now)
            time.sleep(0.05)
    return list(lives.values())


def _tend(cluster, pod, life, behavior, now):
    if "nodeName" not in pod["spec"] or "ended" in life:
        return
    age = now - life.setdefault("scheduled", now)
    if "deletionTimestamp" in pod["metadata"]:
        if now - life.setdefault("terminating", now) >= behavior.get("shutdown", 0):
            cluster.remove(pod)
    elif age >= behavior.get("runtime", math.inf):
        _report(cluster, pod, "Succeeded", "False")
        life["ended"] = now
    elif age >= behavior.get("startup", 0) and "ready" not in life:
        _report(cluster, pod, "Running", "True")
        life["ready"] = now
    elif pod["status"]["phase"] == "Pending":
        _report(cluster, pod, "Running", "False")


def _report(cluster, pod, phase, ready):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    others = [condition for condition in pod["status"].get("conditions", ()) if condition["type"] != "Ready"]
    conditions = [*others, {"type": "Ready", "status": ready, "lastTransitionTime": now}]
    status = {"phase": phase, "startTime": pod["status"].get("startTime", now), "conditions": conditions}
    cluster.request("PATCH", f"{path_of(pod)}/status", {"status": status})
