import pytest

from tests.build import applied, by_name, pod, pool, run


def tolerates(key, seconds=None):
    return {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}


def taint(at, key, **fields):
    return {"at": at, "do": "taint", "nodes": "main-0", "taint": f"{key}:NoExecute", **fields}


@pytest.mark.parametrize(
    ("tolerations", "events", "deleted"),
    [
        pytest.param([], [taint(10, "a")], 10, id="not tolerated"),
        pytest.param([tolerates("a")], [taint(10, "a")], None, id="for ever"),
        pytest.param([tolerates("a", 20)], [taint(10, "a")], 30, id="for a while"),
        pytest.param([tolerates("a", -5)], [taint(10, "a")], 10, id="for less than no time"),
        pytest.param([tolerates("a", 20), tolerates("a", 5)], [taint(10, "a")], 30, id="first match"),
        pytest.param(
            [tolerates("a", 20), tolerates("b", 5)], [taint(10, "a"), taint(10, "b")], 15, id="least"
        ),
        pytest.param(
            [tolerates("a", 20), tolerates("b", 5)], [taint(10, "a"), taint(12, "b")], 30, id="begun"
        ),
        pytest.param([tolerates("a", 20)], [taint(10, "a"), taint(12, "b")], 12, id="second not tolerated"),
        pytest.param([tolerates("a", 20)], [taint(10, "a", **{"for": 15}), taint(28, "a")], 48, id="afresh"),
        pytest.param([tolerates("a", 20)], [taint(0, "a")], 25, id="counted from the binding"),
    ],
)
def test_a_pod_is_deleted_when_its_toleration_runs_out(tolerations, events, deleted):
    result = run(nodePools=[pool()], events=[applied(5, pod("p", tolerations=tolerations)), *events])
    assert by_name(result, "terminating") == {"p": deleted}
    assert by_name(result, "reason") == {"p": deleted and "TaintManagerEviction"}
