"""The pods whose objects exist, by namespace and name."""

from collections import defaultdict
from itertools import chain
from operator import attrgetter

from ksim.cluster.records import Pod


class PodIndex:
    """The pods whose objects exist, by namespace and name."""

    def __init__(self) -> None:
        self.by_namespace: dict[str, dict[str, Pod]] = defaultdict(dict)
        """Nested, so that no pod has to keep a tuple as its key."""

    def __contains__(self, key: tuple[str, str]) -> bool:
        return self.get(key) is not None

    def get(self, key: tuple[str, str]) -> Pod | None:
        namespace, name = key
        return self.by_namespace[namespace].get(name)

    def values(self) -> list[Pod]:
        """Return them oldest first."""
        return sorted(
            chain.from_iterable(map(dict.values, self.by_namespace.values())), key=attrgetter("uid")
        )
