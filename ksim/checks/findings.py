"""What a check finds, and how the findings of many plays are merged and compared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple

from ksim.api.phrases import in_namespace
from ksim.api.scenario.templates import Tree

TrialName = Literal["now", "node", "zone", "drain", "rollout", "peak"]
Effect = Literal["down", "stuck", "degraded"]
TRIALS: tuple[TrialName, ...] = ("now", "node", "zone", "drain", "rollout", "peak")
EFFECTS: tuple[Effect, ...] = ("down", "stuck", "degraded")

Owner = tuple[str, str]
"""A namespace, and a top owner such as `Deployment/web`."""

THEN = "; then "
"""In a cause, between why it went down and why it stays so."""

_MUCH_LONGER = 2.0
_NOTICEABLY_LONGER = 120.0


class Reason(StrEnum):
    """The kinds of cause, as the JSON names them."""

    ONE_REPLICA = "one-replica"
    ONE_NODE = "one-node"
    ONE_ZONE = "one-zone"
    NO_BUDGET = "no-budget"
    STRATEGY = "strategy"
    NO_CONTROLLER = "no-controller"
    PREEMPTED = "preempted"
    BUDGET = "budget"
    TWO_BUDGETS = "two-budgets"
    VOLUME = "volume"
    ATTACHED = "volume-attached"
    ANTI_AFFINITY = "anti-affinity"
    SPREAD = "spread"
    NO_ROOM = "no-room"
    NO_NODE = "no-node"
    QUOTA = "refused"
    REPLICA_SET_QUOTA = "replica-set-refused"
    DEAD_NODE = "dead-node"
    NOT_READY = "not-ready"
    OUT_OF_MEMORY = "out-of-memory"
    OVERLOADED = "overloaded"


TOGETHER = (Reason.ONE_REPLICA, Reason.ONE_NODE, Reason.ONE_ZONE, Reason.NO_BUDGET)
"""All replicas are lost at once. Which of these it is may turn on placement."""


class Cause(NamedTuple):
    """Why a workload suffered, in the user's terms."""

    reason: Reason
    text: str


@dataclass(frozen=True)
class Finding:
    """What one kind of trial does to one workload, for one cause."""

    namespace: str
    owner: str
    trial: TrialName
    effect: Effect
    seconds: float
    """How long it lasted at worst. If it never recovers, how long it was watched."""
    recovers: bool
    reason: Reason
    cause: str
    fix: str
    proved: bool = False
    where: list[str] = field(default_factory=list)
    """The nodes or zones whose failure does it, the worst first."""
    seeds: list[int] = field(default_factory=list)
    """Those in which it happened."""
    replay: Tree = field(default_factory=dict)
    """Laid over the input, it makes `ksim run` play the worst case."""
    file: str | None = None
    line: int | None = None
    accepted: str | None = None
    """The reason that was given for accepting it."""

    @property
    def workload(self) -> Owner:
        return self.namespace, self.owner

    @property
    def name(self) -> str:
        """As a Scenario names it: `Deployment/shop/web`."""
        return in_namespace(self.owner, self.namespace)

    @property
    def key(self) -> tuple[Owner, str, Reason]:
        return self.workload, self.trial, TOGETHER[0] if self.reason in TOGETHER else self.reason


def severity(finding: Finding) -> tuple[object, ...]:
    """Sorts the worst first."""
    return (
        *(EFFECTS.index(finding.effect), finding.trial != "now", finding.recovers, -finding.seconds),
        *(finding.workload, TRIALS.index(finding.trial), finding.seeds, finding.where, finding.cause),
    )


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the worst of each workload, trial and cause, with all the places and seeds that showed it."""
    alike: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=severity):
        alike.setdefault(finding.key, []).append(finding)
    return [
        replace(
            group[0],
            where=list(dict.fromkeys(place for finding in group for place in finding.where)),
            seeds=sorted({seed for finding in group for seed in finding.seeds}),
        )
        for group in alike.values()
    ]


def new_or_worse(findings: Sequence[Finding], base: Sequence[Finding]) -> list[Finding]:
    known = {finding.key: finding for finding in base}
    return [finding for finding in findings if _is_worse(finding, known.get(finding.key))]


def _is_worse(finding: Finding, old: Finding | None) -> bool:
    if old is None:
        return True
    rank, old_rank = ((EFFECTS.index(each.effect), each.recovers) for each in (finding, old))
    longer = finding.seconds > _MUCH_LONGER * old.seconds + _NOTICEABLY_LONGER
    return rank < old_rank or (rank == old_rank and finding.recovers and longer)
