"""Dates as spreadsheets write them, and the one clock that dated files share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ksim.api.fields import quote

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:T.*)?")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d{1,2}|[a-z]{3,9})"
    r"(?:st|nd|rd|th)?,?(?P=mark) ?(?P<c>\d{1,4})"
    r"(?:,?[ t]+(?P<hour>\d{1,2})(?P<rest>(?::\d\d){1,2}(?:[.,]\d+)?)?\s?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?(?: utc)?)?"
)


@dataclass
class FileClock:
    """Which date is time 0. Until that is settled, each file counts from its own first date."""

    origin: float | None = None
    firsts: dict[str, float] = field(default_factory=dict)
    """The earliest date of each file."""

    def origin_for(self, file: str, first: float) -> float:
        self.firsts[file] = first
        return first if self.origin is None else self.origin


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Return what the dates of a file show, or None if each could be read both ways, or they disagree."""
    shown = set()
    for text in texts:
        if not _ISO.fullmatch(text) and (match := _DATE.fullmatch(text.lower())):
            first, second = match["a"], match["b"]
            if (first + second).isdecimal() and len(first) < 3:
                if int(first) > 12 or match["mark"] == ".":
                    shown.add(True)
                if int(second) > 12:
                    shown.add(False)
    return shown.pop() if len(shown) == 1 else None


def parse_date(text: str, *, day_first: bool | None) -> float | None:
    """Return seconds since 1970, or None if this is not written as a date. The default zone is UTC."""
    iso = text
    if not _ISO.fullmatch(text):
        if (match := _DATE.fullmatch(text.lower())) is None:
            return None
        year, month, day = _in_order(match, day_first=day_first)
        hour = int(match["hour"] or 0)
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"] == "pm")
        iso = f"{year:04}-{month:02}-{day:02}T{hour:02}{match['rest'] or ':00'}{match['zone'] or ''}"
    try:
        moment = datetime.fromisoformat(iso.removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"{quote(text)} is not a date. Write one such as 2025-01-31T09:00:00Z.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _in_order(match: re.Match[str], *, day_first: bool | None) -> tuple[int, int, int]:
    first, second, third = (_number(match[part]) for part in "abc")
    if match["a"].isdecimal() and len(match["a"]) > 2:
        return first, second, third
    if not (match["a"] + match["b"]).isdecimal():
        day_first = match["a"].isdecimal()
    elif day_first is None and first != second:
        raise ValueError(
            f"{quote(match[0])} could have the day or the month first, and the other dates do not settle it. "
            "Write them as 2025-01-31."
        )
    year = third + 2000 if third < 100 else third
    return (year, second, first) if day_first else (year, first, second)


def _number(part: str) -> int:
    return int(part) if part.isdecimal() else _MONTHS.index(part[:3]) + 1 if part[:3] in _MONTHS else 0
