"""Gives each Rollout that has a `workloadRef` the template that it refers to."""

from collections.abc import Iterable

from ksim.api.kubernetes.rollouts import Rollout
from ksim.inputs.compose.objects import Entry
from ksim.inputs.read import trees

_TEMPLATE = ("spec", "template")
_SELECTOR = ("spec", "selector")
_EDITED = ("metadata", "templateEdited")


def resolve_workload_refs(entries: Iterable[Entry], known: Iterable[Entry]) -> None:
    """Of two in `known` that have one name, the later counts."""
    for entry in [entry for entry in entries if entry.model is Rollout]:
        document = entry.document
        name = trees.get(document.tree, "spec", "workloadRef", "name")
        if name is None:
            continue
        kind = trees.get(document.tree, "spec", "workloadRef", "kind") or "Deployment"
        wanted = kind, entry.namespace, str(name)
        found = [each for each in known if (each.model.__name__, each.namespace, each.name) == wanted]
        if not found:
            raise document.error(
                ("spec", "workloadRef"),
                f"the input has no {kind} {name} in the namespace {entry.namespace}. Add it.",
            )
        source = found[-1].document.tree
        # In a saved input they differ if a patch changed only one.
        own, theirs = (trees.get(tree, *_TEMPLATE, "redacted") for tree in (document.tree, source))
        edited = trees.get(source, *_EDITED)
        if own in (None, theirs) or edited:
            document.tree = trees.put(document.tree, _TEMPLATE, trees.get(source, *_TEMPLATE))
        if edited:
            document.tree = trees.put(document.tree, _EDITED, True)
        if not trees.get(document.tree, *_SELECTOR):
            document.tree = trees.put(document.tree, _SELECTOR, trees.get(source, *_SELECTOR))
