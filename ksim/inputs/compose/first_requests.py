"""Remembers a container's requests as first given, so that cutting a request does not cut its use."""

from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees


def requests_of(container: object) -> dict[str, object]:
    """A limit with no request is the request too."""
    parts = (trees.get(container, "resources", section) for section in ("limits", "requests"))
    return {name: amount for part in parts if isinstance(part, dict) for name, amount in part.items()}


def keep_first_requests(before: Tree, after: Tree) -> Tree:
    """Return `after`, with `firstRequests` in each container whose requests differ from `before`."""
    for template in trees.pod_templates(before):
        earlier = {trees.name_of(container): container for _, container in trees.containers(before, template)}
        for path, container in trees.containers(after, template):
            old = earlier.get(trees.name_of(container))
            first = trees.get(old, "resources", "firstRequests")
            if old is not None and (first is not None or requests_of(old) != requests_of(container)):
                first = requests_of(old) if first is None else first
                after = trees.put(after, (*path, "resources", "firstRequests"), first)
    return after
