"""The Scenario's `patches`: edits of every matching pod, pod template and arrival template."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ksim.api.base import as_written
from ksim.api.fields import FieldPath
from ksim.api.kubernetes.pod import PodSpec
from ksim.api.kubernetes.scheduling import PriorityClass
from ksim.api.notes import Notes
from ksim.api.scenario.spec import Patch, ScenarioSpec
from ksim.api.values.distributions import SHAPE_PARAMETERS, is_distribution
from ksim.api.values.quantity import format_amount, parse_amount
from ksim.api.values.units import is_share, parse_number, parse_share
from ksim.inputs.compose.first_requests import keep_first_requests, requests_of
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.compose.owners import Owners
from ksim.inputs.compose.paths import check_path, expand, parse_path
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place


class _Target(NamedTuple):
    """An object that has pod templates: a whole document, or the part of the Scenario at `root`."""

    document: Document
    root: FieldPath
    owner: str
    namespace: str


class _Edit(NamedTuple):
    keys: tuple[str, ...]
    value: object
    place: Place


def apply_patches(scenario: Document, spec: ScenarioSpec, loaded: Loaded, notes: Notes) -> set[Document]:
    """Edit the documents, and return those that changed."""
    defaults = (item.name for _, item in loaded if type(item) is PriorityClass and item.global_default)
    default_class, owners = next(defaults, ""), Owners(item for _, item in loaded)
    targets = [_Target(document, (), owners.top(item), item.namespace) for document, item in loaded]
    for index, stream in enumerate(spec.arrivals):
        if stream.template is not None:
            root = ("arrivals", index, "template")
            scenario.tree = trees.put(scenario.tree, root, stream.template.raw)
            targets.append(_Target(scenario, root, stream.owner, stream.template.typical.namespace))
        elif any(patch.match.matches(stream.owner, "default", {}, "") for patch in spec.patches):
            notes.warn("Patches do not reach the jobs of a trace", stream.owner)
    changed: set[Document] = set()
    for index, patch in enumerate(spec.patches):
        patcher = _Patcher(scenario, index, patch, default_class)
        if not (reached := [target.document for target in targets if patcher.apply(target)]):
            notes.warn("A patch changes no pod", f"patches.{patch.name or index}")
        changed.update(reached)
    return changed


class _Patcher:
    """One patch, checked and ready to apply."""

    def __init__(self, scenario: Document, index: int, patch: Patch, default_class: str) -> None:
        self._match = patch.match
        self._default_class = default_class
        self._edits = []
        for text, value in patch.set.items():
            at = ("patches", index, "set", text)
            with scenario.blamed(*at):
                keys = parse_path(text)
                check_path(PodSpec, keys)
                if is_share(value):
                    parse_share(value)
            self._edits.append(_Edit(keys, value, scenario.place_of(at)))

    def apply(self, target: _Target) -> bool:
        """Return whether anything was set."""
        document, root, owner = target.document, target.root, self._match.owner
        if owner is not None and not owner.matches(target.owner, target.namespace):
            return False  # Advice has a patch for each of thousands of containers.
        before = trees.get(document.tree, *root)
        for template in trees.pod_templates(before):
            if self._matches(target, trees.get(before, *template)):
                for edit in self._edits:
                    self._apply(edit, document, (*root, *template, "spec"))
        after = trees.get(document.tree, *root)
        if after is not before:
            document.tree = trees.put(document.tree, root, keep_first_requests(before, after))
        return after is not before

    def _matches(self, target: _Target, template: object) -> bool:
        given: Mapping[str, object] = trees.get(template, "metadata", "labels") or {}
        labels = {key: as_written(value) for key, value in given.items()}
        priority_class = trees.get(template, "spec", "priorityClassName") or self._default_class
        names = [trees.name_of(container) for _, container in trees.containers(template, ())]
        has_container = self._match.container in (None, *names)
        return has_container and self._match.matches(target.owner, target.namespace, labels, priority_class)

    def _apply(self, edit: _Edit, document: Document, at: FieldPath) -> None:
        spec = trees.get(document.tree, *at)
        for path in list(expand(spec, edit.keys, must_exist=False)):
            container = (
                trees.get(spec, *path[:2]) if path[0] in trees.CONTAINER_LISTS and len(path) > 1 else {}
            )
            if container is None or (
                container and self._match.container not in (None, trees.name_of(container))
            ):
                continue
            value = edit.value
            if is_share(value):
                is_request = path[2:4] == ("resources", "requests") and len(path) == 5
                old = requests_of(container).get(str(path[4])) if is_request else trees.get(spec, *path)
                if old is None:
                    continue
                resource = (
                    str(path[-1]) if path[-2:-1] in (("requests",), ("limits",), ("overhead",)) else None
                )
                with document.blamed(*at, *path):
                    value = _scaled(old, parse_share(value), resource)
            document.edit(at + path, value, edit.place)


def _scaled(old: Any, share: float, resource: str | None) -> Any:
    """Scale a value, or a distribution so that the same draw gives the scaled value."""
    if isinstance(old, list):
        return [_scaled(item, share, resource) for item in old]
    if isinstance(old, dict) and resource is None and not is_distribution(old):
        raise ValueError("a share scales one number. Name it in the patch's path, or end that with `.*`.")
    if isinstance(old, dict):
        fixed = (*SHAPE_PARAMETERS, "weights")
        return {key: value if key in fixed else _scaled(value, share, resource) for key, value in old.items()}
    if resource is None:
        return round(parse_number(old) * share)
    # Rounding a small request down to nothing would change the pod's QoS class.
    amount = parse_amount(resource, old) * share
    return format_amount(resource, max(round(amount), 1 if amount else 0))
