import math
import statistics

import pytest

import ksim
from tests.build import deployment
from tests.studies.queues import NODES, queue, random_queue

WAIT = "pending_seconds.mean"
T_975_WITH_3_DEGREES = 3.182446


@pytest.fixture(scope="module")
def study():
    return ksim.sweep(random_queue(), vary={NODES: [1, 2]}, seeds=4, jobs=1)


def test_the_interval_is_students_on_differences_paired_by_seed(study):
    waits = study.table[WAIT].to_list()
    differences = [two - one for one, two in zip(waits[:4], waits[4:], strict=True)]
    mean, margin = (
        statistics.mean(differences),
        T_975_WITH_3_DEGREES * statistics.stdev(differences) / math.sqrt(4),
    )

    comparison = ksim.compare(study, metrics=[WAIT])

    [row] = comparison.table.to_dicts()
    assert (row["low"], row["difference"], row["high"]) == pytest.approx((mean - margin, mean, mean + margin))
    assert (row["conclusion"], row["seeds"], row["paired"]) == ("lower", 4, True)
    assert comparison.warnings == []


def test_a_difference_of_either_sign_is_within_the_noise(study):
    def coin(result):
        return len(result.nodes) * (-1) ** result.summary["seed"]

    comparison = ksim.compare(study, metrics={"coin": coin})

    assert comparison.table["conclusion"].to_list() == ["within noise"]
    assert "within the noise" in str(comparison)


def test_what_no_seed_changes_is_the_same(study):
    assert ksim.compare(study, metrics=["pods.count"]).table["conclusion"].to_list() == ["same"]


def test_one_seed_gives_no_interval():
    one, two = (ksim.run(ksim.load(queue(nodes))) for nodes in (1, 2))

    comparison = ksim.compare({"one": one, "two": two}, metrics=[WAIT])

    [row] = comparison.table.to_dicts()
    assert (row["difference"], row["low"]) == (pytest.approx(40 / 3 - 50), None)
    assert "only one seed" in str(comparison)


@pytest.mark.parametrize(
    ("other", "seeds", "warning", "paired"),
    [
        pytest.param(queue(2), [2, 3], "different seeds, so they are not paired", False, id="no seed shared"),
        pytest.param(queue(2), [1, 2], "Only the 1 seed", True, id="one seed shared"),
        pytest.param(
            [queue(), deployment("web", 0)], [0, 1], "only one has Deployment/web", True, id="more owners"
        ),
        pytest.param(queue(0), [0, 1], "end at different times", True, id="never scheduled"),
        pytest.param(queue(1, "90s"), [0, 1], "different workloads", True, id="other runtimes"),
    ],
)
def test_unlike_runs_get_a_warning(other, seeds, warning, paired):
    first, second = (
        ksim.sweep(ksim.load(queue()), seeds=2, jobs=1),
        ksim.sweep(ksim.load(other), seeds=seeds, jobs=1),
    )

    comparison = ksim.compare(first, second, metrics=[WAIT])

    assert [warning in one for one in comparison.warnings if "lower bounds" not in one] == [True]
    assert comparison.table["paired"].to_list() == [paired]


def test_like_is_compared_with_like():
    grid = {NODES: [1, 2], "behaviors.all.runtime": ["60s", "90s"]}
    study = ksim.sweep(ksim.load(queue()), vary=grid, jobs=1)

    table = ksim.compare(study, metrics=[WAIT], baseline=2).table

    assert table["baseline_mean"].to_list() == pytest.approx([40 / 3, 70 / 3])
    assert table["mean"].to_list() == pytest.approx([150 / 3, 240 / 3])


def test_bad_input_is_refused(study, tmp_path):
    with pytest.raises(ksim.InputError, match="nothing to compare"):
        ksim.compare(study.runs[0].result)
    with pytest.raises(ksim.InputError, match="pending_seconds"):
        ksim.compare(study, metrics=["pending_second.mean"])
    with pytest.raises(ksim.InputError, match="no finished case is named '7'"):
        ksim.compare(study, baseline=7)
    with pytest.raises(ksim.InputError, match="not a ksim result"):
        ksim.compare(study, tmp_path)
