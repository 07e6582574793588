import errno
import json
import os
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ksim
from tests import build as b
from tests.results.test_tables import TABLES, queue


@pytest.fixture(scope="module")
def earlier():
    return ksim.run(ksim.load(queue()), seed=1)


@pytest.fixture(scope="module")
def later():
    return ksim.run(ksim.load(queue(duration="15s"), b.deployment("web", 1, b.template(cpu=0))), seed=2)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_same(found, wanted):
    assert found.summary == wanted.summary
    for name in TABLES:
        assert_frame_equal(getattr(found, name), getattr(wanted, name))


def test_a_saved_result_opens_and_reruns_the_same(tmp_path, later):
    later.save(tmp_path / "a" / "run [1]")
    opened = ksim.Result.open(tmp_path / "a" / "run [1]")
    shutil.rmtree(tmp_path / "a")
    opened.save(tmp_path)

    assert_same(opened, later)
    assert {name: opened.metric(name) for name in later.summary["metrics"]} == later.summary["metrics"]
    assert_frame_equal(pl.read_parquet(tmp_path / "pods.parquet"), later.pods)
    assert_same(ksim.run(ksim.load(tmp_path / "input")), later)


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "deep/pods.parquet"])
def test_a_folder_that_is_no_result_is_left_alone(tmp_path, earlier, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format": 1}')
    before = contents(tmp_path)

    with pytest.raises(ksim.InputError, match="not a ksim result"):
        earlier.save(tmp_path)
    with pytest.raises(ksim.InputError, match="not a folder"):
        earlier.save(tmp_path / name / "below")
    with pytest.raises(ksim.InputError, match="not a ksim result"):
        ksim.Result.open(tmp_path)
    assert contents(tmp_path) == before


def test_saving_again_keeps_the_users_own_files(tmp_path, earlier, later):
    earlier.save(tmp_path)
    mine = [tmp_path / "notes.txt", tmp_path / "input" / "notes.txt"]
    for file in mine:
        file.write_text("mine")

    later.save(tmp_path)

    assert_same(ksim.Result.open(tmp_path), later)
    assert [file.read_text() for file in mine] == ["mine", "mine"]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_changes_nothing(tmp_path, monkeypatch, earlier, later, failure):
    def fail(*_, **__):
        raise failure

    earlier.save(tmp_path / "old")
    before = contents(tmp_path)
    monkeypatch.setattr(pl.LazyFrame, "sink_parquet", fail)

    for target in ("old", "new/run"):
        with pytest.raises(type(failure)):
            later.save(tmp_path / target)

    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_kill_at_any_step_leaves_one_whole_result(tmp_path, monkeypatch, earlier, later):
    folder, states = tmp_path / "run", []
    earlier.save(folder)

    def photographed(step):
        def take(*args, **kwargs):
            states.append(shutil.copytree(folder, tmp_path / str(len(states))))
            return step(*args, **kwargs)

        return take

    with monkeypatch.context() as patch:
        for step in ("rename", "replace", "unlink"):
            patch.setattr(os, step, photographed(getattr(os, step)))
        later.save(folder)

    opened = [ksim.Result.open(state) for state in states]
    assert {one.summary["seed"] for one in opened} == {1, 2}
    for one in opened:
        assert_same(one, earlier if one.summary["seed"] == 1 else later)
    for state in (states[0], states[len(states) // 2]):
        earlier.save(state)
        assert_same(ksim.Result.open(state), earlier)
        assert {one.name for one in state.iterdir()} == {one.name for one in folder.iterdir()}


def test_a_newer_format_is_neither_opened_nor_replaced(tmp_path, earlier):
    (tmp_path / "summary.json").write_text(json.dumps({"format": 2, "ksim": "9.0"}))

    for attempt in (ksim.Result.open, earlier.save):
        with pytest.raises(ksim.InputError, match=r"format 2.*Upgrade to ksim 9\.0"):
            attempt(tmp_path)


def test_a_damaged_table_is_named(tmp_path, earlier):
    earlier.save(tmp_path)
    table = tmp_path / "jobs.parquet"
    table.write_bytes(table.read_bytes()[:200])

    with pytest.raises(ksim.InputError, match=r"jobs\.parquet is missing or damaged"):
        ksim.Result.open(tmp_path)


def test_a_full_disk_is_named_and_spares_the_earlier_result(tmp_path, earlier, later):
    resource = pytest.importorskip("resource")
    earlier.save(tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            later.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert caught.value.filename == str(tmp_path)
    assert contents(tmp_path) == before
