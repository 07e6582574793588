"""A queue whose waits can be worked out by hand."""

import ksim
from tests.build import pool, scenario, template

NODES = "nodePools.main.count"


def queue(nodes=1, runtime="60s", **fields):
    """Three pods of one CPU, 10s apart, on nodes of one CPU.

    With a runtime of 60s they wait 0, 50 and 100s on one node, 0, 0 and 40s on two, and not at all on three.
    """
    pod = {"kind": "Pod", **template(restartPolicy="Never")}
    return scenario(
        nodePools=[pool(count=nodes, cpu=1)],
        arrivals=[{"name": "batch", "every": "10s", "count": 3, "template": pod}],
        behaviors=[{"name": "all", "runtime": runtime}],
        **fields,
    )


def random_queue(nodes=1, **fields):
    return ksim.load(queue(nodes, {"uniform": {"min": "40s", "max": "80s"}}, **fields))
