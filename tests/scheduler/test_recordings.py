"""ksim against what Kubernetes 1.34.3 did, judged by the checkers that come with the recordings."""

import gzip
import json
import runpy

import ksim


def test_every_recorded_decision_is_made_alike(shared):
    check = runpy.run_path(str(shared / "oracle/check_decisions.py"))["check"]
    with gzip.open(shared / "oracle/decisions.jsonl.gz", "rt", encoding="utf-8") as lines:
        cases = [json.loads(line) for line in lines]

    assert len(cases) >= 1000
    assert {case["id"]: found for case in cases if (found := check(ksim, case))} == {}


def test_every_recorded_timeline_plays_alike(shared):
    check = runpy.run_path(str(shared / "oracle/check_timelines.py"))["check"]
    cases = sorted(shared.glob("oracle/timelines/*.yaml"))

    assert len(cases) >= 21
    assert [case.stem for case in cases if not check(case)] == []
