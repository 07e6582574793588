"""Inputs to documents: folders, lists, and the `manifests` that Scenarios name."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from ksim.api.errors import InputError
from ksim.api.fields import FieldPath, quote
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.notes import Notes
from ksim.api.scenario.templates import Tree
from ksim.inputs import limits
from ksim.inputs.read import kustomize, trees
from ksim.inputs.read.catalog import type_by_path
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.sources import ARCHIVES, Disk, Source, absolute, shown
from ksim.inputs.read.syntax import Clash

_LISTS = {"list", *(f"{kind}list".lower() for _, kind in KINDS)}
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
        self.named: set[Source] = set()
        """Those that were not merely found in a folder."""
        self.has_cluster_info = False
        """Whether `kubectl cluster-info dump` seems to have written a source."""

    @property
    def documents(self) -> list[Document]:
        return [document for documents in self._by_source.values() for document in documents]

    @property
    def sources(self) -> list[Source]:
        return list(self._by_source)

    def add(self, given: Source | Path) -> None:
        """Add an input. If it was read already, it moves to the end, so that it goes over the others."""
        try:
            for source, folder in self._sources(given):
                self._by_source[source] = self._by_source.pop(source, []) or self._read(source, folder)
                for document in self._by_source[source]:
                    document.found_in = folder
        except ValueError as error:
            raise InputError(str(error)) from None

    def add_manifests(self, scenario: Document, *path: str | int) -> None:
        """Add the files that a Scenario lists at `path`."""
        if not isinstance(trees.get(scenario.tree, *path) or [], list):
            raise scenario.error(path, "write a list of files and folders, such as [shop.yaml].")
        for at, name in trees.items(scenario.tree, *path):
            with scenario.blamed(*at):
                for source, folder in self._sources(path_at(scenario, at, name)):
                    if source not in self._by_source:
                        self._by_source[source] = self._read(source, folder)

    def _sources(self, given: Source | Path) -> list[tuple[Source, Path | None]]:
        """Return each source, and the folder that it was found in."""
        if isinstance(given, Source):
            return [(given, None)]
        paths = self._disk.manifests_in(given)
        if paths is not None:
            return [(source, given) for source in self._in_folder(paths)]
        if kustomize.is_kustomization(given):
            return [(source, given.parent) for source in self._kustomized(given)]
        self.named.add(self._disk.read(given))
        return [(self._disk.read(given), None)]

    def _in_folder(self, paths: list[Path], chain: tuple[Path, ...] = ()) -> list[Source]:
        """Under a kustomization only what it lists counts, and Scenarios. `chain` has those that led here."""
        for chart in (path.parent for path in paths if path.name == "Chart.yaml"):
            templates = (path for path in paths if path.is_relative_to(chart / "templates"))
            if any(b"{{" in self._disk.read(path).data for path in templates):
                command = f"helm template {shlex.quote(shown(chart))} | ksim run - ..."
                raise ValueError(f"{shown(chart)} is a Helm chart. Render it first: {command}")
        files = {path.parent: path for path in paths if kustomize.is_kustomization(path)}
        outermost = [path for folder, path in files.items() if files.keys().isdisjoint(folder.parents)]
        listed = [source for path in outermost for source in self._kustomized(path, chain)]
        others = []
        for path in paths:
            if path.name.lower().endswith(ARCHIVES):
                name = self._disk.name_of(path)
                self._notes.warn("Archives in a folder are skipped", name, "Name one to read it.")
            elif not kustomize.is_kustomization(path) and (source := self._disk.read(path)) not in listed:
                if files.keys().isdisjoint(path.parents) or self._holds_scenario(source):
                    others.append(source)
                else:
                    self._notes.warn("Files that their kustomization does not list are skipped", source.name)
        return listed + others

    def _kustomized(self, kustomization: Path, chain: tuple[Path, ...] = ()) -> list[Source]:
        if kustomization in chain:
            return []
        chain, sources = (*chain, kustomization), []
        for path in kustomize.resources_of(self._disk.read(kustomization), chain[0].parent):
            paths = self._disk.manifests_in(path)
            sources += [self._disk.read(path)] if paths is None else self._in_folder(paths, chain)
        return sources

    def _holds_scenario(self, source: Source) -> bool:
        return any(trees.get(tree, "kind") == "Scenario" for tree in source.parse().documents)

    def _read(self, source: Source, folder: Path | None) -> list[Document]:
        stream = source.parse()
        if not any(tree is not None for tree in stream.documents):
            # JSON is never empty by design, so the command that wrote it failed.
            if source.suffix == ".json":
                raise InputError(f"{source.name}: this is empty. Make it again, or remove it.")
            self._notes.warn("Empty files are skipped", source.name)
        documents: list[Document] = []
        for index, tree in enumerate(stream.documents):
            found = list(self.unpack(tree, Place(source, (index,)), strays=folder is not None))
            self._note_clashes([clash for clash in stream.clashes if clash.document == index], found)
            documents += found
        for document in documents:
            document.found_in = folder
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
        elif isinstance(tree, dict) and isinstance(kind := tree.get("kind") or "", str) and tree:
            if "items" in tree and (kind.lower().endswith("list") or not kind):
                yield from self._unpack_items(tree, kind[: -len("List")], place, strays=strays)
            elif trees.get(tree, "items", 0, "kind") and not trees.get(tree, "metadata", "name"):
                # kubectl takes whatever has items for a list, so a slip in its kind loses nothing.
                yield from self._unpack_items(tree, "", place, strays=strays)
            elif kind.lower() in _LISTS and tree.keys() - {"apiVersion", "kind", "metadata"}:
                raise InputError(f"{place}: this {kind} has no `items`. Put its objects under that key.")
            elif kind.lower() in _LISTS:
                return
            elif kind:
                yield Document(tree, place)
            elif known := type_by_path(tree, place.source.folder / Path(place.source.name).name):
                yield Document(tree | known, place)
            else:
                self._skip(tree, place, strays=strays)
        elif tree is not None and tree != {}:
            self._skip(tree, place, strays=strays)

    def _skip(self, tree: object, place: Place, *, strays: bool) -> None:
        """A folder may hold other files, but `apiVersion` and `spec` without a `kind` are a slip."""
        keys = tree.keys() if isinstance(tree, dict) else set()
        if isinstance(tree, str) and "CPU(cores)" in tree and not strays:
            raise InputError(f"{place}: this is the output of `kubectl top`. Give it as --set usage=FILE.")
        if {"Items", "selfLink"} <= keys:
            raise InputError(
                f"{place}: this dump is in the internal format of an old kubectl. "
                "Make it again with `kubectl get -o json`, or with a newer kubectl."
            )
        if not strays or ({"apiVersion", "spec"} <= keys and not trees.get(tree, "metadata", "uid")):
            raise InputError(f"{place}: {_NOT_AN_OBJECT}")
        if {"metadata", "spec"} & keys:
            self._notes.warn("Objects that name no `kind` are skipped", place.source.name)
        else:
            self._notes.warn("Files that hold no Kubernetes object are skipped", place.source.name)

    def _unpack_items(self, tree: Tree, kind: str, place: Place, *, strays: bool) -> Iterator[Document]:
        listed = tree["items"] or []
        if kind == "ReplicationController":  # `kubectl get` prints a plain List.
            self.has_cluster_info = True
        if not isinstance(listed, list):
            if not tree.get("kind"):
                return self._skip(tree, place, strays=strays)
            raise InputError(f"{place.under('items')}: `items` must be a list of objects.")
        source, address = place.under("items")
        for index, item in enumerate(listed):
            if kind and isinstance(item, dict) and not item.get("kind"):
                item = item | {"apiVersion": item.get("apiVersion") or tree.get("apiVersion"), "kind": kind}
            if type(item) is dict and type(item.get("kind")) is str and item["kind"] and "items" not in item:
                yield Document(item, Place(source, (*address, index)))
            else:
                yield from self.unpack(item, Place(source, (*address, index)), strays=strays)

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
