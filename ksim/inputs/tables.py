"""CSV files as people have them: any usual delimiter, decimal commas, a title, loose headers, empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

import numpy as np

from ksim.api.distributions import Floats
from ksim.api.errors import InputError
from ksim.api.fields import quote
from ksim.api.units import LONGEST_DURATION, parse_duration
from ksim.inputs.sources import Source

EMPTY_CELL = "this cell is empty. Fill it, or remove the row."

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
_WITH_MARK = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?(?: ?[A-Za-z%/]+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?!\d).*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAY_NUMBERS = (42_000, 50_000)  # The years 2015 to 2036, as a spreadsheet counts days.
_UNIX_TIME = 1e9  # 2001 as a date; as an offset, longer than anyone simulates.


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


class Table:
    """The header is the first row that has every required column, and that settles the delimiter too."""

    def __init__(self, source: Source, required: Sequence[str]) -> None:
        self.source = source
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        try:
            text = source.data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{source.name}: this is not UTF-8 text. Save it as CSV UTF-8.") from None
        try:
            self._delimiter, above, self.header = self._find_header(text, required)
            self._read_rows(text, above)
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

    def _read_rows(self, text: str, above: int) -> None:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._delimiter, skipinitialspace=True)
        width = max(index for index, name in enumerate(self.header, 1) if name)
        for row in islice(reader, above + 1, None):
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == self.header:
                continue
            if len(cells) < width or any(cells[width:]):
                problem = f"this row has {len(cells)} cells, and the header has {width}."
                advice = "Give every column, and quote a cell that has a comma in it."
                raise InputError(f"{self.source.at(reader.line_num)}: {problem} {advice}")
            self._rows.append(cells)
            self.lines.append(reader.line_num)
        if not self._rows:
            raise InputError(f"{self.source.name}: there are no rows under the header.")

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, column: str) -> bool:
        return _plain(column) in map(_plain, self.header)

    def error(self, row: int, column: str, message: str) -> InputError:
        return InputError(f"{self.source.at(self.lines[row])}: column {column}: {message}")

    def texts(self, column: str) -> list[str]:
        """A column that is not there is empty."""
        found = [index for index, name in enumerate(self.header) if _plain(name) == _plain(column)]
        if len(found) > 1:
            raise InputError(f"{self.source.name}: two columns are named {column!r}. Rename one.")
        return [row[found[0]] for row in self._rows] if found else [""] * len(self)

    def numbers(self, column: str, parse: Callable[[str], float], *, empty: float | None = None) -> Floats:
        """Parse each cell. Without `empty` to stand in for it, an empty cell is a mistake."""
        texts = self.texts(column)
        values = {} if empty is None else {"": empty}
        for row, text in enumerate(texts):
            if text not in values:
                try:
                    if not text:
                        raise ValueError(EMPTY_CELL)
                    values[text] = parse(self._with_point(text))
                except ValueError as error:
                    raise self.error(row, column, str(error)) from None
        return np.array([values[text] for text in texts], dtype=np.float64)

    def times(self, columns: Iterable[str], parse: Callable[[str], float] = parse_duration) -> list[Floats]:
        """Return seconds, NaN for an empty cell. Dates and Unix times count from the earliest of them all."""
        named = {
            name: self.numbers(name, lambda text: _parse_time(text, parse), empty=np.nan) for name in columns
        }
        self._refuse_day_numbers(named)
        if not any((times >= _UNIX_TIME).any() for times in named.values()):
            return list(named.values())
        for name, times in named.items():
            if (times < _UNIX_TIME).any():
                message = "this is an offset, while other rows have dates. Write all times the same way."
                raise self.error(int(np.argmax(times < _UNIX_TIME)), name, message)
        earliest = np.nanmin(np.concatenate(list(named.values())))
        return [np.round(times - earliest, 6) for times in named.values()]

    def _refuse_day_numbers(self, named: dict[str, Floats]) -> None:
        for name, times in named.items():
            bare = all(text[-1].isdigit() for text in self.texts(name) if text)
            if bare and len(times) > 1 and ((times > _DAY_NUMBERS[0]) & (times < _DAY_NUMBERS[1])).all():
                advice = "Format the column as 2025-01-31 09:00:00, or if these are seconds, end each with s."
                raise self.error(0, name, f"these look like a spreadsheet's day numbers. {advice}")

    def refuse(self, wrong: Iterable[object], column: str, message: str) -> None:
        """Name the first row for which `wrong` is true, if any."""
        for row, is_wrong in enumerate(wrong):
            if is_wrong:
                raise self.error(row, column, message)

    def _with_point(self, text: str) -> str:
        match = _WITH_MARK.fullmatch(text)
        if match is None or (match[1] == "." and self._delimiter != ";"):
            return text
        if _COULD_BE_THOUSANDS.fullmatch(text) and self._decimal_marks != {match[1]}:
            whole, fraction = text.replace(match[1], ""), re.sub(r"[.,](\d{3})", r".\g<1>0", text)
            raise ValueError(f"{quote(text)} could be a fraction or thousands. Write {fraction} or {whole}.")
        return text.replace(",", ".")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks in numbers of this file that can be read only one way."""
        cells = {cell for row in self._rows for cell in row}
        matches = (_WITH_MARK.fullmatch(cell) for cell in cells if not _COULD_BE_THOUSANDS.fullmatch(cell))
        return {match[1] for match in matches if match}


def _parse_time(text: str, parse: Callable[[str], float]) -> float:
    try:
        if not _DATE.match(text):
            return parse(text)
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if _UNIX_TIME <= seconds <= _UNIX_TIME + LONGEST_DURATION:
            return seconds
    except ValueError:
        pass
    advice = (
        "Write seconds (not milliseconds), a duration such as 1h30m, or a date such as 2025-01-31T09:00:00Z."
    )
    raise ValueError(f"{quote(text)} is not a time. {advice}")
