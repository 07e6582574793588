"""Advice as files: an overlay for ksim, and patches for `kubectl` and Kustomize."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ksim.api.base import KubeObject
from ksim.api.kubernetes.pod import Pod
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import format_amount
from ksim.cluster.size import Container, Role
from ksim.inputs.assembly import Assembly
from ksim.inputs.read import trees
from ksim.inputs.recipe import recipe_of
from ksim.studies.rightsizing.workloads import RESOURCES, Settings, Workload

SECTIONS = ("requests", "limits")

Plan = Mapping[Workload, Settings]


def resources_of(container: Container) -> dict[str, dict[str, str]]:
    return {
        section: {name: format_amount(name, amounts[name]) for name in RESOURCES if name in amounts}
        for section in SECTIONS
        for amounts in [getattr(container, section)]
    }


def changed_containers(workload: Workload, settings: Settings) -> Iterator[tuple[Container, Container]]:
    pairs = zip(workload.size.containers, settings.containers, strict=True)
    return ((old, new) for old, new in pairs if old != new)


def _edit(old: Container, new: Container) -> dict[str, Mapping[str, str | None]]:
    """Give every amount, since one that is left out defaults to another. None removes."""
    before, after = resources_of(old), resources_of(new)
    edits = {section: dict.fromkeys(before[section]) | after[section] for section in SECTIONS}
    return {section: amounts for section, amounts in edits.items() if amounts}


class Manifests:
    """Writes plans in the terms of the input: its API versions, and its namespaces if it names them."""

    def __init__(self, scenario: Scenario, new_pools: Sequence[Tree]) -> None:
        recipe = recipe_of(scenario)
        self._trees = {
            (obj.kind, obj.namespace, obj.name): document.tree
            for document, obj in Assembly(recipe.layers, recipe.disk.copy()).loaded
            if not isinstance(obj, Pod)
        }
        self._new_pools = new_pools
        self._has_bound_pods = any(pod.node_name for pod in scenario.of(Pod))

    def overlay(self, plan: Plan, counts: Mapping[str, int]) -> list[Tree]:
        """Return the documents of `changes.yaml`. `counts` are those of the pools that shrink."""
        patches = [
            {
                "match": {"owner": workload.key[1], "namespace": workload.key[0], "container": new.name},
                "set": {
                    f"{_list_of(new)}.*.resources.{section}.{name}": amount
                    for section, amounts in _edit(old, new).items()
                    for name, amount in amounts.items()
                },
            }
            for workload, settings in plan.items()
            for old, new in changed_containers(workload, settings)
        ]
        pools = {pool["name"]: dict(pool) for pool in self._new_pools}
        for name, count in counts.items():
            pools.setdefault(name, {"name": name})["count"] = count
        # A rollout places every pod anew.
        start = "unbound" if self._has_bound_pods and (patches or counts) else None
        fields = {"start": start, "nodePools": list(pools.values()), "patches": patches}
        scenario = EMPTY_SCENARIO | {key: value for key, value in fields.items() if value}
        return [
            scenario,
            *filter(None, (self._hpa(workload, settings) for workload, settings in plan.items())),
        ]

    def patches(self, rank: int, workload: Workload, settings: Settings) -> dict[str, Tree]:
        """Return strategic merge patches, by the names of their files."""
        patch = self._head(workload.obj)
        (template,) = trees.pod_templates(self._tree(workload.obj))
        edits = {
            new.name: {"resources": _edit(old, new)} for old, new in changed_containers(workload, settings)
        }
        for field in trees.CONTAINER_LISTS:
            # Kustomize moves those that a patch names to the front, so it names them all.
            names = [container.name for container in settings.containers if _list_of(container) == field]
            if edits.keys() & names:
                listed = [{"name": name, **edits.get(name, {})} for name in names]
                patch = trees.put(patch, (*template, "spec", field), listed)
        found = {"": patch} if "spec" in patch else {}
        if hpa := self._hpa(workload, settings):
            kept = {
                key: hpa["spec"][key]
                for key in ("metrics", "targetCPUUtilizationPercentage")
                if key in hpa["spec"]
            }
            found["-hpa"] = hpa | {"spec": kept}
        stem = re.sub(r"[^a-z0-9.]+", "-", "-".join(workload.key).lower())[:100]
        return {f"{rank:03}-{stem}{suffix}.yaml": tree for suffix, tree in found.items()}

    def _tree(self, obj: KubeObject) -> Tree:
        return self._trees[obj.kind, obj.namespace, obj.name]

    def _head(self, obj: KubeObject) -> Tree:
        tree = self._tree(obj)
        metadata = {key: tree["metadata"][key] for key in ("name", "namespace") if key in tree["metadata"]}
        return {"apiVersion": tree["apiVersion"], "kind": obj.kind, "metadata": metadata}

    def _hpa(self, workload: Workload, settings: Settings) -> Tree | None:
        """Return it whole, since a later manifest replaces an earlier one, and a patch all `metrics`."""
        if workload.hpa is None or settings.targets == workload.today.targets:
            return None
        hpa = self._head(workload.hpa)
        spec = self._tree(workload.hpa)["spec"]
        for place, share in settings.targets.items():
            if hpa["apiVersion"] == "autoscaling/v1":
                spec = spec | {"targetCPUUtilizationPercentage": share}
                continue
            spec = spec | {
                "metrics": spec.get("metrics") or [{"type": "Resource", "resource": {"name": "cpu"}}]
            }
            source = "containerResource" if workload.metrics[place].container else "resource"
            target = {"type": "Utilization", "averageUtilization": share}
            spec = trees.put(spec, ("metrics", place, source, "target"), target)
        return hpa | {"spec": spec}


def _list_of(container: Container) -> str:
    return "containers" if container.role is Role.APP else "initContainers"
