"""The page of right-sizing advice."""

from collections.abc import Iterator

from ksim.api.phrases import counted, number
from ksim.reports.layout import Chart, Detail, Finding, KeyFigure, Level, Line, Page
from ksim.results import trouble
from ksim.results.words import percent, resource_name
from ksim.studies.display import some
from ksim.studies.rightsizing import Advice
from ksim.studies.rightsizing.advice import CHANGES, TOP, contents_of
from ksim.studies.rightsizing.findings import Change, Figures, Findings, saving_of
from ksim.studies.rightsizing.text import view_of

_MOST_BARS = 8
_MOST_FINDINGS = 1000
_MOST_FIGURES = 40


def of_advice(advice: Advice) -> Page:
    from ksim.figures.rightsizing import of_advice as figures_of

    found, _ = contents_of(advice)
    view = view_of(found, None)
    changes, before, after = found["changes"], _harms(found["before"]), _harms(found["after"])
    worse = [name for name in before if after[name] > before[name]]
    # Those that cost more mend something, so they come first.
    ordered = sorted(changes, key=lambda change: saving_of(change) >= 0)
    return Page(
        context=" ".join(["Right-sizing ·", *view.sentences[1:]]).rstrip("."),
        title="What should these workloads request?",
        level="warning" if worse else "good",
        verdict=view.sentences[0] + (f" But it has more {some(worse, len(worse))}." if worse else ""),
        advice=_what_to_try(found),
        key_figures=list(_key_figures(found["before"], found["after"])),
        picture=_savings(found),
        findings=[_finding(change) for change in ordered[:_MOST_FINDINGS]],
        assumed=[trouble.assumption(assumed) for assumed in found["assumed"]],
        warnings=view.warnings,
        details=[
            Detail("Use against the requests", figures=list(figures_of(advice).values())[:_MOST_FIGURES]),
            *(Detail(sheet.title, [sheet]) for sheet in view.sheets),
        ],
        footer=f"Simulated with ksim {found['ksim']}.",
    )


def _harms(figures: Figures) -> dict[str, float]:
    return {
        "OOM kills": figures["oom_kills"],
        "evictions": figures["evictions"],
        "CPU not served": round(figures["unserved_share"], 3),
        "pods long Pending": figures["pending_pods"],
        "pods refused": figures["refused_pods"],
    }


def _what_to_try(found: Findings) -> str:
    if not found["changes"]:
        return ""
    text = f"Apply the patches, or play {CHANGES} with ksim run."
    if top := found["top_alone"]:
        text += f" The first {found['top']} alone, in {TOP}, come to {counted(top['nodes'], 'node')}."
    return text


def _key_figures(before: Figures, after: Figures) -> Iterator[KeyFigure]:
    pairs = {
        "Cost a month": (before["monthly_cost"], after["monthly_cost"], number),
        "Nodes, on average": (before["nodes"], after["nodes"], number),
        "OOM kills": (before["oom_kills"], after["oom_kills"], number),
        "Evictions": (before["evictions"], after["evictions"], number),
        "CPU not served": (before["unserved_share"], after["unserved_share"], percent),
    }
    for label, (old, new, words) in pairs.items():
        if old is not None and new is not None:
            yield KeyFigure(label, words(new), f"{words(old)} today")


def _amount(change: Change) -> str:
    saving = abs(saving_of(change))
    return counted(saving, "node") if change["monthly_saving"] is None else f"{number(saving)} a month"


def _name(change: Change) -> str:
    return f"{change['owner']} in {change['namespace']}"


def _savings(found: Findings) -> Chart | None:
    changes = sorted(found["changes"], key=lambda change: -abs(saving_of(change)))
    shown = changes[:_MOST_BARS]
    named = [
        (_name(change), f"{'costs' if saving_of(change) < 0 else 'saves'} {_amount(change)}")
        for change in shown
    ]
    kinds: list[tuple[str, int | Level, int]] = [("Saves", 0, 1), ("Costs", "warning", -1)]
    lines = [
        Line(
            name,
            [abs(saving_of(shown[row])) for row in rows],
            rows,
            colour,
            text=[named[row][1] for row in rows],
        )
        for name, colour, sign in kinds
        if (rows := [row for row, change in enumerate(shown) if sign * saving_of(change) > 0])
    ]
    note = f"The largest {len(shown)} of {len(changes):,}" if shown != changes else ""
    return Chart("What each change is worth", "number", lines, note, named) if lines else None


def _finding(change: Change) -> Finding:
    saving, notes = saving_of(change), "; ".join(change["notes"])
    edits = "\n".join(_edits(change))
    if saving < 0:
        return Finding("warning", "Raise", _name(change), f"Costs {_amount(change)} more.", notes, edits)
    if saving > 0:
        return Finding("good", "Lower", _name(change), f"Saves {_amount(change)}.", notes, edits)
    return Finding("note", "Change", _name(change), "Costs the same.", notes, edits)


def _edits(change: Change) -> Iterator[str]:
    for container in change["containers"]:
        prefix = f"{container['name']}: " if change["containers"][1:] else ""
        for section in ("requests", "limits"):
            old, new = container["before"][section], container["after"][section]
            for resource in old | new:
                if old.get(resource) != new.get(resource):
                    move = f"{old.get(resource, 'none')} → {new.get(resource, 'none')}"
                    yield f"{prefix}{resource_name(resource)} {section[:-1]} {move}"
    for target in change["hpa_targets"]:
        yield f"HPA's {target['resource']} target {target['before']}% → {target['after']}%"
