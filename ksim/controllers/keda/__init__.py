"""KEDA's operator and its metrics server."""

from ksim.controllers.keda.operator import start_keda

__all__ = ["start_keda"]
