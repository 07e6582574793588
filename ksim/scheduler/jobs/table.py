"""What each open job asks of the nodes and where it is, as the arrays that a plan starts from."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ksim.api.values.quantity import CPU
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.fit.filters import run_filter_plugins
from ksim.scheduler.fit.room import kept_room
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.guarded import Guarded
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.gangs.coscheduling import GangScheduling
from ksim.scheduler.jobs import kernels
from ksim.scheduler.jobs.job import EXPECTED, RAN, REMAINING, STARTED, Job, JobColumns
from ksim.scheduler.jobs.kernels import BARRED, COUNT, FIRST, GONE, NEEDS, RUNNING, TOO_LARGE, WAITING

LEAVES, COMES = -1, 1
_FEWEST_DROPPED = 64


class JobTable(JobColumns):
    """A job that is placed counts as running, also while it waits for its victims to leave."""

    def __init__(self, cluster: Cluster, fit: FitChecker) -> None:
        super().__init__(cluster)
        self.fit, self.snapshot = fit, cluster.snapshot
        self.states: kernels.States = np.zeros(0, np.int8)
        self.lines: Ints = np.zeros((0, NEEDS), np.int64)
        self.rows: Ints = np.zeros(0, np.int64)
        self.demands: Ints = np.zeros((0, 0), np.int64)
        self.barred: Mask = np.zeros((0, 0), np.bool_)
        """For each kind of job, the rows that labels and taints rule out."""
        self.placed: Ints = np.zeros(0, np.int64)
        """The running jobs, in the order of the last plan. Some may have stopped since."""
        self.in_flux: dict[Node, dict[Pod, int]] = {}
        """The pods that the snapshot counts and are leaving, and those that are placed and not yet there."""
        self.nominated: set[Pod] = set()
        self.others_changed = True
        """Whether pods that are no jobs came or went."""
        self._flux: Ints = np.zeros((0, 0), np.int64)
        self.free = self.without_jobs = self._flux
        """As of the last `prepare`: the room once all that is in flux has settled, and with no job at all."""
        self._kept_for_others = False
        self._kinds: dict[Hashable, tuple[int, list[Pod]]] = {}
        self._nodes: list[Node] = []
        self._layout = -1
        self._pods = self._gone = 0

    # Jobs

    def add(self, job: Job, remaining: float, speed: float) -> None:
        self.jobs.append(job)
        if job.slot >= len(self.states):
            size = 2 * job.slot + _FEWEST_DROPPED
            self.states, self.lines = _grown(self.states, size), _grown(self.lines, size)
            self.numbers = _grown(self.numbers.T, size).T.copy()
        if self._pods + len(job.members) > len(self.rows):
            size = 2 * (self._pods + len(job.members))
            self.rows, self.demands = _grown(self.rows, size), _grown(self.demands, size)
        self.states[job.slot], self.lines[job.slot, FIRST] = WAITING, self._pods
        self._pods += len(job.members)
        self.numbers[: STARTED + 1, job.slot] = job.submitted, job.priority, job.gpus, math.inf
        self.unestimated |= job.estimate is None
        self.set_progress(job, remaining, speed, is_running=bool(speed))
        self.describe(job)
        self.set_nodes(job, [])

    def describe(self, job: Job) -> None:
        """Note what its pods ask for. They are no more than when it came."""
        snapshot, pods = self.snapshot, job.members
        samples = list({pod.template: pod for pod in pods}.values())
        needs = [self._needs(pod) for pod in samples]
        self.refresh()
        key = tuple(dict.fromkeys((self._static(pod), pod.template.rules.nodes) for pod in samples))
        if key not in self._kinds:
            self._kinds[key] = len(self._kinds), samples
            self.barred = np.vstack((self.barred, self._barred(samples)))
        least = [min([need.get(index, 0) for need in needs]) for index in range(len(snapshot.resources))]
        self.lines[job.slot, COUNT:] = len(pods), self._kinds[key][0], *least
        first = self.lines[job.slot, FIRST]
        self.demands[first : first + len(pods)] = [snapshot.demand_of(pod.template.size) for pod in pods]

    def set_nodes(self, job: Job, nodes: list[Node]) -> None:
        """With none, it waits."""
        self.refresh()
        job.placed_on, work, slot = nodes, job.work, job.slot
        first = self.lines[slot, FIRST]
        self.rows[first : first + len(job.members)] = [node.row for node in nodes] or -1
        if not (nodes and self.states[slot] == RUNNING):
            expected = work.seconds if work.estimate is None else work.estimate
            self.set_trend(job, EXPECTED, (expected or 0.0) - work.saved, -1.0 if nodes else 0.0)
        self.states[slot] = RUNNING if nodes else WAITING
        if nodes:
            self.numbers[STARTED, slot] = min(self.numbers[STARTED, slot], self.clock.now)

    def set_progress(self, job: Job, remaining: float, speed: float, *, is_running: bool) -> None:
        ran = job.run_seconds if is_running and self.numbers[RAN + 1, job.slot] else job.work.run_seconds
        self.set_trend(job, REMAINING, remaining, -speed)
        self.set_trend(job, RAN, ran, float(is_running))

    def remove(self, job: Job) -> None:
        self.set_trend(job, RAN, job.work.run_seconds, 0.0)
        job.last_numbers, job.placed_on = self.numbers[:, job.slot].tolist(), []
        self.states[job.slot] = GONE
        self._gone += 1

    def slots(self, state: int) -> Ints:
        is_in_it: Mask = self.states[: len(self.jobs)] == state
        return is_in_it.nonzero()[0]

    # Room

    def note_flux(self, pod: Pod, node: Node, sign: int) -> None:
        self.refresh()
        self.in_flux.setdefault(node, {})[pod] = sign
        self._count_flux(pod, node, sign)

    def end_flux(self, pod: Pod, node: Node) -> None:
        self.refresh()
        self._count_flux(pod, node, -self.in_flux[node].pop(pod))
        if not self.in_flux[node]:
            del self.in_flux[node]

    def _count_flux(self, pod: Pod, node: Node, sign: int) -> None:
        for index, amount in self.snapshot.columns_of(pod.template.size) if node.row >= 0 else ():
            self._flux[index, node.row] -= sign * amount

    def prepare(self, arrived: list[Job]) -> None:
        """Before a decision, work out the room, and set aside the jobs that would not fit even alone."""
        self.refresh()
        if self._gone > max(_FEWEST_DROPPED, len(self.jobs) // 8):
            self._compact()
        snapshot = self.snapshot
        self.free = snapshot.free[:, : len(self._nodes)] + self._flux
        kept_before, self._kept_for_others = self._kept_for_others, False
        if snapshot.peers.nominations != len(self.nominated):
            self._leave_room_for_nominated()
        if self.others_changed or kept_before or self._kept_for_others:
            self.others_changed, self.without_jobs = False, self.free.copy()
            kernels.shift.run(self.without_jobs, self.slots(RUNNING), self.lines, self.rows, self.demands, 1)
            slots = [*self.slots(WAITING).tolist(), *self.slots(TOO_LARGE).tolist()]
        else:
            slots = [job.slot for job in arrived if not job.last_numbers and self.states[job.slot] == WAITING]
        if slots:
            kernels.set_aside.run(self.without_jobs, np.array(slots), self.lines, self.barred, self.states)

    def _leave_room_for_nominated(self) -> None:
        for node, pods in self.fit.nominator.by_node.items():
            if node.row >= 0 and (others := [pod for pod in pods if pod not in self.nominated]):
                self._kept_for_others = True
                for row, index, amount in kept_room(self.snapshot, {node.row: others}).tolist():
                    self.free[index, row] -= amount

    def recount(self) -> None:
        """A pod has another size."""
        self._layout = -1

    def refresh(self) -> None:
        """Follow the snapshot's rows and resources."""
        snapshot = self.snapshot
        if self._layout == snapshot.layout:
            return
        self._layout, self.others_changed, resources = snapshot.layout, True, len(snapshot.resources)
        self.rows = np.array([*(node.row for node in self._nodes), -1], np.int64).take(self.rows)
        self._nodes = list(snapshot.nodes)
        if more := resources - self.demands.shape[1]:
            self.lines, self.demands = (
                np.pad(old, ((0, 0), (0, more))) for old in (self.lines, self.demands)
            )
        self._flux = np.zeros((resources, len(self._nodes)), np.int64)
        for node, pods in self.in_flux.items():
            for pod, sign in pods.items():
                self._count_flux(pod, node, sign)
        barred = [self._barred(pods) for _, pods in self._kinds.values()]
        self.barred = np.array(barred, np.bool_).reshape(len(barred), len(self._nodes))

    # Filters

    def is_plain(self, job: Job) -> bool:
        """Whether these arrays tell all that the filters would."""
        first, seen = job.members[0].template, None
        for pod in job.members:
            if pod.template is not seen:
                seen, plugins = pod.template, self.fit.plugins_for(pod)
                if seen.rules.nodes != first.rules.nodes or seen.size.requests != first.size.requests:
                    return False
                for plugin in (*plugins.pre_filters, *plugins.other_filters):
                    if not (_is_static(plugin) or isinstance(plugin, GangScheduling)):
                        return False
        return True

    def _needs(self, pod: Pod) -> dict[int, int]:
        size, fit = pod.template.size, self.fit.plugins_for(pod).score_cache.filter
        held = dict(self.snapshot.columns_of(size))
        if fit is None or fit.asks_for_room:
            return held if fit else {}
        return {index: held.get(index, 0) for index in map(self.snapshot.index, fit.needs(size))}

    def _static(self, pod: Pod) -> tuple[BuiltIn, ...]:
        return tuple(filter(_is_static, self.fit.plugins_for(pod).filters))

    def _barred(self, pods: list[Pod]) -> Mask:
        """Return the rows that can take none of them."""
        nodes = Nodes(self.snapshot)
        masks = [run_filter_plugins(list(self._static(pod)), pod, nodes) for pod in pods if len(nodes)]
        barred: Mask = np.logical_and.reduce(masks) if masks else np.zeros(0, np.bool_)
        return barred

    def _compact(self) -> None:
        """Give up the slots of jobs that have ended."""
        kept = (self.states[: len(self.jobs)] != GONE).nonzero()[0]
        new_slots, count = np.full(len(self.jobs), -1), len(kept)
        new_slots[kept] = np.arange(count)
        self.jobs, self._gone = [self.jobs[slot] for slot in kept.tolist()], 0
        for slot, job in enumerate(self.jobs):
            job.slot = slot
        self.placed, *orders = (
            (new := new_slots[old])[new >= 0] for old in (self.placed, *self.orders.values())
        )
        self.orders = dict(zip(self.orders, orders, strict=True))
        self.numbers[:, :count], self.states[:count] = self.numbers[:, kept], self.states[kept]
        self.numbers[:, count:] = 0
        self.lines[:count] = self.lines[kept]
        lines = self.lines[:count]
        firsts = lines[:, COUNT].cumsum() - lines[:, COUNT]
        self._pods = int(lines[:, COUNT].sum())
        pods = np.arange(self._pods) + np.repeat(lines[:, FIRST] - firsts, lines[:, COUNT])
        self.rows[: self._pods], self.demands[: self._pods] = self.rows[pods], self.demands[pods]
        lines[:, FIRST] = firsts
        used, lines[:, BARRED] = np.unique(lines[:, BARRED], return_inverse=True)
        kinds = list(self._kinds.items())
        self._kinds = {kinds[old][0]: (new, kinds[old][1][1]) for new, old in enumerate(used.tolist())}
        self.barred = self.barred[used]


def largest_first(pod: Pod) -> tuple[float, int]:
    return -gpus_held(pod.template.size), -pod.requests[CPU]


def _is_static(plugin: BuiltIn) -> bool:
    """A user's plugin may read the pod's labels too."""
    return plugin.is_static and not isinstance(plugin, Guarded)


def _grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array[:length]
    return larger
