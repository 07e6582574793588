"""Alibaba's cluster-trace-gpu-v2023 (Weng et al., "Beware of Fragmentation", USENIX ATC 2023)."""

import numpy as np

from ksim.api.scenario.data import TraceJobs
from ksim.api.values.quantity import CPU, GPU, MEMORY
from ksim.inputs.data.tables import EMPTY_CELL, Table
from ksim.inputs.traces import columns

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
JOB_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu")


def read_jobs(table: Table) -> TraceJobs:
    created, scheduled, deleted = table.times(_TIMES)
    # The `multigpu` lists have no times.
    if any(map(table.has, _TIMES)):
        table.require(*_TIMES)
        table.refuse(np.isnan(created), "creation_time", EMPTY_CELL)
    gpus = columns.counts(table, "num_gpu", empty=0)
    milli = columns.counts(table, "gpu_milli", most=columns.WHOLE_GPU, empty=columns.WHOLE_GPU)
    runtime = columns.span(table, scheduled, deleted, "deletion_time")
    return TraceJobs(
        name=columns.names(table, "name"),
        arrival=np.nan_to_num(created),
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
        user=columns.objects([""] * len(table)),
        estimate=np.full(len(table), np.nan),
    )
