"""Numbers as people read them."""

import math

from ksim.api.phrases import counted, number
from ksim.api.scenario.metrics import MetricUnit, parse_metric
from ksim.api.values.units import format_duration

_SPANS = (86400, 3600, 60, 1)
_BYTES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def printable(text: str) -> str:
    """Show control characters in a user's text, so that none acts on a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def duration(seconds: float, parts: int = 2) -> str:
    """As a Scenario writes it, in at most this many units: `1h30m`."""
    if abs(seconds) < 59.95:
        return f"{number(seconds * 1000)}ms" if 0 < seconds < 0.1 else f"{number(seconds)}s"
    least = [span for span in _SPANS if span <= round(seconds)][:parts][-1]
    return format_duration(round(seconds / least) * least)


def moment(seconds: float) -> str:
    """A time of the run, to the second."""
    return duration(seconds, len(_SPANS))


def size(amount: float) -> str:
    power = min(int(math.log2(max(amount, 1))) // 10, len(_BYTES) - 1)
    return f"{number(amount / 1024**power)} {_BYTES[power]}"


def resource_name(resource: str) -> str:
    return {"cpu": "CPU", "memory": "Memory"}.get(resource, resource)


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 or 0.995 <= share < 1 else f"{share:.0%}"


def in_unit(value: float | None, unit: MetricUnit) -> str:
    if value is None:
        return "none"
    if unit == "cores":
        return counted(value, "core")
    return {"seconds": moment, "bytes": size, "share": percent}.get(unit, number)(value)


def of_metric(metric: str, value: float | None) -> str:
    return in_unit(value, parse_metric(metric).unit)
