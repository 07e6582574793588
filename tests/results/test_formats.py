"""What was once saved or written keeps working."""

from pathlib import Path

import pytest

import ksim
from tests.results.test_tables import TABLES

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.mark.parametrize(
    "get",
    [
        pytest.param(lambda: ksim.Result.open(FORMAT_1 / "result"), id="stored result"),
        pytest.param(lambda: ksim.run(ksim.load(FORMAT_1 / "result" / "input")), id="stored input"),
        pytest.param(lambda: ksim.run(ksim.load(FORMAT_1 / "scenario.yaml")), id="scenario"),
    ],
)
def test_format_1_still_tells_the_same(get):
    result = get()

    assert result.pods.filter(owner="Arrivals/batch")["pending_seconds"].to_list() == [0, 50, 100]
    assert result.metric("pending_pods.mean") == 150 / 200
    assert result.metric("cpu_used.mean") == pytest.approx(1 + 2 * 180 / 200)
    assert result.metric("serving.mean") == 180 / 200
    assert result.metric("cost.sum") == pytest.approx(1)
    assert result.actions["do"].to_list() == ["cordon"]
    assert "1 of 1 hold" in result._repr_html_()


def test_no_column_or_key_of_format_1_is_gone():
    stored, fresh = ksim.Result.open(FORMAT_1 / "result"), ksim.run(ksim.load(FORMAT_1 / "scenario.yaml"))

    assert stored.summary.keys() <= fresh.summary.keys()
    assert stored.summary["metrics"].keys() <= fresh.summary["metrics"].keys()
    for name in TABLES:
        assert getattr(stored, name).schema.items() <= getattr(fresh, name).schema.items()
