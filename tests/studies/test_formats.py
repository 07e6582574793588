"""A sweep that was once saved keeps opening."""

import shutil
from pathlib import Path

import ksim

HERE = Path(__file__).parent


def test_a_sweep_of_format_1_opens(tmp_path):
    shutil.copy(HERE / "format_1/sweep.json", tmp_path)
    shutil.copytree(HERE.parent / "results/format_1/result", tmp_path / "runs/1_seed0_0123456789abcdef")

    table = ksim.Sweep.open(tmp_path).table

    assert table.select("nodePools.main.count", "seed", "pending_seconds.max", "error").rows() == [
        (1, 0, 100, None),
        (2, 0, None, "It was killed."),
    ]
