"""The conditions in the status of a pod, a node or a Job."""

from collections.abc import Iterable
from typing import TypeVar

from ksim.api.base import Text, Timestamp, slotted_model


@slotted_model
class Condition:
    type: str
    status: Text
    last_transition_time: Timestamp | None = None

    @property
    def is_true(self) -> bool:
        return self.status.lower() == "true"


C = TypeVar("C", bound=Condition)


def true_condition(conditions: Iterable[C], *types: str) -> C | None:
    """Return the first that is true and of one of these types."""
    for condition in conditions:
        if condition.type in types and condition.is_true:
            return condition
    return None
