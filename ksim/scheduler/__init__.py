"""kube-scheduler: a queue, a cycle, and the plugins that decide."""

from ksim.scheduler.loading import PluginSource
from ksim.scheduler.scheduler import Scheduler

__all__ = ["PluginSource", "Scheduler"]
