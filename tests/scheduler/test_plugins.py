"""The plugin surface: loading, each extension point, what `reads` allows, and plugins that go wrong."""

import re
from collections import Counter

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import ksim
from tests.build import applied, by_name, deployment, node, pod, pool, run, scenario
from tests.scheduler.parts import (
    CLASSES,
    claim,
    config,
    explain,
    failures,
    named,
    placed,
    ranked,
    storage_class,
    user,
    with_args,
)

# An unhindered pod goes to `a`, which has the most room.
NODES = [node("a", cpu=64), node("b"), node("c")]
TRACER = """
import ksim

class Tracer(ksim.Plugin):
    class Args(ksim.PluginArgs):
        log_file: str

    def note(self, step, answer=None):
        with open(self.args.log_file, "a") as log:
            print(step, file=log)
        return answer

    def queue_key(self, pod): return self.note("queue_key", 0)
    def pre_enqueue(self, pod): self.note("pre_enqueue")
    def pre_filter(self, pod, nodes): self.note("pre_filter")
    def filter(self, pod, node): self.note("filter")
    def post_filter(self, pod, cluster): self.note("post_filter")
    def pre_score(self, pod, nodes): self.note("pre_score")
    def score(self, pod, node): return self.note("score", 1)
    def normalize_score(self, pod, scores): return self.note("normalize_score", scores)
    def reserve(self, pod, node): self.note("reserve")
    def permit(self, pod, node): self.note("permit")
    def pre_bind(self, pod, node): self.note("pre_bind")
    def bind(self, pod, node): return self.note("bind", "no" if pod.name == "refused" else None)
    def unreserve(self, pod, node): self.note("unreserve")
    def post_bind(self, pod, node): self.note("post_bind")
"""
PLACED = (
    "pre_enqueue queue_key pre_filter filter pre_score score normalize_score reserve permit pre_bind bind"
)


def plugin(reads=ksim.Reads.ANYTHING, **methods):
    return type("Mine", (ksim.Plugin,), {"reads": reads, **methods})


@pytest.fixture(params=["file", "class", "entry point"])
def tracer(request, tmp_path, monkeypatch):
    """The plugins to hand over, and those to enable by name."""
    path = tmp_path / "tracing.py"
    path.write_text(TRACER)
    if request.param == "file":
        return [path], {}
    if request.param == "class":
        exec(TRACER, names := {})
        return [names["Tracer"]], {}
    (info := tmp_path / "tracing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tracing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ksim.plugins]\nTracer = tracing:Tracer\n")
    monkeypatch.syspath_prepend(tmp_path)
    return [], {"multiPoint": {"enabled": named("Tracer"), "disabled": named("PrioritySort")}}


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        (pod("p"), f"{PLACED} post_bind"),
        (pod("refused"), f"{PLACED} unreserve"),
        (pod("huge", 99), "pre_enqueue queue_key pre_filter filter post_filter"),
    ],
    ids=["bound", "refused", "unschedulable"],
)
def test_the_extension_points_run_in_upstream_order(tracer, tmp_path, given, steps):
    sources, enabled = tracer
    log = tmp_path / "log"
    profile = {"plugins": enabled, "pluginConfig": [{"name": "Tracer", "args": {"logFile": str(log)}}]}

    result = run(config(profile), *NODES, given, plugins=sources, duration=1)

    assert list(dict.fromkeys(log.read_text().split())) == steps.split()
    assert [one["name"] for one in result.summary["plugins"]] == ["Tracer"]


@pytest.mark.parametrize(
    "methods",
    [
        {"filter": lambda self, pod, node: node.name == "c"},
        {"filter": lambda self, pod, node: None if node.name == "c" else "not c"},
        {"filter_nodes": lambda self, pod, nodes: ksim.Rejection(np.arange(len(nodes)) < 2, "not c")},
        {"pre_filter": lambda self, pod, nodes: ksim.Only(["c", "gone"])},
        {"score": lambda self, pod, node: 100 * (node.name == "c")},
        {"score_nodes": lambda self, pod, nodes: 100 * (nodes.label("kubernetes.io/hostname") == "c")},
        {
            "score": lambda self, pod, node: ord(node.name),
            "normalize_score": lambda self, pod, scores: (scores - scores.min()) * 50,
        },
    ],
    ids=" ".join,
)
def test_a_filter_or_a_score_decides_the_node(methods):
    assert placed(run(*NODES, pod("p"), plugins=[plugin(**methods)]), "p") == ("c", 0)


