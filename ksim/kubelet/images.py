"""Image pulls. They are played only if the Scenario has an `images` section."""

from collections import deque
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

from ksim.cluster.clock import Hold, Phase, Timer
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.kubelet.container import Container, next_delay

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet


def _short(name: str) -> str:
    """Return the one name that the spellings of an image share."""
    name = name.removeprefix("docker.io/").removeprefix("library/")
    return name if name.rfind(":") > name.rfind("/") else f"{name}:latest"


class Registry:
    def __init__(self, cluster: Cluster) -> None:
        settings, kubelet = cluster.scenario.spec.images, cluster.scenario.spec.kubelet
        self.rate = settings.pull_rate or inf
        self.parallel = kubelet.max_parallel_image_pulls or (1 if kubelet.serialize_image_pulls else inf)
        self.failing = frozenset(map(_short, settings.failing))
        self.sizes = {_short(name): size for name, size in settings.sizes.items()}
        """As given, or else as any node lists them."""
        self.default_size = settings.default_size


@dataclass(slots=True)
class _Pull:
    image: str
    size: int
    left: float
    waiting: list[Container]


class ImageManager:
    """Pulls that run at once share the node's rate."""

    def __init__(self, kubelet: "Kubelet", registry: Registry) -> None:
        self._kubelet, self._registry, self._clock = kubelet, registry, kubelet.shared.clock
        self._present = set(map(_short, kubelet.node.images))
        for name, size in kubelet.node.images.items():
            registry.sizes.setdefault(_short(name), size)
        self._pulls: dict[str, _Pull] = {}
        self._queued: deque[_Pull] = deque()
        self._active: list[_Pull] = []
        self._since = 0.0
        self._timer: Timer | None = None

    def assume_present(self, pod: Pod) -> None:
        self._present.update(map(_short, pod.template.rules.images))

    def ensure(self, container: Container) -> bool:
        """Return whether its image is there. If not, its pod is told to proceed once it is."""
        worker, registry = container.worker, self._registry
        rules, place = worker.pod.template.rules, worker.containers.index(container)
        image, name = rules.images[place], _short(rules.images[place])
        policy = (*rules.spec.init_containers, *rules.spec.containers)[place].image_pull_policy
        always = policy == "Always" or (not policy and name.endswith(":latest"))
        if name in self._present and not (always and name in registry.failing):
            return True
        if policy == "Never":
            container.waits_in = "ErrImageNeverPull"
            worker.record(
                "ErrImageNeverPull", f'Container image "{image}" is not present with pull policy of Never'
            )
        elif name in registry.failing:
            self._fail(container, image)
        elif name in self._pulls:
            self._pulls[name].waiting.append(container)
        else:
            size = registry.sizes.get(name, registry.default_size)
            pull = self._pulls[name] = _Pull(image, size, size, [container])
            self._queued.append(pull)
            self._advance()
        return False

    def abort(self) -> None:
        self._pulls, self._queued, self._active = {}, deque(), []
        self._advance()

    def _fail(self, container: Container, image: str) -> None:
        if container.timer is None or not container.timer.pending:
            worker, container.waits_in = container.worker, "ImagePullBackOff"
            worker.record("Failed", f'Failed to pull image "{image}": ErrImagePull')
            worker.record("BackOff", f'Back-off pulling image "{image}": ImagePullBackOff')
            container.delay = next_delay(container.delay)
            due = self._clock.now + container.delay
            container.timer = self._clock.at(
                due, type(worker).proceed, worker, Phase.KUBELET, Hold.BACKGROUND
            )

    def _advance(self) -> None:
        now, rate = self._clock.now, self._registry.rate
        if now > self._since:
            for pull in self._active:
                pull.left -= (now - self._since) * rate / len(self._active)
        self._since = now
        while self._queued and len(self._active) < self._registry.parallel:
            self._active.append(self._queued.popleft())
        if self._timer is not None:
            self._timer.cancel()
        if self._active:
            first = min(self._active, key=lambda pull: pull.left)
            due = now + max(first.left, 0.0) * len(self._active) / rate
            self._timer = self._clock.at(due, self._finish, first, Phase.KUBELET)

    def _finish(self, pull: _Pull) -> None:
        self._advance()
        self._active.remove(pull)
        self._advance()
        del self._pulls[_short(pull.image)]
        self._present.add(_short(pull.image))
        if pull.size:
            self._kubelet.shared.cluster.add_image(self._kubelet.node, pull.image, pull.size)
        for container in pull.waiting:
            if container.worker.holds_room:
                container.worker.proceed()
