"""Follows the workloads through a trial, until each has recovered or plainly never will."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from ksim.api.kubernetes.kinds import KINDS
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import ReplicaSetOwner, StandIn
from ksim.api.phrases import in_namespace
from ksim.api.scenario.events import Event
from ksim.api.scenario.templates import Tree
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.records import Action, Node, Pod, Record, TopOwner
from ksim.simulation import Simulation

_PATIENCE = 900.0
"""Longer than it takes to evict from a dead node and then to detach a volume by force."""
_LONGEST_START = 3600.0
_LONGEST_WAIT = 7200.0
_LEAST_STEP = 30.0
_PAUSE = re.compile(r"(^|/)pause(-\w+)?[:@]")


def is_up(node: Node | None) -> bool:
    return node is not None and node.is_up


def wanted(top: TopOwner) -> int:
    return 1 if top.desired is None else top.desired


def is_service(pod: Pod) -> bool:
    if pod.top.desired is not None:
        return pod.top.desired > 0
    return pod.top.label.startswith("Pod/") and pod.template.rules.spec.restart_policy == "Always"


def _is_placeholder(pod: Pod) -> bool:
    """It runs nothing, and holds spare room for others to take, as Cluster Autoscaler's FAQ advises."""
    rules = pod.template.rules
    return rules.priority < 0 and all(map(_PAUSE.search, rules.images))


@dataclass(slots=True)
class Outage:
    """The time in which nothing of a workload served."""

    last_pod: Pod
    since: float | None
    seconds: float = 0.0