def test_a_reason_joins_the_failure_message():
    mine = plugin(filter=lambda self, pod, node: "node(s) were too red")

    [message] = failures(run(*NODES, pod("p", 8), plugins=[mine], duration=1), "p")

    assert message.startswith("0/3 nodes are available: 1 node(s) were too red, 2 Insufficient cpu.")


def test_a_filter_sees_the_node_without_the_victims():
    alone = plugin(filter=lambda self, pod, node: not node.pods and not node.requested["cpu"])
    events = [applied(10, ranked("p", "high", 1))]

    result = run(*CLASSES, NODES[0], ranked("resident", "low", 1), events=events, plugins=[alone])

    assert placed(result, "p") == ("a", 10 + 30)


def test_a_queue_key_orders_the_pods():
    mine = plugin(queue_key=lambda self, pod: (-pod.requests["cpu"], pod.name))

    result = run(node("a"), pod("small", 2), pod("large", 3), plugins=[mine])

    assert by_name(result, "node") == {"small": None, "large": "a"}


def test_pre_enqueue_is_asked_again_when_the_cluster_changes():
    mine = plugin(pre_enqueue=lambda self, pod: "too early" if self.scheduler.now < 15 else None)

    result = run(NODES[0], pod("p"), events=[applied(10, NODES[1]), applied(20, NODES[2])], plugins=[mine])

    assert placed(result, "p") == ("a", 20)


class Pairs(ksim.Plugin):
    def __init__(self):
        self.waiting = []

    def permit(self, pod, node):
        self.waiting.append(pod)
        if len(self.waiting) < 2:
            return ksim.Wait(60)
        for one in self.waiting:
            self.scheduler.allow(one)
        return None

    def unreserve(self, pod, node):
        self.waiting.remove(pod)

    def pre_bind(self, pod, node):
        return ksim.Delay(np.int64(3))


def test_permit_holds_a_pod_until_it_is_allowed_and_a_delay_is_sat_out():
    result = run(*NODES, pod("one"), events=[applied(10, pod("two"))], plugins=[Pairs])

    assert by_name(result, "scheduled") == {"one": 10 + 3, "two": 10 + 3}


def test_a_wait_times_out():
    result = run(*NODES, pod("one"), plugins=[Pairs], duration=100)

    assert result.events.filter(reason="FailedScheduling").select("time", "message").rows() == [
        (60, "0/1 nodes are available: 1 rejected due to timeout after waiting at plugin Pairs.")
    ]


def test_a_pod_that_is_rejected_while_it_is_asked_about_is_not_bound():
    mine = plugin(permit=lambda self, pod, node: self.scheduler.reject(pod, "changed my mind"))

    result = run(*NODES, pod("p"), plugins=[mine])

    assert (placed(result, "p"), failures(result, "p")) == ((None, None), ["changed my mind"])


def test_a_refusal_gives_the_claim_back_and_the_instant_settles():
    mine = plugin(permit=lambda self, pod, node: "never" if pod.name == "p" else None)
    events = [applied(5, user("later", nodeSelector={"kubernetes.io/hostname": "b"}))]

    result = run(*NODES, storage_class(), claim(), user(), events=events, plugins=[mine])

    assert by_name(result, "node") == {"p": None, "later": "b"}


def test_a_plugin_that_a_profile_enables_runs_only_there_and_with_that_weight():
    mine = plugin(score=lambda self, pod, node: 7, filter=lambda self, pod, node: False)
    given = config(
        {}, {"schedulerName": "own", "plugins": {"score": {"enabled": [{"name": "Mine", "weight": 3}]}}}
    )
    objects = [given, *NODES, pod("plain"), pod("special", schedulerName="own")]

    assert explain("special", *objects, plugins=mine).scores["a"]["Mine"] == 21
    assert "Mine" not in explain("plain", *objects, plugins=mine).scores["a"]


