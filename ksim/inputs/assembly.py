"""Puts the layers of an input together, and validates the whole."""

from itertools import chain

from ksim.api.errors import InputError
from ksim.api.fields import FieldPath
from ksim.api.loaded import Scenario
from ksim.api.scenario import API_VERSION, ScenarioSpec
from ksim.inputs import trees
from ksim.inputs.applied import apply_events, load_applied
from ksim.inputs.checks import check_default_class, check_references
from ksim.inputs.data_files import DataFiles
from ksim.inputs.documents import Document, Place
from ksim.inputs.merging import merge
from ksim.inputs.notes import Notes
from ksim.inputs.objects import Loaded, ObjectStore
from ksim.inputs.patches import apply_patches
from ksim.inputs.reading import Reader, is_scenario
from ksim.inputs.recipe import Layer, Recipe
from ksim.inputs.settings import apply_setting
from ksim.inputs.sizes import check_sizes
from ksim.inputs.sources import Disk, Source, from_python
from ksim.inputs.unmodelled import warn_of_fields


class Assembly:
    """Once constructed, `scenario` and `loaded` hold the resolved documents."""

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
        self.loaded = [(entry.document, self._store.validate(entry)) for entry in self._store.entries]
        self._data_files = DataFiles(self.scenario, disk, self._notes)
        self._applied = {event: self._load_applied(event) for event in apply_events(self.scenario)}
        self._spec = self._validate_scenario()
        if self._spec.patches:
            self._patch()

    def _lay(self, layer: Layer) -> None:
        reader = Reader(self._disk, self._notes)
        for given in layer.inputs:
            reader.add(given)
            # A pipe that brings nothing means that the command before it failed.
            if isinstance(given, Source) and not given.data.strip():
                raise InputError(f"{given.name}: this is empty. Check the command that feeds it.")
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

    def _load_applied(self, event: FieldPath) -> Loaded:
        reader = Reader(self._disk, self._notes)
        loaded = load_applied(self.scenario, event, reader, self._notes)
        for source in reader.sources:
            self._contents.append(source.data)
            if source in self._found_in_folders:
                self._notes.warn("An event's manifest in an input folder applies at time 0 too", source.name)
        return loaded

    def _validate_scenario(self) -> ScenarioSpec:
        tree = self._data_files.with_curves_inline(self.scenario.tree)
        for event, loaded in self._applied.items():
            tree = trees.put(tree, (*event, "objects"), [item for _, item in loaded])
        with self.scenario.blamed():
            return ScenarioSpec.model_validate(tree)

    def _patch(self) -> None:
        changed = apply_patches(self.scenario, self._spec, self.loaded, self._notes)
        for index, entry in enumerate(self._store.entries):
            if entry.document in changed:
                self.loaded[index] = entry.document, self._store.validate(entry)
        self._spec = self._validate_scenario()

    def finish(self, *, strict: bool) -> Scenario:
        spec, data_files, loaded = self._spec, self._data_files, self.loaded
        objects = tuple(item for _, item in loaded)
        for stream in spec.arrivals:
            if stream.template is not None:
                warn_of_fields(type(stream.template.typical), stream.template.raw, stream.owner, self._notes)
        node_lists, traces = data_files.node_lists(spec), data_files.traces(spec, objects)
        usage = data_files.usage(spec)
        check_default_class(loaded)
        check_references(self.scenario, spec, [*loaded, *chain(*self._applied.values())], usage, self._notes)
        check_sizes(self.scenario, spec, loaded, node_lists)
        warnings = self._notes.warnings
        if strict and warnings:
            raise InputError("\n".join(("--strict makes warnings errors:", *warnings)))
        recipe = Recipe(
            self._layers,
            self._disk,
            self.scenario,
            objects,
            places=[document.place for document, _ in loaded],
            edits={index: document.edits for index, (document, _) in enumerate(loaded) if document.edits},
            data_files=data_files.read,
            contents=(*self._contents, *(source.data for source in data_files.read.values())),
        )
        series = tuple(one for one, _ in usage)
        return Scenario(spec, objects, recipe, warnings, strict, traces, node_lists, series)
