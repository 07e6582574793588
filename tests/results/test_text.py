import io

import pytest
from rich.console import Console

from ksim.results.words import duration
from tests import build as b


def shown(result):
    console = Console(file=io.StringIO(), width=200)
    console.print(result)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.025, "25ms"),
        (1.5, "1.5s"),
        (59.99, "1m"),
        (90, "1m30s"),
        (3599.7, "1h"),
        (93_700, "1d2h"),
    ],
)
def test_a_duration_reads_as_a_scenario_writes_it(seconds, text):
    assert duration(seconds) == text


def test_the_summary_says_what_went_wrong():
    expect = [{"metric": "ready.min", "match": {"owner": "Deployment/web"}, "min": 5}]

    text = shown(b.run(b.deployment("web", 5), nodePools=[b.pool(cpu=4)], duration="1h", expect=expect))

    assert "5 created, 1 never scheduled" in text
    assert "4 of 5 serving at the end" in text
    assert "Insufficient cpu" in text
    assert "FAILED  ready.min (Deployment/web) is 4, expected at least 5" in text


def test_a_users_text_stays_text():
    name = "[bold]<b>\x1b[31m"

    result = b.run(expect=[{"name": name, "metric": "pods.count", "max": 0}])

    assert "[bold]<b>\\x1b[31m" in shown(result)
    assert "[bold]&lt;b&gt;" in result._repr_html_()
