"""Watches the cluster; builds, summarises, saves and opens the tables; judges `expect`."""

from ksim.results.recorder import Recorder
from ksim.results.result import Result

__all__ = ["Recorder", "Result"]
