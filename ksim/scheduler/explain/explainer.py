"""Runs a scheduling attempt for its reasons alone. Asking changes no later result."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.phrases import counted, in_namespace, some_of
from ksim.cluster.cache.peers import Ints
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Pod, Stuck
from ksim.scheduler.explain.explanation import Exclusion, Explanation, roughly
from ksim.scheduler.explain.shortage import nearest_first, shortage_notes
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.checker import PreFilterResult
from ksim.scheduler.fit.filters import NodeStatus
from ksim.scheduler.framework.guarded import Guarded
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.scheduler import Scheduler
from ksim.scheduler.trial import Trial

_GROUPS_DIAGNOSED = 25


class Explainer:
    """Answers `ksim explain`, and says why pods are Pending when a run ends."""

    def __init__(self, scheduler: Scheduler, meter: Meter | None) -> None:
        self._cycle, self._cluster, self._meter = scheduler.cycle, scheduler.cluster, meter
        self._fit, self._snapshot = scheduler.cycle.fit, scheduler.cluster.snapshot

    def explain(self, pod: Pod) -> Explanation:
        """Judge the pod against the cluster as it is now. A bound one is judged as if it were not yet."""
        answer = Explanation(str(pod), self._cluster.clock.now, node=pod.node_name or None)
        with self._unobserved(), Trial(self._cycle) as trial:
            trial.remove_pod(pod, pod.assumed or pod.node)
            answer.status = self._attempt(pod, answer)
        as_if = answer.status.replace("is Pending", "would be Pending").replace("fits on", "would fit on")
        if pod.node_name:
            answer.status = f"came with {pod.node_name} as its node. As a new pod it {as_if}"
        elif pod.ended is not None:
            answer.status = f"was deleted at {roughly(pod.ended)}, never placed. Now it {as_if}"
        elif assumed := self._cycle.binder.assumed.get(pod):
            waits_for = f" for {assumed.waits_for.name}" if assumed.waits_for else ""
            status = f"is Pending: it holds room on {assumed.node}, and waits{waits_for} before it is bound."
            answer = Explanation(answer.pod, answer.time, status)
        elif pod.nominated is not None:
            leaving = [str(other) for other in pod.nominated.pods if other.terminating is not None]
            until = f" It waits for {some_of(leaving)} to stop." if leaving else ""
            answer.notes.insert(0, f"It has preempted, and room is kept for it on {pod.nominated}.{until}")
        answer.notes += [note for ask in self._cluster.on.notes for note in ask(pod)]
        return answer

    def node(self, name: str) -> Explanation:
        """Say how full a node is, and what the other components have to say of it."""
        node = self._cluster.nodes.get(name)
        if node is None:
            raise InputError(f"There is no node {name!r} at that time. {suggest(name, self._cluster.nodes)}")
        requested = NodeInfo.of(self._snapshot, node).requested
        shares = [
            f"{100 * requested[resource] / whole:.3g}% of its {resource}"
            for resource, whole in node.allocatable.items()
            if whole and requested[resource] and resource != "pods"
        ]
        status = f"has {', '.join(shares)} requested." if shares else "has nothing requested."
        notes = [] if node.ready == "True" else ["It is not Ready."]
        if node.unschedulable:
            notes.append("It is cordoned.")
        if node.taints:
            notes.append(f"Its taints: {', '.join(map(str, node.taints))}.")
        if node.pods:
            notes.append(f"It holds {counted(len(node.pods), 'pod')}: {some_of(list(map(str, node.pods)))}.")
        notes += [note for ask in self._cluster.on.notes for note in ask(node)]
        return Explanation(f"Node/{name}", self._cluster.clock.now, status, node=name, notes=notes)

    def decision(self, pod: Pod, rows: Ints) -> Explanation:
        """Describe the choice that the scheduler is about to make among these rows."""
        answer = Explanation(str(pod), self._cluster.clock.now)
        plugins = self._fit.plugins_for(pod)
        with self._unobserved():
            self._describe_choice(plugins, pod, self._fit.run_pre_filter_plugins(plugins, pod), rows, answer)
        return answer

    def stuck(self) -> Iterator[Stuck]:
        """Say why pods are Pending, once for each owner, the longest waiting first."""
        groups: dict[object, list[Pod]] = {}
        for pod in self._cluster.pending:
            groups.setdefault(pod.top, []).append(pod)
        for number, pods in enumerate(groups.values()):
            first = pods[0]
            if number == _GROUPS_DIAGNOSED:
                rest = sum(map(len, list(groups.values())[number:]))
                yield Stuck(
                    f"{rest} more Pending pods", first.created, "ask `ksim explain` about any of them"
                )
                return
            what = (
                f"pod {first}"
                if len(pods) == 1
                else f"{len(pods)} pods of {in_namespace(first.top.label, first.namespace)}, such as {first}"
            )
            yield Stuck(what, first.created, self._why(first))

    def _why(self, pod: Pod) -> str:
        plugins = self._fit.plugins_for(pod)
        if not (plugins.is_running and self._cluster.nodes) or not any(
            isinstance(plugin, Guarded) for plugin in plugins.profile.plugins.values()
        ):
            answer = self.explain(pod)
            return answer.message or answer.status.removeprefix("is Pending: ")
        # A user's plugin may keep count of its calls, so its last answer must do.
        for batch in self._cycle.queue.unschedulable:
            group = batch.groups.get(pod.template)
            if group is not None and any(member is pod for _, member in group.members):
                return group.error.message
        waits = f"it holds room on {pod.assumed}" if pod.assumed else "it waits for its turn"
        return self._cycle.queue.gated.get(pod, waits)

    def _attempt(self, pod: Pod, answer: Explanation) -> str:
        plugins = self._fit.plugins_for(pod)
        if not plugins.is_running:
            name, running = pod.template.rules.spec.scheduler_name, ", ".join(self._fit.profiles)
            return f"is Pending: it names the scheduler {name!r}, which is not running (only {running})."
        for plugin in plugins.pre_enqueuers:
            if reason := plugin.pre_enqueue(pod):
                return f"is Pending: {plugin.name} keeps it out of the queue, {reason}."
        candidates = self._fit.run_pre_filter_plugins(plugins, pod)
        feasible = self._cycle.find_nodes_that_fit_pod(plugins, pod, candidates)
        if feasible.count:
            self._describe_choice(plugins, pod, candidates, feasible.rows(), answer)
            size = len(self._snapshot.nodes)
            return f"fits on {size - _count(answer.excluded)} of {counted(size, 'node')}."
        error = self._cycle.diagnoser.diagnose(plugins, pod, candidates)
        answer.message = error.message
        if preemption := error.preemption:
            answer.preemption = {"node": preemption.node.name, "victims": list(map(str, preemption.victims))}
        statuses = self._fit.statuses(plugins, pod, candidates)
        answer.excluded = self._exclusions(pod, candidates, statuses)
        answer.notes += shortage_notes(pod, candidates.nodes, statuses, self._meter)
        return f"is Pending: no node can take it{' as things are' if preemption else ''}."

    def _describe_choice(
        self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult, rows: Ints, answer: Explanation
    ) -> None:
        nodes, profile = Nodes(self._snapshot, rows), plugins.profile
        answer.feasible = [node.name for node in nodes]
        answer.scores = {name: {} for name in answer.feasible}
        # Also the plugins that are skipped for giving all nodes one score.
        for plugin in profile.at["score"]:
            scores = plugin.score_nodes(pod, nodes)
            if scores is not None and (scores.any() or plugin.scores(pod.template.rules)):
                for name, score in zip(answer.feasible, scores.tolist(), strict=True):
                    answer.scores[name][plugin.name] = score * profile.weights[plugin.name]
        statuses = self._fit.statuses(plugins, pod, candidates)
        answer.excluded = self._exclusions(pod, candidates, statuses)
        if unscored := len(self._snapshot.nodes) - len(rows) - _count(answer.excluded):
            cause = (
                "it tries its nominated node first"
                if pod.nominated and len(rows) == 1
                else "the search stops when it has enough"
            )
            answer.notes.append(
                f"Not scored: {counted(unscored, 'more node')} on which it fits, since {cause}."
            )

    def _exclusions(
        self, pod: Pod, candidates: PreFilterResult, statuses: list[NodeStatus]
    ) -> list[Exclusion]:
        causes: dict[tuple[str, str], list[str]] = {}
        if candidates.by:
            searched = {node.name for node in candidates.nodes}
            cause = f"the pod is pinned to {', '.join(sorted(searched)) or 'a node that is gone'}"
            if candidates.refusal and self._snapshot.nodes:
                any_node = NodeInfo.of(self._snapshot, self._snapshot.nodes[0])
                cause = candidates.by[0].describe(pod, any_node) or candidates.refusal
            left_out = [node.name for node in self._snapshot.nodes if node.name not in searched]
            causes[candidates.by[0].name, cause] = left_out
        ahead = self._fit.nominator.ahead_of(pod) or {}
        described = np.zeros(len(candidates.nodes), np.bool_)
        for status in statuses:
            for position in nearest_first(pod, candidates.nodes, status, status.mask & ~described):
                node = candidates.nodes[position]
                cause = status.plugin.describe(pod, node) or status.reason
                if nominated := ahead.get(node.record.row):
                    crowded = candidates.nodes.subset(np.array([position])).with_pods([nominated], 1)[0]
                    if (with_them := status.plugin.describe(pod, crowded) or cause) != cause:
                        cause = f"{with_them}, with room kept for {', '.join(map(str, nominated))}"
                causes.setdefault((status.plugin.name, cause), []).append(node.name)
            described |= status.mask
        return [Exclusion(plugin, cause, nodes) for (plugin, cause), nodes in causes.items() if nodes]

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        cycle, feasible = self._cycle, self._cycle.feasible
        plugins = [plugin for profile in self._fit.profiles.values() for plugin in profile.plugins.values()]
        states = [(plugin.random.bit_generator, plugin.random.bit_generator.state) for plugin in plugins]
        cycle.dry_run, cycle.feasible = True, feasible.scratch_copy()
        try:
            yield
        finally:
            cycle.dry_run, cycle.feasible = False, feasible
            for generator, state in states:
                generator.state = state


def _count(exclusions: list[Exclusion]) -> int:
    return sum(len(exclusion.nodes) for exclusion in exclusions)
