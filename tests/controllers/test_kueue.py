"""Every pod runs for 60s and stops at once. The Job controller hears of its end 1s later.

A workload that did not fit is tried again 1s after quota is freed, unless it heads a StrictFIFO queue.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from tests.build import applied, deployment, job, node, pod, pool, run, scenario, template

QUEUE = "kueue.x-k8s.io/queue-name"


def kueue(kind, name, version="v1beta2", **fields):
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": {"name": name}, **fields}


def queue(name, cpu, limits=None, version="v1beta2", **spec):
    """A ClusterQueue and its LocalQueue. `cpu` is the nominal quota, or that of each flavor."""
    flavors = [
        {"name": flavor, "resources": [{"name": "cpu", "nominalQuota": amount, **(limits or {})}]}
        for flavor, amount in (cpu if isinstance(cpu, dict) else {"plain": cpu}).items()
    ]
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
    local = kueue("LocalQueue", name, version, spec={"clusterQueue": name})
    return [kueue("ClusterQueue", name, version, spec=spec), local]


COMMON = [
    kueue("ResourceFlavor", "plain"),
    *(kueue("WorkloadPriorityClass", f"p{value}", value=value) for value in range(4)),
]


def labels(to, priority=0):
    return {QUEUE: to, "kueue.x-k8s.io/priority-class": f"p{priority}"}


def queued(name, to, cpu=1, priority=0, pods=1, completions=None, **spec):
    body = template(cpu, restartPolicy="Never", **spec)
    made = job(name, body, parallelism=pods, completions=completions or pods)
    made["metadata"]["labels"] = labels(to, priority)
    return made


def play(*objects, later=(), **fields):
    events = [applied(at, *more) for at, *more in later]
    fields = {"nodePools": [pool(cpu=100)], "behaviors": [{"runtime": "60s", "shutdown": "0s"}], **fields}
    return run(*COMMON, *objects, events=events, **fields)


def starts(result):
    found = {}
    for owner, time in result.pods.sort("created").select("owner", "scheduled").iter_rows():
        found.setdefault(owner.partition("/")[2], []).append(time)
    return found


def preempted(result):
    return sorted(result.jobs.filter(result.jobs["preemptions"] > 0)["job"])


def why(result):
    return " ".join(one["why"] for one in result.summary["stuck"])


@pytest.mark.parametrize(("strategy", "large", "small"), [("BestEffortFIFO", 62, 0), ("StrictFIFO", 61, 61)])
def test_a_small_job_behind_a_large_one(strategy, large, small):
    jobs = [queued("first", "q", 3), queued("large", "q", 3), queued("small", "q", 1)]
    result = play(*queue("q", 4, queueingStrategy=strategy), *jobs)
    assert starts(result) == {"first": [0], "large": [large], "small": [small]}


def test_priority_goes_before_age():
    later = [(1, queued("old", "q")), (2, queued("urgent", "q", priority=1))]
    result = play(*queue("q", 1), queued("first", "q"), later=later)
    assert starts(result) == {"first": [0], "urgent": [62], "old": [124]}


def test_a_job_gives_back_the_quota_of_pods_that_it_no_longer_needs():
    result = play(*queue("q", 2), queued("a", "q", pods=2, completions=3), queued("b", "q"))
    assert starts(result) == {"a": [0, 0, 61], "b": [61]}


@pytest.mark.parametrize(
    ("own", "other", "at_once"),
    [
        pytest.param({}, {}, 2 + 4, id="no limit"),
        pytest.param({"borrowingLimit": 1}, {}, 2 + 1, id="borrowing limit"),
        pytest.param({}, {"lendingLimit": 3}, 2 + 3, id="lending limit"),
        pytest.param({"lendingLimit": 0}, {"lendingLimit": 0}, 2, id="nothing is lent"),
    ],
)
def test_a_queue_borrows_what_its_cohort_leaves_unused(own, other, at_once):
    queues = [*queue("a", 2, own, cohortName="all"), *queue("b", 4, other, "v1beta1", cohort="all")]
    result = play(*queues, *(queued(f"j{index}", "a") for index in range(8)))
    assert result.pods["scheduled"].to_list().count(0) == at_once


def test_a_head_within_its_quota_goes_before_one_that_borrows():
    queues = [*queue("a", 0, cohortName="all"), *queue("b", 2, cohortName="all")]
    result = play(*queues, queued("borrower", "a", 2, priority=3), queued("owner", "b", 2))
    assert starts(result) == {"owner": [0], "borrower": [62]}


FLAVORS = [
    kueue("ResourceFlavor", "fixed", spec={"nodeLabels": {"kind": "fixed"}}),
    kueue(
        "ResourceFlavor",
        "spot",
        spec={"nodeLabels": {"kind": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]},
    ),
    node("fixed", 10, labels={"kind": "fixed"}),
    node("spot", 10, labels={"kind": "spot"}, taints=[{"key": "spot", "effect": "NoSchedule"}]),
]


def nodes_of(result):
    return dict(result.pods.sort("created").select("owner", "node").iter_rows())


def test_flavors_are_tried_in_order_and_steer_the_pods():
    picky = queued("picky", "q", nodeSelector={"kind": "spot"})
    bare = pod("bare", labels=labels("q"))
    result = play(
        *FLAVORS, *queue("q", {"fixed": 1, "spot": 3}), picky, queued("a", "q"), queued("b", "q"), bare
    )
    assert nodes_of(result) == {"Job/picky": "spot", "Job/a": "fixed", "Job/b": "spot", "Pod/bare": "spot"}


def test_a_tainted_flavor_is_only_for_pods_that_tolerate_it():
    taints = [{"key": "rare", "effect": "NoSchedule"}]
    rare = kueue("ResourceFlavor", "rare", spec={"nodeTaints": taints})
    tolerant = queued("tolerant", "q", tolerations=[{"key": "rare", "operator": "Exists"}])
    result = play(rare, *queue("q", {"rare": 2}), queued("other", "q"), tolerant)
    assert starts(result) == {"tolerant": [0]}
    assert "do not tolerate the taint" in why(result)


def test_the_gangs_of_a_trace_go_through_the_default_queue(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("name,arrival,runtime,cpu,pods\na,0,60,1,3\nb,1,60,1,3\nc,2,60,1,1\n")
    arrivals = [{"name": "log", "gang": True, "trace": {"format": "csv", "file": str(path)}}]
    result = play(*queue("default", 4, queueingStrategy="StrictFIFO"), arrivals=arrivals)
    assert starts(result) == {"log": [0] * 3 + [60] * 4}


def test_a_running_job_of_a_dump_is_not_suspended():
    dumped = queued("old", "q", 2)
    dumped["metadata"]["uid"] = "1"
    assert starts(play(*queue("q", 1), dumped, queued("new", "q"))) == {"old": [0], "new": [62]}


def test_a_job_that_is_applied_again_keeps_its_flavor():
    given = queued("j", "q", completions=2)
    result = play(*FLAVORS, *queue("q", {"spot": 1}), given, later=[(10, given)])
    assert result.pods.select("scheduled", "node").rows() == [(0, "spot"), (61, "spot")]


@pytest.mark.parametrize(("when", "expected"), [("MayStopSearch", "fixed"), ("TryNextFlavor", "spot")])
def test_when_can_borrow(when, expected):
    mine = queue("a", {"fixed": 0, "spot": 1}, cohortName="all", flavorFungibility={"whenCanBorrow": when})
    result = play(*FLAVORS, *mine, *queue("b", {"fixed": 1}, cohortName="all"), queued("j", "a"))
    assert nodes_of(result) == {"Job/j": expected}


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("TryNextFlavor", {"Job/low": "fixed", "Job/high": "spot"}),
        ("MayStopSearch", {"Job/low": "spot", "Job/high": "fixed"}),
    ],
)
def test_when_can_preempt(when, expected):
    rules = {
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "flavorFungibility": {"whenCanPreempt": when},
    }
    later = [(10, queued("high", "q", priority=1))]
    result = play(*FLAVORS, *queue("q", {"fixed": 1, "spot": 1}, **rules), queued("low", "q"), later=later)
    assert nodes_of(result) == expected


def test_preemption_takes_the_lowest_and_latest_and_spares_what_it_can():
    """`tiny` is taken first, but is not enough, and with `late` gone it is not needed."""
    running = [queued("early", "q", 2, 1), queued("tiny", "q", 1, 0)]
    later = [(5, queued("late", "q", 2, 1)), (10, queued("high", "q", 2, 2))]
    result = play(*queue("q", 5, preemption={"withinClusterQueue": "LowerPriority"}), *running, later=later)
    assert starts(result) == {"early": [0], "tiny": [0], "late": [5, 62], "high": [10]}
    assert preempted(result) == ["late"]
    assert result.jobs["lost_cpu_seconds"].sum() == 2 * 5


@pytest.mark.parametrize(
    ("policy", "victims"), [("LowerPriority", []), ("LowerOrNewerEqualPriority", ["new"])]
)
def test_an_older_job_may_evict_a_newer_one_that_passed_it(policy, victims):
    later = [(1, queued("old", "q", 2)), (30, queued("new", "q"))]
    result = play(*queue("q", 2, preemption={"withinClusterQueue": policy}), queued("a", "q"), later=later)
    assert preempted(result) == victims
    assert starts(result)["old"] == [62 if victims else 92]


@pytest.mark.parametrize(
    ("policy", "priority", "start"),
    [("Never", 2, 62), ("LowerPriority", 1, 62), ("LowerPriority", 2, 10), ("Any", 0, 10)],
)
def test_a_queue_reclaims_what_it_lent(policy, priority, start):
    owner = queue("a", 1, cohortName="all", preemption={"reclaimWithinCohort": policy})
    running = [queued("own", "b", priority=1), queued("borrowed", "b", priority=1)]
    later = [(10, queued("j", "a", priority=priority))]
    result = play(*owner, *queue("b", 1, cohortName="all"), *running, later=later)
    assert starts(result)["j"] == [start]
    assert preempted(result) == (["borrowed"] if start == 10 else [])


@pytest.mark.parametrize(
    ("borrowing", "start"),
    [
        ({}, 62),
        ({"policy": "LowerPriority"}, 10),
        ({"policy": "LowerPriority", "maxPriorityThreshold": 1}, 10),
        ({"policy": "LowerPriority", "maxPriorityThreshold": 0}, 62),
    ],
)
def test_a_borrower_may_evict_another(borrowing, start):
    rules = {"reclaimWithinCohort": "Any", "borrowWithinCohort": borrowing}
    queues = [*queue("a", 0, cohortName="c", preemption=rules), *queue("b", 0, cohortName="c")]
    later = [(10, queued("j", "a", priority=2))]
    result = play(*queues, *queue("pool", 1, cohortName="c"), queued("low", "b", priority=1), later=later)
    assert starts(result)["j"] == [start]


def test_a_preemptor_gets_the_quota_that_it_freed():
    """By priority alone `other` would take it, `low` would reclaim it, and so on for ever."""
    rules = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    queues = [*queue("a", 2, cohortName="c", preemption=rules), *queue("b", 1, cohortName="c")]
    running = [queued("small", "a", 1, 2), queued("low", "a", 1, 0)]
    later = [(5, queued("other", "b", 2, 3)), (10, queued("mid", "a", 2, 1))]
    result = play(*queues, *running, later=later)
    assert starts(result)["mid"] == [10]
    assert preempted(result) == ["low"]


def test_an_evicted_pod_gives_up_its_quota_at_once():
    web = deployment("web")
    web["metadata"]["labels"] = labels("q")
    result = play(
        *queue("q", 1, preemption={"withinClusterQueue": "LowerPriority"}),
        web,
        later=[(10, queued("j", "q", priority=1))],
        behaviors=[{"shutdown": "5s"}, {"match": {"owner": "Job/j"}, "runtime": "60s"}],
    )
    assert starts(result) == {"web": [0, 72], "j": [10]}


PREEMPTING = queue("q", 2, preemption={"withinClusterQueue": "LowerPriority"})
SLOW_TO_STOP = [{"runtime": "60s", "shutdown": "0s"}, {"match": {"owner": "Pod/a"}, "shutdown": "25s"}]


def test_a_pod_that_is_still_stopping_can_be_admitted_again():
    """It is older than `later`, so it takes the quota back, and holds it until it is gone at 35s."""
    behaviors = [*SLOW_TO_STOP, {"match": {"owner": "Job/high"}, "runtime": "5s"}]
    later = [(10, queued("high", "q", 2, 1)), (12, queued("later", "q", 2))]
    result = play(*PREEMPTING, pod("a", 2, labels=labels("q")), later=later, behaviors=behaviors)
    assert starts(result) == {"a": [0], "high": [10], "later": [36]}


def test_an_evicted_group_holds_its_quota_until_it_has_stopped_and_its_preemptor_stays_first():
    later = [(10, queued("high", "q", 2, 1)), (12, queued("higher", "q", 2, 2))]
    group = [grouped("a", 2), grouped("b", 2)]
    result = play(*PREEMPTING, *group, later=later, behaviors=SLOW_TO_STOP)
    admitted = result.events.filter(reason="Admitted").select("time", "name").rows()
    assert admitted[1:3] == [(35, "high"), (35, "higher")]


@pytest.mark.parametrize(("retriable", "start"), [("true", None), ("false", [72])])
def test_an_evicted_group_waits_for_replacements_with_its_quota(retriable, start):
    group = [grouped("a", 2), grouped("b", 2)]
    group[0]["metadata"]["annotations"]["kueue.x-k8s.io/retriable-in-group"] = retriable
    result = play(*PREEMPTING, *group, later=[(10, queued("high", "q", 2, 1)), (12, queued("later", "q"))])
    assert starts(result).get("later") == start
    assert ("holds its quota for 2 pods" in why(result)) == (start is None)


def test_a_replacement_joins_its_admitted_group():
    later = [(10, queued("high", "q", 2, 1)), (12, queued("later", "q")), (100, grouped("c", 2))]
    assert starts(play(*PREEMPTING, grouped("a", 2), grouped("b", 2), later=later))["c"] == [100]


def test_a_newcomer_passes_one_that_waits_for_its_retry():
    later = [(1, queued("old", "q")), (61.5, queued("new", "q"))]
    assert starts(play(*queue("q", 1), queued("a", "q"), later=later))["new"] == [61.5]


@pytest.mark.parametrize(("large_in_a", "large_in_b", "first"), [(2, 3, "a"), (3, 2, "b")])
def test_each_head_that_does_not_fit_costs_its_queue_a_cycle(large_in_a, large_in_b, first):
    queues = [
        *queue("a", 0, cohortName="c"),
        *queue("b", 0, cohortName="c"),
        *queue("pool", 1, cohortName="c"),
    ]
    large = [queued(f"large-{n}", to, 2) for n, to in enumerate("a" * large_in_a + "b" * large_in_b)]
    assert starts(play(*queues, *large, queued("a", "a"), queued("b", "b")))[first] == [0]


def grouped(name, total):
    metadata = {"annotations": {"kueue.x-k8s.io/pod-group-total-count": str(total)}}
    return pod(name, labels={QUEUE: "q", "kueue.x-k8s.io/pod-group-name": "g"}, metadata=metadata)


def test_a_pod_group_is_admitted_whole():
    result = play(*queue("q", 2), grouped("a", 2), queued("j", "q"), later=[(10, grouped("b", 2))])
    assert starts(result) == {"j": [0], "a": [62], "b": [62]}
    assert "only 1 of its 2 pods exist" in why(play(*queue("q", 2), grouped("a", 2)))


def test_the_default_queue_takes_what_names_none():
    result = play(job("j"), pod("p"), *queue("default", 1))
    assert starts(result) == {"j": [0], "p": [62]}


def test_a_gang_is_preempted_once_and_runs_again():
    stream = {"name": "g", "every": "1h", "count": 1, "gang": True, "template": queued("g", "q", pods=2)}
    rules = {"withinClusterQueue": "LowerPriority"}
    result = play(*queue("q", 2, preemption=rules), arrivals=[stream], later=[(10, queued("j", "q", 1, 1))])
    assert starts(result) == {"g": [0, 0, 72, 72], "j": [10]}
    assert result.jobs["preemptions"].sum() == 1


def test_a_queue_can_be_drained_and_opened_again():
    later = [(10, *queue("q", 1, stopPolicy="HoldAndDrain")), (20, *queue("q", 1))]
    assert starts(play(*queue("q", 1), queued("j", "q"), later=later)) == {"j": [0, 20]}


def test_what_a_dump_shows_running_keeps_running_and_holds_quota():
    running = pod(
        "p", 2, labels=labels("q"), metadata={"uid": "1"}, nodeName="n", status={"phase": "Running"}
    )
    result = play(*queue("q", 1), node("n"), running, queued("j", "q"))
    assert starts(result)["j"] == [61]


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "LocalQueue default/q does not exist"),
        (queue("q", 1)[1:], "ClusterQueue q does not exist"),
        (queue("q", {"gone": 1}), "ResourceFlavor gone does not exist"),
        (queue("q", 1, namespaceSelector=None), "has no namespaceSelector"),
        (queue("q", 1, namespaceSelector={"matchLabels": {"team": "a"}}), "leaves out default"),
    ],
)
def test_a_queue_that_cannot_admit_is_reported(objects, words):
    result = play(*objects, queued("j", "q"))
    assert result.pods.is_empty()
    assert words in why(result)
    assert any(words in warning for warning in result.summary["warnings"])


def test_what_waits_for_quota_is_stuck_and_explained():
    objects = [*COMMON, *queue("q", 2), queued("huge", "q", 3), pod("p", memory="1Gi", labels=labels("q"))]
    loaded = ksim.load([*objects, scenario(nodePools=[pool()])])
    too_large = "it needs 3 cpu of flavor plain, and the queue can never have more than 2"
    assert too_large in why(ksim.run(loaded))
    assert too_large in str(ksim.explain(loaded, "Job/huge"))
    assert "no quota for memory" in str(ksim.explain(loaded, "p"))
    stream = {"name": "s", "every": "1s", "count": 1, "template": queued("s", "q", 3)}
    loaded = ksim.load([*objects, scenario(nodePools=[pool()], arrivals=[stream])])
    assert too_large in str(ksim.explain(loaded, "Arrivals/s"))


def test_what_is_not_modelled_is_named():
    objects = [
        *queue("q", 1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
        kueue("AdmissionCheck", "c"),
        {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "waitForPodsReady": {"timeout": "5m"},
        },
    ]
    warnings = " ".join(ksim.load(objects).warnings)
    assert all(name in warnings for name in ("admissionScope", "AdmissionCheck", "waitForPodsReady"))


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (queue("q", "lots"), "nominalQuota: 'lots' is not a quantity"),
        (queue("q", 1, {"borrowingLimit": 1}), "need a cohort"),
        (queue("q", 1, {"lendingLimit": 2}, cohortName="c"), "above `nominalQuota`"),
        (queue("q", 1, fairSharing={"weight": -1}), "weight"),
        (queue("q", 1, flavorFungibility={"preference": "BorrowingOverPreemption"}), "TryNextFlavor"),
    ],
)
def test_bad_quotas_are_refused(objects, words):
    with pytest.raises(ksim.InputError, match=words):
        ksim.load(objects)


def test_kueues_examples(shared):
    """The Job and the pod group fill the 9 cores, so the Deployment waits until a pod of the group ends."""
    behaviors = [{"match": {"labels": {"kueue.x-k8s.io/pod-group-name": "sample-group"}}, "runtime": "3s"}]
    settings = scenario(nodePools=[pool(count=3, cpu=16)], behaviors=behaviors)
    pods = ksim.run(ksim.load([shared / "manifests/kueue", settings])).pods
    assert sorted(pods["phase"]) == ["Running"] * 3 + ["Succeeded"] * 5
    assert sorted(pods["scheduled"]) == [0] * 5 + [4] * 3


POLICIES = st.fixed_dictionaries(
    {
        "queueingStrategy": st.sampled_from(["StrictFIFO", "BestEffortFIFO"]),
        "preemption": st.fixed_dictionaries(
            {
                "withinClusterQueue": st.sampled_from(
                    ["Never", "LowerPriority", "LowerOrNewerEqualPriority"]
                ),
                "reclaimWithinCohort": st.sampled_from(["LowerPriority", "Any"]),
                "borrowWithinCohort": st.sampled_from([{}, {"policy": "LowerPriority"}]),
            }
        ),
    }
)
JOBS = st.tuples(st.integers(0, 90), st.sampled_from("ab"), st.integers(1, 4), st.integers(0, 3))


@settings(max_examples=30)
@given(POLICIES, POLICIES, st.lists(JOBS, min_size=4, max_size=12))
def test_every_job_finishes_and_the_cohort_never_exceeds_its_quota(first, second, jobs):
    queues = [*queue("a", 3, cohortName="c", **first), *queue("b", 2, cohortName="c", **second)]
    later = [(at, queued(f"j{n}", to, 1, priority, pods)) for n, (at, to, pods, priority) in enumerate(jobs)]
    result = play(*queues, later=later)
    assert result.jobs["finished"].null_count() == 0
    spans = result.pods.select("scheduled", "ended").drop_nulls().rows()
    assert max(sum(start <= time < end for start, end in spans) for time, _ in spans) <= 5
