"""Gangs. PreFilter tries one as a whole, and Permit places all its pods in one cycle.

No gang holds room while it waits for more, so two cannot block each other.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice

from pydantic import Field

from ksim.api.values.quantity import PODS, format_amount
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cache.peers import Ints
from ksim.cluster.records import Node, Pod, Stuck, Subject
from ksim.cluster.rules import Rules
from ksim.engine.clock import Hold
from ksim.engine.transient import Cache
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Answer, Only, PluginArgs, Preemption, Reads, Wait
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.gangs.backlog import GangBacklog
from ksim.scheduler.gangs.capacity import Capacity, Demand, count_room
from ksim.scheduler.gangs.placement import Placement, in_free_room, with_preemption
from ksim.scheduler.gangs.pod_groups import Gang, PodGroups, is_in_gang
from ksim.scheduler.gangs.workload_preemption import WorkloadAwarePreemption
from ksim.scheduler.plugins.simple import PrioritySort
from ksim.scheduler.preemption.view import ClusterView
from ksim.scheduler.schedule_one import SchedulingCycle

_SHORTEST_PAUSE = 1.0
_MOST_REPORTED = 25


class Coscheduling(PrioritySort):
    """The name that configurations enable, at any of its steps. GangScheduling does the work."""

    class Args(PluginArgs):
        permit_waiting_time_seconds: int = Field(default=60, ge=0, lt=2**31)
        pod_group_backoff_seconds: int = Field(default=0, ge=0, lt=2**31)
        pod_group_reject_percentage: int = Field(default=10, ge=0, le=100)

    def __init__(self) -> None:
        if "pod_group_reject_percentage" in self.args.model_fields_set:
            self.cluster.warn(
                "Coscheduling's podGroupRejectPercentage has no effect: a waiting gang holds no room."
            )

    def applies(self, rules: Rules) -> bool:
        return False

    def pre_filter(self, pod: Pod, nodes: Nodes) -> None: ...
    def post_filter(self, pod: Pod, cluster: ClusterView) -> None: ...
    def reserve(self, pod: Pod, node: NodeInfo) -> None: ...
    def permit(self, pod: Pod, node: NodeInfo) -> None: ...
    def post_bind(self, pod: Pod, node: NodeInfo) -> None: ...


class GangScheduling(BuiltIn):
    """Lets the pods of a gang in only if enough of them fit at once, and preempts for them together."""

    reads = Reads.ANYTHING
    hints_on = On.ANY
    in_tree = False
    cycle: SchedulingCycle

    def __init__(self) -> None:
        self._chosen: tuple[Pod, Placement] | None = None
        """The pod whose attempt has found room for its gang."""
        self._joining: dict[Pod, Node] = {}
        """The pods that are taking their room in this cycle."""
        self._trying = False
        self._layout, self._capacities = -1, Cache[int | None, Capacity]()

    @cached_property
    def _backlog(self) -> GangBacklog:
        return GangBacklog(self.cycle)

    @cached_property
    def _gangs(self) -> PodGroups:
        self.cluster.on.stuck.append(self._stuck)
        self.cluster.on.notes.append(self._notes)
        return PodGroups(self.cluster, self._wake)

    def applies(self, rules: Rules) -> bool:
        return is_in_gang(rules)

    # Deciding

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | Only | None:
        cycle = self.cycle
        # The trial and the autoscaler also run PreFilter, to judge one pod by itself.
        if self._trying or not (cycle.trying is pod or cycle.dry_run):
            return None
        self._chosen = None
        gang = self._gangs.of(pod)
        if gang is None or pod.node_name or pod.assumed:
            return None
        if gang.refused_at == (self.scheduler.now, self.snapshot.version) and not cycle.dry_run:
            return gang.refusal
        self._trying = True
        try:
            return self._judge(pod, gang)
        finally:
            self._trying = False

    def _judge(self, pod: Pod, gang: Gang) -> str | Only | None:
        waiting = self._waiting(gang, pod)
        needed = gang.missing(len(waiting))
        reason, alone = self._unready(gang, len(waiting), needed), needed <= 0 or len(waiting) == 1
        crowded = not (reason or alone or self.cycle.dry_run or self._may_fit(waiting, needed))
        if crowded:
            self._backlog.join(gang, waiting, needed, pod)
        elif not self.cycle.dry_run:
            self._backlog.leave(gang, pod)
        if reason:
            return self._refuse(gang, reason)
        if alone:
            if not self.cycle.dry_run and gang.refusal is not None:
                gang.refusal = None
                self._wake(gang)
            return None
        if crowded and gang.refusal:
            return self._refuse(gang, None)
        placement = in_free_room(self.cycle, waiting, needed)
        if len(placement.nodes) >= needed:
            return None if self.cycle.dry_run else self._choose(pod, gang, placement)
        reason = f"needs {needed} pods placed at once, and {len(placement.nodes)} fit: {placement.obstacle}"
        if _awaits_victims(gang, waiting):
            reason += "; it waits for its victims to leave"
        elif not self.cycle.dry_run:
            self._preempt(gang, waiting, needed)
        return self._refuse(gang, reason)

    def _waiting(self, gang: Gang, pod: Pod) -> list[Pod]:
        name, gated = pod.template.rules.spec.scheduler_name, self.cycle.queue.gated
        waiting = (member for member in gang.waiting if member not in gated)
        return [member for member in waiting if member.template.rules.spec.scheduler_name == name]

    def _unready(self, gang: Gang, waiting: int, needed: int) -> str | None:
        reason: str | None
        if gang.spec is None:
            self.cluster.warn("A PodGroup does not exist, so the pods that name it stay Pending", str(gang))
            reason = "does not exist"
        elif clash := self._priority_clash(gang):
            self.cluster.warn("A PodGroup and its pods differ in priority, so they stay Pending", str(gang))
            reason = clash
        elif waiting < needed:
            reason = f"needs {gang.spec.min_member} pods, and has {waiting + len(gang.placed)}"
        elif self.scheduler.now < gang.not_before:
            reason = "is backing off, as one of its pods was turned away"
        else:
            reason = self._shortfall(gang.spec.min_resources, gang.placed) if needed > 0 else None
        if reason and not self.cycle.dry_run:
            self._give_up_room(gang)
        return reason

    def _priority_clash(self, gang: Gang) -> str | None:
        """A group that gives no priority has that of its first pod."""
        if gang.native is None:
            return None
        rules, priority = next(iter(gang.members)).template.rules, gang.native.priority
        if priority is None and gang.native.priority_class_name:
            try:
                rules = self.cluster.admission.in_class(rules, gang.native.priority_class_name)
            except Forbidden as refusal:
                return f"has no priority: {refusal}"
        priority = rules.priority if priority is None else priority
        odd = next((pod for pod in gang.members if pod.priority != priority), None)
        return None if odd is None else f"has the priority {priority}, and its pod {odd.name} {odd.priority}"

    def _shortfall(self, min_resources: Mapping[str, int], placed: list[Pod]) -> str | None:
        for resource, amount in min_resources.items():
            free = int(Nodes(self.snapshot).free[resource].clip(0).sum())
            free += len(placed) if resource == PODS else sum(pod.requests[resource] for pod in placed)
            if free < amount:
                needed, left = format_amount(resource, amount), format_amount(resource, free)
                return f"has minResources of {needed} {resource}, and the cluster has {left} free"
        return None

    def _refuse(self, gang: Gang, reason: str | None) -> str | None:
        """With no reason, the last one stands."""
        refusal = f"{gang} {reason}" if reason else gang.refusal
        if not self.cycle.dry_run:
            if reason is None:
                self._give_up_room(gang)
            gang.refusal, gang.refused_at = refusal, (self.scheduler.now, self.snapshot.version)
        return refusal

    def _choose(self, pod: Pod, gang: Gang, placement: Placement) -> str | Only:
        for member in gang.waiting:
            self.cycle.fit.nominator.nominate(member, None, placed_on=placement.nodes.get(member))
        first, node = next(iter(placement.nodes)), placement.nodes.get(pod)
        gang.victims, gang.refusal = [], f"{gang} is placed from its pod {first.name} on"
        # With affinity, a pod may not fit before the others are placed.
        fit = self.cycle.fit
        if node is None or not (pod is first or fit.fits(fit.plugins_for(pod), pod, node)):
            self.scheduler.activate(first)
            return gang.refusal
        self._chosen = pod, placement
        return Only([node.name])

    def _may_fit(self, waiting: list[Pod], needed: int) -> bool:
        """False only if requests alone rule it out, even with every pod that it could evict gone."""
        return not self._by_requests(waiting[0]) or self._has_room(Demand.of(self.snapshot, waiting), needed)

    def _has_room(self, demand: Demand, needed: int) -> bool:
        if self._layout != self.snapshot.layout:
            self._layout, self._capacities = self.snapshot.layout, Cache()
        if (capacity := self._capacities.get(demand.priority)) is None:
            capacity = self._capacities[demand.priority] = Capacity(self.snapshot, demand.priority)
        return capacity.most_that_fit(demand) >= needed

    def _by_requests(self, pod: Pod) -> bool:
        filters = self.cycle.fit.plugins_for(pod).filters
        return any(plugin.name == "NodeResourcesFit" and plugin.asks_for_room for plugin in filters)

    # Preempting

    def _preempt(self, gang: Gang, waiting: list[Pod], needed: int) -> None:
        """Evict only if that makes room for the whole gang, and then keep all of that room."""
        self._give_up_room(gang)
        if not self._may_fit(waiting, needed):
            return
        if gang.native is not None and gang.native.preemption_policy == "Never":
            return
        if policy := self.cycle.fit.plugins_for(waiting[0]).profile.find(
            "post_filter", WorkloadAwarePreemption
        ):
            placement = policy.preempt_for_group(self.cycle, waiting, needed)
        else:
            placement = with_preemption(self.cycle, waiting, needed)
        if len(placement.nodes) < needed or any(victim in gang.members for victim in placement.stopped):
            if placement.retry_at is not None:
                self._retry(gang, placement.retry_at)
            return
        gang.victims = placement.stopped
        for member, node in placement.nodes.items():
            preemption = Preemption(NodeInfo.of(self.snapshot, node), placement.victims.get(member, ()))
            self.cycle.executor.prepare_candidate(member, preemption)

    def _give_up_room(self, gang: Gang) -> None:
        gang.victims = []
        for member in gang.members:
            if member.nominated is not None:
                self.cycle.fit.nominator.nominate(member, None)

    # Placing

    def permit(self, pod: Pod, node: NodeInfo) -> Answer:
        gang, chosen, self._chosen = self._gangs.of(pod), self._chosen, None
        if gang is None or chosen is None or chosen[0] is not pod:
            return self._wait(pod, gang) if gang and pod in self._joining else None
        gang.refusal = gang.refused_at = None
        self._joining = chosen[1].nodes
        for member, where in self._joining.items():
            if member is not pod and self.scheduler.now >= gang.not_before:
                self.cycle.queue.forget(member)
                self.cycle.assume_and_bind(self.cycle.fit.plugins_for(member), member, where, 0)
        self._joining = {}
        if self.scheduler.now < gang.not_before:
            return f"other pod of {gang} was turned away"
        for member in chosen[1].nodes:
            if member is not pod:
                self.scheduler.allow(member)
        self._wake(gang)
        return None

    def _wait(self, pod: Pod, gang: Gang) -> Wait:
        given = gang.spec.schedule_timeout_seconds if gang.spec else None
        return Wait(given or self._args(pod).permit_waiting_time_seconds)

    def unreserve(self, pod: Pod, node: NodeInfo) -> None:
        """Another plugin turned it away, or its node is gone. The pause keeps that from repeating at once."""
        gang = self._gangs.of(pod)
        if gang is not None and gang.missing(len(gang.members)) > 0:
            pause = max(self._args(pod).pod_group_backoff_seconds, _SHORTEST_PAUSE)
            gang.not_before = self._retry(gang, self.scheduler.now + pause)
            gang.refused_at = None
            for member in gang.members:
                self.scheduler.reject(member, f"another pod of {gang} was turned away")

    def _args(self, pod: Pod) -> Coscheduling.Args:
        configured = self.cycle.fit.plugins_for(pod).profile.plugins.get(Coscheduling.__name__)
        return configured.args if configured else Coscheduling.Args()

    # Waking

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        """One pod is woken for the whole gang."""
        gang = self._gangs.of(pod)
        if gang is None:
            return True
        if event.kind == On.POD_BOUND and not (pod.template.rules.terms or pod.template.rules.spread):
            return False
        if event.pod in gang.members and not event.pod.node_name:
            return False
        if (place := self._backlog.places.get(gang)) and not gang.victims:
            return pod is place.pods[0] and self._has_room(place.demand, place.needed)
        if pod is not gang.first_waiting(self.cycle.queue.gated):
            return False
        waiting = self._waiting(gang, pod)
        return bool(gang.victims) or self._may_fit(waiting, gang.missing(len(waiting)))

    def _wake(self, gang: Gang) -> None:
        gang.refused_at = None
        self._backlog.leave(gang)
        for member in gang.waiting:
            self.scheduler.activate(member)

    def _retry(self, gang: Gang, time: float) -> float:
        if gang.retry is not None:
            gang.retry.cancel()
        gang.retry = self.cluster.clock.at(time, self._wake, gang, hold=Hold.RETRY)
        return gang.retry.due

    # Reporting

    def _never_fits(self, gang: Gang) -> str | None:
        waiting, room = gang.waiting, self._usable(gang)
        if gang.spec is None or not waiting or not self._by_requests(waiting[0]):
            return None
        pods = [*gang.placed, *waiting]
        needed = gang.missing(len(waiting)) + len(gang.placed)
        most = sum(min(alike, count_room(size, room)) for size, alike in Demand.of(self.snapshot, pods).sizes)
        if len(pods) < needed or most >= needed:
            return None
        return f"it can never fit: it needs {needed} pods at once, and even empty the nodes hold only {most}"

    def _usable(self, gang: Gang) -> Ints:
        """Return the allocatable resources of the nodes that any of its pods selects."""
        rules = dict.fromkeys(pod.template.rules.nodes for pod in gang.members)
        nodes = self.snapshot.nodes
        rows = [node.row for node in nodes if any(rule.selects(node.name, node.labels) for rule in rules)]
        return self.snapshot.allocatable[:, rows]

    def _own(self, gang: Gang) -> bool:
        """Each profile has a plugin of its own, and one of them speaks for a gang."""
        plugins = next(map(self.cycle.fit.plugins_for, gang.waiting), None)
        return plugins is not None and plugins.is_running and self in plugins.pre_filters

    def _stuck(self) -> Iterator[Stuck]:
        found = (
            Stuck(str(gang), gang.waiting[0].created, why)
            for gang in self._gangs
            if self._own(gang) and (why := self._never_fits(gang))
        )
        return islice(found, _MOST_REPORTED)

    def _notes(self, subject: Subject) -> Iterator[str]:
        gang = self._gangs.of(subject) if isinstance(subject, Pod) else None
        if gang is not None and gang.spec is not None and gang.spec.min_member and self._own(gang):
            yield f"It belongs to {gang}, of which {gang.spec.min_member} pods must be placed together."
            if why := self._never_fits(gang):
                yield f"As for {gang}, {why}."


def _awaits_victims(gang: Gang, waiting: list[Pod]) -> bool:
    """A victim on a node that does not answer may never leave."""
    kept = {pod.nominated for pod in waiting}
    return any(
        victim.ended is None and node in kept and node.ready == "True" and node.removed is None
        for victim in gang.victims
        if (node := victim.node) is not None
    )
