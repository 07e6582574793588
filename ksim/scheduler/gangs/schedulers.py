"""The second schedulers that gangs are sent to, which run without being configured."""

from ksim.api.base import KubeObject
from ksim.api.batch import CronJob, Job
from ksim.api.gangs import VOLCANO, VolcanoJob
from ksim.api.loaded import Scenario
from ksim.api.pod import Pod
from ksim.api.workloads import Workload

_SCHEDULER_PLUGINS = "scheduler-plugins-scheduler"


def gang_schedulers(scenario: Scenario) -> list[str]:
    """Return those that the input names."""
    named = set(map(_scheduler_of, scenario.all_objects()))
    return [name for name in (VOLCANO, _SCHEDULER_PLUGINS) if name in named]


def _scheduler_of(obj: KubeObject) -> str | None:
    if isinstance(obj, Pod | VolcanoJob):
        return obj.spec.scheduler_name
    if isinstance(obj, Workload | Job):
        return obj.spec.template.spec.scheduler_name
    return obj.spec.job_template.spec.template.spec.scheduler_name if isinstance(obj, CronJob) else None
