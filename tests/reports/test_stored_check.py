"""A check that a release stored opens in every later one. The sample is never remade."""

import json
from pathlib import Path

import ksim

STORED = Path(__file__).with_name("format_1")


def test_a_check_of_the_first_format_is_reported_whole(tmp_path):
    stored = json.loads((STORED / "check.json").read_text(encoding="utf-8"))

    page = ksim.report(STORED, out=tmp_path / "report.html").read_text(encoding="utf-8")

    assert "3 workloads can go down and 2 workloads can get stuck" in page
    for finding in stored["findings"]:
        assert finding["owner"].replace("/", f"/{finding['namespace']}/") in page
        assert finding["fix"] in page
