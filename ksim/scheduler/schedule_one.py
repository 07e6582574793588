"""The scheduling cycle, in the steps of upstream's schedule_one.go."""

from collections.abc import Callable

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod
from ksim.scheduler.binding import Binder
from ksim.scheduler.diagnosis import Diagnoser
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.checker import FitChecker, PreFilterResult
from ksim.scheduler.fit.feasible_nodes import FeasibleNodes
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.preemption.executor import Executor
from ksim.scheduler.queue.retry_when import FitError
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue


class SchedulingCycle:
    """Finds a pod its node and has it bound, or sends it back to the queue."""

    def __init__(self, cluster: Cluster, progress: Progress, fit: FitChecker, queue: SchedulingQueue) -> None:
        self.cluster, self.fit, self.queue = cluster, fit, queue
        self.feasible = FeasibleNodes(cluster, fit)
        self.diagnoser = Diagnoser(cluster, progress, fit)
        self.binder = Binder(cluster, queue)
        self.executor = Executor(cluster, fit.nominator, self.binder, queue)
        self.trying: Pod | None = None
        """The pod in PreFilter, if this is a real attempt and no trial."""
        self.dry_run = False
        """While `explain` asks, what plugins ask of the scheduler is dropped."""
        self.on_selecting: Callable[[Pod, Ints], object] | None = None
        """Told of the feasible rows before a node is picked."""

    def schedule_one(self, plugins: ActivePlugins, pod: Pod, attempts: int, earlier: FitError | None) -> None:
        """Make one attempt. The pod has failed `attempts` times, and last with the `earlier` error."""
        outcome = self.schedule_pod(plugins, pod, earlier)
        if isinstance(outcome, FitError):
            self.handle_scheduling_failure(pod, outcome, attempts)
        else:
            self.assume_and_bind(plugins, pod, outcome, attempts)

    def schedule_pod(self, plugins: ActivePlugins, pod: Pod, earlier: FitError | None) -> Node | FitError:
        """Decide, and change nothing in the cluster."""
        if self.diagnoser.recent and (known := self.diagnoser.known_failure(pod, earlier)):
            return known
        candidates = self.fit.all_nodes
        if plugins.pre_filters:
            self.trying = pod
            candidates = self.fit.run_pre_filter_plugins(plugins, pod)
            self.trying = None
        feasible = self.find_nodes_that_fit_pod(plugins, pod, candidates)
        if not feasible.count:
            return self.diagnoser.remember(pod, self.diagnoser.diagnose(plugins, pod, candidates, earlier))
        return self.prioritize_nodes(plugins, pod, feasible).select_host()

    def find_nodes_that_fit_pod(
        self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult
    ) -> FeasibleNodes:
        """A pod that has preempted tries its nominated node first."""
        if pod.nominated is not None and len(candidates.nodes) and self.fit.fits(plugins, pod, pod.nominated):
            return self.feasible.only(pod.nominated)
        return self.feasible.find_nodes_that_pass_filters(plugins, pod, candidates)

    def prioritize_nodes(self, plugins: ActivePlugins, pod: Pod, feasible: FeasibleNodes) -> FeasibleNodes:
        """Add up the weighted scores. Those for resources came with the search. A single node gets none."""
        if self.on_selecting is not None:
            self.on_selecting(pod, feasible.rows())
        if plugins.scorers and feasible.count > 1:
            nodes = Nodes(self.cluster.snapshot, feasible.rows())
            for plugin, weight in plugins.scorers:
                if (scores := plugin.score_nodes(pod, nodes)) is not None:
                    feasible.add_scores(scores, weight)
        return feasible

    def assume_and_bind(self, plugins: ActivePlugins, pod: Pod, node: Node, attempts: int) -> None:
        was_nominated = pod.nominated is not None
        if was_nominated:
            self.fit.nominator.nominate(pod, None, placed_on=node)
        if plugins.binds_at_once:
            self.cluster.bind(pod, node)
        else:
            self.binder.binding_cycle(plugins, pod, node, attempts, was_nominated=was_nominated)

    def handle_scheduling_failure(self, pod: Pod, error: FitError, attempts: int) -> None:
        self.queue.add_unschedulable(pod, error, attempts, report=not error.is_repeat)
        if error.preemption is not None:
            self.executor.prepare_candidate(pod, error.preemption)
        elif error.drops_nomination and pod.nominated is not None:
            self.fit.nominator.nominate(pod, None)
        if error.retry_at is not None:
            self.executor.retry_at(pod, error.retry_at)
