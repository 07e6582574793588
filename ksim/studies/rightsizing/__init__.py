"""Advice on requests, limits and HPA targets, played before anyone applies it."""

from ksim.studies.rightsizing.advice import Advice
from ksim.studies.rightsizing.advising import rightsize

__all__ = ["Advice", "rightsize"]
