"""Figures of runs and studies, as Matplotlib objects."""

from ksim.figures.run import of_run
from ksim.figures.studies import of_study

__all__ = ["of_run", "of_study"]
