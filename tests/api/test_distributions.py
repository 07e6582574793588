import numpy as np
import pytest
from scipy import stats

from ksim.api.values.distributions import parse_distribution
from ksim.api.values.units import parse_number

U = np.array([0.001, 0.1, 0.5, 0.9, 0.999])


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ({"exponential": {"mean": 5}}, stats.expon(scale=5)),
        ({"exponential": {"mean": 5, "min": 1, "max": 11}}, stats.truncexpon(2, loc=1, scale=5)),
        ({"lognormal": {"median": 3, "sigma": 1.2}}, stats.lognorm(1.2, scale=3)),
        ({"normal": {"mean": 2, "sd": 4}}, stats.truncnorm(-0.5, np.inf, loc=2, scale=4)),
        ({"normal": {"mean": 2, "sd": 4, "min": -2, "max": 10}}, stats.truncnorm(-1, 2, loc=2, scale=4)),
        ({"uniform": {"min": 2, "max": 6}}, stats.uniform(2, 4)),
        ({"pareto": {"min": 2, "alpha": 1.5}}, stats.pareto(1.5, scale=2)),
        ({"pareto": {"min": 2, "alpha": 1.5, "max": 20}}, stats.truncpareto(1.5, 10, scale=2)),
    ],
)
def test_quantiles_are_those_of_scipy(written, reference):
    assert parse_distribution(written, parse_number).quantile(U) == pytest.approx(reference.ppf(U))


def test_a_choice_follows_its_weights():
    choice = parse_distribution({"choice": [7, 8, 9], "weights": [1, 0, 3]}, parse_number)
    assert choice.quantile(np.array([0.01, 0.24, 0.26, 0.99])).tolist() == [7, 7, 9, 9]


@pytest.mark.parametrize(
    "written",
    [4, {"choice": [4]}, {"uniform": {"min": 4, "max": 4}}, {"lognormal": {"median": 4, "sigma": 0}}],
)
def test_a_distribution_of_one_value_is_a_constant(written):
    assert parse_distribution(written, parse_number).constant == 4


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"exponental": {"mean": 1}}, "Did you mean 'exponential'"),
        ({"exponential": {"mean": 0}}, "above 0"),
        ({"exponential": {"mean": 1}, "max": 3}, "inside"),
        ({"exponential": {"mean": 1, "min": 100}}, "hardly any"),
        ({"uniform": {"min": 2, "max": 1}}, "above `max`"),
        ({"lognormal": {"median": 1}}, "required"),
        ({"choice": [1, 2], "weights": [1]}, "one for each"),
        ({"choice": []}, "one or more"),
    ],
)
def test_a_bad_distribution_says_what_to_write(written, words):
    with pytest.raises(ValueError, match=words):
        parse_distribution(written, parse_number)
