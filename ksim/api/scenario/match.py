"""How a Scenario says which pods it means."""

from collections.abc import Mapping

from pydantic import Field

from ksim.api.base import Labels, StrictModel, Text
from ksim.api.values.units import Reference


class Match(StrictModel):
    """Pods that meet every condition given. With none, every pod."""

    owner: Reference | None = None
    namespace: Text | None = None
    labels: Labels = Field(default_factory=dict)
    priority_class: Text | None = None
    container: Text | None = None

    def matches(self, owner: str, namespace: str, labels: Mapping[str, str], priority_class: str) -> bool:
        """Judge all but `container`. `owner` is the top one, such as `Deployment/web`."""
        return (
            (self.owner is None or self.owner.matches(owner, namespace))
            and self.namespace in (None, namespace)
            and self.priority_class in (None, priority_class)
            and self.labels.items() <= labels.items()
        )
