"""Short ways to write the objects that tests load. Keyword arguments are fields of the spec, as in YAML."""

import ksim


def scenario(**fields):
    return {"apiVersion": "ksim/v1", "kind": "Scenario", **fields}


def pool(name="main", count=1, cpu=4, memory="16Gi", extra=None, **fields):
    return {
        "name": name,
        "count": count,
        "allocatable": {"cpu": cpu, "memory": memory, **(extra or {})},
        **fields,
    }


def node(name, cpu=4, memory="16Gi", extra=None, labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"allocatable": {"cpu": cpu, "memory": memory, "pods": 110, **(extra or {})}},
    }


def container(name="main", cpu=None, memory=None, limits=None, **fields):
    requests = {key: value for key, value in {"cpu": cpu, "memory": memory}.items() if value is not None}
    return {
        "name": name,
        "image": "app:1",
        "resources": {"requests": requests, "limits": limits or {}},
        **fields,
    }


def template(cpu=1, memory=None, limits=None, labels=None, **spec):
    spec = {"containers": [container(cpu=cpu, memory=memory, limits=limits)], **spec}
    return {"metadata": {"labels": labels or {}}, "spec": spec}


def pod(name, cpu=1, memory=None, limits=None, labels=None, metadata=None, status=None, **spec):
    body = template(cpu, memory, limits, labels, **{"restartPolicy": "Never", **spec})
    body["metadata"] |= {"name": name, **(metadata or {})}
    return {"apiVersion": "v1", "kind": "Pod", **body, **({"status": status} if status else {})}


def workload(kind, name, pods=None, **spec):
    """A Deployment, ReplicaSet, StatefulSet or DaemonSet whose pods are labelled app=NAME."""
    pods = pods or template()
    pods = {**pods, "metadata": {**pods["metadata"], "labels": {"app": name, **pods["metadata"]["labels"]}}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pods, **spec}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def deployment(name, replicas=1, pods=None, **spec):
    return workload("Deployment", name, pods, replicas=replicas, **spec)


def job(name, pods=None, **spec):
    spec = {"template": pods or template(restartPolicy="Never"), **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def budget(app, name=None, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def priority_class(name, value, **fields):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
    return {**head, "value": value, **fields}


def applied(at, *objects):
    """An event that applies objects."""
    return {"at": at, "do": "apply", "objects": list(objects)}


def run(*objects, seed=None, plugins=(), **fields):
    """Run the objects under a Scenario with these fields."""
    return ksim.run(ksim.load([*objects, scenario(**fields)]), seed=seed, plugins=plugins)


def by_name(result, column):
    return dict(zip(result.pods["name"], result.pods[column], strict=True))
