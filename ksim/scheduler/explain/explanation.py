"""The answer to "why is this pod Pending?" or "why this node?"."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ksim.api.phrases import counted, some_of
from ksim.api.values.units import format_duration

_CAUSES_SHOWN = 12
_SCORES_SHOWN = 10
_MINUTE = 60


def roughly(seconds: float) -> str:
    return format_duration(round(seconds, 3 if seconds < _MINUTE else 0))


@dataclass
class Exclusion:
    """Nodes that one rule excludes for one cause."""

    plugin: str
    cause: str
    nodes: list[str]


@dataclass
class Explanation:
    """`print` it for people, or take `to_dict` for programs."""

    pod: str
    time: float
    """When the scheduler looked."""
    status: str = ""
    node: str | None = None
    """Where the pod was placed, if it was."""
    feasible: list[str] = field(default_factory=list)
    """The nodes that passed the filters, up to where upstream's search stops."""
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each plugin's weighted score on each feasible node."""
    message: str | None = None
    """Upstream's FailedScheduling text."""
    preemption: dict[str, Any] | None = None
    excluded: list[Exclusion] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What in the input is not modelled."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        parts = [f"{self.pod} {self.status}", self.message or ""]
        if self.preemption:
            victims = ", ".join(self.preemption["victims"]) or "nothing"
            parts.append(f"It would preempt {victims}, to make room on {self.preemption['node']}.")
        if self.scores:
            parts.append(f"Scores at {roughly(self.time)}, best first:\n{self._score_table()}")
        if self.excluded:
            parts.append(f"Excluded nodes:\n{self._exclusions()}")
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))

    def _exclusions(self) -> str:
        lines = []
        for plugin in dict.fromkeys(exclusion.plugin for exclusion in self.excluded):
            own = [exclusion for exclusion in self.excluded if exclusion.plugin == plugin]
            lines.append(f"  {plugin}, {counted(sum(len(exclusion.nodes) for exclusion in own), 'node')}")
            lines += [
                f"    {some_of(exclusion.nodes)}: {exclusion.cause}" for exclusion in own[:_CAUSES_SHOWN]
            ]
            if rest := sum(len(exclusion.nodes) for exclusion in own[_CAUSES_SHOWN:]):
                lines.append(f"    and {counted(rest, 'more node')}")
        return "\n".join(lines)

    def _score_table(self) -> str:
        plugins = list(dict.fromkeys(plugin for scores in self.scores.values() for plugin in scores))
        values = {name: {scores.get(name, 0) for scores in self.scores.values()} for name in plugins}
        level = [name for name in plugins if len(values[name]) == 1 and len(self.scores) > 1]
        plugins = [name for name in plugins if name not in level]
        ranked = sorted(self.scores, key=lambda node: (-sum(self.scores[node].values()), node != self.node))
        rows = [["node", "total", *(name.replace("NodeResourcesBalanced", "Balanced") for name in plugins)]]
        for node in ranked[:_SCORES_SHOWN]:
            scores = self.scores[node]
            rows.append([node, str(sum(scores.values())), *(str(scores.get(name, 0)) for name in plugins)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
        ]
        if len(ranked) > _SCORES_SHOWN:
            lines.append(f"  and {counted(len(ranked) - _SCORES_SHOWN, 'more node')}")
        if level:
            lines.append(f"  Equal on all: {', '.join(f'{name} {min(values[name])}' for name in level)}")
        return "\n".join(lines)
