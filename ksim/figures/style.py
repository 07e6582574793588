"""What every figure shares: colours, axes with units, and text that stays text."""

import functools
import io
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, ParamSpec, TypeVar

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, PercentFormatter

from ksim.api.errors import InputError
from ksim.api.scenario.metrics import MetricUnit
from ksim.results.words import duration, printable, size

P = ParamSpec("P")
R = TypeVar("R")

# Okabe and Ito's palette, which people with any common colour blindness tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
BLUE, VERMILION, GREEN, PURPLE, ORANGE = COLOURS[:5]
GREY = "#666666"

_LONGEST_LABEL = 48
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MOST_TICKS = 8

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.titlesize": 12,
    "figure.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,
    "svg.hashsalt": "ksim",
    "text.parse_math": False,
}


def styled(draw: Callable[P, R]) -> Callable[P, R]:
    """Run a function that draws under ksim's style, and leave Matplotlib's settings as they were."""

    @functools.wraps(draw)
    def under_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with matplotlib.style.context(_STYLE, after_reset=True):
            return draw(*args, **kwargs)

    return under_style


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it even if pyplot was never imported."""
        image = io.BytesIO()
        save(self, image, "png", dpi=100)
        return image.getvalue()


def new_figure(
    title: str, rows: int = 1, columns: int = 1, *, height: float | None = None, sharex: bool = True
) -> tuple[Figure, list[Axes]]:
    """Return a figure as wide as a page, and its axes row by row. `height` is in inches."""
    figure = _Figure(figsize=(8, height or 2.2 + 1.6 * rows), layout="constrained")
    figure.suptitle(printable(title), x=0.01, ha="left")
    return figure, list(figure.subplots(rows, columns, sharex=sharex, squeeze=False).flat)


@styled
def save(figure: Figure, target: Path | IO[bytes], format: str, dpi: int = 160) -> None:
    """Write it with no date inside, so that the same run gives the same file."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    figure.savefig(target, format=format, dpi=dpi, metadata=undated)


def save_all(figures: Mapping[str, Figure], folder: Path, format: str) -> list[Path]:
    """Write a file for each, named after it. A failure leaves no file half written."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Write the figures elsewhere.")
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}.{format}" for name in figures]
    with TemporaryDirectory(dir=folder, prefix=".") as scratch:
        for file, figure in zip(files, figures.values(), strict=True):
            save(figure, Path(scratch, file.name), format)
            Path(scratch, file.name).replace(file)
    return files


def label(text: str) -> str:
    """Return a user's name for something, short enough for a legend or a tick."""
    text, half = printable(text), _LONGEST_LABEL // 2
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
    # A legend leaves out what begins with an underscore.
    return f" {text}" if text.startswith("_") else text


def legend(axes: Axes) -> None:
    """Put it beside the plot, where it hides no data."""
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.6)


class _RoundTicks(Locator):
    """Ticks at multiples of a step that is round in the axis's own units."""

    def __init__(self, step_for: Callable[[float], float]) -> None:
        self._step_for = step_for

    def __call__(self) -> list[float]:
        return self.tick_values(*self.axis.get_view_interval()) if self.axis else []

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        low, high = sorted((vmin, vmax))
        room = self.axis.get_tick_space() if self.axis else _MOST_TICKS
        step = self._step_for((high - low or 1) / min(max(room, 3), _MOST_TICKS))
        return [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _decimal_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10, 20) if decade * factor >= least)


def _time_step(least: float) -> float:
    if least < 1:
        return _decimal_step(least)
    return next((step for step in _TIME_STEPS if step >= least), _decimal_step(least / 86400) * 86400)


def _byte_step(least: float) -> float:
    unit = 1024.0 ** max(math.floor(math.log(least * _MOST_TICKS, 1024)), 0)
    return _decimal_step(least * 1.4 / unit) * unit


def _signed(value: float, text: str) -> str:
    return text if value > 0 else f"-{text}" if value else "0"


def seconds_tick(value: float, _: object = None) -> str:
    return _signed(value, duration(abs(value), parts=3))


def unit_axis(axis: Axis, unit: MetricUnit, title: str) -> None:
    """Label a linear axis, and write its ticks in the unit of a metric."""
    axis.set_label_text(f"{title} (cores)" if unit == "cores" else title)
    if unit == "seconds":
        axis.set_major_locator(_RoundTicks(_time_step))
        axis.set_major_formatter(FuncFormatter(seconds_tick))
    elif unit == "bytes":
        axis.set_major_locator(_RoundTicks(_byte_step))
        axis.set_major_formatter(FuncFormatter(lambda value, _: _signed(value, size(abs(value)))))
    elif unit == "share":
        axis.set_major_formatter(PercentFormatter(xmax=1))
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 12) + 0:,.12g}"))


def count_axis(axis: Axis, title: str) -> None:
    unit_axis(axis, "number", title)
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def time_axis(axis: Axis, end: float) -> None:
    """Make it run from the start of a run to its end, with room to see a change at either."""
    span = end or 1.0
    unit_axis(axis, "seconds", "Time")
    axis.axes.set_xlim(-0.01 * span, 1.01 * span)


def from_zero(axes: Axes) -> None:
    """Call it after drawing. A line along zero stays in view."""
    top = max(axes.dataLim.y1, 0) * 1.06 or 1.0
    axes.set_ylim(-0.02 * top, top)
