"""What containers have used, written when a stretch of use ends. A curve is noted, not played."""

from array import array
from collections import defaultdict
from struct import Struct

from ksim.engine.history import History
from ksim.node.programs.values import UseCurve

NODE, OWNER, START, END, FIRST, SECOND = range(6)
"""The columns of every table."""

pack_row = Struct("6d").pack


Table = History["array[float]"]


def _new_table() -> Table:
    return History(array("d"))


class UseLog:
    """Three tables, to which rows are only ever added."""

    def __init__(self) -> None:
        self.flat = _new_table()
        """Constant use: millicores wanted, and bytes."""
        self.curved: dict[UseCurve, Table] = defaultdict(_new_table)
        """Use that follows a curve: its factor, and when the curve began."""
        self.short = _new_table()
        """Millicores wanted and not served: at the start, and their change per second."""
