"""Alibaba's cluster-trace-gpu-v2023 (Weng et al., "Beware of Fragmentation", USENIX ATC 2023)."""

import numpy as np

from ksim.api.scenario.data import TraceJobs, TraceNode
from ksim.api.values.quantity import CPU, GPU, MEMORY
from ksim.inputs.data.tables import EMPTY_CELL, Table
from ksim.inputs.traces import columns

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
JOB_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", *_TIMES)
NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")


def read_jobs(table: Table) -> TraceJobs:
    created, scheduled, deleted = table.times(_TIMES)
    table.refuse(np.isnan(created), "creation_time", EMPTY_CELL)
    gpus = columns.counts(table, "num_gpu", empty=0)
    milli = columns.counts(table, "gpu_milli", most=columns.WHOLE_GPU, empty=columns.WHOLE_GPU)
    runtime = columns.span(table, scheduled, deleted, "deletion_time")
    return TraceJobs(
        name=columns.names(table, "name"),
        arrival=created,
        runtime=np.where(np.isnan(deleted) & ~np.isnan(scheduled), np.inf, runtime),
        requests={
            CPU: columns.amounts(table, "cpu_milli", CPU, "m"),
            MEMORY: columns.amounts(table, "memory_mib", MEMORY, "Mi"),
            GPU: gpus,
        },
        limits={},
        pods=np.ones(len(table), np.int64),
        gpu_milli=np.where(gpus == 0, 0, np.where((gpus == 1) & (milli > 0), milli, columns.WHOLE_GPU)),
        gpu_models=columns.gpu_models(table, "gpu_spec"),
        service_class=columns.objects(table.texts("qos")),
        app=columns.objects([""] * len(table)),
        max_per_node=np.zeros(len(table), np.int64),
    )


def read_nodes(table: Table) -> tuple[TraceNode, ...]:
    rows = zip(
        columns.names(table, "sn").tolist(),
        columns.amounts(table, "cpu_milli", CPU, "m").tolist(),
        columns.amounts(table, "memory_mib", MEMORY, "Mi").tolist(),
        columns.counts(table, "gpu", empty=0).tolist(),
        table.texts("model"),
        strict=True,
    )
    return tuple(
        TraceNode(name, {CPU: cpu, MEMORY: memory} | ({GPU: gpus} if gpus else {}), model)
        for name, cpu, memory, gpus, model in rows
    )
