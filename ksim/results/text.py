"""The summary as a person reads it."""

import io
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ksim.api.phrases import counted, number
from ksim.results import trouble
from ksim.results.expect import describe
from ksim.results.summary import Metrics, Summary, Workload, blockers_of, jobs_cut_short, shares_of_resources
from ksim.results.words import duration, moment, of_metric, percent, printable, resource_name

Row = Sequence[str | Text]

_MOST_ROWS = 8
_MOST_BLOCKERS = 3


def render(summary: Summary) -> RenderableType:
    counts = summary["counts"]
    no_nodes = counts["pods_never_scheduled"] and not counts["nodes"]
    sections = [
        Text("There are no nodes to run on. Add a dump, or a Scenario with `nodePools`.", "bold yellow")
        if no_nodes
        else None,
        *_workloads(summary["workloads"]),
        *(section(summary) for section in (_actions, _stuck)),
        _grid(list(_totals(summary)), first="bold"),
        *(section(summary) for section in (_classes, _pools, _assumed, _warnings, _expectations)),
    ]
    return Group(
        _headline(summary), *(part for section in sections if section is not None for part in ("", section))
    )


def as_html(summary: Summary) -> str:
    console = Console(file=io.StringIO(), record=True, width=100, force_jupyter=False)
    console.print(render(summary))
    return console.export_html(inline_styles=True, code_format='<pre style="line-height:1.3">{code}</pre>')


