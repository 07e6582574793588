"""Starts a scale loop for each ScaledObject and ScaledJob."""

from functools import partial

from ksim.api.kubernetes.batch import Job
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.keda import ScaledJob, ScaledObject
from ksim.cluster.cluster import Cluster
from ksim.controllers.base import Controller
from ksim.controllers.external_metrics import ExternalMetrics
from ksim.controllers.hpa import SCALABLE
from ksim.controllers.keda.scale_loop import ScaleHandler
from ksim.controllers.keda.scaled_job import ScaledJobManager
from ksim.controllers.keda.scaled_object import ScaledObjectManager


def start_keda(cluster: Cluster, metrics: ExternalMetrics, always_tick: bool) -> None:
    handler = ScaleHandler(cluster, metrics, always_tick)
    Controller(cluster, ScaledObject, partial(ScaledObjectManager, handler=handler))
    Controller(cluster, ScaledJob, partial(ScaledJobManager, handler=handler))
    for kind in SCALABLE.values():
        cluster.store.watch(kind, handler.on_object)
    cluster.store.watch(HorizontalPodAutoscaler, handler.on_object)
    cluster.store.watch(Job, handler.on_job)
