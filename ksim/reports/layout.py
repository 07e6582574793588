"""The shape that every report has, in the order in which it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from ksim.api.scenario.metrics import MetricUnit
from ksim.studies.display import Sheet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Level = Literal["bad", "warning", "good", "note"]
LEVELS: tuple[Level, ...] = ("bad", "warning", "good", "note")


class KeyFigure(NamedTuple):
    """A number in large type at the top of a page."""

    label: str
    value: str
    note: str = ""


class Finding(NamedTuple):
    """One row of a page's table of what happened."""

    level: Level
    label: str
    """A word or two, such as `Down`."""
    subject: str
    text: str
    detail: str = ""
    advice: str = ""
    owner: tuple[str, str] | None = None
    """The namespace and owner whose story the timeline tells."""
    time: float | None = None
    """A moment at which the timeline shows it."""


@dataclass(frozen=True)
class Line:
    """A curve, or bars of one kind. A bar lies in row `y`, begins at `base` and is `x` long."""

    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    colour: int | Level = 0
    dashed: bool = False
    base: Sequence[float] = ()
    margin: Sequence[float | None] = ()
    text: Sequence[str] = ()
    """What each bar says when it is pointed at."""


@dataclass(frozen=True)
class Chart:
    """Bars if it has `rows`, and else curves over time. `unit` is that of the bars' length or the curves."""

    title: str
    unit: MetricUnit
    lines: Sequence[Line]
    note: str = ""
    rows: Sequence[tuple[str, str]] = ()
    """The name of each, and what it comes to."""
    end: float | None = None
    """Where the time axis ends, if it has one."""
    marks: Sequence[tuple[float, str]] = ()


class Detail(NamedTuple):
    """A folded section. One with nothing in it is left out."""

    title: str
    sheets: Sequence[Sheet] = ()
    text: str = ""
    findings: Sequence[Finding] = ()
    charts: Sequence[Chart] = ()
    figures: "Sequence[Figure]" = ()


@dataclass(frozen=True)
class Page:
    """All that the template shows."""

    context: str
    """What kind of report it is, and of how much."""
    title: str
    level: Level
    verdict: str
    advice: str
    key_figures: Sequence[KeyFigure]
    picture: Chart | None
    findings: Sequence[Finding]
    """The worst first."""
    assumed: Sequence[tuple[str, str]]
    warnings: Sequence[str]
    details: Sequence[Detail]
    footer: str
    timeline: Mapping[str, object] = field(default_factory=dict)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:].rstrip('.')}."
