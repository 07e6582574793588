"""What happens to the cluster, and when."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ksim.api.base import KubeObject, Labels, StrictModel, Text
from ksim.api.fields import FieldError, Parsed, quote
from ksim.api.kubernetes.node import Taint
from ksim.api.values.distributions import RandomDuration, RandomPeriod
from ksim.api.values.quantity import ResourceList
from ksim.api.values.units import Duration, Portion, PortionField, Reference

Verb = Literal[
    "fail", "partition", "recover", "cordon", "uncordon", "drain", "add", "remove", "stockout",
    "taint", "untaint", "label", "apply", "delete", "scale", "restart", "shutdown", "unresponsive", "resize",
    "promote",
]  # fmt: skip

# For each verb: the fields that it needs, and the others that it takes.
_FIELDS: dict[Verb, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "fail": (("nodes",), ("for_",)),
    "partition": (("nodes",), ("for_",)),
    "recover": (("nodes",), ()),
    "cordon": (("nodes",), ("for_",)),
    "uncordon": (("nodes",), ("for_",)),
    "drain": (("nodes",), ("for_", "parallel", "then", "surge", "timeout", "force")),
    "add": (("nodes",), ("for_",)),
    "remove": (("nodes",), ("for_", "notice")),
    "stockout": ((), ("nodes", "for_")),
    "taint": (("nodes", "taint"), ("for_",)),
    "untaint": (("nodes", "taint"), ("for_",)),
    "label": (("nodes", "labels"), ("for_",)),
    "apply": ((), ("objects", "manifests", "for_")),
    "delete": (("target",), ("for_",)),
    "scale": (("target", "replicas"), ("for_",)),
    "restart": (("target",), ()),
    "promote": (("target",), ("full",)),
    "shutdown": (("nodes",), ("for_",)),
    "unresponsive": (("target",), ("for_",)),
    "resize": (("target", "resources"), ("container",)),
}
_TRIGGERS = ("at", "every", "after")


class NodeChoice(StrictModel):
    """Nodes by name, or those that meet every condition given; then `count` of them."""

    names: tuple[Text, ...] = ()
    pool: Text | None = None
    zone: Text | None = None
    labels: Labels = Field(default_factory=dict)
    count: PortionField | None = None

    @property
    def whole_zone(self) -> bool:
        narrowed = self.names or self.pool or self.labels or self.count not in (None, Portion(1, share=True))
        return self.zone is not None and not narrowed


def _parse_nodes(value: object) -> NodeChoice:
    if value == []:
        raise ValueError("the list names no node. Write {} to mean every node.")
    if not isinstance(value, dict):
        value = {"names": value if isinstance(value, list) else [value]}
    return NodeChoice.model_validate(value)


def _parse_taint(value: object) -> Taint:
    if not isinstance(value, str) or ":" not in value:
        raise ValueError(f"{quote(value)} is not a taint. Write key=value:Effect or key:Effect.")
    pair, _, effect = value.rpartition(":")
    key, _, text = pair.partition("=")
    return Taint.model_validate({"key": key, "value": text, "effect": effect})


def _loaded(value: object) -> KubeObject:
    if not isinstance(value, KubeObject):
        raise ValueError("write a whole object, with `apiVersion` and `kind`.")
    return value


class Resources(StrictModel):
    """The amounts that a `resize` changes."""

    requests: ResourceList = Field(default_factory=dict)
    limits: ResourceList = Field(default_factory=dict)


class Event(StrictModel):
    """The loader validates `objects`, and moves the objects of `manifests` there."""

    name: Text = ""
    at: Duration | None = None
    every: RandomPeriod | None = None
    after: Text | None = None
    for_: RandomDuration | None = Field(default=None, alias="for")
    do: Verb

    nodes: Annotated[NodeChoice, Parsed(_parse_nodes, {"type": ["string", "array", "object"]})] | None = None
    parallel: PositiveInt = 1
    then: Literal["uncordon", "remove", "replace"] | None = None
    surge: NonNegativeInt = 0
    timeout: Duration | None = None
    force: bool = False
    notice: Duration | None = None
    taint: Annotated[Taint, Parsed(_parse_taint, {"type": "string"})] | None = None
    labels: Labels = Field(default_factory=dict)
    objects: tuple[Annotated[KubeObject, Parsed(_loaded, {"type": "object"})], ...] = ()
    manifests: tuple[str, ...] = ()
    target: Reference | None = None
    replicas: NonNegativeInt | None = None
    container: Text | None = None
    resources: Resources | None = None
    full: bool = False

    @property
    def choice(self) -> NodeChoice:
        return self.nodes or NodeChoice()

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        given = {field for field in self.model_fields_set if getattr(self, field) is not None}
        if len(given.intersection(_TRIGGERS)) != 1:
            raise ValueError("say when, with exactly one of `at`, `every` and `after`.")
        needed, optional = _FIELDS[self.do]
        if missing := [field for field in needed if field not in given]:
            raise FieldError((missing[0],), f"`do: {self.do}` needs `{missing[0]}`.")
        if spare := sorted(given - {"name", "do", *_TRIGGERS, *needed, *optional}):
            takes = ", ".join(field.rstrip("_") for field in needed + optional)
            raise FieldError(
                (spare[0].rstrip("_"),), f"`do: {self.do}` does not take this. It takes: {takes}."
            )
        if self.do == "apply" and not given & {"objects", "manifests"}:
            raise ValueError("`do: apply` needs `objects` or `manifests`.")
        if self.surge and self.then != "replace":
            raise FieldError(("surge",), "`surge` adds replacements first, so it needs `then: replace`.")
        if self.do == "drain" and self.for_ is not None and self.then is not None:
            raise FieldError(("for",), "`for` uncordons the drained nodes later. Remove it or `then`.")
        return self

    @model_validator(mode="after")
    def _check_supply(self) -> Self:
        choice = self.choice
        if self.do == "add" and (choice.pool is None or choice.names or choice.labels):
            message = (
                "give the pool that they join, and at most a zone and a count: {pool: general, count: 2}."
            )
            raise FieldError(("nodes",), message)
        if self.do == "stockout" and (choice.names or choice.count):
            message = "a stockout goes by pool, zone or labels, as in {pool: general, zone: a}."
            raise FieldError(("nodes",), message)
        return self
