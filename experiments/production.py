"""A cluster as people run it, for benchmarks. All its rates are for each node, so any size behaves alike.

Each node has six daemons and about 15 other pods. Services have a mesh sidecar, limits, probes, spread and a
budget, and are rolled out daily. A third follow a daily load under an HPA. Jobs and CronJobs share a pool of
their own. Both pools are autoscaled, a node fails now and then, and some nodes are upgraded.
"""

import math
import random
from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]

_ZONE, _HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
_REPLICAS = (2, 2, 3, 3, 4, 6, 8, 12, 20, 30, 60, 150)
_SERVICE_SHARE = 0.8
_DAY = 86_400


def production(nodes: int = 1000, hours: float = 24) -> list[Object]:
    draws = random.Random(0)
    service_nodes = max(round(_SERVICE_SHARE * nodes), 3)
    count = max(round(service_nodes * 15 * len(_REPLICAS) / sum(_REPLICAS)), 3)
    objects = [_workload("DaemonSet", f"daemon-{n}", _daemon()) for n in range(6)]
    behaviors: list[Object] = [
        {"startup": _around(20), "shutdown": _around(5), "cpu": "45%"},
        {"match": {"container": "proxy"}, "startup": 2},
        {"match": {"namespace": "jobs"}, "runtime": _around(900, sigma=1), "cpu": "95%"},
        {"match": {"namespace": "jobs"}, "exitCode": {"choice": [0, 1], "weights": [49, 1]}},
    ]
    events: list[Object] = [
        {
            "every": {"exponential": {"mean": 100 * _DAY / nodes}},
            "do": "fail",
            "nodes": {"count": 1},
            "for": 900,
        },
        {"at": 1200, "do": "drain", "nodes": {"pool": "services", "count": "10%"}, "then": "replace"}
        | {"parallel": max(nodes // 100, 1), "timeout": "20m"},
    ]
    for number in range(count):
        name, replicas = f"service-{number}", _REPLICAS[number % len(_REPLICAS)]
        scaled = draws.random() < 1 / 3
        objects += _service(name, replicas, scaled=scaled)
        behaviors += _use(name, replicas, draws, scaled=scaled)
        if (at := draws.randrange(600, _DAY)) < hours * 3600:
            events.append({"at": at, "do": "restart", "target": f"Deployment/{name}"})
    objects += [_cron_job(number) for number in range(max(nodes // 20, 1))]
    width = {"choice": [1, 2, 8], "weights": [5, 3, 2]}
    job = {"parallelism": width, "completions": width, "template": _job_pod({"choice": [1, 4, 8]})}
    scenario = {
        "apiVersion": "ksim/v1",
        "kind": "Scenario",
        "duration": hours * 3600,
        "nodePools": [_pool("services", service_nodes), _pool("jobs", max(nodes - service_nodes, 3))],
        "arrivals": [
            {"name": "jobs", "rate": f"{nodes / 4}/h"}
            | {"template": {"kind": "Job", "metadata": {"namespace": "jobs"}, "spec": job}}
        ],
        "behaviors": behaviors,
        "events": events,
    }
    return [*objects, scenario]


def _around(median: float, sigma: float = 0.3) -> Object:
    return {"lognormal": {"median": median, "sigma": sigma, "max": 20 * median}}


def _pool(name: str, count: int) -> Object:
    shape = {"allocatable": {"cpu": 16, "memory": "64Gi"}, "labels": {"pool": name}, "hourlyCost": 0.8}
    return {
        "name": name,
        "count": count,
        "zones": [*"abc"],
        "autoscale": {"min": 3, "max": 2 * count},
    } | shape


def _container(name: str, millicores: int, **fields: object) -> Object:
    requests = {"cpu": f"{millicores}m", "memory": f"{3 * millicores}Mi"}
    limits = {"cpu": f"{2 * millicores}m", "memory": f"{4 * millicores}Mi"}
    return {
        "name": name,
        "image": f"{name}:1",
        "resources": {"requests": requests, "limits": limits},
        **fields,
    }


def _object(version: str, kind: str, name: str, spec: Object, namespace: str = "default") -> Object:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def _workload(kind: str, name: str, pod: Object, **spec: object) -> Object:
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    return _object(
        "apps/v1", kind, name, {"selector": {"matchLabels": {"app": name}}, "template": template, **spec}
    )


def _daemon() -> Object:
    pod = {"containers": [_container("agent", 60)], "tolerations": [{"operator": "Exists"}]}
    return pod | {"priorityClassName": "system-node-critical"}


def _service(name: str, replicas: int, *, scaled: bool) -> Iterator[Object]:
    own, probe = {"matchLabels": {"app": name}}, {"httpGet": {"port": 80}}
    rule = "DoNotSchedule" if replicas % 3 == 0 else "ScheduleAnyway"
    apart = [{"weight": 100, "podAffinityTerm": {"topologyKey": _HOST, "labelSelector": own}}]
    probes = {
        "startupProbe": probe | {"failureThreshold": 60},
        "readinessProbe": probe,
        "livenessProbe": probe,
    }
    pod = {
        "nodeSelector": {"pool": "services"},
        "initContainers": [_container("proxy", 100, restartPolicy="Always")],
        "containers": [_container("main", 650, **probes)],
        "topologySpreadConstraints": [
            {"topologyKey": _ZONE, "maxSkew": 1, "whenUnsatisfiable": rule, "labelSelector": own}
        ],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}},
    }
    yield _workload("Deployment", name, pod, replicas=replicas)
    yield _object("policy/v1", "PodDisruptionBudget", name, {"maxUnavailable": "25%", "selector": own})
    if scaled:
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        bounds = {"minReplicas": 2, "maxReplicas": 3 * replicas, "targetCPUUtilizationPercentage": 60}
        yield _object("autoscaling/v1", "HorizontalPodAutoscaler", name, {"scaleTargetRef": target} | bounds)


def _use(name: str, replicas: int, draws: random.Random, *, scaled: bool) -> Iterator[Object]:
    owner, minutes = {"owner": f"Deployment/{name}"}, draws.randrange(40, 200)
    sawtooth = {"ramp": {"0m": "55%", f"{minutes - 2}m": "95%"}, "repeat": f"{minutes}m"}
    yield {"match": owner | {"container": "main"}, "memory": sawtooth}
    if scaled:
        waves = (1 + 0.5 * math.sin(math.tau * step / 48) + draws.gauss(0, 0.04) for step in range(48))
        points = {f"{30 * step}m": f"{450 * replicas * wave:.0f}m" for step, wave in enumerate(waves)}
        yield {"match": owner, "load": {"ramp": points, "repeat": "24h"}}


def _job_pod(cpu: object) -> Object:
    work = {"name": "work", "image": "work:1", "resources": {"requests": {"cpu": cpu, "memory": "4Gi"}}}
    return {"spec": {"restartPolicy": "Never", "nodeSelector": {"pool": "jobs"}, "containers": [work]}}


def _cron_job(number: int) -> Object:
    spec = {"schedule": f"{number % 30}/30 * * * *", "jobTemplate": {"spec": {"template": _job_pod(1)}}}
    return _object("batch/v1", "CronJob", f"cron-{number}", spec, "jobs")
