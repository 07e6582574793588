"""Figures of runs and studies, as Matplotlib objects."""

from ksim.figures.run import of_run

__all__ = ["of_run"]
