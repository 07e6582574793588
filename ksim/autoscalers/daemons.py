"""What both autoscalers set aside on a node that does not exist yet."""

from ksim.api.kubernetes.workloads import DaemonSet
from ksim.cluster.daemons import daemon_template
from ksim.cluster.records import Record
from ksim.cluster.store import Store
from ksim.cluster.template import Template


class Daemons:
    """The pod that each DaemonSet would give a new node."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._templates: dict[Record[DaemonSet], Template] = {}
        store.watch(DaemonSet, self._forget)

    def _forget(self, record: Record[DaemonSet]) -> None:
        self._templates.pop(record, None)

    def templates(self) -> dict[Record[DaemonSet], Template]:
        found = {}
        for record in self._store.all(DaemonSet):
            given = self._templates.get(record) or daemon_template(record.obj)
            # A real pod has been through admission, which may have added to its requests.
            size = next(reversed(record.pods)).template.size if record.pods else given.size
            same = size.requests == given.size.requests
            found[record] = self._templates[record] = given if same else Template(given.rules, size)
        return found
