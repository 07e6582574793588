"""Runs a scheduling attempt for its reasons alone. Asking changes no later result."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.phrases import counted, some_of
from ksim.cluster.hypothesis import Hypothesis
from ksim.cluster.peers import Ints
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Pod, Stuck
from ksim.scheduler.explain.shortage import nearest_first, shortage_notes
from ksim.scheduler.explanation import Exclusion, Explanation, roughly
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.filters import NodeStatus, node_statuses
from ksim.scheduler.framework.guarded import Guarded
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.schedule_one import Search
from ksim.scheduler.scheduler import Scheduler

_GROUPS_DIAGNOSED = 25


class Explainer:
    def __init__(self, scheduler: Scheduler, meter: Meter | None) -> None:
        self._scheduler, self._cluster, self._meter = scheduler, scheduler.cluster, meter
        self._snapshot = scheduler.cluster.snapshot

    def explain(self, pod: Pod) -> Explanation:
        """Judge the pod against the cluster as it is now. A bound one is judged as if it were not yet."""
        answer = Explanation(str(pod), self._cluster.clock.now, node=pod.node_name or None)
        with self._unobserved(), Hypothesis(self._snapshot) as hypothesis:
            if node := pod.assumed or pod.node:
                hypothesis.remove_pod(pod, node)
            answer.status = self._attempt(pod, answer)
        as_if = answer.status.replace("is Pending", "would be Pending").replace("fits on", "would fit on")
        if pod.node_name:
            answer.status = f"came with {pod.node_name} as its node. As a new pod it {as_if}"
        elif pod.ended is not None:
            answer.status = f"was deleted at {roughly(pod.ended)}, never placed. Now it {as_if}"
        elif hold := self._scheduler.binder.holds.get(pod):
            waits_for = f" for {hold.waits_for.name}" if hold.waits_for else ""
            status = f"is Pending: it holds room on {hold.node}, and waits{waits_for} before it is bound."
            answer = Explanation(answer.pod, answer.time, status)
        elif pod.nominated is not None:
            leaving = [str(one) for one in pod.nominated.pods if one.terminating is not None]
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
            f"{100 * requested[one] / whole:.3g}% of its {one}"
            for one, whole in node.allocatable.items()
            if whole and requested[one] and one != "pods"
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
        plan = self._scheduler.plan(pod)
        assert plan is not None
        with self._unobserved():
            self._describe_choice(plan, pod, self._scheduler.cycle.pre_filter(plan, pod), rows, answer)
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
                else f"{len(pods)} pods of {first.top.label}, such as {first}"
            )
            yield Stuck(what, first.created, self._why(first))

    def _why(self, pod: Pod) -> str:
        scheduler = self._scheduler
        plan = scheduler.plan(pod)
        if plan is None or not any(isinstance(one, Guarded) for one in plan.profile.plugins.values()):
            answer = self.explain(pod)
            return answer.message or answer.status.removeprefix("is Pending: ")
        # A user's plugin may keep count of its calls, so its last answer must do.
        for batch in scheduler.queue.unschedulable:
            group = batch.groups.get(pod.template)
            if group is not None and any(member is pod for _, member in group.members):
                return group.failure.message
        waits = f"it holds room on {pod.assumed}" if pod.assumed else "it waits for its turn"
        return scheduler.gated.get(pod, waits)

    def _attempt(self, pod: Pod, answer: Explanation) -> str:
        scheduler = self._scheduler
        plan = scheduler.plan(pod)
        if plan is None:
            name, running = pod.template.rules.spec.scheduler_name, ", ".join(scheduler.profiles)
            return f"is Pending: it names the scheduler {name!r}, which is not running (only {running})."
        for plugin in plan.pre_enqueuers:
            if reason := plugin.pre_enqueue(pod):
                return f"is Pending: {plugin.name} keeps it out of the queue, {reason}."
        search = scheduler.cycle.pre_filter(plan, pod)
        rows = scheduler.cycle.feasible(plan, pod, search)
        if len(rows):
            self._describe_choice(plan, pod, search, rows, answer)
            size = len(self._snapshot.nodes)
            return (
                f"fits on {size - sum(len(one.nodes) for one in answer.excluded)} of {counted(size, 'node')}."
            )
        diagnosis = scheduler.attempts.diagnose(plan, pod, search)
        answer.message = diagnosis.failure.message
        if preemption := diagnosis.preemption:
            answer.preemption = {"node": preemption.node.name, "victims": list(map(str, preemption.victims))}
        found = node_statuses(plan.filters, pod, search.nodes, scheduler.cycle.ahead_of(pod))
        answer.excluded = self._exclusions(pod, search, found)
        answer.notes += shortage_notes(pod, search.nodes, found, self._meter)
        return f"is Pending: no node can take it{' as things are' if preemption else ''}."

    def _describe_choice(
        self, plan: ActivePlugins, pod: Pod, search: Search, rows: Ints, answer: Explanation
    ) -> None:
        nodes, profile = Nodes(self._snapshot, rows), plan.profile
        answer.feasible = [node.name for node in nodes]
        answer.scores = {name: {} for name in answer.feasible}
        # Also the plugins that the plan leaves out for giving all nodes one score.
        for plugin in profile.at["score"]:
            scores = plugin.score_nodes(pod, nodes)
            if scores is not None and (scores.any() or plugin.scores(pod.template.rules)):
                for name, score in zip(answer.feasible, scores.tolist(), strict=True):
                    answer.scores[name][plugin.name] = score * profile.weights[plugin.name]
        found = node_statuses(plan.filters, pod, search.nodes, self._scheduler.cycle.ahead_of(pod))
        answer.excluded = self._exclusions(pod, search, found)
        if unscored := len(self._snapshot.nodes) - len(rows) - sum(len(one.nodes) for one in answer.excluded):
            cause = (
                "it tries its nominated node first"
                if pod.nominated and len(rows) == 1
                else "the search stops when it has enough"
            )
            answer.notes.append(
                f"Not scored: {counted(unscored, 'more node')} on which it fits, since {cause}."
            )

    def _exclusions(self, pod: Pod, search: Search, found: list[NodeStatus]) -> list[Exclusion]:
        causes: dict[tuple[str, str], list[str]] = {}
        if search.by:
            searched = {node.name for node in search.nodes}
            cause = f"the pod is pinned to {', '.join(sorted(searched)) or 'a node that is gone'}"
            if search.refusal and self._snapshot.nodes:
                any_node = NodeInfo.of(self._snapshot, self._snapshot.nodes[0])
                cause = search.by[0].describe(pod, any_node) or search.refusal
            left_out = [node.name for node in self._snapshot.nodes if node.name not in searched]
            causes[search.by[0].name, cause] = left_out
        ahead = self._scheduler.cycle.ahead_of(pod) or {}
        described = np.zeros(len(search.nodes), np.bool_)
        for status in found:
            for position in nearest_first(pod, search.nodes, status, status.mask & ~described):
                node = search.nodes[position]
                cause = status.plugin.describe(pod, node) or status.reason
                if nominated := ahead.get(node.record.row):
                    crowded = search.nodes.subset(np.array([position])).with_pods([nominated], 1)[0]
                    if (with_them := status.plugin.describe(pod, crowded) or cause) != cause:
                        cause = f"{with_them}, with room kept for {', '.join(map(str, nominated))}"
                causes.setdefault((status.plugin.name, cause), []).append(node.name)
            described |= status.mask
        return [Exclusion(plugin, cause, nodes) for (plugin, cause), nodes in causes.items() if nodes]

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        scheduler = self._scheduler
        generators = [
            one.random for profile in scheduler.profiles.values() for one in profile.plugins.values()
        ]
        states, cursor = [one.bit_generator.state for one in generators], scheduler.cycle.cursor
        scheduler.dry_run = True
        try:
            yield
        finally:
            scheduler.dry_run = False
            scheduler.cycle.cursor = cursor
            for generator, state in zip(generators, states, strict=True):
                generator.bit_generator.state = state
