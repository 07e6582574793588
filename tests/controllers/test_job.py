from itertools import pairwise

import pytest

import ksim
from tests.build import applied, job, pod, pool, priority_class, run, template
from tests.controllers.histories import events, evict, lives, stuck, times

INDEX = "batch.kubernetes.io/job-completion-index"
FAILS = {"exitCode": 1}


def play(*objects, behaviors=(), events=(), **fields):
    behaviors = [{"runtime": 20, "shutdown": 4}, *behaviors]
    return run(*objects, nodePools=[pool(cpu=8)], behaviors=behaviors, events=list(events), **fields)


def ending(result):
    """How and when the Job ended."""
    ends = result.events.filter(kind="Job").sort("time")
    return ends["reason"][-1], ends["time"][-1]


def of_index(index, **behavior):
    return {"match": {"labels": {INDEX: str(index)}}, **behavior}


def indexed(completions, **spec):
    return job(
        "work", completionMode="Indexed", **{"completions": completions, "parallelism": completions, **spec}
    )


def failure_policy(action, **rule):
    return {"podFailurePolicy": {"rules": [{"action": action, **rule}]}}


DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.mark.parametrize(
    ("spec", "created", "end"),
    [
        pytest.param({}, [0], 21, id="one"),
        pytest.param({"completions": 5, "parallelism": 2}, [0, 0, 21, 21, 42], 63, id="waves a second apart"),
        pytest.param({"completions": 2, "parallelism": 5}, [0, 0], 21, id="no more than are left"),
        pytest.param({"parallelism": 3}, [0, 0, 0], 21, id="a work queue"),
        pytest.param({"completions": 0}, [], 0, id="nothing to do"),
    ],
)
def test_how_many_pods_run(spec, created, end):
    result = play(job("work", **spec))

    assert times(result, "created") == created
    assert ending(result) == ("Completed", end)
    assert result.jobs["outcome"].to_list() == ["succeeded"] * len(created)


def test_the_back_off_doubles_up_to_ten_minutes_until_the_limit_is_passed():
    result = play(job("work", backoffLimit=7), behaviors=[FAILS])

    created = times(result, "created")
    assert [later - (earlier + 20) for earlier, later in pairwise(created)] == [
        10,
        20,
        40,
        80,
        160,
        320,
        600,
    ]
    assert ending(result)[0] == "BackoffLimitExceeded"
    assert result.jobs.select("attempts", "outcome").rows() == [(8, "failed")]


def test_a_success_ends_the_back_off():
    behaviors = [of_index(0, **FAILS), of_index(1, runtime=23)]

    assert times(play(indexed(2, backoffLimit=1), behaviors=behaviors), "created") == [0, 0, 24]


def test_restarts_count_under_on_failure():
    # The container starts at 0, at once again at 20, and after 10 s at 50.
    result = play(
        job("work", template(restartPolicy="OnFailure"), backoffLimit=2), behaviors=[FAILS], duration=200
    )

    assert times(result, "terminating") == [51]
    assert ending(result)[0] == "BackoffLimitExceeded"


def test_the_deadline_counts_pending_time():
    result = play(job("work", template(cpu=99, restartPolicy="Never"), activeDeadlineSeconds=45))

    assert times(result, "terminating") == [45]
    assert ending(result) == ("DeadlineExceeded", 45)


@pytest.mark.parametrize(
    ("spec", "created"),
    [
        pytest.param({}, [0, 5 + 10], id="from the deletion"),
        pytest.param({"podReplacementPolicy": "Failed"}, [0, 5 + 4 + 10], id="from the end"),
        pytest.param({"backoffLimit": 0}, [0], id="it uses up the limit"),
        pytest.param({"backoffLimit": 0, **failure_policy("Ignore", **DISRUPTED)}, [0, 19], id="ignored"),
        pytest.param(failure_policy("FailJob", **DISRUPTED), [0], id="fatal"),
    ],
)
def test_replacing_an_evicted_pod(spec, created):
    assert times(play(job("work", **spec), events=[evict(5, "main-0")]), "created") == created


def test_a_pod_that_was_long_unready_on_a_dead_node_is_replaced_without_back_off():
    happenings = [
        {"at": 5, "do": "fail", "nodes": "main-0"},
        {"at": 6, "do": "add", "nodes": {"pool": "main", "count": 1}},
    ]

    result = play(job("work"), events=happenings)

    assert times(result, "created")[1] == times(result, "terminating")[0] + 1


@pytest.mark.parametrize(
    ("codes", "pods"),
    [
        ({"operator": "In", "values": [1]}, 1),
        ({"operator": "NotIn", "values": [1]}, 2),
        ({"operator": "NotIn", "values": [2], "containerName": "main"}, 1),
    ],
)
def test_a_failure_policy_on_exit_codes(codes, pods):
    result = play(
        job("work", backoffLimit=1, **failure_policy("FailJob", onExitCodes=codes)), behaviors=[FAILS]
    )

    assert result.pods.height == pods
    assert ending(result)[0] == ("PodFailurePolicy" if pods == 1 else "BackoffLimitExceeded")


def test_an_index_keeps_its_place_while_it_backs_off_and_fails_alone():
    result = play(indexed(3, parallelism=1, backoffLimitPerIndex=1), behaviors=[of_index(0, **FAILS)])

    assert [(name[:6], time) for name, time in lives(result, "created")] == [
        ("work-0", 0),
        ("work-0", 20 + 10),
        ("work-1", 51),
        ("work-2", 72),
    ]
    assert ending(result) == ("FailedIndexes", 93)
    assert result.jobs.sort("job")["outcome"].to_list() == ["failed", "succeeded", "succeeded"]


