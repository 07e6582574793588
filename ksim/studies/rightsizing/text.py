"""Advice as sentences and tables."""

from collections.abc import Iterator, Mapping

from ksim.api.phrases import counted, number
from ksim.results.words import duration, percent
from ksim.studies.display import Sheet, View, some
from ksim.studies.rightsizing.findings import Change, Findings, saving_of

_MOST_PRINTED = 20


def view_of(findings: Findings, most: int | None = _MOST_PRINTED) -> View:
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
    sheets = [_comparison(findings), Sheet(title, heads, rows, words=(1, 3, 4, 5, 6))]
    for title, names in (("Notes", by_note), ("Left alone", by_reason)):
        listed = [(why, some(subjects, 3 if most else len(subjects))) for why, subjects in names.items()]
        sheets.append(Sheet(title, ("Why", "What"), listed, words=(0, 1)))
    return View(list(_sentences(findings)), sheets, findings["warnings"])


def _sentences(findings: Findings) -> Iterator[str]:
    before, after = findings["before"], findings["after"]
    costs = before["monthly_cost"], after["monthly_cost"]
    nodes = f"{number(before['nodes'])} nodes to {number(after['nodes'])}"
    if costs[0] is not None and costs[1] is not None:
        nodes += f", and from {number(costs[0])} a month to {number(costs[1])}"
    changes = counted(len(findings["changes"]), "change")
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
        yield f"{counted(spare, 'node')} could go with today's requests, so no change gets that credit."
    if alone := findings["top_alone"]:
        fewer = counted(round(before["nodes"] - (spare or 0) - alone["nodes"], 1), "node")
        yield f"Each change has a share of the saving. Alone, the top {findings['top']} save {fewer}."
    if costs[0] is None:
        yield "Give the pools an `hourlyCost` to see money."


def _comparison(findings: Findings) -> Sheet:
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


def _name(item: Mapping[str, object]) -> str:
    return f"{item['namespace']}/{item['owner']}"


def _rows(rank: int, change: Change) -> Iterator[tuple[str, ...]]:
    head = (str(rank), _name(change), number(saving_of(change)))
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
