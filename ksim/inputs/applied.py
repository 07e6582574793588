"""The objects of `apply` events, given inline or as `manifests`."""

from ksim.api.base import KubeObject
from ksim.api.fields import FieldPath
from ksim.inputs import trees
from ksim.inputs.documents import Document
from ksim.inputs.notes import Notes
from ksim.inputs.objects import ObjectStore
from ksim.inputs.reading import Reader, is_scenario


def apply_events(scenario: Document) -> list[FieldPath]:
    return [
        path
        for path, event in trees.items(scenario.tree, "events")
        if trees.get(event, "do") == "apply" and {"objects", "manifests"} & event.keys()
    ]


def load_applied(
    scenario: Document, event: FieldPath, reader: Reader, notes: Notes
) -> list[tuple[Document, KubeObject]]:
    """Validate one event's objects, and leave the Scenario with all of them inline, less those skipped."""
    store, path = ObjectStore(notes), (*event, "objects")
    reader.add_manifests(scenario, *event, "manifests")
    inline = reader.unpack(trees.get(scenario.tree, *path), scenario.place_of(path))
    for document in (*reader.documents, *inline):
        if is_scenario(document):
            raise document.error((), "an event applies Kubernetes objects, and cannot change the Scenario.")
        store.add(document)
    loaded = [(entry.document, store.validate(entry)) for entry in store.entries]
    scenario.tree = trees.put(scenario.tree, (*event, "manifests"), None)
    scenario.tree = trees.put(scenario.tree, path, [document.tree for document, _ in loaded])
    places = {(*path, index): document.place for index, (document, _) in enumerate(loaded)}
    scenario.edits = (scenario.edits or {}) | places
    return loaded
