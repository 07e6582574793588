"""Many runs: sweeps, sizing and comparisons."""

from ksim.studies.comparison import Comparison, compare
from ksim.studies.reporting import report
from ksim.studies.sizing import Sizing, size
from ksim.studies.study import Run, Sweep, gather, is_sweep
from ksim.studies.sweeping import sweep

__all__ = ["Comparison", "Run", "Sizing", "Sweep", "compare", "gather", "is_sweep", "report", "size", "sweep"]
