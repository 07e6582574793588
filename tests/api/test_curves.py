import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksim.api.values.curves import parse_curve
from ksim.api.values.units import parse_number


def curve(**written):
    return parse_curve(written, parse_number)


def test_a_ramp_holds_its_ends():
    ramp = curve(ramp={"30s": 8, "10s": 4})
    assert [ramp.value(time) for time in (0, 10, 20, 30, 99)] == [4, 4, 6, 8, 8]
    assert [ramp.piece_at(time)[1] for time in (0, 10, 30)] == [0, 0.2, 0]
    assert [ramp.piece_at(time)[2] for time in (0, 10, 30)] == [10, 30, math.inf]
    assert ramp.integral(40) == 4 * 10 + 6 * 20 + 8 * 10
    assert ramp.bounds == (4, 8)


def test_a_repeating_ramp_leads_back_to_its_first_point():
    ramp = curve(ramp={"10s": 0, "30s": 20}, repeat="40s")
    assert [ramp.value(time) for time in (0, 10, 30, 40, 50, 70)] == [10, 0, 20, 10, 0, 20]


def test_a_step_takes_effect_at_its_time_in_every_round():
    steps = curve(steps={"0s": 1, "0.1s": 5}, repeat="0.3s")
    time, seen = 0.0, []
    for _ in range(1000):
        seen.append(steps.value(time))
        time = steps.piece_at(time)[2]
    assert (seen, time) == ([1, 5] * 500, 150)


def test_a_rate_that_has_dried_up_reaches_no_more_area():
    times = curve(steps={"0s": 2, "10s": 0}).time_of_integral(np.array([10.0, 21.0]))
    assert times.tolist() == [5, math.inf]


@given(
    st.dictionaries(st.integers(0, 50), st.integers(0, 9), min_size=1),
    st.sampled_from(["steps", "ramp"]),
    st.sampled_from([{}, {"repeat": 50}, {"repeat": 70}]),
)
def test_the_integral_is_the_sum_of_values_and_its_inverse_undoes_it(points, form, repeat):
    one = curve(**{form: points}, **repeat)
    area = sum(one.value(second + 0.5) for second in range(160))
    assert one.integral(160) == pytest.approx(area)
    (time,) = one.time_of_integral(np.array([area * 0.77]))
    assert one.integral(time) == pytest.approx(area * 0.77)
