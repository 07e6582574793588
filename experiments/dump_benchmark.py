"""Times loading and starting a large JSON dump against `json.loads` of the same bytes.

python experiments/dump_benchmark.py [--nodes 5000] [--pods 150000] [--keep DUMP.json]

The dump is made up, in the shape that `kubectl get -o json` prints: three DaemonSets, StatefulSets with
claims, and Deployments with their ReplicaSets. Each pod has its own token volume, addresses and times.
"""

import argparse
import gc
import json
import random
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import ksim

Tree = dict[str, Any]

DAEMONS = ("proxy", "logs", "metrics")
STATEFUL_SHARE = 0.03
CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{key}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for key in ("not-ready", "unreachable")
]
TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]


class Dump:
    def __init__(self, nodes: int, pods: int) -> None:
        self.random = random.Random(1)
        self.nodes = [f"ip-10-{index // 250}-0-{index % 250}.internal" for index in range(nodes)]
        self.pods_left = pods

    def hex(self, digits: int) -> str:
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"

    def moment(self, before: int = 0) -> str:
        return f"{datetime.fromtimestamp(1_750_000_000 - before, UTC):%Y-%m-%dT%H:%M:%SZ}"

    def head(self, kind: str, name: str, namespace: str, owner: Tree | None = None, **metadata: Any) -> Tree:
        metadata |= {"name": name, "uid": self.hex(32), "resourceVersion": str(self.random.getrandbits(30))}
        metadata.setdefault("creationTimestamp", self.moment(10**7))
        if namespace:
            metadata["namespace"] = namespace
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            metadata["ownerReferences"] = [
                reference | {key: owner["metadata"][key] for key in ("name", "uid")}
            ]
        version = "apps/v1" if kind.endswith(("Set", "Deployment")) else "v1"
        return {"apiVersion": version, "kind": kind, "metadata": metadata}

    def node(self, index: int, name: str) -> Tree:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        labels |= {
            "topology.kubernetes.io/zone": "abc"[index % 3],
            "node.kubernetes.io/instance-type": "large",
        }
        room = {"cpu": "31850m", "memory": "126000Mi", "pods": "110", "ephemeral-storage": "95Gi"}
        images = [
            {"names": [f"example/app-{n}:1"], "sizeBytes": 10**8} for n in self.random.sample(range(500), 20)
        ]
        conditions = [{"type": f"{kind}Pressure", "status": "False"} for kind in ("Memory", "Disk", "PID")]
        conditions.append({"type": "Ready", "status": "True"})
        status = {"capacity": room, "allocatable": room, "images": images, "conditions": conditions}
        return self.head("Node", name, "", labels=labels) | {"spec": {}, "status": status}

    def container(self, name: str, app: str) -> Tree:
        cpu, memory = self.random.choice((50, 100, 250, 500)), self.random.choice((128, 256, 512, 1024))
        probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
        return {
            "name": name,
            "image": f"example/{app}-{name}:1",
            "env": [{"name": f"SETTING_{n}", "value": self.hex(12)} for n in range(6)],
            "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
            "resources": {
                "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
                "limits": {"memory": f"{2 * memory}Mi"},
            },
            "livenessProbe": probe,
            "readinessProbe": probe,
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
        }

    def workload(self, kind: str, app: str, **spec: Any) -> Tree:
        names = ("main", "sidecar")[: self.random.choice((1, 1, 2))]
        pod_spec = {"containers": [self.container(name, app) for name in names], "restartPolicy": "Always"}
        pod_spec |= {
            "dnsPolicy": "ClusterFirst",
            "schedulerName": "default-scheduler",
            "serviceAccountName": app,
        }
        labels = {"app": app, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.2.3"}
        metadata = {"labels": labels, "annotations": {"prometheus.io/scrape": "true"}}
        spec |= {
            "selector": {"matchLabels": {"app": app}},
            "template": {"metadata": metadata, "spec": pod_spec},
        }
        return self.head(kind, app, f"team-{self.random.randrange(100)}") | {"spec": spec}

    def pod(self, owner: Tree, name: str, node: str, labels: Tree, **extra: Any) -> Tree:
        self.pods_left -= 1
        template, token = owner["spec"]["template"], f"kube-api-access-{self.hex(5)}"
        mounts = [
            {"name": token, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
        ]
        containers = [container | {"volumeMounts": mounts} for container in template["spec"]["containers"]]
        volumes = [*extra.pop("volumes", ()), {"name": token, "projected": {"sources": TOKEN_SOURCES}}]
        spec = template["spec"] | {
            "containers": containers,
            "volumes": volumes,
            "nodeName": node,
            "priority": 0,
        }
        spec |= {"tolerations": TOLERATIONS, "terminationGracePeriodSeconds": 30, **extra}
        age = self.random.randrange(100, 10**6)
        metadata = template["metadata"] | {"labels": template["metadata"]["labels"] | labels}
        metadata |= {"generateName": f"{owner['metadata']['name']}-", "creationTimestamp": self.moment(age)}
        head = self.head("Pod", name, owner["metadata"]["namespace"], owner, **metadata)
        return head | {"spec": spec, "status": self.status(containers, age)}

    def status(self, containers: list[Tree], age: int) -> Tree:
        address = ".".join(str(self.random.randrange(256)) for _ in range(4))
        conditions = [
            {
                "type": kind,
                "status": "True",
                "lastProbeTime": None,
                "lastTransitionTime": self.moment(age - n),
            }
            for n, kind in enumerate(CONDITIONS)
        ]
        statuses = [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"sha256:{self.hex(64)}",
                "ready": True,
            }
            | {
                "containerID": f"containerd://{self.hex(64)}",
                "restartCount": 0,
                "started": True,
                "lastState": {},
            }
            | {"state": {"running": {"startedAt": self.moment(age - 2)}}}
            for container in containers
        ]
        status: Tree = {"phase": "Running", "qosClass": "Burstable", "startTime": self.moment(age)}
        status |= {
            "hostIP": address,
            "hostIPs": [{"ip": address}],
            "podIP": address,
            "podIPs": [{"ip": address}],
        }
        return status | {"conditions": conditions, "containerStatuses": statuses}

    def next_node(self) -> str:
        return self.nodes[self.pods_left % len(self.nodes)]

    def daemon_set(self, app: str) -> Iterator[Tree]:
        yield (owner := self.workload("DaemonSet", app))
        for node in self.nodes:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            labels = {"controller-revision-hash": "6cd7658f78"}
            yield self.pod(owner, f"{app}-{self.hex(8)}", node, labels, affinity={"nodeAffinity": required})

    def stateful_set(self, app: str, replicas: int) -> Iterator[Tree]:
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
        templates = [{"metadata": {"name": "data"}, "spec": claim}]
        yield (owner := self.workload("StatefulSet", app, replicas=replicas, volumeClaimTemplates=templates))
        namespace = owner["metadata"]["namespace"]
        for name in (f"{app}-{ordinal}" for ordinal in range(replicas)):
            bound = {"status": {"phase": "Bound"}}
            reference = {"namespace": namespace, "name": f"data-{name}"}
            volume = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "10Gi"},
                "claimRef": reference,
            }
            yield self.head("PersistentVolume", f"pv-{name}", "") | bound | {"spec": volume}
            spec = claim | {"volumeName": f"pv-{name}"}
            yield self.head("PersistentVolumeClaim", f"data-{name}", namespace) | bound | {"spec": spec}
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
            labels = {"statefulset.kubernetes.io/pod-name": name}
            yield self.pod(owner, name, self.next_node(), labels, volumes=volumes, hostname=name)

    def deployment(self, app: str, replicas: int) -> Iterator[Tree]:
        yield (deployment := self.workload("Deployment", app, replicas=replicas))
        spec, labels = json.loads(json.dumps(deployment["spec"])), {"pod-template-hash": self.hex(10)}
        spec["selector"]["matchLabels"] |= labels
        spec["template"]["metadata"]["labels"] |= labels
        name, namespace = f"{app}-{labels['pod-template-hash']}", deployment["metadata"]["namespace"]
        head = self.head(
            "ReplicaSet", name, namespace, deployment, labels=spec["template"]["metadata"]["labels"]
        )
        yield (owner := head | {"spec": spec})
        for _ in range(replicas):
            yield self.pod(owner, f"{name}-{self.hex(8)}", self.next_node(), {})

    def objects(self) -> Iterator[Tree]:
        stateful_sets = int(self.pods_left * STATEFUL_SHARE / 5)
        yield from (self.node(index, name) for index, name in enumerate(self.nodes))
        for app in DAEMONS:
            yield from self.daemon_set(app)
        for index in range(stateful_sets):
            yield from self.stateful_set(f"store-{index}", 5)
        while self.pods_left > 0:
            replicas = min(self.random.choice((2, 3, 5, 10, 30, 100, 200)), self.pods_left)
            yield from self.deployment(f"app-{self.pods_left}", replicas)

    def write(self, path: Path) -> None:
        with path.open("w") as file:
            file.write('{"apiVersion": "v1", "kind": "List", "items": [')
            for index, tree in enumerate(self.objects()):
                file.write(("," if index else "") + "\n" + json.dumps(tree))
            file.write("]}\n")


def timed(step: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    value = step()
    return time.process_time() - start, value


def measure(path: Path) -> None:
    load, simulation = ksim.load, ksim.Simulation  # Imports are no part of either side.
    loading, scenario = timed(lambda: load(path))
    starting = timed(lambda: simulation(scenario).run(until=0))[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # The baseline takes more.
    data = path.read_bytes()
    gc.disable()
    baseline = timed(lambda: json.loads(data))[0]
    print(f"dump: {len(data) / 1e6:.0f} MB, {len(scenario.objects):,} objects")
    print(f"json.loads: {baseline:.2f} CPU-s, with the garbage collector off")
    for name, seconds in (("load", loading), ("start", starting), ("load and start", loading + starting)):
        print(f"{name}: {seconds:.2f} CPU-s, {seconds / baseline:.2f} times json.loads")
    print(f"peak memory: {peak:.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--keep", type=Path, help="write the dump here, or use the one that is here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.keep or Path(folder, "dump.json")
        if not path.exists():
            Dump(arguments.nodes, arguments.pods).write(path)
        measure(path)


if __name__ == "__main__":
    main()
