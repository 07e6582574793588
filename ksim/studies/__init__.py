"""Many runs: sweeps, sizing and comparisons."""

from ksim.studies.study import Run, Sweep, gather, is_sweep
from ksim.studies.sweeping import sweep

__all__ = ["Run", "Sweep", "gather", "is_sweep", "sweep"]
