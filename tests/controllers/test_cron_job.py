import pytest

from tests.build import applied, job, pool, run
from tests.cluster.dumps import dumped
from tests.controllers.histories import stuck, times

HOUR, DAY = 3600, 86_400


def cron(schedule="*/5 * * * *", **spec):
    spec = {"schedule": schedule, "jobTemplate": {"spec": job("")["spec"]}, **spec}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec}


def play(*objects, runtime=10, duration=1000, **fields):
    behaviors = [{"runtime": runtime, "shutdown": 0}]
    return run(*objects, nodePools=[pool()], behaviors=behaviors, duration=duration, **fields)


def test_jobs_are_named_by_their_minute():
    result = play(cron())

    # Time 0 is 2024-01-01, 28,401,120 minutes after 1970 began.
    assert result.jobs.select("job", "owner", "submitted").rows() == [
        (f"report-{28_401_120 + minute}", "CronJob/report", 60 * minute) for minute in (5, 10, 15)
    ]


@pytest.mark.parametrize(
    ("spec", "created", "deleted"),
    [
        pytest.param({}, [300, 600, 900], [], id="allow"),
        pytest.param({"concurrencyPolicy": "Replace"}, [300, 600, 900], [600, 900], id="replace"),
        pytest.param({"concurrencyPolicy": "Forbid"}, [300, 701], [], id="forbid delays"),
        pytest.param(
            {"concurrencyPolicy": "Forbid", "startingDeadlineSeconds": 60}, [300, 900], [], id="too late"
        ),
        pytest.param({"suspend": True}, [], [], id="suspended"),
    ],
)
def test_runs_that_overlap(spec, created, deleted):
    result = play(cron(**spec), runtime=400)

    assert times(result, "created") == created
    assert times(result, "terminating") == deleted


def test_a_delayed_run_is_reported():
    result = play(cron(concurrencyPolicy="Forbid"), runtime="1d")

    assert "waits for Job/default/report-28401125" in stuck(result, "CronJob/default/report")


def test_only_the_latest_missed_time_runs():
    result = play(cron(suspend=True), events=[applied(700, cron(suspend=False))])

    assert result.jobs.select("job", "submitted").rows() == [
        ("report-28401130", 700),
        ("report-28401135", 900),
    ]


def test_the_history_limit_deletes_the_oldest_job():
    result = play(cron(successfulJobsHistoryLimit=2))

    assert result.pods.sort("created")["terminating"].to_list() == [911, None, None]


@pytest.mark.parametrize(
    ("start", "spec", "hours"),
    [
        pytest.param(
            "2024-01-01", {"schedule": "0 9 * * *", "timeZone": "Asia/Tokyo"}, [24, 48], id="a zone"
        ),
        pytest.param(
            "2024-03-30", {"schedule": "0 2 * * *", "timeZone": "Europe/Paris"}, [1, 48], id="skipped"
        ),
        pytest.param(
            "2024-10-26", {"schedule": "0 2 * * *", "timeZone": "Europe/Paris"}, [24, 25, 49], id="repeated"
        ),
        pytest.param("2024-01-01", {"schedule": "0 0 */2 * 2"}, [24, 48], id="either day field"),
        pytest.param("2024-01-01", {"schedule": "@daily"}, [24, 48], id="a macro"),
    ],
)
def test_the_calendar(start, spec, hours):
    result = play(cron(**spec), startTime=f"{start}T00:00:00Z", duration=2 * DAY + 2 * HOUR)

    assert times(result, "created") == [HOUR * hour for hour in hours]


@pytest.mark.parametrize(("last", "created"), [("00:00", [240]), ("23:55", [0, 240])])
def test_a_dump_goes_on_from_its_last_run(last, created):
    day = "2024-06-01" if last == "00:00" else "2024-05-31"
    report = dumped(cron(), age=DAY, status={"lastScheduleTime": f"{day}T{last}:00Z"})

    assert times(play(report, startTime="2024-06-01T00:01:00Z", duration=300), "created") == created
