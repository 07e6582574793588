"""Puts the layers of an input together, and validates the whole."""

from contextlib import suppress
from itertools import chain

from ksim.api.base import KubeObject
from ksim.api.errors import InputError, strict_error
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.notes import Notes
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO, ScenarioSpec
from ksim.inputs.check.pools import check_pools
from ksim.inputs.check.references import check_default_class, check_references
from ksim.inputs.check.sizes import check_sizes
from ksim.inputs.compose.add_ons import resolve_workload_refs, without_invalid
from ksim.inputs.compose.applied import apply_events, put_inline, read_applied
from ksim.inputs.compose.merging import merge
from ksim.inputs.compose.objects import ObjectStore
from ksim.inputs.compose.patches import Patches, TracePatches
from ksim.inputs.compose.settings import Setting, set_in_objects, set_in_scenario
from ksim.inputs.data.pod_usage import is_pod_metrics
from ksim.inputs.data_files import DataFiles
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.reading import Reader, is_scenario
from ksim.inputs.read.sources import Disk, Source, from_python, shown
from ksim.inputs.recipe import Layer, Recipe
from ksim.inputs.validate.unmodelled import warn_of_fields


class Assembly:
    """Once constructed, `scenario`, `loaded` and `data_files` hold the resolved input.

    The Scenario is put together first, as its events decide which files are there at time 0.
    """

    def __init__(self, layers: tuple[Layer, ...], disk: Disk) -> None:
        self._layers = layers
        self._disk = disk
        self._notes = Notes()
        self._steps: list[list[Document] | Setting] = []
        """What makes the objects at time 0, in order."""
        self._named: set[Source] = set()
        self._has_cluster_info = False
        self._pod_metrics: list[Document] = []
        tree = dict(EMPTY_SCENARIO)
        self.scenario = Document(tree, Place(from_python("input", tree), (0,)))
        for layer in layers:
            self._lay(layer)
        store, *event_stores = self._stores()
        self.scenario.tree = trees.without_nulls(self.scenario.tree)
        self.loaded = _validated(store)
        self._applied = dict(zip(apply_events(self.scenario), map(_validated, event_stores), strict=True))
        self.data_files = DataFiles(self.scenario, disk, self._notes)
        self._unbind_from_missing_nodes()
        self._spec = self._validate_scenario()
        patches = Patches(self.scenario, self._spec, self._all_loaded) if self._spec.patches else None
        if patches:
            self._validate_again(patches.apply(), [store, *event_stores])
        self._data = self.data_files.read_all(self._spec, self._all_loaded, self._pod_metrics)
        if self.data_files.share_clock(self._spec):
            self._spec = self._validate_scenario()
            self._data = self.data_files.read_all(self._spec, self._all_loaded, self._pod_metrics)
        self.trace_patches: dict[str, TracePatches] = {}
        if patches:
            self.trace_patches = patches.for_traces(self._data.traces)
            patches.warn_of_unused(self._notes)

    @property
    def _all_loaded(self) -> list[tuple[Document, KubeObject]]:
        return [*self.loaded, *chain(*self._applied.values())]

    def _lay(self, layer: Layer) -> None:
        reader = Reader(self._disk, self._notes)
        for given in layer.inputs:
            reader.add(given)
            # A pipe that brings nothing means that the command before it failed.
            if isinstance(given, Source) and not given.data.strip():
                raise InputError(f"{given.name}: this is empty. Check the command that feeds it.")
        if layer.inputs and layer is self._layers[0] and not reader.documents:
            first = layer.inputs[0]
            name = first.name if isinstance(first, Source) else shown(first)
            raise InputError(f"{name}: this holds no object and no Scenario.")
        self._add(reader)
        for setting in layer.settings:
            if setting.is_of_object:
                self._steps.append(setting)
                continue
            set_in_scenario(setting, self.scenario)
            reader = Reader(self._disk, self._notes)
            reader.add_manifests(self.scenario, "manifests")
            self.scenario.tree = trees.put(self.scenario.tree, ("manifests",), None)
            self._add(reader)

    def _add(self, reader: Reader) -> None:
        self._named |= reader.named
        self._has_cluster_info |= reader.has_cluster_info
        objects = []
        for document in reader.documents:
            if is_scenario(document):
                merge(self.scenario, document)
            elif is_pod_metrics(document):
                self._pod_metrics.append(document)
            else:
                objects.append(document)
        self._steps.append(objects)

    def _stores(self) -> list[ObjectStore]:
        """Return the objects at time 0, and then those of each event."""
        readers = {event: Reader(self._disk, self._notes) for event in apply_events(self.scenario)}
        applied = [read_applied(self.scenario, event, reader) for event, reader in readers.items()]
        for_later = {source for reader in readers.values() for source in reader.sources} - self._named
        store = ObjectStore(self._notes)
        known = [document for step in self._steps if isinstance(step, list) for document in step]
        for step in self._steps:
            if isinstance(step, list):
                documents = [document for document in step if document.place.source not in for_later]
                store.add(without_invalid(documents, known, self._notes))
            else:
                # Perhaps only an event has what it names. If none does, it fails again below.
                with suppress(*([InputError] if applied else [])):
                    set_in_objects(step, list(store.entries))
        store.mark_edited()
        store.warn_of_namesakes()
        event_stores = [ObjectStore(self._notes, under=store) for _ in applied]
        for event_store, documents in zip(event_stores, applied, strict=True):
            event_store.add(documents)
        entries = [entry for event_store in event_stores for entry in event_store.entries]
        for step in self._steps if applied else ():
            if isinstance(step, Setting):
                set_in_objects(step, entries, done=list(store.entries))
        for event_store in event_stores:
            event_store.mark_replicas()
        resolve_workload_refs(store.entries, list(store.entries))
        resolve_workload_refs(entries, [*store.entries, *entries])
        return [store, *event_stores]

    def _unbind_from_missing_nodes(self) -> None:
        """`kubectl get all` has no nodes. Left on those, its pods would all be lost as the run begins."""
        tree = self.scenario.tree
        if "start" in tree or any(type(item) is Node for _, item in self._all_loaded):
            return
        pools = tuple(f"{trees.name_of(pool)}-" for _, pool in trees.items(tree, "nodePools"))
        pods = (item for _, item in self.loaded if type(item) is Pod and item.node_name)
        nodes = {pod.node_name for pod in pods if pod.metadata.uid}
        if nodes and not any(name.startswith(pools) for name in nodes):
            self.scenario.tree = tree | {"start": "unbound"}
            advice = "Add `nodes` to the dump" + ("." if pools else ", or give `nodePools`.")
            for name in sorted(nodes):
                self._notes.warn("The dump lacks its nodes, so its pods are scheduled anew", name, advice)

    def _validate_scenario(self) -> ScenarioSpec:
        for event, loaded in self._applied.items():
            put_inline(self.scenario, event, loaded)
        tree = self.data_files.with_curves_inline(self.scenario.tree)
        for event, loaded in self._applied.items():
            tree = trees.put(tree, (*event, "objects"), [item for _, item in loaded])
        with self.scenario.blamed():
            return ScenarioSpec.model_validate(tree)

    def _validate_again(self, changed: set[Document], stores: list[ObjectStore]) -> None:
        for store, loaded in zip(stores, (self.loaded, *self._applied.values()), strict=True):
            for index, entry in enumerate(store.entries):
                if entry.document in changed:
                    loaded[index] = entry.document, store.validate(entry)
        self._spec = self._validate_scenario()

    def finish(self, *, strict: bool) -> Scenario:
        spec, loaded, (node_lists, traces, usage, cloud) = self._spec, self.loaded, self._data
        objects = tuple(item for _, item in loaded)
        for stream in spec.arrivals:
            if stream.template is not None:
                warn_of_fields(type(stream.template.typical), stream.template.raw, stream.owner, self._notes)
        if self._has_cluster_info and not any(type(item) is PodDisruptionBudget for item in objects):
            self._notes.warn(
                "`kubectl cluster-info dump` leaves out budgets, HPAs, StatefulSets and Jobs, and without "
                "-A most namespaces.",
                advice="Add the output of `kubectl get pdb,hpa,sts,jobs,cronjobs,pvc,pv -A -o json`.",
            )
        check_default_class(loaded)
        check_pools(self.scenario, spec, self._all_loaded, self._notes)
        check_references(self.scenario, spec, self._all_loaded, usage, self._notes, traces)
        check_sizes(self.scenario, spec, loaded, node_lists, traces)
        saved = (str(warning) for _, warning in trees.items(dict(spec.metadata), "warnings"))
        warnings = tuple(dict.fromkeys((*saved, *self._notes.warnings)))
        if strict and warnings:
            raise strict_error(warnings)
        recipe = Recipe(
            self._layers,
            self._disk,
            self.scenario,
            objects,
            places=[document.place for document, _ in loaded],
            edits={index: document.edits for index, (document, _) in enumerate(loaded) if document.edits},
        )
        series = tuple(series for series, _ in usage)
        return Scenario(
            spec, objects, recipe, warnings, strict, traces, node_lists, series, cloud, self.trace_patches
        )


def _validated(store: ObjectStore) -> list[tuple[Document, KubeObject]]:
    return [(entry.document, store.validate(entry)) for entry in store.entries]
