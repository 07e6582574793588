"""The Kubernetes objects of an input. A later one goes over an earlier one as with `kubectl apply`."""

import json
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from ksim.api.base import KubeObject
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.kueue import Configuration
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.kubernetes.workloads import PodTemplate, Workload
from ksim.api.notes import Notes
from ksim.api.scenario.templates import Tree
from ksim.inputs.compose.strategic_merge import three_way
from ksim.inputs.read import helm, trees
from ksim.inputs.read.catalog import model_for
from ksim.inputs.read.documents import Document
from ksim.inputs.validate.pods import PodValidator
from ksim.inputs.validate.unmodelled import warn_of_fields, warn_of_slips

Loaded = Sequence[tuple[Document, KubeObject]]
"""Objects as written, and as validated."""

_LAST_APPLIED = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
_PATCH = ("metadata", "annotations", "ksim/patch")
_NAMELESS = (KubeSchedulerConfiguration, Configuration)
_TEMPLATE = ("spec", "template")
_REPLICAS = ("spec", "replicas")
_APPLIED_REPLICAS = ("metadata", "appliedReplicas")
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priorityClassName")


class Entry(NamedTuple):
    """One object of the input, with what `kubectl apply` needs to know of its past."""

    document: Document
    model: type[KubeObject]
    namespace: str
    name: str
    """Or the `generateName`, if it has none."""
    dumped: Tree | None = None
    """The object as a cluster showed it, if it came from one."""
    manifest: Tree | None = None
    """The last manifest of the input that was laid over `dumped`."""

    @property
    def key(self) -> Hashable:
        if self.model in _NAMELESS:
            return self.model
        named = trees.get(self.document.tree, "metadata", "name") not in (None, "")
        return (self.model, self.namespace, self.name) if named else self.document

    @property
    def last_applied(self) -> object:
        if self.dumped is None or self.manifest is not None:
            return self.manifest or self.document.tree
        with suppress(TypeError, ValueError, RecursionError):
            return json.loads(trees.get(self.dumped, *_LAST_APPLIED))
        return None


