"""Small runs whose every moment can be worked out."""

from tests import build as b

HOSTILE = "</script><script>alert(1)</script><img src=//example.com/a> <b>%{x}</b> $\\frac{$"


def outage():
    """Two full nodes. At 2m `urgent` preempts `batch`, at 3m `late` finds no room, at 10m a node fails."""

    def pod(name, node, **spec):
        return b.pod(name, 1, nodeSelector={"kubernetes.io/hostname": node}, **spec)

    return b.run(
        b.priority_class("high", 1000),
        b.deployment("web", 1, b.template(1, nodeSelector={"kubernetes.io/hostname": "main-0"})),
        pod("batch", "main-1"),
        title=HOSTILE,
        nodePools=[b.pool(count=2, cpu=1, zones=["a", "b"])],
        behaviors=[{"shutdown": "10s"}],
        events=[
            b.applied("2m", pod("urgent", "main-1", priorityClassName="high")),
            b.applied("3m", pod("late", "main-1")),
            {"name": HOSTILE, "at": "10m", "do": "fail", "nodes": "main-0", "for": "4m"},
        ],
        duration="20m",
    )
