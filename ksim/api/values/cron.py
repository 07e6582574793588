"""A CronJob's schedule, as upstream's parser (robfig/cron) reads it."""

import calendar
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from heapq import merge
from zoneinfo import ZoneInfo

from cronsim import CronSim

from ksim.api.fields import quote
from ksim.api.values.units import parse_duration

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_BOUNDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 6, _WEEKDAYS))
_RANGE = re.compile(r"(?:([*?])|(\w{1,9})(?:-(\w{1,9}))?)(?:/(\d{1,9}))?", re.ASCII)
_ZONE = re.compile(r"(?:CRON_)?TZ=(\S+) +")
_LEAP_YEAR = 2024


@dataclass(frozen=True)
class Schedule:
    """Either five fields, or the seconds of `@every`. With neither, its date never comes."""

    fields: str | None = None
    every: int | None = None
    zone: str | None = None
    """From a `CRON_TZ=` in front, which only older CronJobs may have."""

    def after(self, start: float, zone: str) -> float:
        """Return the first time after `start`, in seconds since 1970."""
        if self.every:
            return math.floor(start) + self.every
        return _search(self.fields, start, self.zone or zone, backwards=False)

    def latest(self, first: float, now: float, zone: str) -> float:
        """Return the last of the times from `first` to `now`."""
        if self.every:
            return first + (now - first) // self.every * self.every
        return _search(self.fields, math.floor(now) + 1, self.zone or zone, backwards=True)


@lru_cache(maxsize=256)
def _search(fields: str | None, start: float, zone_name: str, *, backwards: bool) -> float:
    """Upstream skips a time that summer time leaves out, and runs one twice that it repeats.

    CronSim does neither, so it is asked once for each of the zone's offsets.
    """
    never = -math.inf if backwards else math.inf
    if fields is None:
        return never
    zone, moment = ZoneInfo(zone_name), datetime.fromtimestamp(start, UTC)
    seasons = ((moment + timedelta(days)).astimezone(zone) for days in range(-270, 271, 90))
    offsets = sorted({season.utcoffset() or timedelta() for season in seasons})
    runs = (CronSim(fields, moment.astimezone(timezone(offset)), reverse=backwards) for offset in offsets)
    times = merge(*runs, reverse=backwards)
    return next((t.timestamp() for t in times if t.astimezone(zone).utcoffset() == t.utcoffset()), never)


def check_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{quote(name)} is not a time zone. Write one such as Europe/Paris.") from None
    return name


@lru_cache(maxsize=1024)
def parse_schedule(given: str) -> Schedule:
    text, zone = given.strip(), None
    if prefix := _ZONE.match(text):
        text, zone = text[prefix.end() :], check_time_zone(prefix[1])
    if text.startswith("@every "):
        return Schedule(every=max(int(parse_duration(text.removeprefix("@every "))), 1))
    texts = _MACROS.get(text, text).lower().split()
    try:
        if len(texts) != len(_BOUNDS):
            raise ValueError(f"it has {len(texts)} fields")
        fields = [_parse_field(field, *bounds) for field, bounds in zip(texts, _BOUNDS, strict=True)]
    except ValueError as error:
        advice = 'Write five fields, such as "*/5 * * * *".'
        raise ValueError(f"{quote(given)} is not a schedule: {error}. {advice}") from None
    _, _, days, months, weekdays = fields
    if days and months and all(min(days) > calendar.monthrange(_LEAP_YEAR, month)[1] for month in months):
        if weekdays is None:
            return Schedule()
        fields[2] = None  # A day and a weekday are alternatives, so the weekday still comes.
    return Schedule(
        " ".join(",".join(map(str, sorted(field))) if field else "*" for field in fields), zone=zone
    )


def _parse_field(text: str, least: int, most: int, names: tuple[str, ...]) -> set[int] | None:
    """Return None for a star. With a step above 1 it is no star, which matters for days and weekdays."""

    def number(word: str) -> int:
        if word in names:
            return names.index(word) + least
        # The API server refuses 7 for Sunday, but its meaning is plain.
        if word.isdecimal() and least <= int(word) <= most + (names is _WEEKDAYS):
            return int(word)
        raise ValueError(f"{word!r} is not from {least} to {most}")

    values: set[int] = set()
    star = False
    for part in filter(None, text.split(",")):
        if (match := _RANGE.fullmatch(part)) is None:
            raise ValueError(f"{part!r} is not a number, a range or a step")
        every, first, last, step = match.groups()
        low = least if every else number(first)
        high = number(last) if last else most if every or step else low
        if low > high or not int(step or 1):
            raise ValueError(f"{part!r} holds no value")
        star |= bool(every) and int(step or 1) == 1
        values.update(least if value > most else value for value in range(low, high + 1, int(step or 1)))
    if not values:
        raise ValueError(f"{text!r} holds no value")
    return None if star else values
