"""Schedules as upstream's parser reads them. Time 0 is Monday 1 January 2024, 00:20."""

import pytest

import ksim
from tests.build import job, pool, run


def cron_job(schedule):
    spec = {"schedule": schedule, "jobTemplate": {"spec": job("")["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tick"}, "spec": spec}


@pytest.mark.parametrize(
    ("schedule", "hours"),
    [
        ("@every 72h", [72, 144]),
        ("20 9 * * 1/2", [9, 57, 105]),
        ("20 9 ? JAN tue,FRI", [33, 105]),
        ("20 9 */5 * 2", [9, 33, 129]),
        ("20 9 2 * *,3", [33]),
        ("20 9 31 2 *", []),
        ("CRON_TZ=Europe/Paris 20 9 1 * *", [8]),
    ],
)
def test_the_runs_of_a_week(schedule, hours):
    fields = {"startTime": "2024-01-01T00:20:00Z", "duration": "7d", "behaviors": [{"runtime": 1}]}
    pods = run(cron_job(schedule), nodePools=[pool()], **fields).pods
    assert sorted(round(created / 3600, 2) for created in pods["created"]) == hours


@pytest.mark.parametrize("schedule", ["0 0 L * *", "* * * *", "60 * * * *", "*/0 * * * *", "5-1 * * * *"])
def test_what_the_api_server_refuses_is_refused(schedule):
    with pytest.raises(ksim.InputError, match="is not a schedule"):
        ksim.load(cron_job(schedule))
