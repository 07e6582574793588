"""The default plugins that have a line or two of rule each."""

from typing import Any

from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import PluginArgs


class PrioritySort(BuiltIn):
    """Higher priority first."""

    def queue_key(self, pod: Pod) -> int:
        return -pod.template.rules.priority


class SchedulingGates(BuiltIn):
    """Keeps a pod out of the queue until its last gate is removed."""

    def applies(self, rules: Rules) -> bool:
        return bool(rules.gates)

    def pre_enqueue(self, pod: Pod) -> str:
        return f"waiting for scheduling gates: [{' '.join(pod.template.rules.gates)}]"


class NodeName(BuiltIn):
    """A pod with a nodeName goes straight to that node, so no pod in the queue is left for this to filter."""


class DynamicResources(BuiltIn):
    """Resource claims are not modelled. What is left is the plugin's share of the failure message."""

    class Args(PluginArgs):
        filter_timeout: str = "10s"

    def post_filter(self, pod: Pod, cluster: Any) -> None:
        cluster.notes.append("no new claims to deallocate")


class DefaultBinder(BuiltIn):
    """The scheduler binds a pod once no Bind plugin objects. This name is here for configurations."""
