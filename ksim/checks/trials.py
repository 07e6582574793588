"""Lets a cluster settle, and plays each trial on a fork of it. This is what a worker runs."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ksim.api.errors import InputError
from ksim.api.kubernetes.node import UNREACHABLE
from ksim.api.scenario.templates import Tree
from ksim.checks.causes import wide_anti_affinity
from ksim.checks.findings import Cause, Finding, Owner, Reason, TrialName
from ksim.checks.judging import Hit, Judge
from ksim.checks.remedies import Remedy
from ksim.checks.setting import LOAD_AT, LOAD_JUDGED_FROM, Setting, assumption, held, scaled_workloads
from ksim.checks.watch import Watch, is_service, is_up, wanted
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.records import Node, Pod, Record, TopOwner
from ksim.inputs.loader import collector_paused
from ksim.results import trouble
from ksim.results.summary import Assumption, assumptions
from ksim.scheduler.trial import Trial
from ksim.simulation import Simulation
from ksim.world.events.object_verbs import RESTARTABLE

_LEAST_SETTLING = 600.0
_ALL_NODES_PLAYED = 50
_DRAIN_STEPS = 25
_DRAIN_TIMEOUT = "30m"
_ALL_RESTARTED_ALONE = 24
_RESTART_GROUPS = 8
_PEAK_RISE = 300
_LEAST_UNSERVED = 0.01


@dataclass
class Played:
    """What a share of the trials showed."""

    hits: list[Hit] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """By trial: the nodes, zones or workloads that it covered."""
    assumed: list[Assumption] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def play_share(setting: Setting, share: int, shares: int, peak: bool, simulation: Simulation) -> Played:
    trials = Trials(simulation, setting)
    trials.settle()
    with collector_paused():
        for play in list(trials.all(peak=peak))[share::shares]:
            play()
    return trials.played


def play_load(setting: Setting, simulation: Simulation) -> Played:
    trials = Trials(simulation, setting)
    trials.settle(latest=LOAD_AT - 1)
    trials.played.hits.clear()
    trials.load()
    return trials.played


class Trials:
    """The trials of one seed."""

    def __init__(self, simulation: Simulation, setting: Setting) -> None:
        self._simulation, self._cluster, self._setting = simulation, simulation._cluster, setting
        self.played = Played()
        self._forks = simulation._forks()
        self._pods: dict[int, list[Pod]] = {}
        """Those of each service once it has settled, by the id of their top owner."""
        self._troubled: dict[Owner, Finding] = {}
        self._restartable: list[Record[Any]] = []
        self._never_replaced: set[Owner] = set()

    @property
    def _at(self) -> float:
        return self._cluster.clock.now + 1

    def settle(self, latest: float = float("inf")) -> None:
        """Play with no fault. What is wrong even so is the trial `now`."""
        self._simulation.run(until=0)
        cluster, watch = self._cluster, Watch(self._simulation, rollouts=True)
        bare = [pod.top for pod in cluster.pods.values() if pod.owner is None and is_service(pod)]
        watch.follow([*(top for top in cluster.store.tops if top.desired), *bare])
        self._simulation.run(until=_LEAST_SETTLING)
        watch.wait(latest=latest)
        watch.stop()
        if not cluster.nodes:
            raise InputError("the input has no nodes. Check a snapshot, or add a Scenario with `nodePools`.")
        for pod in cluster.pods.values():
            if is_service(pod) and pod.active:
                self._pods.setdefault(pod.top.id, []).append(pod)
        hits = [*Judge(watch, "now", self._pods).as_it_is(), *self._dead_nodes()]
        self._keep(watch, hits, [])
        self._troubled = {hit.finding.workload: hit.finding for hit in hits}
        self._restartable = [
            record
            for top, records in watch.records.items()
            for owner in records
            for record in (owner, *owner.children)
            if top.desired and (top.namespace, top.label) not in self._troubled
            if record.kind in RESTARTABLE and not record.stand_in
            if not getattr(record.obj.spec, "paused", False)
        ]

    def _dead_nodes(self) -> Iterator[Hit]:
        remedy, now = Remedy(advice="mend or delete the node"), self._cluster.clock.now
        for node in self._cluster.nodes.values():
            if not is_up(node):
                cause = Cause(Reason.DEAD_NODE, "it is not Ready")
                yield Hit(
                    Finding("", f"Node/{node}", "now", "degraded", now, False, *cause, remedy.text), remedy
                )

    def all(self, *, peak: bool) -> Iterator[Callable[[], None]]:
        """The long ones come first, so that they are dealt to different workers."""
        nodes = [node for node in self._cluster.nodes.values() if is_up(node)]
        zones = sorted({node.zone for node in nodes if node.zone})
        self.played.counts["now"] = len(
            {*self._pods, *(top.id for top in self._cluster.store.tops if top.desired)}
        )
        yield partial(self._drain, nodes)
        if peak:
            yield self._peak
        if len(zones) > 1:
            yield from (partial(self._fail, "zone", zone, {"zone": zone}) for zone in zones)
        else:
            what = "No zone fails, as the cluster has no second one to carry on in"
            self.played.assumed.append(assumption(what, "nodePools: [{name: NAME, zones: [a, b, c]}]"))
        records = sorted(self._restartable, key=str)
        size = 1 if len(records) <= _ALL_RESTARTED_ALONE else -(-len(records) // _RESTART_GROUPS)
        yield from (partial(self._restart, records[at : at + size]) for at in range(0, len(records), size))
        yield from (partial(self._fail_node, node, screen=len(nodes) > _ALL_NODES_PLAYED) for node in nodes)

    # Playing

    def _play(self, events: list[Tree], followed: Iterable[TopOwner] = (), rollouts: bool = False) -> Watch:
        gc.collect(0)  # The last fork is garbage, and all of it is young.
        watch = Watch(next(self._forks), rollouts=rollouts)
        watch.schedule(events)
        watch.simulation.run(until=max(event.get("at", 0) for event in events))
        watch.follow(watch.cluster.store.tops[top.id] for top in followed)
        watch.wait()
        return watch

    def _is_new(self, finding: Finding) -> bool:
        """A workload that is short already can still go down. All else of it is old trouble."""
        old = self._troubled.get(finding.workload)
        crashes = (Reason.NOT_READY, Reason.OUT_OF_MEMORY)
        return old is None or (finding.effect == "down" != old.effect and old.reason not in crashes)

    def _keep(self, watch: Watch, hits: Iterable[Hit], events: list[Tree], where: Sequence[str] = ()) -> None:
        seed = self._cluster.seed
        replay = self._setting.layer(events, seed=seed, duration=watch.now)
        for finding, remedy in hits:
            if self._is_new(finding):
                placed = replace(finding, where=list(where), seeds=[seed], replay=replay)
                self.played.hits.append(Hit(placed, remedy))
        self.played.warnings += watch.cluster.warnings
        self.played.assumed += assumptions(watch.cluster.assumed)

    # A node or a zone

    def _fail(self, trial: TrialName, place: str, nodes: object) -> None:
        self.played.counts[trial] += 1
        events = [{"at": self._at, "do": "fail", "nodes": nodes}]
        watch = self._play(events)
        hits = list(Judge(watch, trial, self._pods).after_fault())
        self._keep(watch, hits, events, [place])
        what = "A failed node neither returns nor is deleted"
        self.played.assumed.append(assumption(what, "in a replay, add `for: 10m` to the event"))
        if trial == "node":
            self._never_replaced |= {
                finding.workload for finding, _ in hits if finding.reason is Reason.DEAD_NODE
            }

    def _fail_node(self, node: Node, *, screen: bool) -> None:
        if screen and self._tells_nothing_new(node):
            self.played.counts.update(("node", "skipped"))
        else:
            self._fail("node", node.name, [node.name])

    def _tells_nothing_new(self, node: Node) -> bool:
        """Whether each of its services serves elsewhere too, and a dry run finds room for what it loses."""
        moving = [pod for pod in node.pods if pod.active and not comes_with_node(pod)]
        for pod in filter(is_service, list(moving)):
            if not any(other.serving and other.node is not node for other in self._pods[pod.top.id]):
                return False
            if pod.owner and pod.owner.kind == "StatefulSet":
                if (pod.namespace, pod.top.label) not in self._never_replaced:
                    return False
                moving.remove(pod)
            elif not _is_freely_replaced(pod):
                return False
        # Batch work bears on a service only if it could preempt one.
        least = min((pods[0].priority for pods in self._pods.values()), default=0)
        moving = [pod for pod in moving if is_service(pod) or pod.priority > least]
        with Trial(self._simulation._parts.scheduler.cycle) as dry_run:
            others = np.arange(len(dry_run.snapshot.nodes)) != node.row
            for pod in moving:
                dry_run.remove_pod(pod, node)
            for pod in moving:
                if (place := dry_run.first_fit(pod, others)) is None:
                    return False
                dry_run.add_pod(pod, place)
        return True

    # An upgrade

    def _drain(self, nodes: list[Node]) -> None:
        """Each step brings its own new nodes, so a node that cannot be emptied costs the next no room."""
        self.played.counts["drain"] += len(nodes)
        shuffled = self._cluster.stream("upgrade").shuffled(nodes)
        names = [node.name for node in sorted(shuffled, key=lambda node: node.zone or "")]
        size = max(1, len(names) // _DRAIN_STEPS)
        rules = {"then": "replace", "parallel": size, "surge": size, "timeout": _DRAIN_TIMEOUT, "force": True}
        events: list[Tree] = [
            {"name": f"drain-{step}", "do": "drain", "nodes": names[first : first + size], **rules}
            | ({"after": f"drain-{step - 1}"} if step else {"at": self._at})
            for step, first in enumerate(range(0, len(names), size))
        ]
        if not events:
            return
        watch = self._play(events)
        judge = Judge(watch, "drain", self._pods)
        self._keep(watch, [*judge.after_fault(), *judge.blocking(names)], events)
        what = (
            f"An upgrade goes zone by zone, {size} at a time. It adds each new node first, and moves on "
            f"from one that is not empty after {_DRAIN_TIMEOUT}"
        )
        self.played.assumed.append(assumption(what, "edit the events of a replay"))

    # Rollouts

    def _restart(self, records: list[Record[Any]], *, counted: bool = True) -> None:
        """A group is restarted together. Whoever meets trouble in it is then restarted alone."""
        self.played.counts["rollout"] += len(records) * counted
        events: list[Tree] = [{"at": self._at, "do": "restart", "target": str(record)} for record in records]
        # A Rollout's pauses are for people and analyses. It needs the most room at its last step.
        events += [
            {"at": self._at, "do": "promote", "target": str(record), "full": True}
            for record in records
            if record.kind == "Rollout"
        ]
        watch = self._play(events, [record.top for record in records], rollouts=True)
        hits = list(Judge(watch, "rollout", self._pods).after_fault())
        if len(records) == 1:
            self._keep(watch, hits, events)
            return
        hurt = {top.id for top in (*watch.unrecovered, *watch.lacked_a_node)}
        preempted = any(top.id in self._pods for top in watch.preempted_by)
        again = [record for record in records if record.top.id in hurt or preempted]
        for record in (record for record in records if record not in again):
            own = (record.top.namespace, record.top.label)
            its_events = [event for event in events if event["target"] == str(record)]
            self._keep(watch, [hit for hit in hits if hit.finding.workload == own], its_events)
        del watch
        for record in again:
            self._restart([record], counted=False)

    # Peaks

    def _peak(self) -> None:
        """The modest grow first, so that what is left without room is what asks for too much."""
        cluster = self._cluster
        rising = [
            (hpa, record.top, self._share_of_cluster(record.top, hpa.spec.max_replicas))
            for hpa, target, _ in scaled_workloads(cluster.scenario)
            if (record := cluster.store.get(type(target), target.namespace, target.name))
            if record.top.id in self._pods and (record.namespace, record.top.label) not in self._troubled
        ]
        rising.sort(key=itemgetter(2))
        events = [
            event
            for rank, (hpa, _, _) in enumerate(rising)
            for event in held(hpa, hpa.spec.max_replicas, self._at + _PEAK_RISE * rank // len(rising))
            if event["do"] == "scale" or cluster.store.get(type(hpa), hpa.namespace, hpa.name)
        ]
        self.played.counts["peak"] += len(rising)
        if events:
            watch = self._play(events, [top for _, top, _ in rising])
            self._keep(watch, Judge(watch, "peak", self._pods).after_fault(), events)

    def _share_of_cluster(self, top: TopOwner, replicas: int) -> float:
        """What its further replicas would take, of the resource of which they take most."""
        nodes = self._cluster.nodes.values()
        shares = [
            amount / max(1, sum(node.allocatable[resource] for node in nodes))
            for resource, amount in self._pods[top.id][0].requests.items()
        ]
        return (replicas - wanted(top)) * max(shares, default=0)

    def load(self) -> None:
        """The setting itself raises the load, so this needs no fork."""
        self._simulation.run(until=LOAD_AT - 1)
        watch, tops = Watch(self._simulation), self._cluster.store.tops
        self._simulation.run(until=LOAD_JUDGED_FROM + _LEAST_SETTLING)
        watch.follow(tops[number] for number in self._pods)
        watch.wait()
        judge = Judge(watch, "peak", self._pods)
        hits = list(judge.after_fault())
        for workload in self._simulation.result().summary["workloads"]:
            top = self._cluster.store.top_owner(workload["namespace"], workload["owner"])
            signs = []
            if workload.get("at_maximum"):
                most = workload["at_maximum"]
                signs.append(f"its HPA stops at {most['max_replicas']} of {most['most_wanted']} replicas")
            if workload.get("unserved_share", 0) >= _LEAST_UNSERVED:
                signs.append(f"it lacks {trouble.unserved(workload)}")
            if signs and top not in watch.unrecovered:
                cause = Cause(Reason.OVERLOADED, ", and ".join(signs))
                hits.append(judge.hit(top, "degraded", cause, watch.now - LOAD_AT))
        self.played.counts["peak"] += len(self._pods)
        self._keep(watch, hits, [])


def _is_freely_replaced(pod: Pod) -> bool:
    """Whether nothing but room stands between its node's death and its replacement."""
    rules = pod.template.rules
    lingers = any(
        toleration.key in ("", UNREACHABLE)
        and toleration.effect in ("", "NoExecute")
        and toleration.toleration_seconds is None
        for toleration in rules.nodes.tolerations
    )
    return not (rules.claims or lingers or wide_anti_affinity(pod))
