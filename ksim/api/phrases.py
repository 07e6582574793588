"""Turns of phrase that warnings and explanations share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

_MOST_NAMED = 3


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def counted(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def in_namespace(owner: str, namespace: str) -> str:
    """Name `Deployment/web` as a Scenario does: `Deployment/shop/web`."""
    return owner.replace("/", f"/{namespace}/", 1) if namespace else owner


def some_of(names: Collection[str]) -> str:
    """Name the first few, and count the rest."""
    more = len(names) - _MOST_NAMED
    return ", ".join(islice(names, _MOST_NAMED)) + (f" and {more:,} more" if more > 0 else "")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that was probably meant, whatever its case."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    found = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[found[0]] if found else None
