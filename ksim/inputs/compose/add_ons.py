"""What the loader does for KEDA's and Argo's objects, which no API server has validated or completed."""

from collections.abc import Iterable, Iterator, Sequence

from ksim.api.errors import InputError
from ksim.api.kubernetes.keda import ScaledJob, ScaledObject
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.notes import Notes
from ksim.api.scenario.templates import Tree
from ksim.inputs.compose.objects import Entry
from ksim.inputs.read import trees
from ksim.inputs.read.catalog import model_for
from ksim.inputs.read.documents import Document

_TEMPLATE = ("spec", "template")
_SELECTOR = ("spec", "selector")
_EDITED = ("metadata", "templateEdited")
_KINDS = {model.__name__: model for model in (Rollout, ScaledObject, ScaledJob)}


def without_invalid(
    documents: Iterable[Document], known: Sequence[Document], notes: Notes
) -> Iterator[Document]:
    """A cluster may hold one that its controller rejects. That must not spoil the whole dump."""
    for document in documents:
        model = _KINDS.get(document.tree["kind"])
        if model and document.is_dumped and model_for(document, notes) is model:
            try:
                tree = _resolved(document, known)
                with document.blamed():
                    model.model_validate(trees.without_nulls(tree))
            except InputError as error:
                notes.warn("An invalid object of a dump is skipped", str(error).rstrip("."))
                continue
        yield document


def resolve_workload_refs(entries: Iterable[Entry], known: Sequence[Entry]) -> None:
    """Give each Rollout that has a `workloadRef` the template that it refers to."""
    documents = [entry.document for entry in known]
    for entry in entries:
        if entry.model is Rollout:
            entry.document.tree = _resolved(entry.document, documents)


def _resolved(document: Document, known: Sequence[Document]) -> Tree:
    """Of two in `known` that have one name, the later counts."""
    tree = document.tree
    name = trees.get(tree, "spec", "workloadRef", "name")
    if name is None:
        return tree
    kind, namespace = trees.get(tree, "spec", "workloadRef", "kind") or "Deployment", _place(tree)[0]
    alike = (other.tree for other in reversed(known) if other.tree["kind"] == kind)
    source = next((other for other in alike if _place(other) == (namespace, str(name))), None)
    if source is None:
        message = f"the input has no {kind} {name} in the namespace {namespace}. Add it."
        raise document.error(("spec", "workloadRef"), message)
    # In a saved input they differ if a patch changed only one.
    own, theirs = (trees.get(each, *_TEMPLATE, "redacted") for each in (tree, source))
    edited = trees.get(source, *_EDITED)
    if own in (None, theirs) or edited:
        tree = trees.put(tree, _TEMPLATE, trees.get(source, *_TEMPLATE))
    if edited:
        tree = trees.put(tree, _EDITED, True)
    if not trees.get(tree, *_SELECTOR):
        tree = trees.put(tree, _SELECTOR, trees.get(source, *_SELECTOR))
    return tree


def _place(tree: Tree) -> tuple[str, str]:
    namespace, name = (trees.get(tree, "metadata", key) for key in ("namespace", "name"))
    return str(namespace or "default"), str(name)
