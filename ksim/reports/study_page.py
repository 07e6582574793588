"""The page of a sweep or a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ksim.api.phrases import counted
from ksim.reports import inputs
from ksim.reports.findings import findings_of
from ksim.reports.layout import Chart, Detail, Finding, KeyFigure, Level, Line, Page, sentence, worst_first
from ksim.reports.run_page import assumptions_of, footer_of
from ksim.reports.titles import scenario_in, title_of
from ksim.results.expect import describe
from ksim.studies.comparison import Contrast
from ksim.studies.display import Sheet, View, some
from ksim.studies.grid import VARIANT, text_of
from ksim.studies.intervals import estimate
from ksim.studies.measures import Gauge, Metrics
from ksim.studies.study import (
    Run,
    Sweep,
    all_passed,
    gauges_for,
    is_comparable,
    read_gauges,
    telling_gauges,
    view_of,
)

_MOST_CASES = 20
_MOST_FINDINGS = 200
_MOST_IN_STORY = 30
_CLEAR = {"higher", "lower"}

Cases = Mapping[str, Sequence[Run]]


class _Mean(NamedTuple):
    """One metric of one case, over its seeds."""

    value: float
    margin: float | None
    case: str
    words: str
    passed: bool

    @property
    def brief(self) -> str:
        return self.words.partition(" ±")[0].partition(" (")[0].replace("≥ ", "≥\N{NO-BREAK SPACE}")


def of_study(study: Sweep, metrics: Metrics | None, baseline: str | float | None) -> Page:
    from ksim.figures.studies import of_study as figures_of

    cases = {name: runs for name, runs in study.cases.items() if runs}
    own, first = view_of(study, metrics), study.runs[0]
    contrast = Contrast(study, gauges_for(study, metrics), baseline) if is_comparable(study) else None
    compared = contrast.view() if contrast else View((), ())
    broken = [name for name, runs in cases.items() if not all_passed(runs)]
    means = _means(study, telling_gauges(study, metrics), own.sheets[0])
    if contrast and not metrics and not broken:
        # A metric that clearly differs has more to tell than one that only an expectation asks for.
        means = dict(sorted(means.items(), key=lambda item: not _conclusions(contrast, item[0]) & _CLEAR))
    means = dict(sorted(means.items(), key=lambda item: len(item[1]) < 2))
    charts = [_bars(gauge, values) for gauge, values in means.items()]
    # The view has a sentence for each case, which begins with its name, and then those on all.
    named = dict.fromkeys(difference.case for difference in contrast.differences) if contrast else {}
    told = [
        (_short(study, case), _short(study, text))
        for case, text in zip(named, compared.sentences, strict=False)
    ]
    remarks = [Finding("note", "Note", "All cases", text) for text in compared.sentences[len(told) :]]
    findings = [
        *(Finding("bad", "No result", "Runs", text) for text in own.sentences[1:]),
        *_expectations(cases),
        *(Finding("note", "Compared", case, sentence(text.removeprefix(f"{case}, "))) for case, text in told),
    ]
    verdict = [_judgement(study, cases, broken), _range(means, contrast)]
    verdict += [f"No result for {counted(len(study.failures), 'run')}."] if study.failures else []
    level: Level = "good" if first.summary["expectations"] else "note"
    level = "bad" if len(broken) == len(cases) else "warning" if broken or study.failures else level
    texts, shown = inputs.input_of(first), list(cases.values())[:_MOST_CASES]
    scenario = scenario_in(texts)
    asked, varied = title_of(scenario, first.result), _title(study)
    context = [counted(len(cases), "case"), counted(len(study.runs), "run")]
    context += [asked] if varied and (scenario.get("title") or scenario.get("events")) else []
    return Page(
        context=" · ".join(["A comparison" if contrast else "A sweep", *context]),
        title=varied or asked,
        level=level,
        verdict=" ".join(filter(None, verdict)) or own.sentences[0],
        advice=_cheapest(study, cases),
        key_figures=list(_key_figures(cases, broken, means)),
        picture=charts[0] if charts else None,
        findings=[*worst_first(findings)[:_MOST_FINDINGS], *remarks],
        assumed=assumptions_of(study.runs),
        warnings=[*compared.warnings, *own.warnings, *_cuts(cases, findings)],
        details=[
            Detail(own.sheets[0].title, own.sheets, charts=charts[1:]),
            Detail("Differences from the baseline", compared.sheets[:_MOST_CASES]),
            Detail("Figures", figures=list(figures_of(study, metrics=metrics, baseline=baseline).values())),
            *map(_story, shown),
            *inputs.in_full(texts, f"Input of {first.case}"),
            *inputs.differences(texts, [runs[0] for runs in shown[1:]]),
        ],
        footer=footer_of(study.runs),
    )


def _short(study: Sweep, text: str) -> str:
    """The title has the whole paths, so their last parts will do, if those differ."""
    lasts = {key: key.rpartition(".")[2] for key in study.varied}
    for key, last in lasts.items() if len(set(lasts.values())) == len(lasts) else ():
        text = text.replace(f"{key}=", f"{last}=")
    return text


def _cheapest(study: Sweep, cases: Cases) -> str:
    """Tell which case that holds costs least, if they do the same work and every node has a price."""
    sound = {
        name: runs for name, runs in cases.items() if runs[0].summary["expectations"] and all_passed(runs)
    }
    pools = [pool for runs in sound.values() for run in runs for pool in run.summary["cost"]["pools"]]
    costs = {name: fmean(run.summary["cost"]["cost"] or 0 for run in runs) for name, runs in sound.items()}
    work = {
        (runs[0].summary["workload"], *(owner["owner"] for owner in runs[0].summary["workloads"]))
        for runs in sound.values()
    }
    if len(work) > 1 or any(pool["cost"] is None for pool in pools) or len(set(costs.values())) < 2:
        return ""
    name = min(costs, key=costs.__getitem__)
    return f"Of the cases that hold, {_short(study, name)} costs least: {costs[name]:,.2f} for the run."


def _cuts(cases: Cases, findings: Sequence[Finding]) -> Iterator[str]:
    if len(cases) > _MOST_CASES:
        yield f"The details tell of only the first {_MOST_CASES} of {len(cases):,} cases."
    if len(findings) > _MOST_FINDINGS:
        yield f"The table has only the worst {_MOST_FINDINGS} of {len(findings):,} findings."


def _title(study: Sweep) -> str:
    """Empty if nothing was varied."""
    levels = {
        key: list(dict.fromkeys(text_of(run.values[key]) for run in study.runs if key in run.values))
        for key in study.varied
    }
    varied = [key for key, values in levels.items() if values[1:]]
    if varied == [VARIANT]:
        return f"How do {some(levels[VARIANT], 4)} compare?"
    if len(varied) == 1:
        *others, last = values = levels[varied[0]]
        choices = (
            f"{', '.join(others)} or {last}" if len(values) <= 5 else f"{others[0]}, {others[1]}, … {last}"
        )
        return f"What if {varied[0]} is {choices}?"
    names = ["the variants" if key == VARIANT else key for key in varied]
    return f"What do {some(names)} change?" if names else ""


def _means(study: Sweep, gauges: Sequence[Gauge], sheet: Sheet) -> dict[Gauge, list[_Mean]]:
    """The words are those of the table of means, which tell if a value is only a bound."""
    means: dict[Gauge, list[_Mean]] = {}
    for (case, runs), row in zip(study.cases.items(), sheet.rows, strict=True):
        readings, words = [read_gauges(run, gauges) for run in runs], dict(zip(sheet.heads, row, strict=True))
        for gauge in gauges:
            if values := [value for reading in readings if (value := reading[gauge.name]) is not None]:
                mean = _Mean(*estimate(values), _short(study, case), words[gauge.name], all_passed(runs))
                means.setdefault(gauge, []).append(mean)
    return means


def _name(gauge: Gauge) -> str:
    return (
        gauge.title if gauge.title == gauge.name or gauge.title[1].isdigit() else sentence(gauge.title)[:-1]
    )


def _bars(gauge: Gauge, means: Sequence[_Mean]) -> Chart:
    ranked, half = sorted(means, key=lambda mean: mean.value), _MOST_CASES // 2
    shown = means if len(means) <= _MOST_CASES else [*ranked[:half], *ranked[-half:]]
    kinds: list[tuple[str, int | Level, bool]] = [("Holds", 0, True), ("Breaks an expectation", "bad", False)]
    lines = [
        Line(
            name,
            [shown[row].value for row in rows],
            rows,
            colour,
            margin=[shown[row].margin for row in rows],
            text=[shown[row].words for row in rows],
        )
        for name, colour, passed in kinds
        if (rows := [row for row, mean in enumerate(shown) if mean.passed == passed])
    ]
    several = any(mean.margin is not None for mean in shown)
    note = "Means over seeds, with 95% intervals" if several else "One seed"
    note += f". The lowest and highest {half} of {len(means):,} cases" if len(shown) < len(means) else ""
    return Chart(_name(gauge), gauge.unit, lines, note, [(mean.case, mean.words) for mean in shown])


def _judgement(study: Sweep, cases: Cases, broken: Sequence[str]) -> str:
    if not any(runs[0].summary["expectations"] for runs in cases.values()):
        return ""
    if not broken:
        return "Every case meets the expectations."
    sound = [_short(study, name) for name in cases if name not in broken]
    if not sound:
        return "No case meets the expectations."
    return f"Only {some(sound)} {'meet' if sound[1:] else 'meets'} the expectations."


def _ends(means: Sequence[_Mean]) -> tuple[_Mean, _Mean]:
    return min(means, key=lambda mean: mean.value), max(means, key=lambda mean: mean.value)


def _conclusions(contrast: Contrast, gauge: Gauge) -> set[str]:
    return {difference.conclusion for difference in contrast.differences if difference.gauge == gauge}


def _range(means: Mapping[Gauge, Sequence[_Mean]], contrast: Contrast | None) -> str:
    """Tell of the first metric, and of how far it can be trusted."""
    if not means:
        return ""
    gauge = next(iter(means))
    low, high = _ends(means[gauge])
    if low.value == high.value:
        return f"{_name(gauge)} is {low.words}{' in every case' if means[gauge][1:] else ''}."
    found = _conclusions(contrast, gauge) if contrast else set()
    doubts = {
        "no verdict": ", but not everything got through, so there is no verdict",
        "one seed": ", with one seed, so this may be chance",
        "within noise": ", but no case differs from the baseline by more than the noise",
    }
    doubt = "" if found & _CLEAR else next((doubts[key] for key in doubts if key in found), "")
    return f"{_name(gauge)} goes from {low.brief} ({low.case}) to {high.brief} ({high.case}){doubt}."


def _key_figures(
    cases: Cases, broken: Sequence[str], means: Mapping[Gauge, Sequence[_Mean]]
) -> Iterator[KeyFigure]:
    if any(runs[0].summary["expectations"] for runs in cases.values()):
        yield KeyFigure(
            "Cases that hold", f"{len(cases) - len(broken):,} of {len(cases):,}", "for every seed"
        )
    for gauge, values in list(means.items())[:4]:
        low, high = _ends(values)
        note = f"lowest, with {low.case}; highest {high.brief}" if low.value < high.value else ""
        yield KeyFigure(_name(gauge), low.brief, note)


def _expectations(cases: Cases) -> Iterator[Finding]:
    for name, runs in cases.items():
        if broken := [run for run in runs if not run.summary["passed"]]:
            verdict = next(row for row in broken[0].summary["expectations"] if not row["passed"])
            text = f"An expectation breaks in {len(broken)} of {counted(len(runs), 'seed')}."
            yield Finding("bad", "Broken", name, text, f"In seed {broken[0].seed}, {describe(verdict)}.")
    if sound := [
        name for name, runs in cases.items() if runs[0].summary["expectations"] and all_passed(runs)
    ]:
        subject = "All cases" if len(sound) == len(cases) > 1 else some(sound, 6)
        yield Finding("good", "Holds", subject, "Every expectation holds, for every seed.")


def _story(runs: Sequence[Run]) -> Detail:
    """A seed that broke an expectation has the most to tell."""
    run = min(runs, key=lambda run: run.summary["passed"])
    findings = findings_of(run.result)[:_MOST_IN_STORY]
    return Detail(f"What happened with {run.case}, seed {run.seed}", findings=findings)
