import base64
import re

import pytest

import ksim
from ksim.figures.studies import of_study
from tests.build import container, deployment, pool, run, scenario, template
from tests.studies.queues import NODES, queue

HOSTILE = "<script>alert(1)</script> $\\frac{$"


def test_a_report_leads_with_what_broke_when_and_for_how_long(tmp_path):
    pods = template(containers=[container(cpu=1, env=[{"name": "TOKEN", "value": "hunter2"}])])
    outage = {"name": HOSTILE, "at": "10m", "do": "fail", "nodes": "main-0", "for": "2m"}
    result = run(
        deployment("web", 2, pods), nodePools=[pool(count=2, cpu=1)], events=[outage], duration="20m"
    )

    page = ksim.report(result, out=tmp_path / "page.html").read_text()

    first = re.search(r'<li class="bad">(.*?)</li>', page)[1]
    assert re.match(
        r"Deployment/web was short of replicas from 10m for 2m\w*, with as few as 1 of 2 serving", first
    )
    assert "the fail event “&lt;script&gt;" in first
    assert "<script" not in page
    assert "hunter2" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_the_names_of_cases_stay_text(tmp_path):
    variants = {"today": [], HOSTILE: scenario(nodePools=[{"name": "main", "count": 2}])}
    study = ksim.sweep(ksim.load(queue()), variants=variants, seeds=2, jobs=1)

    page = ksim.report(study, out=tmp_path / "page.html", metrics=["pending_seconds.mean"]).read_text()

    assert "mean pending time falls by 36.7s, from 50s to 13.3s" in page
    images = [base64.b64decode(one).decode() for one in re.findall(r'base64,([^"]*)', page)]
    assert images
    for html in (page, study._repr_html_(), ksim.compare(study)._repr_html_(), *images):
        assert "<script" not in html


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
