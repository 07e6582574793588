"""Inputs to documents: folders, lists, and the `manifests` that Scenarios name."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ksim.api.errors import InputError
from ksim.api.fields import FieldPath, quote
from ksim.inputs import limits, trees
from ksim.inputs.documents import Document, Place
from ksim.inputs.notes import Notes
from ksim.inputs.sources import Disk, Source, absolute
from ksim.inputs.syntax import Clash

_NOT_AN_OBJECT = "this is not a Kubernetes object or a Scenario: it needs `apiVersion` and `kind`."


def is_scenario(document: Document) -> bool:
    tree = document.tree
    return tree["kind"] == "Scenario" and str(tree.get("apiVersion", "ksim")).startswith(("ksim", "v1"))


class Reader:
    """Gathers documents in order. A file that is reached twice counts once."""

    def __init__(self, disk: Disk, notes: Notes) -> None:
        self._disk = disk
        self._notes = notes
        self._by_source: dict[Source, list[Document]] = {}
        self._depth = 0
        self.found_in_folders: list[Source] = []

    @property
    def documents(self) -> list[Document]:
        return [document for documents in self._by_source.values() for document in documents]

    @property
    def sources(self) -> list[Source]:
        return list(self._by_source)

    def add(self, given: Source | Path) -> None:
        """Add an input. If it was read already, it moves to the end, so that it goes over the others."""
        try:
            for source, strays in self._sources(given):
                self._by_source[source] = self._by_source.pop(source, []) or self._read(source, strays)
        except ValueError as error:
            raise InputError(str(error)) from None

    def add_manifests(self, scenario: Document, *path: str | int) -> None:
        """Add the files that a Scenario lists at `path`."""
        if not isinstance(trees.get(scenario.tree, *path) or [], list):
            raise scenario.error(path, "write a list of files and folders, such as [shop.yaml].")
        for at, name in trees.items(scenario.tree, *path):
            with scenario.blamed(*at):
                for source, strays in self._sources(path_at(scenario, at, name)):
                    if source not in self._by_source:
                        self._by_source[source] = self._read(source, strays)

    def _sources(self, given: Source | Path) -> list[tuple[Source, bool]]:
        """Return each source, and whether it may hold things that are no objects, as a folder's files may."""
        if isinstance(given, Source):
            return [(given, False)]
        paths = self._disk.manifests_in(given)
        if paths is None:
            return [(self._disk.read(given), False)]
        sources = [self._disk.read(path) for path in paths]
        self.found_in_folders += sources
        return [(source, True) for source in sources]

    def _read(self, source: Source, strays: bool) -> list[Document]:
        stream = source.parse()
        documents: list[Document] = []
        for index, tree in enumerate(stream.documents):
            found = list(self.unpack(tree, Place(source, (index,)), strays=strays))
            self._note_clashes([clash for clash in stream.clashes if clash.document == index], found)
            documents += found
        if self._depth > limits.NESTING:
            raise ValueError(limits.TOO_DEEP)
        # What a file includes comes before the file. It is marked first, in case it includes itself.
        self._by_source[source] = []
        self._depth += 1
        for scenario in filter(is_scenario, documents):
            self.add_manifests(scenario, "manifests")
        self._depth -= 1
        del self._by_source[source]
        return documents

    def unpack(self, tree: object, place: Place, *, strays: bool = False) -> Iterator[Document]:
        """Yield the objects in a value, which may be a list, a `List` or a typed list such as `PodList`."""
        if len(place.address) > limits.NESTING:
            raise InputError(f"{place.source.name}: {limits.TOO_DEEP}")
        if isinstance(tree, list):
            for index, item in enumerate(tree):
                yield from self.unpack(item, place.under(index), strays=strays)
        elif isinstance(tree, dict) and isinstance(kind := tree.get("kind"), str):
            if kind.endswith("List") and "items" in tree:
                yield from self._unpack_items(tree, kind.removesuffix("List"), place)
            else:
                yield Document(tree, place)
        elif tree is None or tree == {}:
            return
        elif strays and not (isinstance(tree, dict) and {"metadata", "spec"} & tree.keys()):
            self._notes.warn("Files that hold no Kubernetes object are skipped", place.source.name)
        else:
            raise InputError(f"{place}: {_NOT_AN_OBJECT}")

    def _unpack_items(self, tree: dict[str, object], kind: str, place: Place) -> Iterator[Document]:
        listed = tree["items"] or []
        if not isinstance(listed, list):
            raise InputError(f"{place.under('items')}: `items` must be a list of objects.")
        source, address = place.under("items")
        for index, item in enumerate(listed):
            if kind and isinstance(item, dict) and "kind" not in item:
                item = {"apiVersion": tree.get("apiVersion"), "kind": kind, **item}
            if type(item) is dict and type(item.get("kind")) is str and "items" not in item:
                yield Document(item, Place(source, (*address, index)))
            else:
                yield from self.unpack(item, Place(source, (*address, index)))

    def _note_clashes(self, clashes: Iterable[Clash], documents: list[Document]) -> None:
        for clash in clashes if documents else ():
            where = documents[0].place.source.at(clash.line)
            if any(map(is_scenario, documents)):
                raise InputError(
                    f"{where}: Scenario: the key {clash.key!r} is given twice. Join or remove one."
                )
            self._notes.warn(
                "Of a key given twice the last value counts, as for kubectl", f"{clash.key} at {where}"
            )


def path_at(scenario: Document, at: FieldPath, name: object) -> Path:
    """Return the file that a field names, which is relative to the file that the field was written in."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"{quote(name)} is not the name of a file.")
    return absolute(scenario.place_of(at).source.folder, name)
