"""The HorizontalPodAutoscaler controller."""

from ksim.controllers.hpa.horizontal import SCALABLE, HorizontalController

__all__ = ["SCALABLE", "HorizontalController"]
