"""A discrete-event simulator of Kubernetes clusters."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ksim.api.errors import InputError, PluginError, SimulationError
    from ksim.api.scenario.loaded import Scenario
    from ksim.api.values.quantity import Bytes, Millicores
    from ksim.api.values.units import Duration
    from ksim.checks import Check, check
    from ksim.cluster.records import Pod
    from ksim.explaining import explain
    from ksim.inputs import load
    from ksim.reports.page import report
    from ksim.results import Result
    from ksim.scheduler.explain.explanation import Explanation
    from ksim.scheduler.framework.interface import (
        Delay,
        Only,
        Plugin,
        PluginArgs,
        Preemption,
        Reads,
        Rejection,
        Wait,
    )
    from ksim.scheduler.framework.nodes import NodeInfo, Nodes
    from ksim.scheduler.jobs.job import Job, Jobs
    from ksim.scheduler.jobs.plan import Plan
    from ksim.scheduler.jobs.policy import JobCluster, JobPolicy
    from ksim.scheduler.preemption.policy import PreemptionPolicy
    from ksim.scheduler.preemption.view import ClusterView
    from ksim.simulation import Simulation, run
    from ksim.studies import Comparison, Sizing, Sweep, compare, size, sweep
    from ksim.studies.rightsizing import Advice, rightsize

__all__ = [
    "Advice",
    "Bytes",
    "Check",
    "ClusterView",
    "Comparison",
    "Delay",
    "Duration",
    "Explanation",
    "InputError",
    "Job",
    "JobCluster",
    "JobPolicy",
    "Jobs",
    "Millicores",
    "NodeInfo",
    "Nodes",
    "Only",
    "Plan",
    "Plugin",
    "PluginArgs",
    "PluginError",
    "Pod",
    "Preemption",
    "PreemptionPolicy",
    "Reads",
    "Rejection",
    "Result",
    "Scenario",
    "Simulation",
    "SimulationError",
    "Sizing",
    "Sweep",
    "Wait",
    "check",
    "compare",
    "explain",
    "load",
    "report",
    "rightsize",
    "run",
    "size",
    "sweep",
]

# Names are imported on first use, so that `ksim --help` loads none of the heavy libraries.
_MODULES = {
    "api.errors": ("InputError", "PluginError", "SimulationError"),
    "api.scenario.loaded": ("Scenario",),
    "api.values.quantity": ("Bytes", "Millicores"),
    "api.values.units": ("Duration",),
    "cluster.records": ("Pod",),
    "inputs": ("load",),
    "results": ("Result",),
    "scheduler.explain.explanation": ("Explanation",),
    "scheduler.framework.interface": (
        "Delay",
        "Only",
        "Plugin",
        "PluginArgs",
        "Preemption",
        "Reads",
        "Rejection",
        "Wait",
    ),
    "scheduler.framework.nodes": ("NodeInfo", "Nodes"),
    "scheduler.jobs.job": ("Job", "Jobs"),
    "scheduler.jobs.plan": ("Plan",),
    "scheduler.jobs.policy": ("JobCluster", "JobPolicy"),
    "scheduler.preemption.policy": ("PreemptionPolicy",),
    "scheduler.preemption.view": ("ClusterView",),
    "simulation": ("Simulation", "run"),
    "explaining": ("explain",),
    "studies": ("Comparison", "Sizing", "Sweep", "compare", "size", "sweep"),
    "checks": ("Check", "check"),
    "studies.rightsizing": ("Advice", "rightsize"),
    "reports.page": ("report",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"ksim.{module}"), name)
        raise AttributeError(f"module 'ksim' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
