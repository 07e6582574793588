"""Advice on requests, limits and HPA targets, played before anyone applies it."""

from ksim.studies.rightsizing.advice import Advice, is_advice
from ksim.studies.rightsizing.advising import rightsize

__all__ = ["Advice", "is_advice", "rightsize"]
