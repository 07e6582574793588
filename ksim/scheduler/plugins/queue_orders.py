"""Queue orders beside upstream's. A job keeps its place across its attempts."""

import math

from ksim.cluster.gpus import gpus_held
from ksim.cluster.records import Pod
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import PluginArgs

Key = tuple[int, float, float, int]


class FIFO(BuiltIn):
    """By when the job was submitted. The other orders break their ties so."""

    class Args(PluginArgs):
        priority_first: bool = False

    args: Args

    def queue_key(self, pod: Pod) -> Key:
        submitted = pod.born if pod.work is None else pod.work.submitted
        return -pod.priority if self.args.priority_first else 0, self.rank(pod), submitted, pod.uid

    def rank(self, pod: Pod) -> float:
        return 0.0


class ShortestFirst(FIFO):
    """By the work that is left. It is an oracle: no real scheduler knows that."""

    def rank(self, pod: Pod) -> float:
        work = pod.work
        return math.inf if work is None or work.seconds is None else work.seconds - work.saved


class LeastAttainedService(FIFO):
    """By GPUs times the time run so far (Gu et al., "Tiresias", NSDI 2019). A pod with none counts as one."""

    def rank(self, pod: Pod) -> float:
        work = pod.work
        return work.run_seconds * (gpus_held(pod.template.size) or 1) * (work.gang or 1) if work else 0.0
