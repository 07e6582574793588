"""The conditions that all trials share, as Scenarios to lay over the input."""

from collections.abc import Iterator
from dataclasses import dataclass

from ksim.api.base import OwnerReference
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.karpenter import NodePool
from ksim.api.kubernetes.keda import hpas_among
from ksim.api.kubernetes.workloads import ReplicatedSpec, Workload
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import CPU
from ksim.results.summary import Assumption

LOAD_AT = 1800
"""When `--load` begins."""
LOAD_JUDGED_FROM = LOAD_AT + 1200

_LONGEST_TRIAL = "3d"


@dataclass(frozen=True)
class Setting:
    """It travels with the trials, since each finding's replay has to begin with it."""

    replaces: bool
    """Whether the input has events, expectations or a window of its own."""
    fields: Tree
    assumed: list[Assumption]

    @classmethod
    def of(cls, scenario: Scenario, load: float | None = None) -> "Setting":
        spec = scenario.spec
        fields: Tree = {"duration": _LONGEST_TRIAL}
        assumed = []
        if spec.events or spec.expect:
            assumed.append(assumption("The Scenario's own events and expectations are left out", "ksim run"))
        scaled, bought = any(pool.autoscale for pool in spec.node_pools), bool(scenario.of(NodePool))
        if scaled:
            fields["autoscaler"] = {"scaleDownEnabled": False}
        if bought:
            fields["karpenter"] = {"disruptionEnabled": False}
        if scaled or bought:
            assumed.append(assumption("The autoscaler adds nodes and removes none", "ksim run"))
        else:
            change = "nodePools: [{name: all, adopt: {}, autoscale: {max: 50}}]"
            assumed.append(assumption("No autoscaler adds nodes", change))
        if unguided := list(_without_demand(scenario, multiplied=load is not None)):
            fields["events"] = [event for hpa, replicas in unguided for event in held(hpa, replicas, 0)]
            what = "Where nothing gives the demand, an HPA keeps the replicas that it has"
            names = [f"{hpa.namespace}/{hpa.name}" for hpa, _ in unguided]
            assumed.append(assumption(what, "usage: FILE", names))
        if load is not None:
            fields["behaviors"] = [{"load": {"steps": {"0s": "1x", f"{LOAD_AT}s": f"{load:g}x"}}}]
            fields["measure"] = {"from": LOAD_JUDGED_FROM}
        return cls(bool(spec.events or spec.expect or "measure" in spec.model_fields_set), fields, assumed)

    def layer(self, events: list[Tree] | None = None, **fields: object) -> Tree:
        """Return one input. Events of Scenarios add up, so it takes a Scenario of its own to drop some."""
        own = EMPTY_SCENARIO | self.fields | fields
        if events:
            own["events"] = [*self.fields.get("events", ()), *events]
        dropping = EMPTY_SCENARIO | dict.fromkeys(("events", "expect", "measure"))
        return {"apiVersion": "v1", "kind": "List", "items": [dropping, own]} if self.replaces else own


def assumption(what: str, change: str, subjects: list[str] | None = None) -> Assumption:
    return Assumption(what=what, subjects=subjects or [], source="the check's rules", change=change)


def scaler_of(hpa: HorizontalPodAutoscaler) -> HorizontalPodAutoscaler | OwnerReference:
    """KEDA would make its HPA again. One that has a uid is from a dump that lacks its ScaledObject."""
    return (None if hpa.metadata.uid else hpa.metadata.controller) or hpa


def held(hpa: HorizontalPodAutoscaler, replicas: int, at: float) -> list[Tree]:
    """Return the events that keep an HPA's target at this many replicas."""
    target, scaler = hpa.spec.scale_target_ref, scaler_of(hpa)
    return [
        {"at": at, "do": "delete", "target": f"{scaler.kind}/{hpa.namespace}/{scaler.name}"},
        {
            "at": at,
            "do": "scale",
            "target": f"{target.kind}/{hpa.namespace}/{target.name}",
            "replicas": replicas,
        },
    ]


def scaled_workloads(scenario: Scenario) -> Iterator[tuple[HorizontalPodAutoscaler, Workload, int]]:
    """Yield each HPA with its target and that one's replicas. At none, an HPA is switched off."""
    workloads = {(obj.namespace, obj.kind, obj.name): obj for obj in scenario.objects}
    for hpa in hpas_among(scenario.objects):
        target = workloads.get(
            (hpa.namespace, hpa.spec.scale_target_ref.kind, hpa.spec.scale_target_ref.name)
        )
        if isinstance(target, Workload) and isinstance(target.spec, ReplicatedSpec) and target.spec.replicas:
            yield hpa, target, target.spec.replicas


def _without_demand(scenario: Scenario, *, multiplied: bool) -> Iterator[tuple[HorizontalPodAutoscaler, int]]:
    """Pods of unknown use take all that they request, which would drive these HPAs to their maximum."""
    measured = {(series.namespace, series.owner) for series in scenario.usage}
    for hpa, target, replicas in scaled_workloads(scenario):
        owner, template = target.label, target.spec.template
        known = {status.name for status in hpa.status.resources} | ({CPU} if multiplied else set())
        for behavior in scenario.spec.behaviors:
            about = owner, hpa.namespace, template.metadata.labels, template.spec.priority_class_name
            if behavior.match.matches(*about):
                given = {CPU: behavior.cpu or behavior.load, "memory": behavior.memory}
                known |= {resource for resource, use in given.items() if use is not None}
        read = {source.name for metric in hpa.spec.metrics if (source := metric.modelled)}
        if read - known and (hpa.namespace, owner) not in measured:
            yield hpa, min(max(replicas, hpa.spec.min_replicas), hpa.spec.max_replicas)
