"""What the autoscaler's tests share. Unless a test says otherwise, a node has 4 cores and takes 90 s."""

from tests.build import deployment, pool, template


def scaled_pool(name="main", count=0, least=0, most=10, provision="90s", **fields):
    return pool(name, count, autoscale={"min": least, "max": most, "provisionTime": provision}, **fields)


def app(name="web", replicas=1, cpu=1, memory=None, annotations=None, **spec):
    pods = template(cpu, memory, **spec)
    pods["metadata"]["annotations"] = annotations or {}
    return deployment(name, replicas, pods)


def hpa(target="web", least=1, most=20, utilization=50, metrics=None, kind="Deployment", **spec):
    cpu = resource_metric("cpu", averageUtilization=utilization)
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": target},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": target},
            "minReplicas": least,
            "maxReplicas": most,
            "metrics": metrics or [cpu],
            **spec,
        },
    }


def resource_metric(name, **target):
    kind = "Utilization" if "averageUtilization" in target else "AverageValue"
    return {"type": "Resource", "resource": {"name": name, "target": {"type": kind, **target}}}


def named_metric(kind, **target):
    target["type"] = "Value" if "value" in target else "AverageValue"
    return {"type": kind, kind.lower(): {"metric": {"name": "queue"}, "target": target}}


def bought(result):
    """Return the pool and arrival of each node that was not there at the start."""
    return result.nodes.filter(result.nodes["added"] > 0).sort("added", "pool").select("pool", "added").rows()


def removals(result):
    return sorted(result.nodes["removed"].drop_nulls())


def events(result, reason):
    return result.events.filter(reason=reason).sort("time").select("time", "message").rows()


def said(result, reason):
    return [message for _, message in events(result, reason)]
