"""One self-contained HTML page for a run, a sweep or a comparison."""

import base64
import difflib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import yaml

from ksim.api.errors import InputError
from ksim.checks.folder import is_check
from ksim.inputs.resolved import for_reading
from ksim.reports.check_page import report_check
from ksim.reports.findings import Finding, findings_of
from ksim.results import trouble
from ksim.results.expect import describe
from ksim.results.files import note_derived, write_file
from ksim.results.store import read_checksums, read_input
from ksim.results.summary import Summary, blockers_of
from ksim.results.words import duration, moment, number, of_metric, plural
from ksim.studies.comparison import Contrast
from ksim.studies.display import Sheet, some, templates
from ksim.studies.folder import RUNS
from ksim.studies.grid import hidden_where_unread
from ksim.studies.measures import Metrics
from ksim.studies.sources import Source, gather
from ksim.studies.study import Run, Sweep, gauges_for, is_comparable, view_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CASES = 20
_MOST_ROWS = 200
_LONGEST_INPUT = 200_000


class _Page(NamedTuple):
    title: str
    findings: Sequence[Finding]
    stories: Mapping[str, Sequence[Finding]]
    """The findings of single runs of a study."""
    figures: "Mapping[str, Figure]"
    sheets: Sequence[Sheet]
    warnings: Sequence[str]
    inputs: Mapping[str, str]


