"""Puts the layers of an input together, and validates the whole."""

from collections.abc import Iterable, Iterator

from ksim.api.base import KubeObject
from ksim.api.errors import InputError
from ksim.api.fields import FieldPath
from ksim.api.loaded import Scenario
from ksim.api.scenario import API_VERSION, ScenarioSpec
from ksim.api.scheduling import PriorityClass
from ksim.api.templates import Tree
from ksim.inputs import trees
from ksim.inputs.checks import check_references
from ksim.inputs.data_files import DataFiles
from ksim.inputs.documents import Document, Place
from ksim.inputs.merging import merge
from ksim.inputs.notes import Notes
from ksim.inputs.objects import Entry, ObjectStore
from ksim.inputs.owners import Owners
from ksim.inputs.patches import Patcher, Target
from ksim.inputs.reading import Reader, is_scenario
from ksim.inputs.recipe import Layer, Recipe
from ksim.inputs.settings import apply_setting
from ksim.inputs.sizes import check_sizes
from ksim.inputs.sources import Disk, Source, from_python
from ksim.inputs.unmodelled import warn_of_fields


class Assembly:
    """`scenario` and `entries` hold the resolved trees, and `spec` and `objects` their models."""

    def __init__(self, layers: tuple[Layer, ...], disk: Disk) -> None:
        self._layers = layers
        self._disk = disk
        self._notes = Notes()
        self._store = ObjectStore(self._notes)
        self._contents: list[bytes] = []
        self._found_in_folders: list[Source] = []
        tree = {"apiVersion": API_VERSION, "kind": "Scenario"}
        self.scenario = Document(tree, Place(from_python("input", tree), (0,)))
        for layer in layers:
            self._lay(layer)
        self.scenario.tree = trees.without_nulls(self.scenario.tree)
        self.entries = list(self._store.entries)
        self.objects = [self._store.validate(entry) for entry in self.entries]
        self.data_files = DataFiles(self.scenario, disk, self._notes)
        self._applied = dict(self._load_applied_objects())
        self.spec = self._validate_scenario()
        if self.spec.patches:
            self._patch()
            self.spec = self._validate_scenario()

    def _lay(self, layer: Layer) -> None:
        reader = Reader(self._disk, self._notes)
        for given in layer.inputs:
            reader.add(given)
        if layer.inputs and layer is self._layers[0] and not reader.documents:
            raise InputError(f"{reader.sources[0].name}: this holds no object and no Scenario.")
        self._add(reader)
        for setting in layer.settings:
            self._contents += [f"--set {setting.path}".encode(errors="replace"), setting.value.data]
            apply_setting(setting, self.scenario, self._store)
            reader = Reader(self._disk, self._notes)
            reader.add_manifests(self.scenario, "manifests")
            self.scenario.tree = trees.put(self.scenario.tree, ("manifests",), None)
            self._add(reader)

    def _add(self, reader: Reader) -> None:
        self._contents += [source.data for source in reader.sources]
        self._found_in_folders += reader.found_in_folders
        for document in reader.documents:
            if is_scenario(document):
                merge(self.scenario, document)
            else:
                self._store.add(document)

    def _load_applied_objects(self) -> Iterator[tuple[FieldPath, list[KubeObject]]]:
        """Validate the objects of `apply` events, and move those of their `manifests` into the Scenario."""
        scenario = self.scenario
        for at, event in trees.items(scenario.tree, "events"):
            if trees.get(event, "do") != "apply" or not {"objects", "manifests"} & event.keys():
                continue
            reader, store, path = Reader(self._disk, self._notes), ObjectStore(self._notes), (*at, "objects")
            reader.add_manifests(scenario, *at, "manifests")
            self._contents += [source.data for source in reader.sources]
            for source in filter(self._found_in_folders.__contains__, reader.sources):
                self._notes.warn(
                    "An event's manifest lies in an input folder, so it applies at time 0 too", source.name
                )
            for document in (
                *reader.documents,
                *reader.unpack(event.get("objects"), scenario.place_of(path)),
            ):
                if is_scenario(document):
                    raise document.error(
                        (), "an event applies Kubernetes objects, and cannot change the Scenario."
                    )
                store.add(document)
            yield path, [store.validate(entry) for entry in store.entries]
            scenario.tree = trees.put(scenario.tree, (*at, "manifests"), None)
            scenario.tree = trees.put(scenario.tree, path, [entry.document.tree for entry in store.entries])
            places = {(*path, index): entry.document.place for index, entry in enumerate(store.entries)}
            scenario.edits = (scenario.edits or {}) | places

    def _validate_scenario(self) -> ScenarioSpec:
        tree: Tree = self.data_files.with_curves_inline(self.scenario.tree)
        for path, objects in self._applied.items():
            tree = trees.put(tree, path, objects)
        with self.scenario.blamed():
            return ScenarioSpec.model_validate(tree)

    def _patch(self) -> None:
        default_class = next(
            (c.name for c in self.objects if type(c) is PriorityClass and c.global_default), ""
        )
        owners = Owners(self.objects)
        targets = [
            Target(entry.document, (), owners.top(item), item.namespace)
            for entry, item in zip(self.entries, self.objects, strict=True)
        ]
        for index, stream in enumerate(self.spec.arrivals):
            if stream.template is not None:
                root = ("arrivals", index, "template")
                self.scenario.tree = trees.put(self.scenario.tree, root, stream.template.raw)
                targets.append(Target(self.scenario, root, stream.owner, stream.template.typical.namespace))
            elif any(patch.match.matches(stream.owner, "default", {}, "") for patch in self.spec.patches):
                self._notes.warn("Patches do not reach the jobs of a trace", stream.owner)
        changed: set[Document] = set()
        for index, patch in enumerate(self.spec.patches):
            patcher = Patcher(self.scenario, index, patch, default_class)
            if not (reached := [target.document for target in targets if patcher.apply(target)]):
                self._notes.warn("A patch changes no pod", f"patches.{patch.name or index}")
            changed.update(reached)
        self._revalidate(entry for entry in enumerate(self.entries) if entry[1].document in changed)

    def _revalidate(self, entries: Iterable[tuple[int, Entry]]) -> None:
        for index, entry in entries:
            self.objects[index] = self._store.validate(entry)

    def finish(self, *, strict: bool) -> Scenario:
        spec, data_files, documents = self.spec, self.data_files, [entry.document for entry in self.entries]
        for stream in spec.arrivals:
            if stream.template is not None:
                warn_of_fields(type(stream.template.typical), stream.template.raw, stream.owner, self._notes)
        node_lists, traces = data_files.node_lists(spec), data_files.traces(spec, self.objects)
        usage = data_files.usage(spec)
        check_references(
            self.scenario, spec, list(zip(documents, self.objects, strict=True)), usage, self._notes
        )
        check_sizes(self.scenario, spec, list(zip(documents, self.objects, strict=True)), node_lists)
        warnings = self._notes.warnings
        if strict and warnings:
            raise InputError("\n".join(("--strict makes warnings errors:", *warnings)))
        recipe = Recipe(
            self._layers,
            self._disk,
            self.scenario,
            self.objects,
            places=[document.place for document in documents],
            edits={index: document.edits for index, document in enumerate(documents) if document.edits},
            data_files=data_files.read,
            contents=(*self._contents, *(source.data for source in data_files.read.values())),
        )
        series = tuple(one for one, _ in usage)
        return Scenario(spec, tuple(self.objects), recipe, warnings, strict, traces, node_lists, series)
