"""What is sent on names files, and not where on the machine they lie."""

import pytest
import yaml

import ksim
from ksim.cli import main
from tests.build import deployment, pool, scenario


@pytest.mark.parametrize("command", ["run", "check"])
def test_no_saved_file_or_report_holds_the_path_of_an_input(command, tmp_path, monkeypatch):
    home, here = tmp_path / "canary", tmp_path / "here"
    (home / "deploy").mkdir(parents=True)
    here.mkdir()
    monkeypatch.chdir(here)
    late = scenario(
        nodePools=[pool(count=2)], duration="1m", events=[{"at": "1h", "do": "fail", "nodes": "main-0"}]
    )
    (home / "fault.yaml").write_text(yaml.safe_dump(late))
    (home / "deploy/web.yaml").write_text(yaml.safe_dump(deployment("web")))
    for name in ("empty.yaml", "old.tgz"):
        (home / "deploy" / name).touch()

    for arguments in (
        [command, str(home / "deploy"), "../canary/fault.yaml", "--out", "out"],
        ["report", "out"],
    ):
        with pytest.raises(SystemExit):
            main(arguments + ["--jobs", "1", "--seeds", "1"] * (arguments[0] == "check"))

    saved = b"".join(path.read_bytes() for path in (here / "out").rglob("*.*"))
    assert (here / "out/report.html").exists()
    assert b"deploy/empty.yaml" in saved
    assert b"canary" not in saved


def test_two_files_of_one_name_are_told_apart(tmp_path, monkeypatch):
    for folder in ("old", "new", "here"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "web.yaml").touch()
    monkeypatch.chdir(tmp_path / "here")

    (warning,) = ksim.load(scenario(), "../old/web.yaml", "../new/web.yaml").warnings

    assert "web.yaml and new/web.yaml" in warning.replace(",", " and")
