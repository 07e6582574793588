"""`ksim check`: plays the usual faults on a cluster, says what they take down, and proves fixes."""

from ksim.checks.checking import check
from ksim.checks.verdict import Check

__all__ = ["Check", "check"]
