"""The mutable records of a run. Read them freely; change shared fields only through the cluster's verbs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from ksim.api.base import KubeObject
from ksim.api.kubernetes import node as api
from ksim.api.kubernetes.annotations import Annotations
from ksim.api.kubernetes.selectors import Selector
from ksim.cluster.size import Amounts, Probes, Size
from ksim.cluster.template import Template

K = TypeVar("K", bound=KubeObject)

PENDING, RUNNING, SUCCEEDED, FAILED = "Pending", "Running", "Succeeded", "Failed"


class Subject(Protocol):
    """Anything that an event can be about."""

    @property
    def kind(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


class Startup(NamedTuple):
    """The seconds until a pod was Ready."""

    since_scheduled: float
    since_started: float
    """From the start of its app containers, so without pulls and init containers."""
    probes: Probes | None = None
    """Those that the container had."""


@dataclass(slots=True)
class Observed:
    """What the input shows of an owner's programs, by the name of a container."""

    startup: dict[str, Startup] = field(default_factory=dict)
    runtime: dict[str, float] = field(default_factory=dict)
    ready_pods: dict[str, int] = field(default_factory=dict)
    use: dict[tuple[str, str], float] = field(default_factory=dict)
    """Of one pod, by container and resource, as its HPA last measured it."""
    target_cpu: dict[str, float] = field(default_factory=dict)
    """What one pod would use at its HPA's target."""


@dataclass(slots=True, eq=False)
class TopOwner:
    """The `owner` of the result tables: `Deployment/web`, `Arrivals/batch`, or `Pod/NAME` for a bare pod."""

    id: int
    namespace: str
    label: str
    desired: int | None = None
    """Set for long-running owners only."""
    created_pods: int = 0
    observed: Observed | None = None


@dataclass(slots=True, eq=False)
class Record(Generic[K]):
    """A stored object other than a pod or a node."""

    obj: K
    uid: int
    created: float
    """Negative for an object from a dump."""
    top: TopOwner
    owner: "Record[Any] | None" = None
    stand_in: bool = False
    """Made up for the missing owner of a dump's pods."""
    deleted: bool = False
    replicas: int | None = None
    """Its scale, if it has one. Its controller keeps this up to date."""
    selector: Selector | None = None
    """Its pod selector, if it has one."""
    pods: "dict[Pod, None]" = field(default_factory=dict)
    """The pods that it owns directly, until their objects are removed."""
    children: "dict[Record[Any], None]" = field(default_factory=dict)
    on_pod: "Callable[[Pod], object] | None" = None
    """Its controller's watcher, called after any change to one of its pods."""
    kind: str = field(init=False)
    namespace: str = field(init=False)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        obj = self.obj
        self.kind, self.namespace, self.name = obj.kind or type(obj).__name__, obj.namespace, obj.name

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}" if self.namespace else f"{self.kind}/{self.name}"


class Health(Enum):
    """A node's true state."""

    UP = "up"
    PARTITIONED = "partitioned"
    FAILED = "failed"


@dataclass(slots=True, eq=False)
class Node:
    """A node as the control plane sees it. Only `health` is the truth."""

    kind: ClassVar[str] = "Node"
    namespace: ClassVar[str] = ""

    name: str
    labels: Mapping[str, str]
    allocatable: Amounts
    capacity: Amounts
    taints: tuple[api.Taint, ...] = ()
    unschedulable: bool = False
    annotations: Mapping[str, str] = field(default_factory=dict)
    images: Mapping[str, int] = field(default_factory=dict)
    """Sizes by name."""
    pool: str | None = None
    hourly_cost: float | None = None
    ready: str = "True"
    """The Ready condition as the control plane sees it: True, False or Unknown."""
    health: Health = Health.UP
    shutting_down: bool = False
    id: int = -1
    """Its place among all the nodes ever present."""
    added: float = 0.0
    removed: float | None = None
    removal_reason: str | None = None
    pods: "dict[Pod, None]" = field(default_factory=dict)
    """The pods that are bound to it and have not ended, oldest binding first."""
    finished: "dict[Pod, None]" = field(default_factory=dict)
    """The pods that ended on it and whose objects are still there."""
    row: int = -1
    """Its row in the snapshot. It changes when other nodes leave."""
    held: "dict[Pod, None]" = field(init=False)
    """The pods that the snapshot counts on it: `pods`, plus assumed ones, in no meaningful order.

    It is `pods` itself until the two first differ.
    """

    def __post_init__(self) -> None:
        self.held = self.pods

    @classmethod
    def of(cls, obj: api.Node) -> "Node":
        status = obj.status
        return cls(
            obj.name,
            obj.metadata.labels,
            Amounts(status.allocatable or status.capacity),
            Amounts(status.allocatable | status.capacity),
            obj.spec.taints,
            obj.spec.unschedulable,
            obj.metadata.annotations,
            {name: image.size_bytes for image in status.images for name in image.names},
            ready=status.condition("Ready") or "True",
        )

    @property
    def is_up(self) -> bool:
        """The truth, whatever the control plane believes."""
        return self.health is Health.UP and self.removed is None

    @property
    def zone(self) -> str | None:
        return self.labels.get(api.ZONE, self.labels.get(api.BETA_ZONE))

    @property
    def zone_key(self) -> tuple[str, str]:
        """Region and zone, by which the scheduler and the node controller group nodes."""
        return self.labels.get(api.REGION, self.labels.get(api.BETA_REGION, "")), self.zone or ""

    def __str__(self) -> str:
        return self.name


