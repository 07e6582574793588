"""Objects as `kubectl get` prints them. Ages are seconds before the dump was made."""

from datetime import UTC, datetime, timedelta

from tests.build import pod

MADE = datetime(2024, 6, 1, tzinfo=UTC)
GROUPS = {"Job": "batch/v1", "CronJob": "batch/v1", "Node": "v1", "ReplicationController": "v1"}


def ago(seconds):
    return (MADE - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def owned_by(kind, name, version=None):
    version = version or GROUPS.get(kind, "apps/v1")
    return [{"apiVersion": version, "kind": kind, "name": name, "controller": True}]


def dumped(obj, owner=(), age=1, **fields):
    """With the default age, the object sets time 0 to the moment of the dump."""
    own = {
        "uid": f"uid-{obj['metadata']['name']}",
        "creationTimestamp": ago(age),
        "ownerReferences": list(owner),
    }
    return {**obj, "metadata": {**obj["metadata"], **own}, **fields}


def running(name, node, owner=(), age=5000, ready=50, restarts=0, phase="Running", **spec):
    """`ready` is for how long it has been Ready, or None."""
    status = {"phase": phase if node else "Pending"}
    if node:
        spec["nodeName"] = node
        status |= {"startTime": ago(age), "containerStatuses": [{"name": "main", "restartCount": restarts}]}
        if ready is not None and phase == "Running":
            status["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": ago(ready)}]
    return dumped(pod(name, **{"restartPolicy": "Always", **spec}), owner, age, status=status)
