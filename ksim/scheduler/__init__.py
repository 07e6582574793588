"""kube-scheduler. Start at `schedule_one.py`."""

from ksim.scheduler.explain.explainer import Explainer
from ksim.scheduler.explain.explanation import Explanation, roughly
from ksim.scheduler.profiles.registry import PluginSource, Registry, listed
from ksim.scheduler.scheduler import Scheduler
from ksim.scheduler.trial import Trial

__all__ = ["Explainer", "Explanation", "PluginSource", "Registry", "Scheduler", "Trial", "listed", "roughly"]
