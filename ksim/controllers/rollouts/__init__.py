"""The controller of Argo Rollouts."""

from ksim.controllers.rollouts.rollout import RolloutManager

__all__ = ["RolloutManager"]
