"""Helm's hooks. `helm template` prints them all, but few run when a chart is installed or upgraded."""

from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees


def hooks_of(tree: Tree) -> set[str]:
    given = trees.get(tree, "metadata", "annotations", "helm.sh/hook")
    return {name.strip().lower() for name in str(given).split(",")} if given else set()


def is_created(tree: Tree, *, upgrade: bool) -> bool:
    hooks, action = hooks_of(tree), "upgrade" if upgrade else "install"
    return not hooks or not hooks.isdisjoint((f"pre-{action}", f"post-{action}"))
