"""The one ConfigMap that bears on a run."""

from pydantic import Field

from ksim.api.base import KubeObject, Labels

PRIORITY_EXPANDER = "cluster-autoscaler-priority-expander"


class ConfigMap(KubeObject):
    """Only the one named `cluster-autoscaler-priority-expander` is loaded."""

    data: Labels = Field(default_factory=dict)
