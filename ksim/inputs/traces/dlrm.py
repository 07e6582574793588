"""Alibaba's cluster-trace-gpu-v2025 (Yang et al., "GPU-Disaggregated Serving ...", NSDI 2025)."""

import numpy as np

from ksim.api.scenario.data import TraceJobs
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY
from ksim.inputs.data.tables import Table
from ksim.inputs.traces import columns

RDMA = "alibabacloud.com/rdma"
"""In hundredths of a network card."""

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
JOB_COLUMNS = ("instance_sn", "app_name", "cpu_request", "memory_request", "gpu_request", *_TIMES)
# For each resource: how its columns begin, and their unit.
_COLUMNS = {
    CPU: ("cpu", ""),
    MEMORY: ("memory", "Gi"),
    GPU: ("gpu", ""),
    RDMA: ("rdma", ""),
    EPHEMERAL_STORAGE: ("disk", "Gi"),
}


def read_jobs(table: Table) -> TraceJobs:
    created, scheduled, deleted = table.times(_TIMES)
    # An instance with no creation time was there before the trace, and one with no deletion time outlived it.
    created = np.nan_to_num(created)
    runtime = columns.span(table, np.where(np.isnan(scheduled), created, scheduled), deleted, "deletion_time")
    requests, limits = (
        {
            resource: columns.amounts(table, f"{prefix}_{suffix}", resource, unit, empty=0)
            for resource, (prefix, unit) in _COLUMNS.items()
        }
        for suffix in ("request", "limit")
    )
    for resource in (CPU, MEMORY):
        too_low = (limits[resource] > 0) & (limits[resource] < requests[resource])
        table.refuse(too_low, f"{resource}_limit", "the limit is under the request. Change one of them.")
    return TraceJobs(
        name=columns.names(table, "instance_sn"),
        arrival=created,
        runtime=np.where(np.isnan(deleted), np.inf, runtime),
        requests=requests,
        limits={resource: limits[resource] for resource in (CPU, MEMORY)},
        pods=np.ones(len(table), np.int64),
        gpu_milli=np.where(requests[GPU] > 0, columns.WHOLE_GPU, 0),
        gpu_models=columns.objects([()] * len(table)),
        service_class=columns.objects(table.texts("role")),
        app=columns.objects(table.texts("app_name")),
        max_per_node=np.maximum(columns.counts(table, "max_instance_per_node", least=-1, empty=0), 0),
        user=columns.objects(table.texts("app_name")),
        estimate=np.full(len(table), np.nan),
    )
