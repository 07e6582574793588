"""ksim against the recordings in this folder."""

import gzip
import json
from pathlib import Path

import pytest

import ksim
from tests.recordings.timelines import MOMENTS

HERE = Path(__file__).parent
CASES = [
    json.loads(line)
    for path in sorted(HERE.glob("*.jsonl.gz"))
    for line in gzip.decompress(path.read_bytes()).splitlines()
]
SLACK = 1.5
"""Seconds. The real Job controller, for one, batches its syncs for a second."""


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"seed {case['seed']}")
def test_a_decision_is_that_of_the_real_scheduler(case):
    answer, real = ksim.explain(ksim.load(case["objects"]), "pending"), case["decision"]

    # Upstream does not score a single node.
    scores = {
        node: {plugin: score for plugin, score in by_plugin.items() if score and len(answer.scores) > 1}
        for node, by_plugin in answer.scores.items()
    }
    preemption = answer.preemption and answer.preemption | {"victims": sorted(answer.preemption["victims"])}
    assert {"scores": scores, "message": answer.message, "preemption": preemption} == real


@pytest.mark.parametrize("path", sorted(HERE.glob("timelines/*.yaml")), ids=lambda path: path.stem)
def test_a_timeline_is_that_of_the_real_control_plane(path):
    real = json.loads(path.with_suffix(".json").read_text())
    pods = ksim.run(ksim.load(path)).pods.to_dicts()

    for app in {life["app"] for life in real} | {pod["owner"].partition("/")[2] for pod in pods}:
        for moment in MOMENTS:
            times = [
                pod[moment] for pod in pods if pod["owner"].endswith(f"/{app}") and pod[moment] is not None
            ]
            expected = sorted(life[moment] for life in real if life["app"] == app and moment in life)
            assert sorted(times) == pytest.approx(expected, abs=SLACK), (app, moment)
