"""What `rightsize` found, as its JSON holds it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

Resources = dict[str, dict[str, str]]
"""`requests` and `limits`, as in a manifest."""


class Figures(TypedDict):
    """What one play came to. Nodes are means over time."""

    nodes: float
    pools: dict[str, float]
    monthly_cost: float | None
    oom_kills: int
    evictions: int
    unserved_share: float
    pending_pods: int
    refused_pods: int


class ContainerChange(TypedDict):
    name: str
    before: Resources
    after: Resources


class TargetChange(TypedDict):
    resource: str
    before: int
    after: int


class Change(TypedDict):
    """All that changes of one workload. Its parts go together."""

    namespace: str
    owner: str
    nodes_saved: float
    monthly_saving: float | None
    containers: list[ContainerChange]
    hpa_targets: list[TargetChange]
    notes: list[str]
    patches: list[str]


class Findings(TypedDict):
    format: int
    ksim: str
    strategy: str
    headroom: float
    chosen_on: dict[str, float]
    reported_on: dict[str, float]
    before: Figures
    after: Figures
    first_try: Figures | None
    spare_nodes: NotRequired[int | None]
    """Those of fixed pools that could go with no change. None if no such pool shrinks."""
    top: int
    top_alone: Figures | None
    changes: list[Change]
    left_alone: list[dict[str, str | None]]
    warnings: list[str]
    assumed: list[Any]


class Drawn(TypedDict):
    """The highest use of any pod, in millicores or bytes, in equal slices of the measured period."""

    namespace: str
    owner: str
    container: str
    resource: str
    highest: list[float | None]


def saving_of(change: Change) -> float:
    """A month's money, or else nodes."""
    return change["nodes_saved"] if change["monthly_saving"] is None else change["monthly_saving"]
