"""The Kubernetes objects of an input, in which a later one replaces an earlier one of the same identity."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ksim.api.base import KubeObject
from ksim.api.pod import Pod
from ksim.api.scheduler_config import KubeSchedulerConfiguration
from ksim.inputs import trees
from ksim.inputs.catalog import model_for
from ksim.inputs.documents import Document
from ksim.inputs.notes import Notes
from ksim.inputs.pods import PodValidator
from ksim.inputs.unmodelled import warn_of_fields

Loaded = Sequence[tuple[Document, KubeObject]]
"""Objects as written, and as validated."""


class Entry(NamedTuple):
    document: Document
    model: type[KubeObject]
    namespace: str
    name: str
    """Or the `generateName`, if it has none."""


class ObjectStore:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._entries: dict[Hashable, Entry] = {}
        self._pods = PodValidator(notes)

    @property
    def entries(self) -> Iterable[Entry]:
        return self._entries.values()

    def add(self, document: Document) -> None:
        model = model_for(document, self._notes)
        if model is None:
            return
        if model is KubeSchedulerConfiguration:
            name = trees.get(document.tree, "metadata", "name") or "default"
            self._entries[model] = Entry(document, model, "", str(name))
            return
        metadata = document.tree.get("metadata")
        if not isinstance(metadata, dict):
            metadata = {}
        namespace = str(metadata.get("namespace") or "default") if model.namespaced else ""
        if (name := metadata.get("name")) not in (None, ""):
            self._entries[model, namespace, str(name)] = Entry(document, model, namespace, str(name))
        elif prefix := metadata.get("generateName"):
            self._entries[document] = Entry(document, model, namespace, str(prefix))
        else:
            raise document.error(("metadata", "name"), "this field is required, or else `generateName`.")

    def validate(self, entry: Entry) -> KubeObject:
        document, model = entry.document, entry.model
        if model is Pod and (pod := self._pods.validate_dumped(document)):
            return pod
        with document.blamed():
            document.tree = trees.without_nulls(document.tree)
            validated = model.model_validate(document.tree)
        warn_of_fields(model, document.tree, document.label, self._notes)
        return validated
