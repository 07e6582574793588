"""The HorizontalPodAutoscaler controller."""

from ksim.controllers.hpa.horizontal import HorizontalController

__all__ = ["HorizontalController"]
