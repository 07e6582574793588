"""The scenarios of the speed benchmark. The pods that count are those of `Arrivals/work`."""

from typing import Any

Object = dict[str, Any]

_SHAPES = {
    "cpu": {"choice": ["250m", "500m", 1, 2, 4]},
    "memory": {"choice": ["512Mi", "1Gi", "2Gi", "4Gi", "8Gi"]},
}
_AN_HOUR = {"exponential": {"mean": "1h"}}


def _pods(requests: Object, **spec: object) -> Object:
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}], **spec}


def _scenario(nodes: int, runtime: Object, template: Object, arrivals: Object, **fields: object) -> Object:
    pool = {
        "name": "general",
        "count": nodes,
        "zones": [*"abc"],
        "allocatable": {"cpu": 32, "memory": "128Gi"},
    }
    return {
        "apiVersion": "ksim/v1",
        "kind": "Scenario",
        "nodePools": [pool],
        "arrivals": [{"name": "work", "template": template, **arrivals}],
        "behaviors": [{"match": {"owner": "Arrivals/work"}, "runtime": runtime}],
        **fields,
    }


def _bare(requests: Object, **spec: object) -> Object:
    return {"kind": "Pod", "spec": _pods(requests, restartPolicy="Never", **spec)}


def plain(nodes: int = 5000, pods: int = 1_000_000) -> list[Object]:
    """Pods of 25 shapes that run for about two days, at a rate that fills 70% of any cluster."""
    runtime = {"lognormal": {"median": "24h", "sigma": 1.2}}
    arrivals = {"rate": f"{1400 * nodes // 5000}/h", "count": pods}
    # A million pods on 5,000 nodes arrive within a month.
    duration = 30 * 86400 * (pods / 1e6) * (5000 / nodes)
    return [_scenario(nodes, runtime, _bare(_SHAPES), arrivals, duration=duration)]


def backlog() -> list[Object]:
    """100,000 pods arrive within two minutes at 200 nodes, which hold about 4,000."""
    return [_scenario(200, _AN_HOUR, _bare(_SHAPES), {"rate": "1000/s", "count": 100_000})]


def distinct() -> list[Object]:
    """100,000 pods on 1,000 nodes, each with requests of its own."""
    requests = {
        "cpu": {"uniform": {"min": "100m", "max": 4}},
        "memory": {"uniform": {"min": "128Mi", "max": "8Gi"}},
    }
    return [_scenario(1000, _AN_HOUR, _bare(requests), {"rate": "3/s", "count": 100_000})]


def spread() -> list[Object]:
    """4,000 Jobs of 50 pods on 5,000 nodes, each spread strictly over zones and loosely over nodes."""
    peers = {
        "labelSelector": {"matchLabels": {"app": "work"}},
        "matchLabelKeys": ["batch.kubernetes.io/job-name"],
    }
    rules = [
        {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": action, **peers}
        for key, action in (
            ("topology.kubernetes.io/zone", "DoNotSchedule"),
            ("kubernetes.io/hostname", "ScheduleAnyway"),
        )
    ]
    spec = _pods({"cpu": 1, "memory": "2Gi"}, restartPolicy="Never", topologySpreadConstraints=rules)
    template = {"metadata": {"labels": {"app": "work"}}, "spec": spec}
    job = {"kind": "Job", "spec": {"parallelism": 50, "completions": 50, "template": template}}
    return [_scenario(5000, _AN_HOUR, job, {"rate": "20/min", "count": 4000})]


def preempt() -> list[Object]:
    """50,000 urgent pods each evict one replica of a Deployment that fills 5,000 nodes."""
    quarter, labels = {"cpu": 8, "memory": "16Gi"}, {"app": "filler"}
    template = {"metadata": {"labels": labels}, "spec": _pods(quarter, terminationGracePeriodSeconds=0)}
    filler = {"replicas": 20_000, "selector": {"matchLabels": labels}, "template": template}
    arrivals = {"rate": "1/s", "from": "10m", "count": 50_000}
    return [
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 1000,
        },
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "filler"}, "spec": filler},
        _scenario(5000, {"exponential": {"mean": "10m"}}, _bare(quarter, priorityClassName="high"), arrivals),
    ]
