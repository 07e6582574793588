"""What a report says, read as a browser without scripts would."""

import base64
import html
import json
import re
from pathlib import Path

import pytest

import ksim
from ksim.figures.studies import of_study
from tests import build as b
from tests.reports import large
from tests.reports.stories import HOSTILE, outage
from tests.storms.generator import generate
from tests.studies.queues import NODES, queue


@pytest.fixture
def page_of(tmp_path):
    return lambda *sources, **options: ksim.report(
        *sources, out=tmp_path / "page.html", **options
    ).read_text()


def text_in(page, pattern):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", re.search(pattern, page, re.DOTALL)[1])).split())


def title(page):
    return text_in(page, "<h1>(.*?)</h1>")


def verdict(page):
    return text_in(page, 'id="verdict">(.*?)</p>')


def picture(page):
    return json.loads(re.search('id="picture">.*?json">(.*?)</script>', page, re.DOTALL)[1])


def timeline(page):
    return json.loads(re.search('id="timeline-data">(.*?)</script>', page)[1])


def test_a_report_leads_with_the_question_the_answer_and_what_to_try(page_of):
    pods = b.template(containers=[b.container(cpu=1, env=[{"name": "TOKEN", "value": "hunter2"}])])
    event = {"name": HOSTILE, "at": "10m", "do": "fail", "nodes": "main-0", "for": "2m"}
    pools = [b.pool(count=2, cpu=1)]

    page = page_of(b.run(b.deployment("web", 2, pods), nodePools=pools, events=[event], duration="20m"))

    assert title(page) == "What if node main-0 fails for 2m?"
    assert verdict(page) == "Deployment/web ran short of replicas for 2m, but stayed up."
    first = text_in(page, "<tbody>(.*?)</tr>")
    assert "Deployment/web Short of replicas from 10m for 2m, with as few as 1 of 2 serving." in first
    assert f"the fail event “{HOSTILE}”" in first
    parts = ["<h1>", 'id="verdict"', 'id="advice"', "<dl", 'id="picture"', 'id="findings"', 'id="details"']
    assert sorted(parts, key=page.index) == parts
    assert "hunter2" not in page
    assert HOSTILE not in page


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"title": "Is <b> enough?"}, "Is <b> enough?"),
        ({}, "How does 1 workload fare on 2 nodes over 2m?"),
        ({"do": "fail", "nodes": {"zone": "a"}}, "What if zone a fails?"),
        ({"at": "1h", "do": "fail", "nodes": "main-0"}, "How does 1 workload fare on 2 nodes over 2m?"),
        ({"do": "cordon", "nodes": ["main-0", "main-1"]}, "What if 2 nodes are cordoned?"),
        ({"do": "drain", "nodes": {}, "then": "replace"}, "What if all nodes are replaced?"),
        ({"do": "remove", "nodes": {"pool": "main", "count": 1}}, "What if a node of pool main is removed?"),
        (
            {"do": "scale", "target": "Deployment/web", "replicas": 3},
            "What if Deployment/web is scaled to 3?",
        ),
    ],
)
def test_the_title_is_the_scenarios_or_is_made_of_its_events(page_of, fields, wanted):
    fields = {"events": [{"at": "1m"} | fields]} if "do" in fields else fields
    result = b.run(
        b.deployment("web"), nodePools=[b.pool(count=2, zones=["a", "b"])], duration="2m", **fields
    )
    assert title(page_of(result)) == wanted


@pytest.mark.parametrize(
    ("objects", "fields", "wanted"),
    [
        pytest.param([], {}, "Nothing broke, and nothing was left waiting.", id="empty"),
        pytest.param(
            [b.deployment("web", 1, b.template(9))], {}, "Deployment/web never served", id="too large"
        ),
        pytest.param(
            [b.deployment("web")],
            {"events": [{"at": "1m", "do": "fail", "nodes": "main-0"}]},
            "Deployment/web was down for 2m from 1m, and did not come back.",
            id="down",
        ),
        pytest.param(
            [b.deployment("web"), b.budget("web", minAvailable=1)],
            {"events": [{"at": "1m", "do": "drain", "nodes": "main-0"}]},
            "1 drain was blocked.",
            id="blocked",
        ),
        pytest.param(
            [b.deployment("web")],
            {"expect": [{"metric": "serving.min", "min": 2}]},
            "1 of 1 expectation broke.",
            id="expectation",
        ),
    ],
)
def test_the_verdict_tells_the_worst(page_of, objects, fields, wanted):
    assert verdict(page_of(b.run(*objects, nodePools=[b.pool()], duration="3m", **fields))).startswith(wanted)


def test_a_daemon_set_is_not_told_to_add_replicas(page_of):
    events = [{"at": "1m", "do": "restart", "target": "DaemonSet/agent"}]
    agent = b.workload("DaemonSet", "agent")
    result = b.run(agent, nodePools=[b.pool()], behaviors=[{"startup": "20s"}], events=events, duration="5m")

    page = page_of(result)

    assert verdict(page).startswith("DaemonSet/agent was down")
    assert 'id="advice"' not in page


@pytest.mark.parametrize("seed", range(5))
def test_any_run_has_a_page(page_of, seed):
    result = ksim.run(ksim.load(*generate(seed)))
    page = page_of(result)
    assert title(page).startswith("What if")
    assert len(timeline(page)["pods"]["created"]) == len(result.pods)