def report(
    *sources: Source | Mapping[str, Source],
    out: str | os.PathLike[str],
    metrics: Metrics | None = None,
    baseline: str | float | None = None,
) -> Path:
    """Write a page on a result, a check's folder, or what `ksim.compare` takes, to the file `out`."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: the report is one file. Give a name that ends in .html.")
    folders = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if any(map(is_check, folders)):
        if sources[1:] or metrics or baseline is not None:
            raise InputError("A check is reported alone. To compare two, use `ksim check --base`.")
        return report_check(folders[0], path)
    study = _without_unread_values(gather(*sources))
    if not study.runs:
        raise InputError("No run has finished, so there is nothing to report.")
    if baseline is not None and not is_comparable(study):
        raise InputError("baseline: there is only one case. Leave it out, or give more to compare.")
    alone = len(study.runs) == 1 and not study.failures and not metrics
    page = _of_run(study.runs[0]) if alone else _of_study(study, metrics, baseline)
    html = (
        templates()
        .get_template("report.html")
        .render(
            page=page,
            assumed=dict.fromkeys(
                trouble.assumption(assumed)
                for run in study.runs
                for assumed in run.summary.get("assumed", ())
            ),
            images=[(figure.get_suptitle(), _image(figure)) for figure in page.figures.values()],
            versions=sorted({run.summary["ksim"] for run in study.runs}),
            plugins=sorted({one["name"] for run in study.runs for one in run.summary["plugins"]}),
        )
    )
    # An earlier ksim named revisions by a digest of the template, which would confirm a guessed password.
    if any(run.folder and not read_checksums(run.folder) for run in study.runs):
        html = re.sub(r"-[0-9a-f]{10}b*\b", "-…", html)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, html.encode(errors="replace"))
    if home := _home_of(path, study):
        note_derived(home, [path])
    return path


def _without_unread_values(study: Sweep) -> Sweep:
    runs = (*study.runs, *study.failures)
    shown = {path: hidden_where_unread(path, [run.values.get(path) for run in runs]) for path in study.varied}
    if all(old == new for values in shown.values() for old, new in values.items()):
        return study
    return Sweep(
        replace(run, values={path: shown[path][value] for path, value in run.values.items()}) for run in runs
    )


def _home_of(page: Path, study: Sweep) -> Path | None:
    """Return the folder of the result or the sweep that the page shows, if it was written there."""
    folders = [run.folder.resolve() for run in study.runs if run.folder]
    homes = [*folders, *(folder.parent.parent for folder in folders if folder.parent.name == RUNS)]
    return next((home for home in homes if home == page.parent.resolve()), None)


def _image(figure: "Figure") -> str:
    from ksim.figures.style import save

    image = io.BytesIO()
    save(figure, image, "svg")
    return base64.b64encode(image.getvalue()).decode()


def _of_run(run: Run) -> _Page:
    from ksim.figures import of_run

    result, summary = run.result, run.summary
    title = f"A run of {moment(summary['duration'])}, with seed {summary['seed']}"
    sheets = [_cut(sheet) for sheet in _sheets(summary)]
    return _Page(title, findings_of(result), {}, of_run(result), sheets, summary["warnings"], _inputs([run]))


def _sheets(summary: Summary) -> Iterator[Sheet]:
    verdicts = [("holds" if one["passed"] else "broken", describe(one)) for one in summary["expectations"]]
    yield Sheet("Expectations", ("Verdict", "Found"), verdicts, words=(0, 1))
    owners = [
        (
            *(one["owner"], one["namespace"], f"{one['serving']} of {one['desired']}"),
            f"{one['times_down']:,} for {duration(one['seconds_down'])}" if one.get("times_down") else "",
            "never up" if one["reached_desired"] is None else duration(one["seconds_below_desired"]),
        )
        for one in sorted(summary["workloads"], key=trouble.severity)
    ]
    yield Sheet(
        "Workloads",
        ("Owner", "Namespace", "Serving at the end", "Outages", "Time short"),
        owners,
        words=(0, 1),
    )
    actions = [
        (
            *(
                moment(one["started"]),
                one["do"],
                one["name"] or "",
                one["outcome"],
                "\n".join(blockers_of(one)),
            ),
            "" if one["finished"] is None else duration(one["finished"] - one["started"]),
        )
        for one in summary["actions"]
    ]
    yield Sheet(
        "Events played", ("At", "Do", "Name", "Outcome", "Held up by", "Took"), actions, words=range(5)
    )
    names = ("pods.count", "pending_seconds.p50", "pending_seconds.p99", "slowdown.p95", "preemptions.sum")
    classes = [
        (name or "(none)", *(of_metric(one, metrics[one]) for one in names))
        for name, metrics in summary["priority_classes"].items()
    ]
    yield Sheet("Priority classes", ("Class", *names), classes if len(classes) > 1 else [])
    pools = [
        (
            one["pool"] or "(none)",
            number(one["node_hours"]),
            "" if one["cost"] is None else f"{one['cost']:,.2f}",
        )
        for one in summary["cost"]["pools"]
    ]
    yield Sheet("Node pools", ("Pool", "Node-hours", "Cost"), pools)
    columns: dict[str, dict[str, str]] = {}
    for name, value in summary["metrics"].items():
        if value is not None:
            column, _, statistic = name.rpartition(".")
            columns.setdefault(column, {})[statistic] = of_metric(name, value)
    statistics = ("count", "sum", "mean", "min", "p50", "p95", "p99", "max")
    rows = [(column, *(values.get(one, "") for one in statistics)) for column, values in columns.items()]
    yield Sheet("Metrics", ("Column", *statistics), rows)


def _cut(sheet: Sheet) -> Sheet:
    if len(sheet.rows) <= _MOST_ROWS:
        return sheet
    title = f"{sheet.title}: the first {_MOST_ROWS} of {len(sheet.rows):,}"
    return sheet._replace(title=title, rows=sheet.rows[:_MOST_ROWS])


def _of_study(study: Sweep, metrics: Metrics | None, baseline: str | float | None) -> _Page:
    from ksim.figures.studies import of_study

    cases = {name: runs for name, runs in study.cases.items() if runs}
    own = view_of(study, metrics)
    findings = [*map(Finding, own.sentences[1:]), *_verdicts(cases)]
    sheets, warnings = list(own.sheets), list(own.warnings)
    if is_comparable(study):
        compared = Contrast(study, gauges_for(study, metrics), baseline).view()
        findings += [Finding(text, bad=False) for text in compared.sentences[:_MOST_CASES]]
        sheets += compared.sheets[:_MOST_CASES]
        warnings = [*compared.warnings, *warnings]
    else:
        findings.append(Finding(f"{own.sentences[0]} The tables give means over its seeds.", bad=False))
    if len(cases) > _MOST_CASES:
        findings.append(
            Finding(f"Only the first {_MOST_CASES} of {len(cases):,} cases are told of here.", bad=False)
        )
    # A seed that broke an expectation has the most to tell.
    told = [min(runs, key=lambda run: run.summary["passed"]) for runs in list(cases.values())[:_MOST_CASES]]
    stories = {f"{run.case}, seed {run.seed}": findings_of(run.result) for run in told}
    title = f"{plural(len(cases), 'case')}, {plural(len(study.runs), 'run')}"
    figures = of_study(study, metrics=metrics, baseline=baseline)
    inputs = _inputs([runs[0] for runs in list(cases.values())[:_MOST_CASES]])
    return _Page(title, findings, stories, figures, [_cut(sheet) for sheet in sheets], warnings, inputs)


def _verdicts(cases: Mapping[str, Sequence[Run]]) -> Iterator[Finding]:
    judged = {name: runs for name, runs in cases.items() if runs[0].summary["expectations"]}
    broken = {name: [run for run in runs if not run.summary["passed"]] for name, runs in judged.items()}
    if sound := [name for name, runs in broken.items() if not runs]:
        where = "in every case" if len(sound) == len(cases) else f"with {some(sound, 6)}"
        yield Finding(f"Every expectation holds, for every seed, {where}.", bad=False)
    for name, runs in [(name, runs) for name, runs in broken.items() if runs][:_MOST_CASES]:
        verdict = next(one for one in runs[0].summary["expectations"] if not one["passed"])
        seeds = f"{len(runs)} of {plural(len(cases[name]), 'seed')}"
        yield Finding(
            f"With {name}, an expectation breaks in {seeds}. In seed {runs[0].seed}, {describe(verdict)}."
        )


def _texts(run: Run) -> dict[str, str]:
    with TemporaryDirectory() as scratch:
        if run.folder is None:
            run.result.save(scratch)
        files = read_input(run.folder or Path(scratch))
    try:
        return for_reading(files)
    except (ValueError, RecursionError, yaml.YAMLError):
        raise InputError(f"{run.folder}: its saved input is damaged. Run the original input again.") from None


def _inputs(runs: Sequence[Run]) -> dict[str, str]:
    """Show the first case's in full, and how each other differs from it."""
    first = _texts(runs[0])
    shown = {f"{runs[0].case}: {name}" if runs[1:] else name: text for name, text in first.items()}
    for run in runs[1:]:
        lines = [
            line
            for name, text in _texts(run).items()
            for line in difflib.unified_diff(
                first.get(name, "").splitlines(), text.splitlines(), name, name, lineterm=""
            )
        ]
        shown[f"{run.case}: how it differs"] = "\n".join(lines) or "Its objects and Scenario are the same."
    return {name: _shortened(text) for name, text in shown.items()}


def _shortened(text: str) -> str:
    return (
        text
        if len(text) <= _LONGEST_INPUT
        else f"{text[:_LONGEST_INPUT]}\n… The rest is in the run's input folder."
    )
