"""A job's attempts, and the account of what they lose."""

from ksim.api.behaviors import Checkpoint
from ksim.api.quantity import CPU, GPU
from ksim.cluster.clock import FOREGROUND
from ksim.cluster.cluster import Cluster
from ksim.cluster.program import Host, Pace
from ksim.cluster.records import Pod, Work
from ksim.programs.task import Task

_GPU_MILLI = "alibabacloud.com/gpu-milli"
_ATTEMPTS_EXPECTED = 100
"""A job that needs more is taken to be in a loop, so it no longer keeps a run without `duration` going."""


class Ledger:
    """What the jobs of a run share."""

    def __init__(self, cluster: Cluster) -> None:
        self.clock = cluster.clock
        self.failures: dict[Work, int] = {}
        """How often a job has run to its end in vain. This, not its attempts, picks its next exit code."""
        spec = cluster.scenario.spec
        self._shares_gpus = spec.scheduler.gpu_sharing
        self.open_ended = spec.duration is None
        self._applies_for_ever = any(one.every for one in spec.events) and any(
            one.do == "apply" for one in spec.events
        )

    def charge(self, work: Work, pod: Pod, seconds: float) -> None:
        """Count the pod's requests as lost for this long."""
        requests = pod.requests
        gpus: float = requests[GPU]
        if self._shares_gpus and (milli := pod.annotations.get(_GPU_MILLI, "")).isdecimal():
            gpus = (gpus or 1) * int(milli) / 1000
        work.lost_cpu_seconds += requests[CPU] / 1000 * seconds
        work.lost_gpu_seconds += gpus * seconds

    def expect(self, pod: Pod, time: float) -> None:
        label = pod.top.label
        repeats = label.startswith("CronJob/") or (
            self._applies_for_ever and pod.created > 0 and not label.startswith("Arrivals/")
        )
        in_a_loop = pod.work is not None and pod.work.attempts > _ATTEMPTS_EXPECTED
        if not (repeats or in_a_loop) and time < float("inf"):
            self.clock.expect(time)


class Attempt(Task):
    """A run of the container that carries a job's work, or of a whole gang."""

    __slots__ = ("_alone", "_ledger", "_pod", "_work", "idle_since", "started")

    def __init__(
        self,
        ledger: Ledger,
        pod: Pod,
        work: Work,
        host: Host,
        total: float,
        checkpoint: Checkpoint | None,
        exit_code: int,
        alone: bool = True,
    ) -> None:
        Task.__init__(self, ledger.clock, host, total, work.saved, checkpoint, exit_code, FOREGROUND)
        self._ledger, self._pod, self._work, self._alone = ledger, pod, work, alone
        self.started = self.kept_at
        self.idle_since: float | None = None
        """Since when its pod has held its requests for nothing."""
        work.attempts += 1
        if ledger.open_ended:
            ledger.expect(pod, self.due)

    def set_pace(self, pace: Pace | None) -> None:
        super().set_pace(pace)
        if self._ledger.open_ended:
            self._ledger.expect(self._pod, self.due)

    def _halted(self, at_end: bool) -> None:
        work, now = self._work, self._clock.now
        work.run_seconds += now - self.started
        if self.exit_code or not at_end:
            self.idle_since = now
            work.saved = max(work.saved, self.kept)
            if at_end and work.closed is None:
                self._ledger.failures[work] = self._ledger.failures.get(work, 0) + 1
        lost = (now - self.kept_at) + (self.resumed_at - self.started)
        if lost and self._alone:
            self._ledger.charge(work, self._pod, lost)
