"""`ksim snapshot` and `ksim check` on a cluster that has Karpenter."""

import json
import os
import sys

import pytest

import ksim
from ksim.cli import main
from tests.autoscaler.parts import app
from tests.build import scenario
from tests.karpenter.parts import inputs, node_class, node_pool, nodes
from tests.karpenter.test_disruption import dumped

KUBECTL = """#!{python}
import json, sys
served = json.loads({served!r})
if "api-resources" in sys.argv:
    for name, [item] in served.items():
        print(name, item["apiVersion"], "false", item["kind"])
else:
    print(json.dumps({{"items": served.get(sys.argv[sys.argv.index("get") + 1].partition(".")[0], [])}}))
"""


def test_a_snapshot_keeps_what_karpenter_needs_and_no_user_data(tmp_path, monkeypatch):
    node, claim = dumped("old", 2, conditions=[{"type": "Drifted", "status": "True"}])
    served = {
        "nodes": [node],
        "nodeclaims": [claim],
        "nodepools": [node_pool(disruption={"consolidateAfter": "Never"})],
    }
    served["ec2nodeclasses"] = [node_class(userData="hunter2")]
    (tmp_path / "kubectl").write_text(KUBECTL.format(python=sys.executable, served=json.dumps(served)))
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    with pytest.raises(SystemExit) as ended:
        main(["snapshot", "--out", str(tmp_path / "cluster.json")])
    result = ksim.run(ksim.load(tmp_path / "cluster.json", scenario(duration="1m")))

    assert not ended.value.code
    assert nodes(result, "name", "pool", "removal_reason") == [("old", "main", "Drifted")]
    assert "hunter2" not in (tmp_path / "cluster.json").read_text()


@pytest.mark.parametrize(("limit", "recovers"), [(100, True), (2, False)])
def test_check_counts_on_karpenter_to_replace_a_node_within_its_limits(limit, recovers):
    given = ksim.load(inputs(node_pool(limits={"cpu": limit}), app()))

    findings = ksim.check(given, jobs=1).findings

    assert [finding.recovers for finding in findings if finding.trial == "node"] == [recovers]
