"""One attempt of the real scheduler. Each case gets a new process, which finds the cluster complete."""

import json

from tests.recordings.cases import LASTING
from tests.recordings.local_cluster import eventually

_PLACED, _FAILED = "Successfully bound pod to node", "Unable to schedule pod; no fit; waiting"
_PREEMPTED = "Async Preemption finished completely"


def record(cluster, seed, objects):
    """Return the case with what was decided for its last object, in the shape of `Explanation.to_dict`."""
    configuration = next((obj for obj in objects if obj["kind"] == "KubeSchedulerConfiguration"), None)
    stored = [obj for obj in objects if obj is not configuration]
    for obj in stored:
        cluster.apply(obj)
    with cluster.scheduler(configuration, v=10, logging_format="json") as log:
        eventually(lambda: _said(log, _PLACED) or _said(log, _FAILED))
        decision = _failure(cluster, log) if _said(log, _FAILED) else _placement(log)
    for obj in stored:
        if obj not in LASTING:
            cluster.remove(obj)
    return {"seed": seed, "objects": objects, "decision": decision}


def _said(log, message):
    lines = log.read_text().split("\n")[:-1]
    return [entry for line in lines if message in line and (entry := json.loads(line))["msg"] == message]


def _placement(log):
    scores = {_said(log, _PLACED)[0]["node"]: {}}
    for entry in _said(log, "Plugin scored node for pod"):
        scores.setdefault(entry["node"], {}).update(
            {entry["plugin"]: entry["score"]} if entry["score"] else {}
        )
    return {"scores": scores, "message": None, "preemption": None}


def _failure(cluster, log):
    message, preemption = _said(log, _FAILED)[0]["err"], None
    if "preemption:" not in message:
        eventually(lambda: _said(log, _PREEMPTED))
        victims = [pod for pod in cluster.pods() if "deletionTimestamp" in pod["metadata"]]
        names = sorted("{namespace}/{name}".format(**victim["metadata"]) for victim in victims)
        preemption = {"node": victims[0]["spec"]["nodeName"], "victims": names}
    return {"scores": {}, "message": message, "preemption": preemption}
