"""The Pod or Job that a stream of arrivals stamps out, with distributions left as holes."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ksim.api.fields import FieldError, FieldPath, as_field_error, within
from ksim.api.kubernetes.batch import Job
from ksim.api.kubernetes.pod import Pod
from ksim.api.values.distributions import (
    Choice,
    Distribution,
    Floats,
    Uniform,
    is_distribution,
    parse_distribution,
)
from ksim.api.values.quantity import format_amount
from ksim.api.values.units import parse_millicores, parse_number, parse_size

Tree = dict[str, Any]
"""An object as parsed from YAML or JSON, before validation."""

_RESOURCE_SECTIONS = ("requests", "limits", "firstRequests")
_EXTREME_DRAW = 1e-12


class ContainerResource(NamedTuple):
    """One entry in the `resources` of one of a pod's `containers`. An init container is not one."""

    container: int
    section: Literal["requests", "limits", "firstRequests"]
    resource: str


@dataclass(frozen=True)
class Hole:
    """A place in a template that is drawn anew for each arrival."""

    path: FieldPath
    key: str
    """Names the uniform draw. Holes with one key must be given the same draw."""
    distribution: Distribution
    unit: str | None
    """The resource that this is an amount of (`cpu` in millicores), or None for a plain whole number."""
    plain: ContainerResource | None
    options: tuple[str, ...] = ()
    """For a choice among names, the values drawn index these."""

    def values(self, u: Floats) -> NDArray[np.int64]:
        """Return the whole number drawn for each uniform."""
        # What 64 bits cannot hold must stay too large for its field, and not wrap round.
        return np.floor(self.distribution.quantile(u) + 0.5).clip(-(2**62), 2**62).astype(np.int64)

    def written(self, value: int) -> str | int:
        if self.options:
            return self.options[value]
        return value if self.unit is None else format_amount(self.unit, value)


@dataclass(frozen=True)
class ArrivalTemplate:
    """A limit with no request has a request hole too, so the holes name every amount that varies."""

    raw: Tree
    holes: tuple[Hole, ...]

    @property
    def kind(self) -> Literal["Pod", "Job"]:
        return "Job" if self.raw["kind"] == "Job" else "Pod"

    def build(self, values: Sequence[int]) -> Pod | Job:
        """Return the object with one value in each hole, in the order of `holes`."""
        filled = self.raw
        for hole, value in zip(self.holes, values, strict=True):
            filled = _with(filled, hole.path, hole.written(int(value)))
        return self.model_of(filled).model_validate(filled)

    @staticmethod
    def model_of(raw: Tree) -> type[Pod] | type[Job]:
        return Job if raw.get("kind") == "Job" else Pod

    def at(self, u: float) -> Pod | Job:
        """Return the object in which every hole got the draw `u`."""
        return self.build([hole.values(np.array([u]))[0] for hole in self.holes])

    @cached_property
    def typical(self) -> Pod | Job:
        """The object with every hole at its median."""
        return self.at(0.5)

    def samples(self) -> Iterator[Pod | Job]:
        """Yield objects that cover the middle, the extremes and every choice. A refusal is a FieldError."""
        yield self.typical
        draws = [_EXTREME_DRAW, 1 - _EXTREME_DRAW] if self.holes else []
        for hole in self.holes:
            if isinstance(hole.distribution, Choice):
                draws += (hole.distribution.edges - _EXTREME_DRAW).tolist()
        for u in dict.fromkeys(draws):
            try:
                yield self.at(u)
            except ValueError as error:
                found = as_field_error(error)
                advice = "The template's distributions can draw this: bound them with `min` and `max`."
                raise FieldError(found.path, f"{found} {advice}") from None


def _with(tree: Any, path: FieldPath, value: object) -> Any:
    if not path:
        return value
    changed = tree.copy()
    changed[path[0]] = _with(tree[path[0]], path[1:], value)
    return changed


def parse_template(value: object) -> ArrivalTemplate:
    if not isinstance(value, dict) or value.get("kind") not in ("Pod", "Job"):
        raise ValueError("write a Pod or a Job, beginning with `kind: Pod` or `kind: Job`.")
    if value.get("apiVersion", "v1") not in ("v1", "batch/v1"):
        raise FieldError(("apiVersion",), "a template is a Pod of `v1` or a Job of `batch/v1`.")
    raw = copy.deepcopy(value)
    pod_spec: FieldPath = ("spec",) if raw["kind"] == "Pod" else ("spec", "template", "spec")
    _fill_defaults(raw, pod_spec)
    template = ArrivalTemplate(raw, tuple(_find_holes(raw, (), pod_spec)))
    list(template.samples())
    return template


def _fill_defaults(raw: Tree, pod_spec: FieldPath) -> None:
    spec = raw
    for key in pod_spec:
        spec = spec.setdefault(str(key), {})
        if not isinstance(spec, dict):
            return
    # Arrivals are work that ends. Under Kubernetes' own default, Always, none would.
    spec.setdefault("restartPolicy", "Never")
    containers = spec.setdefault("containers", [{"name": "main"}])
    for container in containers if isinstance(containers, list) else ():
        match container:
            case {"resources": {"limits": dict(limits)} as resources}:
                drawn = {name: limit for name, limit in limits.items() if is_distribution(limit)}
                if drawn and isinstance(requests := resources.get("requests", {}), dict):
                    resources["requests"] = drawn | requests


def _find_holes(tree: object, path: FieldPath, pod_spec: FieldPath) -> Iterator[Hole]:
    if isinstance(tree, dict) and is_distribution(tree):
        with within(*path):
            hole = _parse_hole(tree, path, pod_spec)
        yield hole
    elif isinstance(tree, dict | list):
        for key, child in sorted(tree.items()) if isinstance(tree, dict) else enumerate(tree):
            yield from _find_holes(child, (*path, key), pod_spec)


def _parse_hole(given: Tree, path: FieldPath, pod_spec: FieldPath) -> Hole:
    # A request, its limit and its first value move together, as do a Job's parallelism and completions.
    key = ".".join(str(part) for part in path if part not in _RESOURCE_SECTIONS)
    key = key.replace("spec.completions", "spec.parallelism")
    if len(path) > 1 and path[-2] in (*_RESOURCE_SECTIONS, "overhead"):
        resource = str(path[-1])
        distribution = parse_distribution(given, parse_millicores if resource == "cpu" else parse_size)
        return Hole(path, key, distribution, resource, _as_container_resource(path[len(pod_spec) :]))
    options = given.get("choice")
    if isinstance(options, list) and any(isinstance(option, str) for option in options):
        by_index = parse_distribution(given | {"choice": list(range(len(options)))}, parse_number)
        return Hole(path, key, by_index, None, None, tuple(map(str, options)))
    distribution = parse_distribution(given, parse_number)
    if isinstance(distribution, Uniform):
        # Rounding would give the two ends half the chance of the whole numbers between them.
        distribution = replace(distribution, min=distribution.min - 0.5, max=distribution.max + 0.499999)
    return Hole(path, key, distribution, None, None)


def _as_container_resource(path: FieldPath) -> ContainerResource | None:
    match path:
        case (
            "containers",
            int(index),
            "resources",
            "requests" | "limits" | "firstRequests" as section,
            name,
        ):
            return ContainerResource(index, section, str(name))
    return None