def test_the_table_of_nodes_tells_each_state_and_its_time():
    events = [
        {"at": "1m", "do": "cordon", "nodes": "main-0", "for": "1m"},
        {"at": "3m", "do": "fail", "nodes": "main-0", "for": "2m"},
    ]
    changed, untouched = b.run(nodePools=[b.pool(count=2)], events=events, duration="10m").nodes["states"]

    times = {change["state"]: change["time"] for change in json.loads(changed)}
    assert json.loads(changed)[-1]["state"] == "Ready"
    assert (times["Ready,SchedulingDisabled"], times["Failed,Ready"]) == (60, 180)
    # The grace period is 50s from the last heartbeat, and nodes are looked at every 5s.
    assert 180 + 40 <= times["Failed,NotReady"] <= 180 + 55
    assert untouched is None


def test_a_sweep_names_what_was_varied_and_the_cheapest_case_that_holds(page_of):
    more = b.scenario(
        nodePools=[{"name": "main", "hourlyCost": 3600}],
        duration="5m",
        expect=[{"metric": "pending_seconds.max", "max": "1m"}],
    )
    page = page_of(ksim.sweep(ksim.load(queue(), more), vary={NODES: [1, 2, 3]}, jobs=1))

    assert title(page) == f"What if {NODES} is 1, 2 or 3?"
    assert verdict(page) == (
        "Only count=2 and count=3 meet the expectations. Max pending time goes from 0s (count=3) to "
        "1m40s (count=1), with one seed, so this may be chance."
    )
    assert "count=2 costs least: 600.00" in page


def test_the_names_of_cases_stay_text(page_of):
    variants = {"today": [], HOSTILE: b.scenario(nodePools=[{"name": "main", "count": 2}])}
    study = ksim.sweep(ksim.load(queue()), variants=variants, seeds=2, jobs=1)

    page = page_of(study, metrics=["pending_seconds.mean"])

    assert "mean pending time falls by 36.7s, from 50s to 13.3s" in page
    images = [base64.b64decode(image).decode() for image in re.findall(r'<img [^>]*base64,([^"]*)', page)]
    assert images
    for markup in (page, study._repr_html_(), ksim.compare(study)._repr_html_(), *images):
        assert "<script>alert" not in markup


def test_a_check_shows_what_each_trial_harms(page_of):
    cluster = ksim.load(b.deployment("cart"), b.scenario(nodePools=[b.pool(count=2)]))

    page = page_of(ksim.check(cluster, seeds=1, jobs=1))

    assert verdict(page) == "FAILED: 1 workload can go down."
    assert picture(page)["rows"][:2] == [["As it is now", "none"], ["A node fails", "1 down"]]


def test_advice_shows_what_each_change_is_worth_and_the_use_behind_it(page_of):
    folder = Path(__file__).parents[1] / "rightsizing/format_1"
    changes = json.loads((folder / "rightsize.json").read_text())["changes"]

    page = page_of(folder)

    assert picture(page)["lines"][0]["x"][0] == max(change["monthly_saving"] for change in changes)
    assert page.count("<img alt") == sum(len(change["containers"]) for change in changes)
    with pytest.raises(ksim.InputError, match="alone"):
        page_of(folder, folder)


def test_a_result_of_the_first_format_has_its_timeline(page_of):
    folder = Path(__file__).parents[1] / "results/format_1/result"
    assert timeline(page_of(folder))["allPods"] == len(ksim.Result.open(folder).pods)


def test_the_same_run_gives_the_same_page(page_of):
    assert page_of(outage()) == page_of(outage())


def test_a_large_run_is_counted_in_full_and_keeps_the_pods_that_came_to_harm(page_of):
    nodes, pods = 100, 30_000
    data = timeline(page_of(large.result(nodes, pods)))

    def present(start, stop, time):
        return sum(start <= time - large.created(uid, pods) < stop for uid in range(pods))

    moments, middle = data["moments"], len(data["moments"]) // 2
    bound = sum(data["counts"][middle :: len(moments)])
    assert bound == present(large.WAIT, large.WAIT + large.RUNTIME, moments[middle]) > 0
    assert sum(queue["counts"][middle] for queue in data["queues"]) == present(0, large.WAIT, moments[middle])
    kept = data["pods"]["preempted_by"]
    assert len(kept["codes"]) < pods
    assert sum(code is not None for code in kept["codes"]) == pods // large.PREEMPTED_EVERY


def test_figures_show_the_metric_against_the_value_and_exact_curves():
    study = ksim.sweep(ksim.load(queue()), vary={NODES: [3, 1, 2]}, jobs=1)

    figures = of_study(study, metrics=["pending_seconds.max"])

    [line] = figures["pending_seconds.max"].axes[0].lines
    assert line.get_xydata().tolist() == [[1, 100], [2, 40], [3, 0]]
    # The area under the length of the queue is the total wait.
    queues = [line.get_xydata() for line in figures["queue_length"].axes[0].lines]
    areas = [sum(y for y in points[:-1, 1] if y > 0) * points[1, 0] for points in queues]
    assert areas == pytest.approx([0, 150, 40])


def test_a_report_replaces_only_a_page(tmp_path):
    with pytest.raises(ksim.InputError, match=r"\.html"):
        ksim.report(ksim.run(ksim.load(queue())), out=tmp_path / "cluster.yaml")
