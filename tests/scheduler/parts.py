"""What the scheduler's tests share."""

import ksim
from tests import build

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
ONCE = ["ReadWriteOnce"]
CLASSES = [
    *(
        build.priority_class(name, value)
        for name, value in {"low": 1, "fair": 3, "mid": 5, "high": 9}.items()
    ),
    build.priority_class("meek", 9, preemptionPolicy="Never"),
]


def config(*profiles, **fields):
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return {**head, "profiles": list(profiles), **fields}


def named(*names):
    return [{"name": name} for name in names]


def with_args(name, **args):
    return config({"pluginConfig": [{"name": name, "args": args}]})


def ranked(name, rank, cpu=4, **fields):
    return build.pod(name, cpu, priorityClassName=rank, **fields)


def behaving(name, **fields):
    return {"match": {"owner": f"Pod/{name}"}, **fields}


def near(kind, app, key=HOST):
    """A required podAffinity or podAntiAffinity."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def storage_class(name="disk", late=True, provisioner="disk.example.com", default=False, **fields):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(default).lower()}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": annotations},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer" if late else "Immediate",
        **fields,
    }


def claim(name="data", size="5Gi", **spec):
    spec = {
        "accessModes": ONCE,
        "storageClassName": "disk",
        "resources": {"requests": {"storage": size}},
    } | spec
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def user(name="p", of="data", **fields):
    return build.pod(name, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": of}}], **fields)


def explain(target, *objects, at=None, plugins=(), **fields):
    return ksim.explain(ksim.load([*objects, build.scenario(**fields)]), target, at=at, plugins=plugins)


def placed(result, name):
    """Return a pod's node, and when it got it."""
    return build.by_name(result, "node")[name], build.by_name(result, "scheduled")[name]


def failures(result, name):
    return result.events.filter(name=name, reason="FailedScheduling")["message"].to_list()


def attempts(name, *objects, **fields):
    """Return the times at which a pod was tried."""
    times = []

    class Spy(ksim.Plugin):
        def pre_filter(self, pod, nodes):
            if pod.name == name:
                times.append(self.scheduler.now)

    build.run(*objects, plugins=[Spy], **fields)
    return times
