"""The answer of a check, and how it reads in a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

from ksim.api.phrases import counted, some_of
from ksim.api.scenario.templates import Tree
from ksim.checks.findings import EFFECTS, THEN, TRIALS, Finding
from ksim.results import trouble
from ksim.results.summary import Assumption
from ksim.results.words import duration, printable
from ksim.studies.display import Sheet, View, some

FORMAT = 1
_PLAYED = {
    "node": ("the failure of ", "node"),
    "zone": ("the failure of ", "zone"),
    "drain": ("an upgrade of ", "node"),
    "rollout": ("", "rollout"),
    "peak": ("the peak of ", "workload"),
}


@dataclass(frozen=True)
class Fixes:
    """The proved changes, and what they cost."""

    objects: list[Tree]
    diffs: list[str]
    requests: dict[str, str]
    nodes: int
    hourly_cost: float | None


@dataclass(frozen=True, repr=False)
class Check:
    """`print` it for people, or take `to_dict` for programs."""

    findings: list[Finding]
    """The worst first."""
    accepted: list[Finding]
    in_base: int | None
    """How many findings are left out because the base has them too."""
    trials: dict[str, int]
    seeds: list[int]
    fixes: Fixes | None
    assumed: Sequence[Mapping[str, Any]]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(finding.effect == "degraded" for finding in self.findings)

    @property
    def verdict(self) -> str:
        worst = Counter({finding.workload: finding.effect for finding in reversed(self.findings)}.values())
        words = {"down": "can go down", "stuck": "can get stuck", "degraded": "can be degraded"}
        told = [
            f"{counted(worst[effect], 'workload')} {words[effect]}" for effect in EFFECTS if worst[effect]
        ]
        calm = "nothing goes down or gets stuck"
        opening = "" if self.in_base is None else "compared with the base, "
        if self.passed:
            return (
                f"PASSED: {opening}{calm}{'' if self.in_base is None else ' anew'}"
                + "".join(f", but {part}" for part in told)
                + "."
            )
        return f"FAILED: {opening}{some(told)}."

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "verdict": self.verdict, "passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        view = view_of(self)
        diffs = (
            ["\n".join(map(printable, diff.split("\n"))) for diff in self.fixes.diffs] if self.fixes else []
        )
        assumed = (f"  {printable(what)}\n    {printable(change)}" for what, change in assumptions_of(self))
        blocks = [view._replace(warnings=()).text(), *diffs, "\n".join(["Assumed", *assumed])]
        return "\n\n".join([*blocks, View((), (), view.warnings).text()]).rstrip()

    def __repr__(self) -> str:
        return f"<Check {self.verdict}>"

    def _repr_html_(self) -> str:
        return view_of(self).html()


def view_of(check: Check) -> View:
    played = [
        f"{before}{counted(check.trials[trial], noun)}"
        for trial, (before, noun) in _PLAYED.items()
        if check.trials.get(trial)
    ]
    workloads = counted(check.trials.get("now", 0), "workload")
    sentences = [
        check.verdict,
        f"Checked {workloads}, with {counted(len(check.seeds), 'seed')}"
        + (f", under {some(played, len(played))}." if played else "."),
    ]
    if skipped := check.trials.get("skipped"):
        sentences.append(f"A dry run cleared {skipped:,} of the nodes, and the rest were played.")
    if check.in_base:
        sentences.append(f"Left out: {counted(check.in_base, 'finding')} that the base has too.")
    if check.fixes is not None:
        sentences.append(_proof(check, check.fixes))
    heads = ("Effect", "Workload", "Trials", "Lasts", "Cause")
    accepted = [
        (row[1], row[2], str(group[0].accepted))
        for group in by_cause(check.accepted)
        for row in [row_of(check, group)]
    ]
    sheets = [
        Sheet("Findings", heads, [row_of(check, group) for group in by_cause(check.findings)], range(5)),
        Sheet("Fixes", ("Workloads", "Fix"), _fix_rows(check), range(2)),
        Sheet("Accepted", ("Workload", "Trials", "Reason"), accepted, range(3)),
    ]
    return View(sentences, sheets, check.warnings)


def _proof(check: Check, fixes: Fixes) -> str:
    if not fixes.objects:
        return "No fix was proved." if check.findings else "There is nothing to fix."
    proved = sum(finding.proved for finding in check.findings)
    price = "" if fixes.hourly_cost is None else f", at {fixes.hourly_cost:g} an hour"
    return (
        f"The fixes remove {proved} of {counted(len(check.findings), 'finding')} and bring no new one. "
        f"They add requests of {fixes.requests['cpu']} cpu and {fixes.requests['memory']} memory, "
        f"and {counted(fixes.nodes, 'node') if fixes.nodes else 'no node'}{price}."
    )


def row_of(check: Check, group: Sequence[Finding]) -> tuple[str, ...]:
    worst, total = group[0], len(check.seeds)
    trials = [
        finding.trial + (f" ({len(finding.seeds)} of {total} seeds)" if len(finding.seeds) < total else "")
        for finding in sorted(group, key=lambda finding: TRIALS.index(finding.trial))
    ]
    causes = {worst.cause: ""}
    for finding in group:
        if sequel := finding.cause.partition(THEN)[2]:
            causes.setdefault(finding.cause, f"; in {finding.trial}, {sequel}")
    cause = worst.cause + "".join(causes.values())
    return worst.effect, worst.name, ", ".join(trials), lasting(worst), cause


def _fix_rows(check: Check) -> list[tuple[str, str]]:
    workloads: dict[str, dict[str, None]] = {}
    for finding in sorted(check.findings, key=lambda finding: not finding.proved):
        workloads.setdefault(fix_of(finding), {})[finding.owner.partition("/")[2]] = None
    return [(some_of(names), fix) for fix, names in workloads.items()]


def assumptions_of(check: Check) -> list[tuple[str, str]]:
    return [trouble.assumption(cast(Assumption, assumed)) for assumed in check.assumed]


def lasting(finding: Finding) -> str:
    if not finding.recovers:
        return "for good"
    return duration(finding.seconds) if finding.seconds else "a moment"


def fix_of(finding: Finding) -> str:
    if finding.fix.startswith("no safe change"):
        return finding.fix
    return f"{'proved' if finding.proved else 'to try'}: {finding.fix}"


def by_cause(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.workload, finding.key[-1]), []).append(finding)
    return list(groups.values())
