"""What a run asked, in words."""

from collections.abc import Mapping
from typing import Any

import yaml

from ksim.api.phrases import counted
from ksim.api.scenario.templates import Tree
from ksim.api.values.units import parse_duration
from ksim.inputs.read import trees
from ksim.inputs.resolved import SCENARIO
from ksim.results import Result
from ksim.results.summary import Summary
from ksim.results.words import moment
from ksim.studies.display import some

_MOST_EVENTS = 2
_DISRUPTIVE = ("fail", "partition", "shutdown", "remove", "drain", "unresponsive")
# What is said of one thing, and of several.
_VERBS = {
    "fail": ("fails", "fail"),
    "shutdown": ("shuts down", "shut down"),
    "recover": ("recovers", "recover"),
    "stockout": ("cannot be had", "cannot be had"),
    "unresponsive": ("stops answering", "stop answering"),
}
_PARTICIPLES = {"partition": "cut off", "label": "labelled", "apply": "applied"}


def scenario_in(texts: Mapping[str, str]) -> Tree:
    tree = yaml.load(texts.get(SCENARIO, ""), yaml.CSafeLoader)
    return tree if isinstance(tree, dict) else {}


def title_of(scenario: Tree, result: Result) -> str:
    """The Scenario's own, or else one made of the events that played, or of what ran."""
    if title := scenario.get("title"):
        return str(title)
    summary = result.summary
    played = {(name or "", verb) for name, verb in result.actions.select("name", "do").iter_rows()}
    events = [
        event
        for _, event in trees.items(scenario, "events")
        if (str(event.get("name") or ""), event.get("do")) in played
        and parse_duration(event.get("at") or "0s") <= summary["duration"]
    ]
    if events[_MOST_EVENTS:]:
        events.sort(key=lambda event: event.get("do") not in _DISRUPTIVE)
    if clauses := list(dict.fromkeys(map(_clause, events))):
        rest = len(clauses) - _MOST_EVENTS
        more = f", with {counted(rest, 'more event')}" if rest > 0 else ""
        return f"What if {' and '.join(clauses[:_MOST_EVENTS])}{more}?"
    counts, owners = summary["counts"], summary["workloads"]
    work = [counted(len(owners), "workload")] if owners else []
    work += [counted(counts["jobs"], "job")] if counts["jobs"] else []
    subject = some(work) or counted(counts["pods"], "pod")
    lasting = f" over {moment(summary['duration'])}" if summary["duration"] else ""
    does = "does" if subject.startswith("1 ") and not work[1:] else "do"
    return f"How {does} {subject} fare on {size_of(summary)}{lasting}?"


def size_of(summary: Summary) -> str:
    """Nodes that came and went were never all there at once."""
    nodes, most = summary["counts"]["nodes"], summary["metrics"]["ready_nodes.max"]
    return f"up to {counted(most, 'node')}" if most and most < nodes else counted(nodes, "node")


def _clause(event: Tree) -> str:
    verb = str(event.get("do"))
    subject, several = _subject(verb, event)
    done = _PARTICIPLES.get(verb, f"{verb.removesuffix('e')}ed")
    if verb == "drain" and event.get("then") == "replace":
        done = "replaced"
    words = [subject, _VERBS.get(verb, (f"is {done}", f"are {done}"))[several]]
    if verb == "scale":
        words.append(f"to {event.get('replicas')}")
    if every := event.get("every"):
        words.append(f"every {every}" if isinstance(every, str) else "again and again")
    elif isinstance(event.get("for"), str):
        words.append(f"for {event['for']}")
    return " ".join(words)


def _subject(verb: str, event: Tree) -> tuple[str, bool]:
    """Return it, and whether it is plural."""
    if target := event.get("target"):
        return str(target), False
    if verb == "apply":
        names = [
            f"{tree.get('kind')}/{trees.get(tree, 'metadata', 'name')}"
            for _, tree in trees.items(event, "objects")
        ]
        return (names[0], False) if len(names) == 1 else ("new manifests", True)
    return _nodes(verb, event.get("nodes") or {})


def _nodes(verb: str, choice: Any) -> tuple[str, bool]:
    if names := choice.get("names") if isinstance(choice, dict) else choice:
        names = names if isinstance(names, list) else [names]
        return (f"{len(names):,} nodes", True) if names[1:] else (f"node {names[0]}", False)
    places = [f"{kind} {choice[kind]}" for kind in ("pool", "zone") if choice.get(kind)]
    where = f" of {' in '.join(places)}" if places else ""
    where += " with some labels" if choice.get("labels") else ""
    count = str(choice.get("count", "1" if verb == "add" else "100%"))
    if verb == "stockout":
        return f"new nodes{where}", True
    if count == "1":
        return f"a node{where}", False
    if count != "100%":
        return f"{count}{' of the' if count.endswith('%') else ''} nodes{where}", True
    if places and not choice.get("labels"):
        return " in ".join(places), False
    return f"all nodes{where}", True
