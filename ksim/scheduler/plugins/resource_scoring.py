"""What NodeResourcesFit and BalancedAllocation share: which resources they score, and the pod's amounts."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from ksim.api.base import StrictModel
from ksim.api.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from ksim.cluster.peers import Ints
from ksim.cluster.size import Amounts
from ksim.cluster.snapshot import Snapshot


class ResourceSpec(StrictModel):
    name: str
    weight: int = Field(default=1, ge=0, le=100)


DEFAULT_RESOURCES = (ResourceSpec(name=CPU), ResourceSpec(name=MEMORY))
Resources = Annotated[tuple[ResourceSpec, ...], AfterValidator(lambda given: given or DEFAULT_RESOURCES)]


class Scored:
    def __init__(self, snapshot: Snapshot, resources: Resources) -> None:
        self._snapshot = snapshot
        self._resources = [
            (one.name, one.weight or 1, snapshot.resources[one.name] if one.name in (CPU, MEMORY) else None)
            for one in resources
            if one.name != PODS
        ]

    def lines(self, amounts: Amounts) -> list[int]:
        """Return index, amount and weight for each. An extended one counts only if it is requested."""
        lines: list[int] = []
        for name, weight, index in self._resources:
            if index is not None:
                lines += index, amounts[name], weight
            elif name == EPHEMERAL_STORAGE or amounts[name]:
                lines += self._snapshot.index(name), amounts[name], weight
        return lines


def as_table(lines: list[int]) -> Ints:
    return np.array(lines, np.int64).reshape(-1, 3)
