"""The page of a check."""

from collections.abc import Iterator
from importlib.metadata import version

from ksim.checks.findings import EFFECTS, TRIALS
from ksim.checks.folder import FIXES
from ksim.checks.verdict import Check, assumptions_of, by_cause, fix_of, row_of, view_of
from ksim.reports.layout import Chart, Detail, Finding, KeyFigure, Level, Line, Page, sentence

_TRIALS = {
    "now": "As it is now",
    "node": "A node fails",
    "zone": "A zone fails",
    "drain": "The nodes are upgraded",
    "rollout": "A workload is rolled out",
    "peak": "Load peaks",
}
_LEVELS: dict[str, Level] = {"down": "bad", "stuck": "warning", "degraded": "note"}


def of_check(check: Check) -> Page:
    view, fixes = view_of(check), check.fixes
    proved = sum(finding.proved for finding in check.findings)
    return Page(
        context=view.sentences[1].rstrip("."),
        title="What can take this cluster's workloads down?"
        if check.in_base is None
        else "What does this change make worse?",
        level="bad" if not check.passed else "warning" if check.findings else "good",
        verdict=check.verdict,
        advice=f"Apply {FIXES}. {view.sentences[-1]}" if fixes and fixes.objects else "",
        key_figures=[
            *_counts(check),
            KeyFigure("Findings with a proved fix", f"{proved:,} of {len(check.findings):,}"),
        ],
        picture=_by_trial(check),
        findings=list(_findings(check)),
        assumed=assumptions_of(check),
        warnings=view.warnings,
        details=[
            *(Detail(sheet.title, [sheet]) for sheet in view.sheets[1:]),
            Detail("The fixes as a diff", text="\n\n".join(fixes.diffs) if fixes else ""),
            Detail("What was played", text="\n".join(view.sentences[1:])),
        ],
        footer=f"Written by ksim {version('ksim-kubernetes')}.",
    )


def _worst(check: Check, trial: str | None = None) -> list[str]:
    """Return the worst effect on each workload."""
    findings = [finding for finding in reversed(check.findings) if trial in (None, finding.trial)]
    return list({finding.workload: finding.effect for finding in findings}.values())


def _counts(check: Check) -> Iterator[KeyFigure]:
    worst, workloads = _worst(check), check.trials.get("now", 0)
    for effect, label in zip(EFFECTS, ("Can go down", "Can get stuck", "Can be degraded"), strict=True):
        yield KeyFigure(label, f"{worst.count(effect):,}", f"of {workloads:,} workloads")


def _by_trial(check: Check) -> Chart | None:
    if not check.findings:
        return None
    trials = [trial for trial in TRIALS if check.trials.get(trial) or _worst(check, trial)]
    lines, starts = [], [0] * len(trials)
    for effect in EFFECTS:
        counts = [_worst(check, trial).count(effect) for trial in trials]
        texts = [f"{count:,} {effect}" if count else "" for count in counts]
        if any(counts):
            rows = list(range(len(trials)))
            lines.append(Line(effect.title(), counts, rows, _LEVELS[effect], base=starts, text=texts))
        starts = [start + count for start, count in zip(starts, counts, strict=True)]
    told = [[line.text[row] for line in lines if line.text[row]] for row in range(len(trials))]
    named = [(_TRIALS[trial], ", ".join(words) or "none") for trial, words in zip(trials, told, strict=True)]
    return Chart("Workloads that each trial harms", "number", lines, rows=named)


def _findings(check: Check) -> Iterator[Finding]:
    for group in by_cause(check.findings):
        effect, name, trials, lasts, cause = row_of(check, group)
        advice = " ".join(dict.fromkeys(sentence(fix_of(finding)) for finding in group))
        detail = f"Trials: {trials}. Lasts {lasts}."
        yield Finding(_LEVELS[effect], effect.title(), name, sentence(cause), detail, advice)