def test_arguments_are_checked_and_converted():
    class Slow(ksim.Plugin):
        class Args(ksim.PluginArgs):
            bind_time: ksim.Duration = 0

        def bind(self, pod, node):
            return ksim.Delay(self.args.bind_time)

    assert placed(run(with_args("Slow", bindTime="2m"), *NODES, pod("p"), plugins=[Slow]), "p") == ("a", 120)
    with pytest.raises(ksim.InputError, match="Did you mean 'bindTime'"):
        run(with_args("Slow", bindTme="2m"), plugins=[Slow])


def test_a_plugin_has_its_own_seeded_draws():
    mine = plugin(score=lambda self, pod, node: self.random.integers(101))

    def nodes(seed):
        return (
            run(deployment("web", 12), nodePools=[pool(count=8)], plugins=[mine], seed=seed)
            .pods["node"]
            .to_list()
        )

    assert nodes(1) == nodes(1) != nodes(2)


@pytest.mark.parametrize(
    ("reads", "calls"),
    [
        pytest.param(ksim.Reads.NODE_LABELS, 8, id="once for each node"),
        pytest.param(ksim.Reads.NODE_LOAD, 8 + 4, id="and again for each that got a pod"),
        pytest.param(ksim.Reads.OTHER_PODS, 8 * 5, id="for each pod"),
        pytest.param(ksim.Reads.ANYTHING, 8 * 5, id="always"),
    ],
)
def test_an_answer_is_kept_for_as_long_as_reads_allows(reads, calls):
    asked = []

    run(
        deployment("web", 5),
        nodePools=[pool(count=8)],
        plugins=[plugin(reads, filter=lambda *_: asked.append(1))],
    )

    assert len(asked) == calls


RULES = {
    ksim.Reads.NODE_LABELS: lambda pod, node: node.labels.get("open", "yes") == "yes" or pod.priority > 5,
    ksim.Reads.NODE_LOAD: lambda pod, node: node.requested["cpu"] + pod.requests["cpu"] <= 3000,
    ksim.Reads.OTHER_PODS: lambda pod, node: all(one.priority != pod.priority for one in node.pods),
}


@pytest.mark.parametrize("reads", RULES)
def test_declaring_what_is_read_changes_no_answer(reads):
    """Meanwhile nodes change, go and are preempted on."""
    streams = [
        {"name": rank, "rate": "8/min", "count": 40, "template": ranked(rank, rank, cpu)}
        for rank, cpu in [("low", 1), ("high", 2)]
    ]
    events = [
        {"at": 60, "do": "label", "nodes": ["main-1", "main-5"], "labels": {"open": "no"}, "for": 60},
        {"at": 90, "do": "remove", "nodes": "main-0"},
    ]
    rule = RULES[reads]
    methods = {
        "filter": lambda self, *given: rule(*given),
        "score": lambda self, pod, node: 50 * rule(pod, node) + len(node.labels),
    }

    declared, plain = (
        run(
            *CLASSES,
            nodePools=[pool(count=9)],
            arrivals=streams,
            events=events,
            behaviors=[{"runtime": 45}],
            plugins=[plugin(one, **methods)],
        ).pods
        for one in (reads, ksim.Reads.ANYTHING)
    )

    assert_frame_equal(declared, plain)


def test_by_default_no_pod_answers_for_another_of_its_template():
    counts = Counter()

    def second_only(self, pod, node):
        counts[pod.name] = counts.get(pod.name, len(counts))
        return counts[pod.name] == 1

    result = run(NODES[0], deployment("web", 3), plugins=[plugin(filter=second_only)])

    assert result.pods.sort("uid")["node"].to_list() == [None, "a", None]


def test_a_look_at_a_paused_run_does_not_call_a_plugin():
    calls = []
    mine = plugin(pre_filter=lambda *_: calls.append(1))
    simulation = ksim.Simulation(ksim.load([*NODES, pod("p", 99), scenario(duration=60)]), plugins=[mine])
    simulation.run(until=10)

    assert "3 Insufficient cpu" in str(simulation.result().summary)
    assert len(calls) == 1


