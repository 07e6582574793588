"""CSV files as people have them: any usual delimiter, decimal commas, a title, loose headers, empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, islice

import numpy as np

from ksim.api.errors import InputError
from ksim.api.fields import quote
from ksim.api.values.distributions import Floats
from ksim.api.values.units import LONGEST_DURATION, parse_duration
from ksim.inputs.data import cells
from ksim.inputs.data.dates import FileClock, is_day_first, parse_date
from ksim.inputs.read.sources import Source

EMPTY_CELL = "this cell is empty. Fill it, or remove the row."

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|average|mean)(?: .*|:)?", re.IGNORECASE)
_DAY_NUMBERS = (42_000, 50_000)  # The years 2015 to 2036, as a spreadsheet counts days.
_MOST_DAYS = 400
_UNIX_TIME = 1e9  # 2001 as a date; as an offset, longer than anyone simulates.


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


class Table:
    """The header is the first row that has every required column, and that settles the delimiter too."""

    def __init__(self, source: Source, required: Sequence[str], clock: FileClock | None = None) -> None:
        self.source = source
        self.dated = False
        self._clock = clock or FileClock()
        self._units: list[str] = []
        self._read: dict[int, list[str]] = {}
        """The columns that were asked for, with their numbers written plainly."""
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        text = source.text()
        try:
            self._delimiter, above, self.header = self._find_header(text, required)
            self._read_rows(text, above, required)
        except csv.Error as error:
            line = self.lines[-1] + 1 if self.lines else None
            raise InputError(f"{source.at(line)}: this is not CSV: {error}. Check the quotes.") from None

    def _find_header(self, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
        fewest = list(required)
        for delimiter in _DELIMITERS:
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            for above, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
                present = set(map(_plain, row))
                missing = [name for name in required if _plain(name) not in present]
                if not missing and len(row) > 1:
                    return delimiter, above, [cell.strip() for cell in row]
                fewest = min(fewest, missing, key=len)
        lack = f"has no column {', '.join(map(repr, fewest))}" if fewest else "has only one column"
        raise InputError(f"{self.source.name}: the header {lack}. It needs: {', '.join(required)}.")

    def _read_rows(self, text: str, above: int, required: Sequence[str]) -> None:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._delimiter, skipinitialspace=True)
        width = max(index for index, name in enumerate(self.header, 1) if name)
        needed = [index for index, name in enumerate(self.header) if _plain(name) in map(_plain, required)]
        for written in islice(reader, above + 1, None):
            row = [cell.strip() for cell in written]
            if not any(row) or row == self.header or self._is_total(row, needed):
                continue
            if not self._rows and cells.is_row_of_units(row):
                self._units = self._units or [cells.parse_unit(cell) for cell in row]
                continue
            if len(row) < width or any(row[width:]):
                problem = f"this row has {len(row)} cells, and the header has {width}."
                advice = "Give every column, and quote a cell that has a comma in it."
                raise InputError(f"{self.source.at(reader.line_num)}: {problem} {advice}")
            self._rows.append(row)
            self.lines.append(reader.line_num)
        if not self._rows:
            raise InputError(f"{self.source.name}: there are no rows under the header.")

    def _is_total(self, row: list[str], needed: list[int]) -> bool:
        """A job may be called `total` too, so the row must also lack a number that is needed, or add up."""
        if not self._rows or not _TOTAL.fullmatch(next(filter(None, row))):
            return False
        for index in needed:
            cell = row[index] if index < len(row) else ""
            if self._rows[0][index][:1].isdigit() and not cell[:1].isdigit():
                return True
        sums = []
        for index, cell in enumerate(row):
            with suppress(ValueError, IndexError):
                total = sum(float(other[index].replace(",", ".") or 0) for other in self._rows)
                sums.append(math.isclose(total, float(cell.replace(",", ".")), rel_tol=1e-4))
        return bool(sums) and all(sums)

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, column: str) -> bool:
        return _plain(column) in map(_plain, self.header)

    def require(self, *columns: str) -> None:
        if missing := [name for name in columns if not self.has(name)]:
            raise InputError(f"{self.source.name}: the header has no column {', '.join(map(repr, missing))}.")

    def drop_rows(self, column: str, pick: Callable[[list[str]], list[bool]]) -> None:
        """Leave out the rows that are picked by their cells in this column, before any column is read."""
        if (index := self._index(column)) is not None:
            kept = [not dropped for dropped in pick([row[index] for row in self._rows])]
            self._rows, self.lines = list(compress(self._rows, kept)), list(compress(self.lines, kept))
        if not self._rows:
            raise InputError(f"{self.source.name}: no row under the header is a job.")

    def error(self, row: int, column: str, message: str) -> InputError:
        return InputError(f"{self.source.at(self.lines[row])}: column {column}: {message}")

    def _index(self, column: str) -> int | None:
        found = [index for index, name in enumerate(self.header) if _plain(name) == _plain(column)]
        if len(found) > 1:
            raise InputError(f"{self.source.name}: two columns are named {column!r}. Rename one.")
        return found[0] if found else None

    def texts(self, column: str) -> list[str]:
        """A column that is not there is empty. One that was read as numbers has them written plainly."""
        if (index := self._index(column)) is None:
            return [""] * len(self)
        if index not in self._read:
            self._read[index] = [row[index] for row in self._rows]
        return self._read[index]

    def numbers(
        self,
        column: str,
        parse: Callable[[str], float],
        *,
        empty: float | None = None,
        unit: str = "",
        whole: bool = False,
    ) -> Floats:
        """Parse each cell. Without `empty` to stand in for it, an empty cell is a mistake.

        A bare number is in `unit`, or else in that of the row of units. With `whole`, 1,250 is thousands.
        """
        index = self._index(column)
        texts = [""] * len(self) if index is None else [row[index] for row in self._rows]
        if index is not None and index < len(self._units):
            unit = unit or self._units[index]
        mark = self._decimal_mark(set(texts), whole=whole)
        values, plain = {} if empty is None else {"": empty}, {"": ""}
        for row, text in enumerate(texts):
            if text not in values:
                try:
                    if not text:
                        raise ValueError(EMPTY_CELL)
                    plain[text] = cells.with_unit(cells.plain_number(text, mark), unit)
                    values[text] = parse(plain[text])
                except ValueError as error:
                    raise self.error(row, column, str(error)) from None
        if index is not None:
            self._read[index] = [plain[text] for text in texts]
        return np.array([values[text] for text in texts], dtype=np.float64)

    def _decimal_mark(self, column: set[str], *, whole: bool) -> str | None:
        """Settle what 1,250 means: by its column, else by the file. "" is for thousands, None for doubt."""
        doubtful = {"," if "," in text else "." for text in column if cells.is_ambiguous(text)}
        if not doubtful:
            return None
        marks = cells.decimal_marks(column)
        if not marks and doubtful == {"."} and self._delimiter != ";" and "," not in self._decimal_marks:
            return "."
        marks = marks or self._decimal_marks
        if len(marks) == 1:
            # Beside 0.5, the cell 1,125 may as well be a fraction that someone else typed.
            return None if marks != doubtful and cells.are_small(column) and not whole else next(iter(marks))
        return "" if len(doubtful) == 1 and (whole or cells.are_thousands(column)) else None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return cells.decimal_marks({cell for row in self._rows for cell in row})

    def times(
        self, columns: Iterable[str], parse: Callable[[str], float] = parse_duration, unit: str = ""
    ) -> list[Floats]:
        """Return seconds, NaN for an empty cell. Dates and Unix times are by the clock that files share."""
        written = {name: self.texts(name) for name in columns}
        read = partial(_parse_time, parse=parse, day_first=is_day_first(set().union(*written.values())))
        named = {name: self.numbers(name, read, empty=np.nan, unit=unit) for name in written}
        self._refuse_day_numbers(named)
        self.dated = any((times >= _UNIX_TIME).any() for times in named.values())
        if not self.dated:
            return list(named.values())
        for name, times in named.items():
            if (times < _UNIX_TIME).any():
                message = "this is an offset, while other rows have dates. Write all times the same way."
                raise self.error(int(np.argmax(times < _UNIX_TIME)), name, message)
        origin = self._clock.origin_for(self.source.name, np.nanmin(np.concatenate(list(named.values()))))
        return [np.round(times - origin, 6) for times in named.values()]

    def _refuse_day_numbers(self, named: dict[str, Floats]) -> None:
        """The seconds around noon are in the same range, but are whole or far apart."""
        for name, times in named.items():
            bare = all(text[-1].isdigit() for text in self.texts(name) if text)
            if bare and len(times) > 1 and ((times > _DAY_NUMBERS[0]) & (times < _DAY_NUMBERS[1])).all():
                daily = set(np.diff(np.unique(times))) == {1}
                if np.ptp(times) < _MOST_DAYS and (daily or (times % 1).any()):
                    advice = (
                        "Format the column as 2025-01-31 09:00:00, or if these are seconds, end each with s."
                    )
                    raise self.error(0, name, f"these look like a spreadsheet's day numbers. {advice}")

    def as_read(self) -> bytes:
        """Return a file that reads the same, and has only the columns that were asked for."""
        text = io.StringIO()
        columns = ([self.header[index], *self._read[index]] for index in sorted(self._read))
        csv.writer(text).writerows(zip(*columns, strict=True))
        return text.getvalue().encode()

    def refuse(self, wrong: Iterable[object], column: str, message: str) -> None:
        """Name the first row for which `wrong` is true, if any."""
        for row, is_wrong in enumerate(wrong):
            if is_wrong:
                raise self.error(row, column, message)


def _parse_time(text: str, parse: Callable[[str], float], *, day_first: bool | None) -> float:
    seconds = parse_date(text, day_first=day_first)
    if seconds is None:
        with suppress(ValueError):
            return parse(text)
    elif _UNIX_TIME <= seconds <= _UNIX_TIME + LONGEST_DURATION:
        return seconds
    advice = (
        "Write seconds (not milliseconds), a duration such as 1h30m, or a date such as 2025-01-31T09:00:00Z."
    )
    raise ValueError(f"{quote(text)} is not a time. {advice}")


def rows_as_csv(source: Source, header: Iterable[str], rows: Iterable[Mapping[str, object]]) -> Source:
    """Return a file of another format as the table that a result saves. None is an empty cell."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(header), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return replace(source, data=text.getvalue().encode(errors="replace"), has_lines=False)
