"""The contents of a Scenario's data files: traces and node lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ksim.api.values.distributions import Floats

Ints = NDArray[np.int64]
Objects = NDArray[np.object_]


@dataclass(frozen=True, eq=False)
class TraceJobs:
    """A trace as columns, one row for each job, in order of arrival."""

    name: Objects
    """Text, unique within the trace."""
    arrival: Floats
    """Seconds after the stream's own `from`. The trace's `from` and `speed` are already applied."""
    runtime: Floats
    """Seconds. Infinity for what outlives the trace; NaN where behaviours decide."""
    requests: Mapping[str, Ints]
    """For each pod, by resource: millicores of `cpu`, whole units of the rest. Part of a GPU is one."""
    limits: Mapping[str, Ints]
    """0 means no limit."""
    pods: Ints
    """How many pods the job has."""
    gpu_milli: Ints
    """Thousandths of each of its GPUs that a pod needs: 1000 unless it could share, 0 without a GPU."""
    gpu_models: Objects
    """Tuples of the GPU models that a pod accepts. An empty one accepts any."""
    service_class: Objects
    """Text: the trace's own class, which is a key of the stream's `priorityClasses`."""
    app: Objects
    """Text: the service that the job belongs to, or empty."""
    max_per_node: Ints
    """The most pods of its `app` that may be on one node. 0 means no cap."""
    user: Objects
    """Text: who submitted it, or empty."""
    estimate: Floats
    """The seconds that its user said it would take at most, or NaN."""

    def __len__(self) -> int:
        return len(self.name)

    def select(self, rows: Ints) -> "TraceJobs":
        def pick(column: Mapping[str, Ints] | Ints) -> object:
            if isinstance(column, Mapping):
                return {key: part[rows] for key, part in column.items()}
            return column[rows]

        build: Callable[..., TraceJobs] = TraceJobs
        return build(**{field.name: pick(getattr(self, field.name)) for field in fields(self)})


@dataclass(frozen=True)
class TraceNode:
    """One row of a node list."""

    allocatable: Mapping[str, int]
    gpu_model: str = ""
