"""Many runs: sweeps, sizing and comparisons."""

from ksim.studies.comparison import Comparison, compare
from ksim.studies.sizing import Sizing, size
from ksim.studies.sources import is_sweep
from ksim.studies.study import Sweep
from ksim.studies.sweeping import sweep

__all__ = ["Comparison", "Sizing", "Sweep", "compare", "is_sweep", "size", "sweep"]