def test_too_many_failed_indexes_end_the_job():
    policy = failure_policy("FailIndex", onExitCodes={"operator": "In", "values": [1]})
    work = indexed(3, backoffLimitPerIndex=5, maxFailedIndexes=1, **policy)

    result = play(work, behaviors=[FAILS, of_index(2, runtime=500)])

    assert times(result, "terminating") == [21]
    assert ending(result) == ("MaxFailedIndexesExceeded", 21 + 4 + 1)


@pytest.mark.parametrize(
    ("rule", "stopped"),
    [
        ({"succeededIndexes": "0"}, [11] * 3),
        ({"succeededIndexes": "0,2"}, [31]),
        ({"succeededCount": 2}, [21] * 2),
        ({"succeededIndexes": "1-3", "succeededCount": 2}, [31]),
    ],
)
def test_a_success_policy_stops_the_rest(rule, stopped):
    behaviors = [of_index(index, runtime=10 * (index + 1)) for index in range(4)]

    result = play(indexed(4, successPolicy={"rules": [rule]}), behaviors=behaviors)

    assert times(result, "terminating") == stopped
    assert ending(result)[0] == "Completed"


def test_suspension_is_no_failure_and_restarts_the_deadline():
    def work(suspend):
        return job("work", suspend=suspend, backoffLimit=0, activeDeadlineSeconds=25)

    result = play(work(False), events=[applied(10, work(True)), applied(100, work(False))])

    assert times(result, "created") == [0, 100]
    assert ending(result) == ("Completed", 121)
    assert result.jobs.select("submitted", "finished", "attempts").rows() == [(0, 120, 2)]


def test_a_suspended_job_stays_in_the_figures():
    result = play(job("work", suspend=True, completions=2), duration=50)

    assert result.jobs.select("outcome", "completion_seconds").rows() == [("unfinished", 50)] * 2
    assert stuck(result, "Job/default/work") == "it is suspended"


def test_lower_parallelism_deletes_the_pending_pod_first():
    def work(parallelism):
        return job("work", template(cpu=4, restartPolicy="Never"), completions=3, parallelism=parallelism)

    result = play(work(3), events=[applied(5, work(2))])

    assert result.pods.drop_nulls("terminating").select("node", "terminating").rows() == [(None, 5)]
    assert ending(result) == ("Completed", 42)


@pytest.mark.parametrize(("again", "created"), [(50, [0]), (52, [0, 52])])
def test_after_its_time_to_live_a_job_can_be_applied_afresh(again, created):
    work = job("work", ttlSecondsAfterFinished=30)

    assert times(play(work, events=[applied(again, work)]), "created") == created


def test_work_has_the_default_priority_class():
    result = play(job("work"), priority_class("usual", 5, globalDefault=True))

    assert result.jobs["priority_class"].to_list() == ["usual"]


def test_a_deleted_pod_that_finished_behind_a_partition_counts():
    cut_off = {"at": 1, "do": "partition", "nodes": "main-0", "for": 30}

    result = play(job("work", podReplacementPolicy="Failed"), events=[cut_off, evict(5, "main-0")])

    assert (
        result.pods["phase"].to_list() == result.jobs["outcome"].str.to_titlecase().to_list() == ["Succeeded"]
    )


def test_a_deleted_job_gives_up_its_work():
    result = play(job("work", completions=2), events=[{"at": 5, "do": "delete", "target": "Job/work"}])

    assert result.jobs["outcome"].to_list() == ["deleted"] * 2


def test_a_job_that_another_controller_manages_gets_a_warning():
    result = play(job("work", managedBy="example.com/other"))

    assert result.pods.is_empty()
    assert "example.com/other" in result.summary["warnings"][0]


def test_a_bad_list_of_indexes_is_refused():
    with pytest.raises(ksim.InputError, match="'3-1' is not a list of indexes"):
        ksim.load(indexed(4, successPolicy={"rules": [{"succeededIndexes": "3-1"}]}))


def stream(gang=False, count=1, **spec):
    return {
        "name": "train",
        "every": 7,
        "count": count,
        "gang": gang,
        "template": {"kind": "Job", "spec": job("", **spec)["spec"]},
    }


def test_a_gang_is_replaced_together_and_fails_once():
    urgent = pod("urgent", cpu=2, priorityClassName="high")
    gang = stream(gang=True, parallelism=4, backoffLimit=1, pods=template(cpu=2, restartPolicy="Never"))
    short = {"match": {"owner": "Pod/urgent"}, "runtime": 1}

    result = play(priority_class("high", 9), arrivals=[gang], behaviors=[short], events=[applied(5, urgent)])

    assert times(result, "terminating", "Arrivals/train") == [5] * 4
    assert times(result, "created", "Arrivals/train") == [0] * 4 + [15] * 4
    assert result.jobs.filter(owner="Arrivals/train").select("finished", "attempts").rows() == [(35, 2)]


def test_gangs_follow_one_another_until_the_completions_are_done():
    result = play(arrivals=[stream(gang=True, parallelism=2, completions=4)])

    assert times(result, "created") == [0, 0, 21, 21]
    assert sorted(result.jobs["finished"]) == [20, 41]


def test_work_is_the_same_on_any_cluster():
    def work(cpu):
        fields = {"arrivals": [stream(count=4, parallelism=2, completions=3)], "nodePools": [pool(cpu=cpu)]}
        result = run(behaviors=[{"runtime": {"exponential": {"mean": 30}}}], **fields)
        return dict(result.jobs.select("job", "work_seconds").rows())

    assert work(cpu=1) == work(cpu=64)
    assert len(set(work(cpu=1).values())) == 12


def test_the_events_of_a_failed_job():
    result = play(job("work", backoffLimit=0), behaviors=[FAILS])

    assert (
        events(result, "BackoffLimitExceeded")["message"][0] == "Job has reached the specified backoff limit"
    )
