"""Asks a live cluster, through the user's kubectl, for all that ksim reads."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from ksim.api.errors import InputError
from ksim.api.kubernetes.config_map import PRIORITY_EXPANDER
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.notes import Notes
from ksim.api.scenario.spec import API_VERSION
from ksim.api.scenario.templates import Tree
from ksim.inputs.loader import load
from ksim.inputs.read import trees
from ksim.inputs.resolved import OBJECTS, resolve

_METRICS = ("metrics.k8s.io", "PodMetrics")
_CALLS_AT_ONCE = 4


class _Resource(NamedTuple):
    """A kind as the cluster serves it."""

    plural: str
    group: str
    version: str
    kind: str
    namespaced: bool


@dataclass(frozen=True)
class Snapshot:
    """What was fetched from a live cluster."""

    objects: list[Tree]
    warnings: tuple[str, ...]
    usage: Mapping[str, str] | None = None
    """The files beside it that hold Prometheus' replies. They take the place of pod metrics."""

    def to_json(self) -> bytes:
        """The warnings go along, so that each run of the file says what it lacks."""
        noted = {"apiVersion": API_VERSION, "kind": "Scenario", "metadata": {"warnings": self.warnings}}
        items = [*self.objects, noted] if self.warnings else self.objects
        if self.usage:
            kept = (item for item in self.objects if item["kind"] != _METRICS[1])
            items = [*kept, noted | {"usage": self.usage}]
        return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode()


class Kubectl:
    """It runs only `api-resources` and `get`."""

    def __init__(self, context: str | None, kubeconfig: str | None, namespace: str | None) -> None:
        program = shutil.which("kubectl")
        if program is None:
            raise InputError("there is no kubectl on the PATH. Install it, or give ksim a dump.")
        flags = {"context": context, "kubeconfig": kubeconfig, "namespace": namespace}
        if empty := [name for name, value in flags.items() if value == ""]:
            # kubectl would fall back on its default, which may be another cluster.
            raise InputError(f"--{empty[0]} is empty. Give it a value, or leave it out.")
        self._command = [program, *(f"--{name}={value}" for name, value in flags.items() if value)]
        self.namespace = namespace

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self._command, *arguments], capture_output=True, encoding="utf-8")

    def resources(self, notes: Notes) -> Iterator[_Resource]:
        """Yield those that ksim reads."""
        done = self._run("api-resources", "--verbs=list", "--no-headers")
        if not done.stdout.strip():
            raise InputError(f"kubectl could not ask the cluster: {_complaint(done)}")
        if done.returncode:
            notes.warn("The snapshot lacks the kinds of an API that did not answer", _complaint(done))
        for line in done.stdout.splitlines():
            plural, *_, api_version, namespaced, kind = line.split()
            group, _, version = api_version.rpartition("/")
            known = KINDS.get((group, kind))
            # An add-on may prefer a newer version than ksim reads, and still serve that one.
            if known and version not in known.versions and group.endswith(".x-k8s.io"):
                version = known.versions[0]
            if known or (group, kind) == _METRICS:
                yield _Resource(plural, group, version, kind, namespaced == "true")

    def get(self, resource: _Resource) -> subprocess.CompletedProcess[str]:
        arguments = [f"{resource.plural}.{resource.version}.{resource.group}", "--output=json"]
        if resource.namespaced and not self.namespace:
            arguments.append("--all-namespaces")
        if resource.kind == "ConfigMap":
            arguments.append(f"--field-selector=metadata.name={PRIORITY_EXPANDER}")
        return self._run("get", *arguments)


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    return done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"


def take_snapshot(kubectl: Kubectl) -> Snapshot:
    notes = Notes()
    resources = list(kubectl.resources(notes))
    objects: list[Tree] = []
    metrics: list[Tree] = []
    forbidden: list[str] = []
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        for resource, done in zip(resources, pool.map(kubectl.get, resources), strict=True):
            name = f"{resource.plural}.{resource.group}".rstrip(".")
            of_metrics = (resource.group, resource.kind) == _METRICS
            if not done.returncode:
                (metrics if of_metrics else objects).extend(json.loads(done.stdout)["items"])
            elif "forbidden" in done.stderr.lower():
                forbidden.append(name)
            elif of_metrics or "have a resource type" in done.stderr:
                notes.warn(f"The snapshot lacks {name}", _complaint(done))
            else:
                raise InputError(f"kubectl could not get {name}: {_complaint(done)}")
    if not objects:
        raise InputError(
            "kubectl got no object. If you may read only some namespaces, name one with --namespace."
        )
    if forbidden:
        notes.warn(f"The snapshot lacks what it was forbidden to list: {', '.join(forbidden)}.")
    if kubectl.namespace:
        notes.warn(f"The snapshot has only the namespace {kubectl.namespace}, so its nodes look too empty.")
    scenario = load({"apiVersion": "v1", "kind": "List", "items": objects})
    kept = json.loads(resolve(scenario)[OBJECTS])["items"]
    return Snapshot([*kept, *map(_use_alone, metrics)], (*notes.warnings, *scenario.warnings))


def _use_alone(metrics: Tree) -> Tree:
    containers = [
        {"name": container["name"], "usage": container["usage"]}
        for _, container in trees.items(metrics, "containers")
    ]
    metadata = {key: metrics["metadata"][key] for key in ("name", "namespace")}
    return {key: metrics[key] for key in ("apiVersion", "kind")} | {
        "metadata": metadata,
        "containers": containers,
    }
