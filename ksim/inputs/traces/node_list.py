"""A list of nodes: openb's, or anyone's own as CSV."""

from collections.abc import Collection, Sequence

from ksim.api.fields import FieldError
from ksim.api.scenario.data import TraceNode
from ksim.api.scenario.pools import NodeTrace
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY
from ksim.inputs import limits
from ksim.inputs.data.tables import Table
from ksim.inputs.traces import columns, job_log

_FIELDS = ("count", CPU, MEMORY, EPHEMERAL_STORAGE, "gpu", "gpuModel")
_OPENB = {CPU: "cpu_milli", MEMORY: "memory_mib", "gpu": "gpu"}


def required_columns(trace: NodeTrace, given: Collection[str]) -> Sequence[str]:
    """`given` names the resources that the pool itself sets."""
    job_log.check_mapping(trace, "node", _FIELDS)
    unset = {resource: resource for resource in (CPU, MEMORY) if resource not in given}
    return list(({**unset, **trace.columns} if trace.format == "csv" else _OPENB).values())


def read_nodes(table: Table, trace: NodeTrace) -> tuple[TraceNode, ...]:
    if trace.format != "csv":
        mapping = {"columns": _OPENB | {"gpuModel": "model"}, "units": {CPU: "m", MEMORY: "Mi"}}
        trace = trace.model_copy(update=mapping)
    header = {name: name for name in _FIELDS} | dict(trace.columns)
    room = job_log.read_resources(table, trace)
    for resource in (CPU, MEMORY):
        if resource in room:
            table.refuse(
                room[resource] == 0, header[resource], f"a node needs some {resource}. Fill this in."
            )
    if MEMORY in room:
        table.refuse(room[MEMORY] < 2**20, header[MEMORY], "this is under 1Mi. Write 256Gi, or give `units`.")
    room[GPU] = columns.counts(table, header.get(GPU, header["gpu"]), empty=0)
    counts = columns.counts(table, header["count"], empty=1)
    if not 0 < counts.sum() <= limits.NODES:
        raise FieldError(("file",), f"it lists {counts.sum():,} nodes. List 1 to {limits.NODES:,}.")
    nodes: list[TraceNode] = []
    for row, model in enumerate(table.texts(header["gpuModel"])):
        allocatable = {name: int(amounts[row]) for name, amounts in room.items() if amounts[row]}
        nodes += [TraceNode(allocatable, model)] * int(counts[row])
    return tuple(nodes)