def _text(content: str | Text, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def _headline(summary: Summary) -> Text:
    window, end = summary["window"], summary["duration"]
    text = _text(f"Simulated {moment(end)} with seed {summary['seed']}", "bold")
    if window != {"from": 0, "until": end}:
        text.append(f", measured from {moment(window['from'])} to {moment(window['until'])}", "not bold")
    if summary["partial"]:
        text.append("  PARTIAL: the run had not ended", "yellow")
    return text


def _grid(rows: Sequence[Row], first: str = "") -> Table:
    table = Table.grid(padding=(0, 2))
    for index in range(len(rows[0])):
        table.add_column(style="" if index else first, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _indented(part: RenderableType, by: int = 2) -> Padding:
    return Padding(part, (0, 0, 0, by), expand=False)


def _section(title: str, rows: Sequence[Row], total: int = 0, style: str = "bold") -> RenderableType | None:
    if not rows:
        return None
    return Group(Text(title, style), _indented(_grid(rows)), *_more(total, len(rows)))


def _table(heads: Sequence[str], rows: Sequence[Row], total: int = 0) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    for index, head in enumerate(heads):
        table.add_column(head, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return Group(table, *_more(total, len(rows)))


def _more(total: int, shown: int) -> list[Text]:
    return [Text(f"  and {total - shown:,} more", "dim")] if total > shown else []


def _listed(*parts: tuple[float | None, str]) -> list[str]:
    """Say only what happened."""
    return [words.format(number(amount)) for amount, words in parts if amount]


def _totals(summary: Summary) -> Iterator[Row]:
    counts, metrics, cost = summary["counts"], summary["metrics"], summary["cost"]
    notes = _listed((counts["pods_never_scheduled"], "{} never scheduled"))
    notes += [f"{number(pods)} {reason}" for reason, pods in counts["pods_by_reason"].items()]
    yield "Pods", ", ".join([f"{counts['pods']:,} created", *notes])
    if metrics["pending_seconds.max"]:
        longest = number(metrics["pending_pods.max"] or 0)
        yield "Pending", f"{_spread(metrics, 'pending_seconds')}; up to {longest} at once"
    if counts["jobs"]:
        yield from _jobs(summary)
    if disruptions := list(_disruptions(metrics)):
        yield "Disruption", ", ".join(disruptions)
    if causes := counts.get("events_by_cause"):
        yield "Causes", ", ".join(f"{cause} ({counted(times, 'time')})" for cause, times in causes.items())
    least, most = (number(metrics[f"ready_nodes.{name}"] or 0) for name in ("min", "max"))
    notes = [f"{least if least == most else f'{least} to {most}'} ready"]
    notes += _listed((cost["node_hours"], "{} node-hours"))
    if cost["cost"]:
        notes.append(f"cost {cost['cost']:,.2f} ({percent((cost['idle_cost'] or 0) / cost['cost'])} idle)")
    if cost["cost"] is not None and any(pool["cost"] is None for pool in cost["pools"]):
        notes.append("some nodes have no price")
    yield "Nodes", ", ".join(notes)
    yield from _resources(metrics)
    yield from _queues(metrics)


def _queues(metrics: Metrics) -> Iterator[Row]:
    for name, most in metrics.items():
        if (queue := name.removesuffix("_backlog.max")) != name and most is not None:
            mean, longest = (
                duration(metrics[f"{queue}_delay_seconds.{key}"] or 0) for key in ("mean", "max")
            )
            yield f"Queue {queue}", f"backlog up to {number(round(most))}; delay mean {mean}, max {longest}"


def _jobs(summary: Summary) -> Iterator[Row]:
    metrics, others = summary["metrics"], jobs_cut_short(summary["counts"])
    notes = [
        f"{jobs:,} {outcome.replace('unschedulable', 'can never fit')}" for outcome, jobs in others.items()
    ]
    yield "Jobs", ", ".join([f"{summary['counts']['jobs']:,} submitted", *notes])
    bound = "at least: " if others.keys() - {"unschedulable"} else ""
    for title, column in (("Completion", "completion_seconds"), ("Slowdown", "slowdown")):
        if metrics[f"{column}.max"] is not None:
            yield title, bound + _spread(metrics, column)
    if makespan := metrics.get("makespan"):
        notes = [
            f"{name} {of_metric(name, metrics[name])}" for name in ("goodput", "fairness") if metrics[name]
        ]
        yield "Makespan", ", ".join([bound.replace(":", "") + duration(makespan), *notes])


def _spread(metrics: Metrics, column: str) -> str:
    show = duration if column.endswith("_seconds") else number
    return ", ".join(
        f"{name} {show(metrics[f'{column}.{name}'] or 0)}" for name in ("mean", "p50", "p99", "max")
    )


def _disruptions(metrics: Metrics) -> Iterator[str]:
    for column, noun in (
        ("preemptions", "job preemption"),
        ("migrations", "migration"),
        ("restarts", "restart"),
        ("oom_kills", "OOM kill"),
    ):
        if amount := metrics.get(f"{column}.sum"):
            yield counted(amount, noun)
    if throttled := metrics["throttled_seconds.sum"]:
        yield f"{duration(throttled)} throttled"
    for column, noun in (("lost_cpu_seconds", "core-hour"), ("lost_gpu_seconds", "GPU-hour")):
        if lost := metrics[f"{column}.sum"]:
            yield f"{counted(lost / 3600, noun)} lost"


def _resources(metrics: Metrics) -> Iterator[Row]:
    for resource, requested, used in shares_of_resources(metrics):
        room = of_metric(name := f"{resource}_allocatable.mean", metrics[name])
        yield (
            resource_name(resource),
            f"{percent(requested)} requested and {percent(used)} used, of {room} on average",
        )


def _classes(summary: Summary) -> RenderableType | None:
    classes = summary["priority_classes"]
    if len(classes) < 2:
        return None
    heads = {"pods.count": "Pods", "pending_seconds.p50": "Pending p50", "pending_seconds.p99": "p99"}
    if summary["counts"]["jobs"]:
        heads |= {"slowdown.p50": "Slowdown p50", "slowdown.p99": "p99", "preemptions.sum": "Preempted"}
    rows = [
        [name or "(none)", *(_brief(metric, metrics[metric]) for metric in heads)]
        for name, metrics in list(classes.items())[:_MOST_ROWS]
    ]
    return _table(["Priority class", *heads.values()], rows, len(classes))


def _brief(metric: str, value: float | None) -> str:
    return "-" if value is None else duration(value) if "_seconds" in metric else number(value)


def _workloads(owners: Sequence[Workload]) -> Iterator[RenderableType | None]:
    found, total = trouble.trouble_of(owners), f"{len(owners):,}"
    down, never, short = found.down, found.never_served, found.short
    if down or never:
        rows = _rows(down, trouble.outage, tell_end=True)
        more = _more(len(down), len(rows))
        yield Group(
            Text(
                f"Outages, with no pod serving: {len(down) + len(never):,} of {total} workloads", "bold red"
            ),
            *([_indented(_grid(rows))] if rows else []),
            *more,
            *([_indented(_text(f"Never served at all: {trouble.names_of(never)}", "red"))] if never else []),
        )
    title = f"{'Other workloads' if down or never else 'Workloads'} below their desired replicas"
    yield _section(
        f"{title}: {len(short):,} of {total}", _rows(short, trouble.shortfall, tell_end=True), len(short)
    )
    yield _section("Demand that was not served", _rows(found.unserved, trouble.unserved), len(found.unserved))
    yield _section(
        "HPAs held at their maximum", _rows(found.at_maximum, trouble.at_maximum), len(found.at_maximum)
    )
    if found.lost_nodes:
        names = trouble.names_of(found.lost_nodes)
        yield _text(f"DaemonSets that only lost or gained nodes: {names}", "dim")
    if owners and not (down or never or short or found.lost_nodes):
        yield Text.assemble(
            ("Workloads", "bold"), f"  {total} of {total} reached and kept the desired replicas"
        )


def _rows(
    named: Sequence[trouble.Named], tell: Callable[[Workload], str], tell_end: bool = False
) -> list[Row]:
    rows: list[Row] = []
    for name, owner in named[:_MOST_ROWS]:
        end = trouble.at_the_end(owner) if tell_end else ""
        rows.append((name, Text.assemble(tell(owner), (f"; {end}" if end else "", "red"))))
    return rows


def _pools(summary: Summary) -> RenderableType | None:
    pools = summary["cost"]["pools"]
    if len(pools) < 2 or summary["cost"]["cost"] is None:
        return None
    rows = [
        [
            pool["pool"] or "(none)",
            number(pool["node_hours"]),
            *("-" if amount is None else f"{amount:,.2f}" for amount in (pool["cost"], pool["idle_cost"])),
        ]
        for pool in pools[:_MOST_ROWS]
    ]
    return _table(["Pool", "Node-hours", "Cost", "Idle cost"], rows, len(pools))


def _actions(summary: Summary) -> RenderableType | None:
    telling = sorted(summary["actions"], key=lambda action: action["blocker"] is None)[:_MOST_ROWS]
    rows: list[Row] = []
    for action in sorted(telling, key=lambda action: action["started"]):
        outcome, finished = action["outcome"], action["finished"]
        if finished is not None and finished > action["started"]:
            outcome += f" after {duration(finished - action['started'])}"
        blockers = blockers_of(action)
        if blockers:
            outcome += f": {blockers[0]}" if len(blockers) == 1 else f", with {len(blockers):,} blockers:"
        what = f"{action['do']} ({action['name']})" if action["name"] else action["do"]
        rows.append((moment(action["started"]), what, _text(outcome, "yellow" if action["blocker"] else "")))
        listed = blockers[:_MOST_BLOCKERS] if len(blockers) > 1 else []
        rows += [("", "", _text(blocker, "yellow")) for blocker in listed]
        if rest := blockers[_MOST_BLOCKERS:]:
            rows.append(("", "", _text(f"and {len(rest):,} more, which --json and ksim report list", "dim")))
    if not rows:
        return None
    more = _more(summary["counts"]["actions"], len(telling))
    return Group(Text("Events played", "bold"), _indented(_grid(rows)), *more)


def _stuck(summary: Summary) -> RenderableType | None:
    by_cause: dict[str, list[str]] = {}
    for waiting in summary["stuck"]:
        by_cause.setdefault(waiting["why"], []).append(f"{waiting['what']}, since {moment(waiting['since'])}")
    lines: list[RenderableType] = []
    shown = 0
    for why, (first, *rest) in list(by_cause.items())[:_MOST_ROWS]:
        lines += [
            _indented(_text(f"{first}, and {len(rest):,} more" if rest else first)),
            _indented(_text(why), 4),
        ]
        shown += 1 + len(rest)
    more = _more(summary["counts"]["stuck"], shown)
    return Group(Text("Still waiting at the end", "bold yellow"), *lines, *more) if lines else None


def _assumed(summary: Summary) -> RenderableType | None:
    lines: list[RenderableType] = []
    for what, change in map(trouble.assumption, summary.get("assumed", ())):
        lines += [_indented(_text(what)), _indented(_text(change, "dim"), 4)]
    return Group(Text("Assumed", "bold"), *lines) if lines else None


def _warnings(summary: Summary) -> RenderableType | None:
    return _section("Warnings", [("!", warning) for warning in summary["warnings"]], style="bold yellow")


def _expectations(summary: Summary) -> RenderableType | None:
    verdicts = summary["expectations"]
    held = sum(verdict["passed"] for verdict in verdicts)
    rows = [
        (Text("ok", "green") if verdict["passed"] else Text("FAILED", "bold red"), describe(verdict))
        for verdict in verdicts
    ]
    return _section(f"Expectations: {held} of {len(verdicts)} hold", rows)
