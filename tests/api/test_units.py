import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksim.api.values.quantity import parse_amount
from ksim.api.values.units import (
    format_duration,
    parse_duration,
    parse_object_ref,
    parse_portion,
    parse_rate,
    parse_share,
)
from ksim.inputs.compose.paths import parse_path


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("90s", 90),
        ("5m", 300),
        ("5min", 300),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("2d", 172800),
        ("1.5h", 5400),
        ("250ms", 0.25),
        (45, 45),
        ("1e3", 1000),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written", ["", "5x", "-1s", -1, "1M", True, None, math.nan, math.inf, "1e30d", [1], "٣s"]
)
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(written)


@pytest.mark.parametrize("written", ["0s", "10s", "0.25s", "1h30m", "2d10s"])
def test_a_duration_is_formatted_as_it_is_written(written):
    assert format_duration(parse_duration(written)) == written


def test_a_clock_time_gets_a_hint():
    with pytest.raises(ValueError, match="9h30m"):
        parse_duration("9:00")


@pytest.mark.parametrize(("written", "per_second"), [("20/s", 20), ("30/min", 0.5), ("1.8/h", 0.0005)])
def test_rates(written, per_second):
    assert parse_rate(written) == pytest.approx(per_second)


@pytest.mark.parametrize(
    ("written", "total", "count"),
    [(3, 10, 3), ("10%", 1213, 121), ("25%", 10, 3), ("1%", 10, 1), ("0%", 10, 0)],
)
def test_a_share_of_nodes_rounds_to_the_nearest_but_not_to_none(written, total, count):
    assert parse_portion(written).of(total) == count


PARSERS = [parse_duration, parse_rate, parse_share, parse_portion, parse_object_ref]
PARSERS += [lambda value: parse_amount("cpu", value), lambda value: parse_path(str(value))]


@settings(max_examples=200)
@given(st.text("0123456789.eE+-/%: smhdinKMGi[]*", max_size=12) | st.text() | st.floats() | st.integers())
def test_a_parser_gives_a_finite_value_or_refuses(written):
    for parse in PARSERS:
        with contextlib.suppress(ValueError):
            value = parse(written)
            assert not isinstance(value, float) or 0 <= value < math.inf
