"""A program's run while its pod is steady: a timer and no more. It gets an Attempt if anything happens."""

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from ksim.cluster.clock import Phase
from ksim.cluster.program import Host, Process
from ksim.cluster.records import Pod
from ksim.programs.attempt import Attempt
from ksim.programs.script import Lines

if TYPE_CHECKING:
    from ksim.programs.programs import Programs

_KUBELET = Phase.KUBELET


class Steady:
    """Implements `cluster.program.SteadyProgram`, for the pods of one Script."""

    __slots__ = ("_leads", "_ledger", "_lines", "_programs")

    def __init__(self, programs: "Programs", lines: Lines, *, leads: bool) -> None:
        self._programs, self._ledger, self._lines, self._leads = programs, programs.ledger, lines, leads

    def start(self, pod: Pod, on_success: Callable[[Pod], object]) -> bool:
        work, ledger, strays = pod.work, self._ledger, self._programs.strays
        if work is None:
            return self._lines.timed_by is None
        seconds = work.seconds
        if not self._leads or seconds is None or seconds == inf or work.gang or work.closed is not None:
            return False
        if (strays is not None and not strays.takes_over(pod, work)) or work.saved:
            return False
        work.attempts += 1
        pod.steady_end = end = ledger.clock.at(ledger.clock.now + seconds, on_success, pod, _KUBELET)
        if ledger.open_ended and end.due > ledger.clock.horizon:
            ledger.expect(pod, end.due)
        return True

    def take_over(self, pod: Pod, host: Host) -> Process | None:
        end, pod.steady_end = pod.steady_end, None
        if end is None or pod.work is None or pod.started is None:
            return None
        attempt = Attempt(self._ledger, self._lines, pod, pod.work, host, (pod.started, end))
        self._programs.attempts[pod] = attempt
        return attempt
