"""Which pods each HPA measures: all that its target's selector matches, whoever owns them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ksim.api.kubernetes.selectors import Selector
from ksim.cluster.cache.selector_index import SelectorIndex
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.engine.clock import Hold


@dataclass(slots=True, eq=False)
class Selection:
    """The pods of one HPA, and how to tell it that one has changed."""

    namespace: str
    wake: Callable[[Hold], None]
    selector: Selector | None = None
    pods: dict[Pod, None] = field(default_factory=dict)


class Selections:
    """Keeps them up to date. Making one subscribes to every pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._pods, on = cluster.pods, cluster.on
        self._index = SelectorIndex[Selection]()
        self._by_pod: dict[Pod, list[Selection]] = {}
        self._shared: set[Pod] = set()
        """The pods that several HPAs select."""
        on.pod_created.append(self._file)
        on.pod_updated.append(self._file)
        on.pod_removed.append(self._file)
        for watchers in (on.pod_started, on.pod_ready, on.pod_terminating, on.pod_ended):
            watchers.append(self._on_pod)
        on.pod_use.append(self._on_use)
        on.node_health.append(self._on_health)

    def select(self, selection: Selection, selector: Selector | None) -> None:
        """Give it another selector. With None it is dropped."""
        if selector == selection.selector:
            return
        selection.selector = selector
        self._index.put(selection, selection.namespace, selector)
        for pod in self._pods.by_namespace[selection.namespace].values():
            if (pod in selection.pods) != (selector is not None and selector.matches(pod.labels)):
                self._file(pod)

    def is_ambiguous(self, selection: Selection) -> bool:
        """Whether another HPA selects one of its pods too."""
        return bool(self._shared) and not selection.pods.keys().isdisjoint(self._shared)

    def _file(self, pod: Pod, _: object = None) -> None:
        self._on_pod(pod)
        for selection in self._by_pod.pop(pod, ()):
            del selection.pods[pod]
            self._shared.discard(pod)
        if not pod.removed and (matching := self._index.selecting(pod.namespace, pod.labels)):
            self._by_pod[pod] = matching
            if len(matching) > 1:
                self._shared.add(pod)
            for selection in matching:
                selection.pods[pod] = None
            self._on_pod(pod)

    def _on_pod(self, pod: Pod) -> None:
        for selection in self._by_pod.get(pod, ()):
            selection.wake(Hold.BACKGROUND if pod.restarts else Hold.FOREGROUND)

    def _on_use(self, pod: Pod) -> None:
        for selection in self._by_pod.get(pod, ()):
            selection.wake(Hold.BACKGROUND)

    def _on_health(self, node: Node) -> None:
        for pod in node.pods:
            self._on_pod(pod)