def test_a_cached_plugin_that_raises_names_the_pod_that_was_asking():
    mine = plugin(
        ksim.Reads.NODE_LOAD, filter=lambda self, pod, node: 1 // (1000 - node.requested["cpu"]) == 0
    )
    stream = {"name": "s", "every": 10, "count": 2, "template": pod("s")}

    with pytest.raises(ksim.PluginError, match="for pod default/s-1 at 10s"):
        run(nodePools=[pool(count=8)], arrivals=[stream], plugins=[mine])


STEPS = [*PLACED.split(), "filter_nodes", "score_nodes", "post_bind", "post_filter"]


def fault(step, method):
    mine = plugin(**{"score": lambda *_: 0, step: method} if step == "normalize_score" else {step: method})
    with pytest.raises(ksim.PluginError) as error:
        run(*NODES, events=[applied(7, pod("p", 99 if step == "post_filter" else 1))], plugins=[mine])
    assert str(error.value).startswith("Plugin Mine, for pod default/p at 7s: ")
    return str(error.value)


@pytest.mark.parametrize("step", STEPS)
def test_a_plugin_that_raises_is_named_with_the_pod_the_time_and_the_line(step):
    assert re.search(
        rf"{step} raised KeyError: 'rack' \(.*test_plugins.py:\d+\)", fault(step, lambda *_: {}["rack"])
    )


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ("queue_key", None),
        ("queue_key", float("nan")),
        ("pre_enqueue", True),
        ("pre_filter", ["a"]),
        ("pre_filter", ksim.Only("a")),
        ("filter", 1),
        ("filter", ""),
        ("filter_nodes", np.ones(3, bool)),
        ("filter_nodes", [ksim.Rejection(np.ones(2, bool), "too short")]),
        ("filter_nodes", [ksim.Rejection(np.ones(3), "no booleans")]),
        ("post_filter", ("a", [])),
        ("score", None),
        ("score", 0.5),
        ("score", float("inf")),
        ("score", 10**400),
        ("score_nodes", [1, 2]),
        ("score_nodes", np.full(3, np.nan)),
        ("normalize_score", None),
        ("reserve", False),
        ("permit", ksim.Wait(-1)),
        ("pre_bind", ksim.Delay("5s")),
        ("bind", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_impossible_answer_is_named_with_what_to_return(step, answer):
    assert re.search(rf"{step} returned .*\. Return ", fault(step, lambda *_: answer))


@pytest.mark.parametrize("score", [-1, 101])
def test_a_score_out_of_range_is_refused(score):
    assert "from 0 to 100" in fault("score", lambda *_: score)


HEAD = "import ksim\nclass Mine(ksim.Plugin):\n"
SCORE = "    def score(self, pod, node): return 0\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot read the plugin"),
        ("def (", "SyntaxError"),
        ("import ksim\nimport no_such_thing", r"ModuleNotFoundError.*mine.py:2"),
        ("import ksim", "defines no plugin"),
        (HEAD + "    def scroe(self, pod, node): pass", "Did you mean 'score'"),
        (HEAD + SCORE + "    def preFilter(self, pod, nodes): pass", "Name it `pre_filter`"),
        (HEAD + SCORE + "    def score_nodes(self, pod, nodes): pass", "Keep one"),
        (HEAD + SCORE + "    reads = 'labels'", "must be a ksim.Reads"),
        (HEAD + SCORE + "    class Args: pass", "derive from ksim.PluginArgs"),
        (HEAD + SCORE + "    def __init__(self, size): pass", "__init__ raised TypeError"),
        (HEAD.replace("Mine", "NodePorts") + SCORE, "already a plugin named NodePorts"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(tmp_path, text, words):
    path = tmp_path / "mine.py"
    if text is not None:
        path.write_text(text)

    with pytest.raises(ksim.InputError, match=words):
        run(*NODES, plugins=[path])


def test_an_instance_is_no_plugin():
    with pytest.raises(ksim.InputError, match="Give a class"):
        run(*NODES, plugins=Pairs())
