"""Image pulls. They are played only if the Scenario has an `images` section."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from math import inf
from typing import NamedTuple, cast

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node
from ksim.cluster.rules import Rules
from ksim.engine.clock import Phase, Timer

Waiter = Callable[[], object]


class Pull(Enum):
    """How it stands with a container's image."""

    DONE = "it is there"
    WAITING = "it is being pulled"
    FAILED = "it cannot be pulled"
    NEVER = "it is not there, and may not be pulled"


class _Wanted(NamedTuple):
    """A container's image."""

    image: str
    name: str
    policy: str


def _short(name: str) -> str:
    """Return the one name that the spellings of an image share."""
    name = name.removeprefix("docker.io/").removeprefix("library/")
    return name if name.rfind(":") > name.rfind("/") else f"{name}:latest"


class Registry:
    """Where all nodes pull from."""

    def __init__(self, cluster: Cluster) -> None:
        settings, kubelet = cluster.scenario.spec.images, cluster.scenario.spec.kubelet
        self.rate = settings.pull_rate or inf
        self.parallel = kubelet.max_parallel_image_pulls or (1 if kubelet.serialize_image_pulls else inf)
        self.failing = frozenset(map(_short, settings.failing))
        self.sizes = {_short(name): size for name, size in settings.sizes.items()}
        """As given, or else as any node lists them."""
        self.default_size = settings.default_size

    def wanted_by(self, rules: Rules) -> list[_Wanted]:
        wanted = cast("list[_Wanted] | None", rules.cache.get(self))
        if wanted is None:
            rules.cache[self] = wanted = []
            for image, spec in zip(
                rules.images, (*rules.spec.init_containers, *rules.spec.containers), strict=True
            ):
                default = "Always" if image.endswith(":latest") else "IfNotPresent"
                wanted.append(_Wanted(image, _short(image), spec.image_pull_policy or default))
        return wanted


@dataclass(slots=True, eq=False)
class _Download:
    """A pull in the queue. That of an image that is there only asks the registry, and has no size."""

    wanted: _Wanted
    size: int
    left: float
    waiting: dict[Waiter, None]


class ImageManager:
    """Pulls that run at once share the node's rate."""

    def __init__(self, cluster: Cluster, node: Node, registry: Registry) -> None:
        self._cluster, self._node, self._registry, self._clock = cluster, node, registry, cluster.clock
        self._present = set(map(_short, node.images))
        for name, size in node.images.items():
            registry.sizes.setdefault(_short(name), size)
        self._downloads: dict[str, _Download] = {}
        self._queued: deque[_Download] = deque()
        self._active: list[_Download] = []
        self._just_pulled = ""
        self._since = 0.0
        self._timer: Timer | None = None

    def assume_present(self, rules: Rules) -> None:
        self._present.update(wanted.name for wanted in self._registry.wanted_by(rules))

    def ensure(self, rules: Rules, place: int, waiter: Waiter) -> Pull:
        """See to the image of a pod's container. If it has to wait, `waiter` is called when that is over."""
        registry = self._registry
        wanted = registry.wanted_by(rules)[place]
        name, present = wanted.name, wanted.name in self._present
        if present and (wanted.policy != "Always" or name == self._just_pulled):
            return Pull.DONE
        if wanted.policy == "Never":
            return Pull.NEVER
        if name in registry.failing:
            return Pull.FAILED
        size = 0 if present else registry.sizes.get(name, registry.default_size)
        if name in self._downloads:
            self._downloads[name].waiting[waiter] = None
        elif size or len(self._active) >= registry.parallel:
            self._downloads[name] = download = _Download(wanted, size, size, {waiter: None})
            self._queued.append(download)
            self._advance()
        else:
            self._present.add(name)
            return Pull.DONE
        return Pull.WAITING

    def abort(self) -> None:
        self._downloads, self._queued, self._active = {}, deque(), []
        self._advance()

    def _advance(self) -> None:
        now, rate = self._clock.now, self._registry.rate
        if now > self._since:
            for download in self._active:
                download.left -= (now - self._since) * rate / len(self._active)
        self._since = now
        while self._queued and len(self._active) < self._registry.parallel:
            self._active.append(self._queued.popleft())
        if self._timer is not None:
            self._timer.cancel()
        if self._active:
            first = min(self._active, key=lambda download: download.left)
            due = now + max(first.left, 0.0) * len(self._active) / rate
            self._timer = self._clock.at(due, self._finish, first, Phase.KUBELET)

    def _finish(self, download: _Download) -> None:
        self._advance()
        self._active.remove(download)
        self._advance()
        image, name, _ = download.wanted
        del self._downloads[name]
        self._present.add(name)
        if download.size:
            self._cluster.add_image(self._node, image, download.size)
        self._just_pulled = name
        for waiter in download.waiting:
            waiter()
        self._just_pulled = ""
