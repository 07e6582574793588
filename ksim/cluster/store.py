"""The objects other than pods and nodes, by kind, namespace and name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from ksim.api.base import KubeObject
from ksim.api.kubernetes.scheduling import Namespace
from ksim.api.kubernetes.selectors import LabelSelector, Selector
from ksim.cluster.records import K, Record, TopOwner
from ksim.engine.clock import Clock

_NAME_LABEL = "kubernetes.io/metadata.name"


class Store:
    """The API server's storage, with a watch for each kind."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._records: dict[type, dict[tuple[str, str], Record[Any]]] = defaultdict(dict)
        self._watchers: dict[type, list[Callable[[Record[Any]], object]]] = defaultdict(list)
        self._uids = count()
        self._tops: dict[tuple[str, str], TopOwner] = {}
        self.tops: list[TopOwner] = []
        """Every top owner so far, by id."""
        self.validators: list[Callable[[KubeObject], None]] = []

    def get(self, kind: type[K], namespace: str, name: str) -> Record[K] | None:
        """The namespace of a kind that has none is the empty string."""
        return self._records[kind].get((namespace, name))

    def all(self, kind: type[K]) -> Iterable[Record[K]]:
        return self._records[kind].values()

    def find(self, kind: str, namespace: str | None, name: str) -> list[Record[Any]]:
        """Look up by the kind's name, as a user writes it. None stands for any namespace."""
        found: list[Record[Any]] = []
        for records in self._records.values():
            if namespace is None:
                found += [record for (_, other), record in records.items() if other == name]
            elif record := records.get((namespace, name)):
                found.append(record)
        return [record for record in found if record.kind == kind]

    def watch(self, kind: type[K], watcher: Callable[[Record[K]], object]) -> None:
        """Call it after each creation, update and deletion."""
        self._watchers[kind].append(watcher)

    def admit(self, obj: KubeObject) -> None:
        """Raise Forbidden if it may not be created."""
        for validate in self.validators:
            validate(obj)

    def apply(
        self,
        obj: K,
        *,
        owner: Record[Any] | None = None,
        top: TopOwner | None = None,
        created: float | None = None,
        stand_in: bool = False,
    ) -> Record[K]:
        """Create the object, or update it in place. The options count only when it is created."""
        key = (obj.namespace, obj.name)
        record = self._records[type(obj)].get(key)
        if record is None:
            label = f"{obj.kind or type(obj).__name__}/{obj.name}"
            top = top or (owner.top if owner else self.top_owner(obj.namespace, label))
            created = self._clock.now if created is None else created
            record = self._records[type(obj)][key] = Record(
                obj, next(self._uids), created, top, owner, stand_in
            )
            if owner is not None:
                owner.children[record] = None
        record.obj = obj
        record.selector = _selector_of(obj)
        self._notify(record)
        return record

    def remove(self, record: Record[Any]) -> None:
        """Remove this object alone. `Cluster.delete` cascades."""
        del self._records[type(record.obj)][record.namespace, record.name]
        record.deleted = True
        if record.owner is not None:
            record.owner.children.pop(record, None)
        self._notify(record)

    def top_owner(self, namespace: str, label: str) -> TopOwner:
        top = self._tops.get((namespace, label))
        if top is None:
            top = self._tops[namespace, label] = TopOwner(len(self.tops), namespace, label)
            self.tops.append(top)
        return top

    def namespace_labels(self, namespace: str) -> dict[str, str]:
        record = self.get(Namespace, "", namespace)
        return {**(record.obj.metadata.labels if record else {}), _NAME_LABEL: namespace}

    def _notify(self, record: Record[Any]) -> None:
        for watcher in self._watchers[type(record.obj)]:
            watcher(record)


def _selector_of(obj: KubeObject) -> Selector | None:
    given = getattr(getattr(obj, "spec", None), "selector", None)
    if isinstance(given, LabelSelector):
        return given.selector
    return Selector.of(given) if given else None
