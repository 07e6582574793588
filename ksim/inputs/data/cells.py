"""Numbers as spreadsheets write them: decimal commas, thousands separators, and a row of units."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal

from ksim.api.fields import quote

_BARE_NUMBER = re.compile(r"\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?", re.ASCII)
_SUFFIX = r"(?: ?[A-Za-z%/]+)?"
_WITH_MARK = re.compile(rf"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?{_SUFFIX}")
_GROUPED = re.compile(
    rf"[+-]?[1-9]\d{{0,2}}([., '\u2019\u00a0\u202f])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)([.,])\d+)?{_SUFFIX}"
)
_LIKE_A_UNIT = re.compile(r"[-=:]+|[(\[].*[)\]]|units?|cores?|v?cpus?|bytes?|count|utc|yyyy.*", re.IGNORECASE)
_OTHER_MARK = {".": ",", ",": "."}
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("m", "mcpu", "millicore", "millicores"), "m"),
    "ms": "ms",
    "milliseconds": "ms",
    "d": "d",
    "days": "d",
    "%": "%",
    "kb": "k",
    **{f"{prefix}{end}".lower(): prefix for prefix in ("Ki", "Mi", "Gi", "Ti") for end in ("", "B")},
    **{f"{prefix}b".lower(): prefix for prefix in "MGT"},
}


def parse_unit(cell: str) -> str:
    """Return the suffix that a cell of a row of units stands for, if any."""
    return _UNITS.get(cell.strip("()[] ").lower(), "")


def is_row_of_units(row: list[str]) -> bool:
    """It has no digit, and something that no row of data has: a unit, or the dashes under a header."""
    return not re.search(r"\d", "".join(row)) and any(
        _LIKE_A_UNIT.fullmatch(cell) or (parse_unit(cell) and any(row[1:])) for cell in row
    )


def with_unit(text: str, unit: str) -> str:
    """Give a bare number the unit of its column."""
    # A spreadsheet writes a large number with an exponent, which no suffix can follow.
    return f"{Decimal(text):f}{unit}" if unit and _BARE_NUMBER.fullmatch(text) else text


def is_ambiguous(text: str) -> bool:
    """Whether it is like 1,250, which is a fraction in some countries and thousands in others."""
    return bool(_WITH_MARK.fullmatch(text) and _GROUPED.fullmatch(text))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that the numbers which can be read only one way show to be decimal."""
    marks = set()
    for cell in cells:
        fraction, grouped = _WITH_MARK.fullmatch(cell), _GROUPED.fullmatch(cell)
        if fraction and not grouped:
            marks.add(fraction[1])
        elif grouped and not fraction and (mark := grouped[2] or _OTHER_MARK.get(grouped[1])):
            marks.add(mark)
    return marks


def are_thousands(cells: Collection[str]) -> bool:
    """No format writes 1,200 as a fraction and also 600 without one."""
    padded = (cell for cell in cells if is_ambiguous(cell) and cell.endswith("0"))
    return any(padded) and any(cell.isdecimal() and 9 < int(cell[:4]) < 1000 for cell in cells)


def are_small(cells: Iterable[str]) -> bool:
    """Whether there are numbers beside those in doubt, and all have one digit before any fraction."""
    others = [cell for cell in cells if cell and not is_ambiguous(cell)]
    return bool(others) and not any(cell[1:2].isdigit() or _GROUPED.fullmatch(cell) for cell in others)


def plain_number(text: str, decimal_mark: str | None) -> str:
    """Return it with a decimal point and no separators. `decimal_mark` is "" if it can have no fraction."""
    fraction, grouped = _WITH_MARK.fullmatch(text), _GROUPED.fullmatch(text)
    if fraction and grouped and decimal_mark is None:
        whole, part = text.replace(fraction[1], ""), re.sub(r"[.,](\d{3})", r".\g<1>0", text)
        raise ValueError(f"{quote(text)} could be a fraction or thousands. Write {part} or {whole}.")
    if grouped and not (fraction and fraction[1] == decimal_mark):
        return text.replace(grouped[1], "").replace(",", ".")
    return text.replace(",", ".") if fraction else text