@dataclass(slots=True, eq=False)
class Work:
    """A job: a unit of finite work, across the pods that attempt it. A gang shares one."""

    name: str
    """The same under every policy."""
    top: TopOwner
    index: int
    """Which of its owner's draws it takes."""
    priority_class: str
    submitted: float
    seconds: float | None = None
    """How long it takes at the CPU that it wants. None until it is drawn."""
    retried: bool = False
    """Whether its creator may give it another pod, and so is the one to close it as failed."""
    awaited: bool = False
    """Whether its creator waits for the end of its deleted pod, so that a success would still count."""
    gang: int = 0
    """How many pods must run together, or 0."""
    members: "dict[Pod, None] | None" = None
    """A gang's pods that have not ended."""
    user: str = ""
    estimate: float | None = None
    """How long its user said that it would take."""
    saved: float = 0.0
    """Seconds of work that a new attempt starts from."""
    attempts: int = 0
    preemptions: int = 0
    needless_preemptions: int = 0
    migrations: int = 0
    run_seconds: float = 0.0
    """How long its ended attempts ran."""
    running_since: float | None = None
    """When the attempt that is running began."""
    stopped: float = 0.0
    """When its last attempt gave up its nodes, or 0."""
    queued_seconds: float = 0.0
    """How long it waited for nodes, before each attempt so far."""
    size: Size | None = None
    """That of each of its pods, once it has had one."""
    lost_cpu_seconds: float = 0.0
    lost_gpu_seconds: float = 0.0
    finished: float | None = None
    """When it succeeded."""
    closed: float | None = None
    outcome: str | None = None


@dataclass(slots=True, eq=False)
class Pod:
    """Its status fields are what the control plane believes. Only `serving` is the truth."""

    kind: ClassVar[str] = "Pod"

    uid: int
    name: str
    template: Template
    top: TopOwner
    index: int
    """Which of its owner's draws it takes."""
    created: float
    born: float
    """Like `created`, but negative for a pod from a dump."""
    owner: Record[Any] | None = None
    """Its controller."""
    work: Work | None = None
    transient: bool = False
    """Nobody will look for it once it has ended, so it is dropped then."""

    node_name: str = ""
    node: Node | None = None
    """None while unbound, or bound to a node that never existed. It stays set after the end."""
    assumed: Node | None = None
    """Where it holds room while it waits to be bound."""
    nominated: Node | None = None
    unschedulable: bool = False
    """The scheduler has tried it and found no node."""
    devices: tuple[int, ...] = ()
    """Which of its node's GPUs it uses, if GPUs are shared."""
    resize: Size | None = None
    """What it asks for, while its kubelet has not granted that."""
    unattached: bool = False
    """It is bound, and cannot start until its volumes are attached to its node."""

    scheduled: float | None = None
    start_time: float | None = None
    """When the kubelet accepted it. Negative for a pod from a dump."""
    started: float | None = None
    first_ready: float | None = None
    terminating: float | None = None
    ended: float | None = None
    grace: float = 0.0
    """The grace period of its deletion."""
    removed: bool = False
    """Its object is gone."""

    phase: str = PENDING
    reason: str | None = None
    disruption: str | None = None
    """The reason of its DisruptionTarget condition."""
    preempted_by: str | None = None
    exit_codes: Mapping[str, int] | None = None
    """By container, once it has failed."""
    ready: bool = False
    ready_changed: float = 0.0
    serving: bool = False
    restarts: int = 0
    oom_kills: int = 0
    throttled_seconds: float = 0.0

    @property
    def namespace(self) -> str:
        return self.template.rules.namespace

    @property
    def labels(self) -> Mapping[str, str]:
        return self.template.rules.labels

    @property
    def annotations(self) -> Mapping[str, str]:
        given = self.template.rules.annotations
        return Annotations(given) if given else given

    @property
    def priority(self) -> int:
        return self.template.rules.priority

    @property
    def requests(self) -> Amounts:
        return self.template.size.requests

    @property
    def active(self) -> bool:
        return self.ended is None and self.terminating is None

    def __str__(self) -> str:
        return f"{self.template.rules.namespace}/{self.name}"


@dataclass(slots=True, eq=False)
class Action:
    """One playing of a scenario event. Its player fills in the rest as it goes."""

    name: str | None
    do: str
    started: float
    finished: float | None = None
    outcome: str = "running"
    blocker: str | None = None


class Stuck(NamedTuple):
    """Something that was waiting when the run ended, and what for, in plain words."""

    what: str
    since: float
    why: str
