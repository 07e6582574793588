"""A check for a pull request: as a comment, and for code scanning."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from ksim.checks.findings import Finding
from ksim.checks.verdict import Check, assumptions_of, fix_of, lasting, view_of
from ksim.results.words import printable

_MOST_ROWS = 50
_LONGEST_DIFFS = 30_000
"""GitHub refuses a comment of over 65,536 characters."""


def markdown(check: Check) -> str:
    view = view_of(check)
    blocks = [f"### ksim check {_escaped(view.sentences[0])}", *map(_escaped, view.sentences[1:])]
    for sheet in view.sheets:
        if sheet.rows:
            rows = [sheet.heads, *sheet.rows[:_MOST_ROWS]]
            lines = [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
            blocks += [
                f"**{sheet.title}**",
                "\n".join([lines[0], "|---" * len(sheet.heads) + "|", *lines[1:]]),
            ]
        if len(sheet.rows) > _MOST_ROWS:
            blocks.append(f"And {len(sheet.rows) - _MOST_ROWS:,} more, which `--json` gives.")
    return "\n\n".join([*blocks, *_details(check)])


def _details(check: Check) -> Iterator[str]:
    sections = {
        "Assumed": "\n".join(f"- {_escaped(what)}" for what, _ in assumptions_of(check)),
        "Warnings": "\n".join(f"- {_escaped(warning)}" for warning in check.warnings),
    }
    if check.fixes and check.fixes.diffs:
        diffs = "\n\n".join(check.fixes.diffs)
        if len(diffs) > _LONGEST_DIFFS:
            diffs = f"{diffs[:_LONGEST_DIFFS]}\n… The rest is in fixes.diff."
        fence = "```" + max(re.findall("`+", diffs), key=len, default="")
        sections = {"Proved changes": f"{fence}diff\n{diffs}\n{fence}"} | sections
    for title, body in sections.items():
        if body:
            yield f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#@~!$]", r"\\\g<0>", printable(text))


def sarif(check: Check, fallback: str) -> dict[str, Any]:
    """`fallback` is the file to name for a workload that has no object in the input."""
    rules = [
        {"id": reason, "shortDescription": {"text": reason.replace("-", " ").capitalize()}}
        for reason in sorted({str(finding.reason) for finding in check.findings})
    ]
    driver = {"name": "ksim", "version": version("ksim-kubernetes"), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": driver},
                "results": [_result(finding, fallback) for finding in check.findings],
            }
        ],
    }


def _result(finding: Finding, fallback: str) -> dict[str, Any]:
    text = (
        f"{finding.name} is {finding.effect} in the trial {finding.trial} ({lasting(finding)}): "
        f"{finding.cause}. Fix, {fix_of(finding)}."
    )
    place = {
        "artifactLocation": {"uri": quote(finding.file or fallback)},
        "region": {"startLine": finding.line or 1},
    }
    return {
        "ruleId": str(finding.reason),
        "level": "warning" if finding.effect == "degraded" else "error",
        "message": {"text": re.sub(r"[\[\]]", r"\\\g<0>", text)},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"ksimFinding/v1": f"{finding.name} {finding.trial} {finding.key[-1]}"},
    }