class ObjectStore:
    """The objects at time 0, or those that an event applies over the store `under` it."""

    def __init__(self, notes: Notes, under: "ObjectStore | None" = None) -> None:
        self._notes = notes
        self._entries: dict[Hashable, Entry] = {}
        self._under = under._entries if under else {}
        self._pods = PodValidator(notes)

    @property
    def entries(self) -> Iterable[Entry]:
        return self._entries.values()

    def add(self, documents: Iterable[Document]) -> None:
        for _, of_one_input in groupby(
            documents, lambda document: document.found_in or document.place.source
        ):
            entries = [entry for document in of_one_input if (entry := self._entry(document))]
            upgrade = any(entry.dumped is None and self._earlier(entry) for entry in entries)
            for entry in entries:
                if entry.dumped or helm.is_created(entry.document.tree, upgrade=upgrade):
                    self._lay(entry)
                else:
                    action = "an upgrade" if upgrade else "an install"
                    self._notes.warn(
                        f"Helm hooks that {action} does not run are left out", entry.document.label
                    )

    def _entry(self, document: Document) -> Entry | None:
        model = model_for(document, self._notes)
        if model is None:
            return None
        metadata = document.tree.get("metadata")
        if not isinstance(metadata, dict):
            metadata = {}
        name = metadata.get("name")
        if model in _NAMELESS:
            return Entry(document, model, "", str(name or "default"))
        if name in (None, "") and not (name := metadata.get("generateName")):
            raise document.error(("metadata", "name"), "this field is required, or else `generateName`.")
        namespace = str(metadata.get("namespace") or "default") if model.namespaced else ""
        return Entry(document, model, namespace, str(name), document.tree if document.is_dumped else None)

    def _earlier(self, entry: Entry) -> Entry | None:
        return self._entries.get(entry.key) or self._under.get(entry.key)

    def _lay(self, entry: Entry) -> None:
        key = entry.key
        earlier = self._entries.get(key)
        folder = entry.document.found_in
        if earlier and folder and folder == earlier.document.found_in:
            # A folder's order of names says nothing of what is meant to go over what.
            if entry.dumped and not earlier.dumped:
                earlier, entry = entry, earlier
            elif (earlier.manifest or not earlier.dumped or entry.dumped) and (
                entry.document.tree != (earlier.manifest or earlier.document.tree)
            ):
                files = f"{earlier.document.place.source.name} and {entry.document.place.source.name}"
                self._notes.warn(
                    "Of an object that a folder holds twice, the later one counts",
                    f"{entry.document.label} in {files}",
                )
        elif earlier is None and entry.model not in (Pod, Node):
            earlier = self._under.get(key)
        if trees.get(entry.document.tree, *_PATCH):
            entry = _patched(entry, earlier)
        # Helm deletes a hook before it creates it again.
        elif earlier and earlier.dumped and not entry.dumped and not helm.hooks_of(entry.document.tree):
            entry = self._apply(entry, earlier)
        self._entries[key] = entry

    def _apply(self, entry: Entry, live: Entry) -> Entry:
        document, last = entry.document, live.last_applied
        with document.blamed():
            warn_of_slips(entry.model, trees.without_nulls(document.tree), document.label, self._notes)
        manifest = trees.put(document.tree, ("metadata", "creationTimestamp"), None)
        if entry.model is not Node:  # Only ksim's users set a status by hand, and only a node's.
            manifest.pop("status", None)
        merged = three_way(last and trees.put(last, ("status",), None), manifest, live.document.tree)
        if entry.model is PodDisruptionBudget and (selector := trees.get(manifest, "spec", "selector")):
            merged = trees.put(merged, ("spec", "selector"), selector)
        if (
            entry.model is HorizontalPodAutoscaler
            and merged["apiVersion"] != live.document.tree["apiVersion"]
        ):
            merged = trees.put(merged, ("spec",), manifest.get("spec"))
        if trees.get(merged, *_TEMPLATE, "redacted") is not None:
            self._notes.warn(
                "A saved input lacks env, args and the like, so a change in those alone is no rollout",
                document.label,
                "Use `do: restart`.",
            )
        elif last is None and _keeps_more(trees.get(merged, *_TEMPLATE), trees.get(manifest, *_TEMPLATE)):
            self._notes.warn(
                "Without a last-applied-configuration, as for kubectl, containers, resources and placement "
                "rules that a manifest leaves out stay",
                document.label,
                "Set a field to null to remove it.",
            )
        if self._under:
            # An event finds the status, and any replicas that it does not give, as the run has left them.
            merged.pop("status", None)
            if trees.get(manifest, *_REPLICAS) is None and issubclass(entry.model, Workload):
                merged = trees.put(merged, _REPLICAS, None)
        document.tree = merged
        return entry._replace(dumped=live.dumped, manifest=manifest)

    def mark_replicas(self) -> None:
        """Say which manifests give `replicas`, among those of an event and those under them."""
        for entry in self.entries:
            document = entry.document
            if issubclass(entry.model, Workload):
                given = trees.get(document.tree, *_REPLICAS) is not None
                document.tree = trees.put(document.tree, _APPLIED_REPLICAS, given or None)
                live = self._under.get(entry.key)
                if live and trees.get(live.last_applied, *_REPLICAS) is not None:
                    live.document.tree = trees.put(live.document.tree, _APPLIED_REPLICAS, True)

    def mark_edited(self) -> None:
        """Say which of a dump's workloads have another template now, so that their pods are outdated."""
        for entry in self.entries:
            if entry.dumped and issubclass(entry.model, Workload):
                old, new = (trees.get(tree, *_TEMPLATE) for tree in (entry.dumped, entry.document.tree))
                if old is not new and _revision(old) != _revision(new):
                    entry.document.tree = trees.put(entry.document.tree, ("metadata", "templateEdited"), True)

    def warn_of_namesakes(self) -> None:
        """`helm template` leaves namespaces out, and then a chart is not laid over its own release."""
        workloads = [entry for entry in self.entries if issubclass(entry.model, Workload)]
        dumped = {(entry.model, entry.name): entry.namespace for entry in workloads if entry.dumped}
        for entry in workloads:
            unplaced = not entry.dumped and not trees.get(entry.document.tree, "metadata", "namespace")
            if unplaced and (namespace := dumped.get((entry.model, entry.name))):
                self._notes.warn(
                    "Manifests with no namespace go into `default`, beside the dump's own",
                    f"{entry.document.label} in {namespace}",
                    "Give `metadata.namespace` to lay them over it.",
                )

    def validate(self, entry: Entry) -> KubeObject:
        document, model = entry.document, entry.model
        if model is Pod and (pod := self._pods.validate_dumped(document)):
            return pod
        with document.blamed():
            document.tree = trees.without_nulls(document.tree)
            validated = model.model_validate(document.tree)
        warn_of_fields(model, document.tree, document.label, self._notes)
        return validated


def _patched(patch: Entry, earlier: Entry | None) -> Entry:
    """A patch holds only what changes, so nothing goes for being left out."""
    document = patch.document
    if earlier is None:
        raise document.error((), "no earlier input has the object that this patches. Give that first.")
    document.tree = three_way(None, trees.put(document.tree, _PATCH, None), earlier.document.tree)
    return earlier._replace(document=document)


def _revision(template: object) -> str | None:
    try:
        return PodTemplate.model_validate(trees.without_nulls(template)).digest
    except ValueError:  # Validating the whole object will place the mistake.
        return None


def _keeps_more(merged: object, manifest: object) -> bool:
    """Whether a pod template has something that bears on scheduling, and that its manifest lacks."""

    def parts(template: object) -> set[Hashable]:
        found: set[Hashable] = {field for field in _PLACEMENT if trees.get(template, "spec", field)}
        for _, container in trees.containers(template, ()):
            for section in ("requests", "limits"):
                amounts = trees.get(container, "resources", section)
                names = amounts if isinstance(amounts, dict) else ()
                found.update((trees.name_of(container), section, name) for name in ("", *names))
        return found

    return bool(parts(merged) - parts(manifest))
