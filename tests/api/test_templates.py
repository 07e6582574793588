import numpy as np
import pytest

import ksim
from tests.build import container, scenario


def template_of(spec, kind="Pod"):
    stream = {"name": "work", "every": "1s", "count": 1, "template": {"kind": kind, "spec": spec}}
    return ksim.load(scenario(arrivals=[stream])).spec.arrivals[0].template


def test_a_drawn_request_is_a_plain_hole_in_millicores():
    template = template_of({"containers": [container(cpu={"uniform": {"min": "100m", "max": 4}})]})
    (hole,) = template.holes
    assert hole.plain == (0, "requests", "cpu")
    assert hole.values(np.array([0.5])).tolist() == [2050]
    assert template.build([2050]).spec.containers[0].resources.requests == {"cpu": 2050}


def test_a_drawn_limit_is_the_request_too_and_shares_its_draw():
    template = template_of({"containers": [container(limits={"nvidia.com/gpu": {"choice": [1, 8]}})]})
    assert sorted(hole.plain.section for hole in template.holes) == ["limits", "requests"]
    assert len({hole.key for hole in template.holes}) == 1


def test_uniform_whole_numbers_are_equally_likely():
    (hole,) = template_of({"parallelism": {"uniform": {"min": 1, "max": 4}}}, "Job").holes
    assert np.bincount(hole.values((np.arange(400) + 0.5) / 400)).tolist() == [0, 100, 100, 100, 100]


def test_a_choice_may_be_among_names():
    template = template_of({"nodeSelector": {"tier": {"choice": ["a", "b"]}}})
    assert [template.at(u).spec.node_selector for u in (0.1, 0.9)] == [{"tier": "a"}, {"tier": "b"}]


def test_a_draw_that_could_pass_the_limit_is_refused_at_load():
    unbounded = container(cpu={"exponential": {"mean": 1}}, limits={"cpu": 8})
    with pytest.raises(ksim.InputError, match=r"limit \(8\) is under.*bound them"):
        template_of({"containers": [unbounded]})
