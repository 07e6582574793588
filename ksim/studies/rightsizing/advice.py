"""What `rightsize` found, as text, as JSON and as a folder."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ksim.api.errors import InputError
from ksim.results.files import inside, locked, note_derived, remove_derived, write_file
from ksim.results.words import duration, number, percent, plural
from ksim.studies.display import Sheet, View, some

FORMAT = 1
FINDINGS, CHANGES, TOP, PATCHES = "rightsize.json", "changes.yaml", "top.yaml", "patches"

_MOST_PRINTED = 20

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


class _Stored(Findings):
    use: list[Drawn]


def is_advice(path: str | os.PathLike[str]) -> bool:
    return Path(path, FINDINGS).is_file()


def check_usable(folder: str | os.PathLike[str]) -> None:
    path = Path(folder)
    if path.is_file():
        raise InputError(f"{path}: this is a file. Name a folder for the advice.")
    if is_advice(path):
        Advice.open(path)
    elif path.is_dir() and not all(entry.name.startswith(".") for entry in path.iterdir()):
        raise InputError(f"{path}: this folder holds other files than advice. Choose a new or empty one.")


@dataclass(frozen=True, repr=False)
class Advice:
    """Get one from `ksim.rightsize`."""

    findings: Findings
    use: list[Drawn]
    _files: Mapping[str, bytes] = field(default_factory=dict)

    def to_dict(self) -> dict[str, object]:
        """As `ksim rightsize --json` prints it."""
        return dict(self.findings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it to a folder that is new, empty or earlier advice. Files that were edited are kept."""
        root = Path(folder)
        with locked(root):
            check_usable(root)
            paths = {inside(root, name): content for name, content in self._files.items()}
            remove_derived(root)
            for path in filter(Path.exists, paths):
                path.replace(_unused(path))
            write_file(inside(root, FINDINGS), json.dumps({**self.findings, "use": self.use}).encode())
            for path, content in paths.items():
                path.parent.mkdir(exist_ok=True)
                write_file(path, content)
            note_derived(root, paths)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Advice":
        """Read the findings of saved advice."""
        path = inside(Path(folder), FINDINGS)
        try:
            stored = TypeAdapter(_Stored).validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise InputError(
                f"{path}: this file is damaged, or is not this ksim's. Ask for advice again."
            ) from None
        if stored["format"] > FORMAT:
            raise InputError(f"{path}: this advice is from a newer ksim. Upgrade to open it.")
        return cls(TypeAdapter(Findings).validate_python(stored), stored["use"])

    def view(self, most: int | None = _MOST_PRINTED) -> View:
        findings = self.findings
        changes, left = findings["changes"], findings["left_alone"]
        priced = findings["before"]["monthly_cost"] is not None
        heads = (
            "",
            "Workload",
            "Saves a month" if priced else "Saves nodes",
            "Container",
            "CPU",
            "Memory",
            "HPA target",
        )
        rows = [row for rank, change in enumerate(changes[:most], 1) for row in _rows(rank, change)]
        title = "Changes, as request/limit"
        if most and len(changes) > most:
            title += f": the first {most} of {len(changes):,}"
        by_note: dict[str, list[str]] = {}
        for change in changes:
            for note in change["notes"]:
                by_note.setdefault(note, []).append(_name(change))
        by_reason: dict[str, list[str]] = {}
        for item in left:
            container = f" ({item['container']})" if item["container"] else ""
            by_reason.setdefault(str(item["why"]), []).append(f"{_name(item)}{container}")
        sheets = [self._comparison(), Sheet(title, heads, rows, words=(1, 3, 4, 5, 6))]
        for title, names in (("Notes", by_note), ("Left alone", by_reason)):
            listed = [(why, some(subjects, 3 if most else len(subjects))) for why, subjects in names.items()]
            sheets.append(Sheet(title, ("Why", "What"), listed, words=(0, 1)))
        return View(list(self._sentences()), sheets, findings["warnings"])

    def _sentences(self) -> Iterator[str]:
        findings = self.findings
        before, after = findings["before"], findings["after"]
        costs = before["monthly_cost"], after["monthly_cost"]
        nodes = f"{number(before['nodes'])} nodes to {number(after['nodes'])}"
        if costs[0] is not None and costs[1] is not None:
            nodes += f", and from {number(costs[0])} a month to {number(costs[1])}"
        changes = plural(len(findings["changes"]), "change")
        rule = "" if findings["strategy"] == "ksim" else f" by the rule of {findings['strategy'].upper()}"
        yield f"With {changes}{rule}, the cluster goes from {nodes}."
        chosen, window = duration(findings["chosen_on"]["until"]), findings["reported_on"]
        if window["from"]:
            later = duration(window["until"] - window["from"])
            yield f"Chosen on the first {chosen}. The figures are for the {later} after."
        else:
            yield f"Chosen and played on the same {chosen}. With three days, the last is kept as a test."
        if (spare := findings.get("spare_nodes")) is not None:
            yield "That leaves room to lose one node. For a zone, try changes.yaml in `ksim check`."
        if spare:
            yield f"{plural(spare, 'node')} could go with today's requests, so no change gets that credit."
        if alone := findings["top_alone"]:
            fewer = plural(round(before["nodes"] - (spare or 0) - alone["nodes"], 1), "node")
            yield f"Each change has a share of the saving. Alone, the top {findings['top']} save {fewer}."
        if costs[0] is None:
            yield "Give the pools an `hourlyCost` to see money."

    def _comparison(self) -> Sheet:
        findings = self.findings
        named = {
            "Today": findings["before"],
            "First try": findings["first_try"],
            "Advice": findings["after"],
            f"Top {findings['top']} alone": findings["top_alone"],
        }
        plays = {name: figures for name, figures in named.items() if figures}
        pools = list(findings["before"]["pools"])
        cells = [
            {
                "Nodes": number(figures["nodes"]),
                **{f"  {pool}": number(figures["pools"].get(pool, 0)) for pool in pools if len(pools) > 1},
                **({} if (cost := figures["monthly_cost"]) is None else {"Cost a month": number(cost)}),
                "OOM kills": number(figures["oom_kills"]),
                "Evictions": number(figures["evictions"]),
                "CPU not served": percent(figures["unserved_share"]),
                "Pods long Pending": number(figures["pending_pods"]),
                "Pods refused": number(figures["refused_pods"]),
            }
            for figures in plays.values()
        ]
        rows = [(label, *(column.get(label, "") for column in cells)) for label in cells[0]]
        return Sheet("Before and after", ("", *plays), rows)

    def __repr__(self) -> str:
        return self.view().text()

    def _repr_html_(self) -> str:
        return self.view().html()


def _unused(path: Path) -> Path:
    """Return a name under which a file that someone edited can stay."""
    while path.exists():
        path = path.with_name(f"{path.name}.edited")
    return path


def _name(item: Mapping[str, object]) -> str:
    return f"{item['namespace']}/{item['owner']}"


def _rows(rank: int, change: Change) -> Iterator[tuple[str, ...]]:
    saving = change["nodes_saved"] if change["monthly_saving"] is None else change["monthly_saving"]
    head = (str(rank), _name(change), number(saving))
    hpa = ", ".join(
        f"{target['resource']} {target['before']}% -> {target['after']}%" for target in change["hpa_targets"]
    )
    if not change["containers"]:
        yield (*head, "", "", "", hpa)
    for container in change["containers"]:
        moves = []
        for resource in ("cpu", "memory"):
            old, new = (
                "/".join(resources[section].get(resource, "-") for section in ("requests", "limits"))
                for resources in (container["before"], container["after"])
            )
            moves.append("" if old == new else f"{old} -> {new}")
        yield (*head, container["name"], *moves, hpa)
        head, hpa = ("", "", ""), ""