class Watch:
    """Watches a simulation from now on. With `rollouts`, these too have to complete."""

    def __init__(self, simulation: Simulation, *, rollouts: bool = False) -> None:
        self._rollouts = rollouts
        self._least_lacking: dict[TopOwner, int] = {}
        self.simulation, self.cluster = simulation, simulation._cluster
        self.explainer = simulation._parts.explainer
        self.started = self.cluster.clock.now
        self.records = _records_by_top(self.cluster)
        self.serving: dict[TopOwner, set[Pod]] = defaultdict(set)
        for node in self.cluster.nodes.values():
            for pod in node.pods:
                if pod.serving and pod.active:
                    self.serving[pod.top].add(pod)
        self._placeholders = {pod.top for pod in filter(_is_placeholder, self.cluster.pods.values())}
        self.outages: dict[TopOwner, Outage] = {}
        self.unrecovered: dict[TopOwner, float] = {}
        """Each with the time at which it last made headway."""
        self.hurt_at: dict[TopOwner, float] = {}
        self.preempted_by: dict[TopOwner, str] = {}
        self.crashed: dict[TopOwner, Pod] = {}
        self.lacked_a_node: set[TopOwner] = set()
        self._actions: list[Action] = []
        on = self.cluster.on
        self._subscriptions: list[tuple[list[Any], object]] = [
            (on.pod_serving, self._on_pod),
            (on.pod_terminating, self._on_pod),
            (on.pod_restarted, self._on_restarted),
            (on.pod_unschedulable, self._on_unschedulable),
            (on.action, self._actions.append),
        ]
        for watchers, watcher in self._subscriptions:
            watchers.append(watcher)

    @property
    def now(self) -> float:
        return self.cluster.clock.now

    def stop(self) -> None:
        for watchers, watcher in self._subscriptions:
            watchers.remove(watcher)

    def _on_pod(self, pod: Pod) -> None:
        if not is_service(pod) or pod.top in self._placeholders:
            return
        top, serving = pod.top, self.serving[pod.top]
        disrupted = pod.disruption is not None or not is_up(pod.node)
        if top in self.unrecovered and disrupted and pod.node:
            self.follow([top])
        if pod.serving and pod.active:
            serving.add(pod)
            if top in self.unrecovered and pod.first_ready == self.now:
                self._note_headway(top)
            if (outage := self.outages.get(top)) and outage.since is not None:
                outage.seconds, outage.since = outage.seconds + self.now - outage.since, None
        elif pod in serving:
            serving.remove(pod)
            if pod.preempted_by:
                self.preempted_by[top] = pod.preempted_by
            if disrupted and not comes_with_node(pod):
                self.follow([top])
            # A container that crashes would have done so without the trial.
            if not serving and (disrupted or not pod.active):
                self.outages.setdefault(top, Outage(pod, None)).since = self.now

    def _note_headway(self, top: TopOwner) -> None:
        """The pods that an HPA adds would otherwise keep a trial going, while the lost ones stay lost."""
        lacking = wanted(top) - len(self.serving[top])
        if self._rollouts or lacking < self._least_lacking.get(top, lacking + 1):
            self.unrecovered[top], self._least_lacking[top] = self.now, lacking

    def _on_restarted(self, pod: Pod) -> None:
        if is_service(pod):
            self.crashed[pod.top] = pod
            if pod.oom_kills and pod.top not in self.unrecovered and self._has_new_neighbour(pod):
                self.follow([pod.top])

    def _has_new_neighbour(self, pod: Pod) -> bool:
        return any((other.scheduled or 0) > self.started for other in (pod.node.pods if pod.node else ()))

    def _on_unschedulable(self, pod: Pod) -> None:
        self.lacked_a_node.add(pod.top)

    def follow(self, tops: Iterable[TopOwner]) -> None:
        for top in filterfalse(self._placeholders.__contains__, tops):
            if top not in self.unrecovered:
                self.hurt_at[top] = self.now
            self._least_lacking.pop(top, None)
            self.unrecovered[top] = self.now

    def schedule(self, events: Iterable[Tree]) -> None:
        """As `Simulation.do`, without putting the whole input together again for each event."""
        scenario, added = self.cluster.scenario, tuple(map(Event.model_validate, events))
        spec = scenario.spec.model_copy(update={"events": (*scenario.spec.events, *added)})
        self.cluster.scenario = replace(scenario, spec=spec)
        for event in added:
            self.simulation._parts.player.add(event)

    def wait(self, *, latest: float = float("inf")) -> None:
        """Play on. Those left in `unrecovered` are stuck."""
        quiet_since = self.now
        while self.now < min(latest, self.cluster.scenario.spec.duration or 0):
            self.simulation.run(until=min(latest, self.now + max(_LEAST_STEP, (self.now - quiet_since) // 8)))
            if any(action.finished is None for action in self._actions):
                quiet_since = self.now
                continue
            waiting = self.waits() if self._rollouts else {}
            for top in [top for top in self.unrecovered if top not in waiting and self._is_whole(top)]:
                del self.unrecovered[top]
            if not any(map(self._may_yet_recover, self.unrecovered)):
                return
            if self.now > quiet_since + _LONGEST_WAIT:
                break
        for top in list(filter(self._may_yet_recover, self.unrecovered)):
            if not any(pod.unschedulable for pod in self.pods_of(top)):
                del self.unrecovered[top]

    def pods_of(self, top: TopOwner) -> list[Pod]:
        if top.label.startswith("Pod/"):
            pods = [self.cluster.pods.get((top.namespace, top.label.removeprefix("Pod/")))]
        else:
            pods = [pod for record in _with_children(self.records.get(top, ())) for pod in record.pods]
        return [pod for pod in pods if pod is not None and pod.ended is None]

    def _is_whole(self, top: TopOwner) -> bool:
        lacking = wanted(top) - len(self.serving[top])
        return lacking <= 0 or lacking <= sum(
            comes_with_node(pod) and pod.node is not None and not is_up(pod.node) for pod in self.pods_of(top)
        )

    def _may_yet_recover(self, top: TopOwner) -> bool:
        specs = (record.obj.spec for record in self.records.get(top, ()) if not record.stand_in)
        soak = max((getattr(spec, "min_ready_seconds", 0) for spec in specs), default=0)
        if self.now - self.unrecovered[top] < _PATIENCE + soak:
            return True
        for pod in self.pods_of(top):
            if not is_up(pod.node):
                # Dead nodes are emptied one by one, so its turn may be still to come.
                if pod.node and pod.active and self.now - max(self.unrecovered.values()) < _PATIENCE:
                    return True
            elif pod.terminating is not None or self._is_starting(pod):
                return True
        return False

    def _is_starting(self, pod: Pod) -> bool:
        untroubled = pod.first_ready is None and not pod.restarts and not pod.unattached
        return untroubled and self.now - (pod.scheduled or 0) < _LONGEST_START

    def waits(self) -> dict[TopOwner, str]:
        """Return what the controllers and kubelets say that each workload waits for."""
        asks = (ask for ask in self.cluster.on.stuck if ask != self.explainer.stuck)
        said: dict[str, list[str]] = defaultdict(list)
        for stuck in (stuck for ask in asks for stuck in ask()):
            said[stuck.what].append(stuck.why)
        waits = {}
        for top in (*self.unrecovered, *self.crashed):
            whys = list(said.get(f"pods of {in_namespace(top.label, top.namespace)}", ()))
            records = _with_children(self.records.get(top, ()))
            if not any(_is_paused(record.obj) for record in records):
                whys += [why for record in reversed(records) for why in said.get(str(record), ())]
            if whys:
                waits[top] = whys[0]
        return waits


def _is_paused(obj: object) -> bool:
    by_step = isinstance(obj, Rollout) and bool(obj.status.pause_conditions)
    return by_step or (isinstance(obj, ReplicaSetOwner) and obj.spec.paused)


def _records_by_top(cluster: Cluster) -> dict[TopOwner, list[Record[Any]]]:
    """Only those that no other record owns."""
    records: dict[TopOwner, list[Record[Any]]] = {}
    models: list[type[Any]] = [*(kind.model for kind in KINDS.values()), StandIn]
    for model in models:
        for record in cluster.store.all(model):
            if record.owner is None and (record.top.desired is not None or record.pods or record.children):
                records.setdefault(record.top, []).append(record)
    return records


def _with_children(records: Iterable[Record[Any]]) -> list[Record[Any]]:
    return [found for record in records for found in (record, *_with_children(record.children))]
