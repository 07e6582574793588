import io

import matplotlib
import pytest

import ksim
from ksim.cli import main
from ksim.figures import of_run
from tests import build as b
from tests.results.test_tables import queue

NAME = r"$\nonsense{x}$"


@pytest.fixture(scope="module")
def eventful():
    web = b.deployment("web", 2, b.template(cpu=1, limits={"cpu": 1}))
    events = [
        {"name": NAME, "at": "1m", "do": "scale", "target": "Deployment/web", "replicas": 6},
        {"at": "2m", "do": "add", "nodes": {"pool": "main", "count": 1}},
    ]
    behaviors = [{"load": {"ramp": {"0m": 1, "3m": 9}}}]
    return of_run(b.run(web, nodePools=[b.pool()], events=events, behaviors=behaviors, duration="4m"))


def heights(axes, name):
    [line] = [line for line in axes.lines if line.get_label() == name]
    return set(line.get_ydata())


def test_only_the_figures_that_apply_are_drawn(eventful):
    assert list(of_run(b.run())) == []
    assert list(of_run(b.run(b.pod("a"), nodePools=[b.pool()]))) == ["utilisation", "node_load"]
    assert len(eventful) == 9


def test_lines_show_the_run(eventful):
    assert heights(eventful["replicas"].axes[0], "desired") == {2, 6}
    assert heights(eventful["replicas"].axes[0], "serving") == {2, 4, 6}
    assert heights(eventful["nodes"].axes[0], "Ready") == {1, 2}
    assert heights(eventful["utilisation"].axes[0], "requested") == {2, 4, 6}


def test_a_short_peak_survives_in_a_long_line():
    template = b.pod("", cpu=1) | {"metadata": {}}
    arrivals = [
        {"name": "steady", "every": "10s", "count": 2000, "template": template},
        {"name": "burst", "every": "1ms", "from": "1002s", "count": 3, "template": template},
    ]
    result = b.run(nodePools=[b.pool(cpu=4)], arrivals=arrivals, behaviors=[{"runtime": "1s"}])

    line = of_run(result)["utilisation"].axes[0].lines[1]

    assert len(line.get_ydata()) < 4000
    assert set(line.get_ydata()) >= {0, 1, 3}


def test_a_name_with_dollars_stays_text_wherever_it_is_saved(eventful):
    image = io.StringIO()

    eventful["replicas"].savefig(image, format="svg")

    assert NAME in image.getvalue()
    assert matplotlib.rcParams["text.parse_math"]


def test_plot_writes_files_that_go_with_their_result(tmp_path):
    result = ksim.run(ksim.load(queue()))
    result.save(tmp_path)

    with pytest.raises(SystemExit, match="0"):
        main(["plot", str(tmp_path)])
    assert (tmp_path / "figures" / "queue_length.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "figures" / "utilisation.png").write_bytes(b"retouched")
    result.save(tmp_path)
    assert [file.name for file in (tmp_path / "figures").iterdir()] == ["utilisation.png"]


def test_plot_refuses_what_is_no_result(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["plot", str(tmp_path)])

    assert "not a ksim result" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_daemon_set_that_loses_a_node_is_no_spike():
    agent = b.workload("DaemonSet", "agent", b.template(cpu=1))
    outage = {"at": "1m", "do": "fail", "nodes": "main-0"}

    result = b.run(agent, nodePools=[b.pool(count=2)], events=[outage], duration="5m")

    assert set(result.workloads["desired"]) == {1, 2}
    assert "spike" not in of_run(result)
