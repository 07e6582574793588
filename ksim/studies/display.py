"""Tables of text, for terminals, notebooks and pages."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from ksim.results.words import printable

if TYPE_CHECKING:
    import jinja2


class Sheet(NamedTuple):
    """A table whose cells are already text."""

    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    """The columns that hold words. The others hold numbers, and are set to the right."""


class View(NamedTuple):
    """Sentences, tables and warnings."""

    sentences: Sequence[str]
    sheets: Sequence[Sheet]
    warnings: Sequence[str] = ()

    def text(self) -> str:
        blocks = ["\n".join(map(printable, self.sentences))]
        blocks += ["\n".join(_lines(sheet)) for sheet in self.sheets if sheet.rows]
        blocks += ["\n".join(f"warning: {printable(warning)}" for warning in self.warnings)]
        return "\n\n".join(filter(None, blocks))

    def html(self) -> str:
        return templates().get_template("view.html").render(view=self)


def _lines(sheet: Sheet) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in (sheet.heads, *sheet.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    yield printable(sheet.title)
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [cell + gaps[at] if at in sheet.words else gaps[at] + cell for at, cell in enumerate(row)]
        yield "  " + "  ".join(cells).rstrip()


@cache
def templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("ksim.studies"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def some(names: Sequence[object], most: int = 3) -> str:
    """List a few, and count the rest."""
    words = [str(name) for name in names[:most]] + (
        [f"{len(names) - most:,} more"] if len(names) > most else []
    )
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
