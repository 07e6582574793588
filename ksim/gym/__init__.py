"""A Gymnasium environment, in which an agent is the job policy. It needs the extra `gym`."""

try:
    import gymnasium
except ImportError as error:
    raise ImportError("ksim.gym needs Gymnasium. In ksim's checkout, run: pip install '.[gym]'") from error

from ksim.gym.environment import JobEnv
from ksim.gym.observation import CLUSTER_FEATURES, JOB_FEATURES

__all__ = ["CLUSTER_FEATURES", "JOB_FEATURES", "JobEnv"]

gymnasium.register("ksim/Jobs-v0", "ksim.gym:JobEnv")
