"""The objects of `apply` events, given inline or as `manifests`."""

from ksim.api.fields import FieldPath
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document
from ksim.inputs.read.reading import Reader, is_scenario


def apply_events(scenario: Document) -> list[FieldPath]:
    return [
        path
        for path, event in trees.items(scenario.tree, "events")
        if trees.get(event, "do") == "apply"
        and any(event.get(key) is not None for key in ("objects", "manifests"))
    ]


def read_applied(scenario: Document, event: FieldPath, reader: Reader) -> list[Document]:
    path = (*event, "objects")
    reader.add_manifests(scenario, *event, "manifests")
    documents = [*reader.documents, *reader.unpack(trees.get(scenario.tree, *path), scenario.place_of(path))]
    for document in filter(is_scenario, documents):
        raise document.error((), "an event applies Kubernetes objects, and cannot change the Scenario.")
    return documents


def put_inline(scenario: Document, event: FieldPath, loaded: Loaded) -> None:
    """Leave the Scenario with all of an event's objects in it, less those that were skipped."""
    path = (*event, "objects")
    scenario.tree = trees.put(scenario.tree, (*event, "manifests"), None)
    scenario.tree = trees.put(scenario.tree, path, [document.tree for document, _ in loaded])
    places = {(*path, index): document.place for index, (document, _) in enumerate(loaded)}
    scenario.edits = (scenario.edits or {}) | places
