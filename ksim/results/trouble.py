"""What went wrong with the workloads of a summary, worst first, for the terminal and for the report."""

from collections.abc import Sequence
from typing import NamedTuple

from ksim.api.phrases import counted, some_of
from ksim.results.summary import Assumption, Workload
from ksim.results.words import duration, moment, percent

_LEAST_UNSERVED = 0.001

Named = tuple[str, Workload]


class Trouble(NamedTuple):
    """Each workload comes with a name that tells it from the others. The first four lists share none."""

    down: list[Named]
    never_served: list[Named]
    short: list[Named]
    lost_nodes: list[Named]
    """DaemonSets that were short only of the pods of nodes that went or came."""
    unserved: list[Named]
    at_maximum: list[Named]


def trouble_of(owners: Sequence[Workload]) -> Trouble:
    several = len({owner["namespace"] for owner in owners}) > 1
    trouble = Trouble([], [], [], [], [], [])
    for owner in sorted(owners, key=severity):
        named = f"{owner['owner']} in {owner['namespace']}" if several else owner["owner"], owner
        if owner.get("times_down") or owner["times_below_desired"] or owner["reached_desired"] is None:
            if owner.get("only_lost_nodes"):
                trouble.lost_nodes.append(named)
            elif owner.get("times_down"):
                trouble.down.append(named)
            elif owner["reached_desired"] is None and not owner["metrics"]["serving.max"]:
                trouble.never_served.append(named)
            else:
                trouble.short.append(named)
        if owner.get("unserved_share", 0) >= _LEAST_UNSERVED:
            trouble.unserved.append(named)
        if owner.get("at_maximum"):
            trouble.at_maximum.append(named)
    trouble.unserved.sort(key=lambda named: -named[1]["unserved_share"])
    trouble.at_maximum.sort(key=lambda named: -named[1]["at_maximum"]["seconds"])
    return trouble


def severity(owner: Workload) -> tuple[float, ...]:
    """Sorts the worst first."""
    outages = -owner.get("seconds_down", 0), -owner.get("times_down", 0)
    return (
        owner.get("only_lost_nodes", False),
        *outages,
        _has_replicas(owner),
        owner["owner"].startswith("DaemonSet/"),  # Each new node leaves them short for a moment.
        -owner["seconds_below_desired"],
    )


def _has_replicas(owner: Workload) -> bool:
    return owner["serving"] >= owner["desired"]


def names_of(workloads: Sequence[Named]) -> str:
    return some_of([name for name, _ in workloads])


def at_the_end(owner: Workload) -> str:
    """Empty if it has its replicas."""
    return "" if _has_replicas(owner) else f"{owner['serving']} of {owner['desired']} serving at the end"


def outage(owner: Workload) -> str:
    times, first = owner["times_down"], moment(owner["outages"][0]["from"])
    if not owner["seconds_down"] and owner["outages"][0]["recovered"]:
        when = f"at {first}" if times == 1 else f"{times:,} times, first at {first}"
        return f"interrupted {when}, for as long as a pod really takes to start"
    took = duration(owner["seconds_down"])
    return f"down for {took} from {first}" if times == 1 else f"down {times:,} times, for {took} in all"


def shortfall(owner: Workload) -> str:
    if owner["reached_desired"] is None:
        return "never got there"
    worst = min(owner["below_desired"], key=lambda span: span["least_serving"])
    depth, took = (
        f"down to {worst['least_serving']} of {worst['desired']}",
        duration(owner["seconds_below_desired"]),
    )
    if owner["times_below_desired"] == 1:
        return f"for {took} from {moment(worst['from'])}, {depth}"
    return f"{owner['times_below_desired']:,} times, for {took} in all, {depth}"


def unserved(owner: Workload) -> str:
    lost = owner["unserved_cpu_seconds"]
    amount = counted(lost / 3600, "core-hour") if lost >= 3600 else counted(lost, "core-second")
    return f"{percent(owner['unserved_share'])} of the CPU that it wanted, {amount}"


def at_maximum(owner: Workload) -> str:
    held = owner["at_maximum"]
    return (
        f"at {counted(held['max_replicas'], 'replica')} for {duration(held['seconds'])} from "
        f"{moment(held['from'])}, while its metrics asked for up to {held['most_wanted']:,}"
    )


def assumption(assumed: Assumption) -> tuple[str, str]:
    """Return what it is and where it came from, and then what would change it."""
    subjects = f": {some_of(assumed['subjects'])}" if assumed["subjects"] else ""
    said = f"{assumed['what'].rstrip('.')}{subjects}. From {assumed['source'].rstrip('.')}."
    return said, f"To change it: {assumed['change']}"
