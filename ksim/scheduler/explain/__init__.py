"""Why a pod is Pending, or why it got its node."""

from ksim.scheduler.explain.explainer import Explainer

__all__ = ["Explainer"]
