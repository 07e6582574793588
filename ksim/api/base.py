"""What all models share: camelCase names, immutability and object metadata."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, ClassVar, TypeVar, cast, dataclass_transform

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass

from ksim.api.errors import suggest

T = TypeVar("T")


def _as_epoch_seconds(value: object) -> object:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return moment


Timestamp = Annotated[float, BeforeValidator(_as_epoch_seconds, json_schema_input_type=str | float)]
"""Seconds since 1970."""


def as_written(value: object) -> str:
    """Write a scalar as YAML does."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_text(value: object) -> object:
    if isinstance(value, int | float):
        return as_written(value)
    return "" if value is None else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool | None)]
"""A string that people leave unquoted, such as the label value `true` or `2`."""

Labels = Mapping[Text, Text]

_CONFIG = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True, allow_inf_nan=False)


class Model(BaseModel):
    """Part of a Kubernetes object. Fields with no bearing on the simulation are ignored."""

    model_config = _CONFIG | ConfigDict(frozen=True)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def slotted_model(cls: type[T]) -> type[T]:
    """Like `Model`, in a tenth of the memory: for the parts of a status, of which a dump has millions."""
    return cast("type[T]", dataclass(cls, frozen=True, slots=True, kw_only=True, config=_CONFIG))


class StrictModel(Model):
    """Settings, in which an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: object) -> object:
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known and key not in cls.model_fields:
                    raise UnknownField(str(key), known)
        return given


class UnknownField(ValueError):
    """Carries the key, so that the error can point at its line."""

    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown field {key!r}. {suggest(key, known)}")
        self.key = key


class OwnerReference(Model):
    api_version: str = ""
    kind: str
    name: Text
    controller: bool = False


class ObjectMeta(Model):
    name: Text = ""
    generate_name: Text = ""
    namespace: Text = "default"
    uid: Text = ""
    labels: Labels = Field(default_factory=dict)
    annotations: Labels = Field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None
    deletion_grace_period_seconds: int | None = None
    applied_replicas: bool = False
    """Set by the loader if the last manifest gave `replicas`, which one without them then removes."""
    template_edited: bool = False
    """Set by the loader on a dump's workload whose template a manifest or `--set` changed."""

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class KubeObject(Model):
    """A whole object. Each subclass is one kind, and is stored and watched under its class."""

    namespaced: ClassVar[bool] = True

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return (self.metadata.namespace or "default") if self.namespaced else ""

    @property
    def label(self) -> str:
        """As in the `owner` column of the results: `Deployment/web`."""
        return f"{self.kind}/{self.name}"
