"""A discrete-event simulator of Kubernetes clusters."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ksim.api.errors import InputError, PluginError, SimulationError
    from ksim.api.loaded import Scenario
    from ksim.inputs import load
    from ksim.results import Result
    from ksim.simulation import Simulation, run

__all__ = [
    "InputError",
    "PluginError",
    "Result",
    "Scenario",
    "Simulation",
    "SimulationError",
    "load",
    "run",
]

# Names are imported on first use, so that `ksim --help` loads none of the heavy libraries.
_HOMES = {
    "InputError": "api.errors",
    "PluginError": "api.errors",
    "SimulationError": "api.errors",
    "Scenario": "api.loaded",
    "load": "inputs",
    "Result": "results",
    "Simulation": "simulation",
    "run": "simulation",
    "explain": "explanation",
    "Explanation": "explanation",
    "sweep": "studies",
    "size": "studies",
    "compare": "studies",
    "Sweep": "studies",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ksim' has no attribute {name!r}")
        return getattr(import_module(f"ksim.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
