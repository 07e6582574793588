"""What a run leaves."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from ksim.api.loaded import Scenario
from ksim.results.statistics import Window
from ksim.results.summary import Summary
from ksim.results.tables import Tables


class Result:
    def __init__(self, tables: Tables, summary: Summary, window: Window, scenario: Scenario) -> None:
        self._tables = tables
        self.summary = summary

    def __getattr__(self, name):
        if name in self._tables.sources:
            return self._tables.whole(name)
        raise AttributeError(name)
