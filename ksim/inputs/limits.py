"""Bounds on input, set well above real use, so that a slip is refused before it exhausts the machine."""

from ksim.api.kubernetes.workloads import MOST_PODS

FILE_BYTES = 4 * 2**30
NESTING = 100
ALIASED_VALUES = 2_000_000
NODES = 500_000
PODS_AT_ONCE = MOST_PODS
ARRIVALS = 100_000_000
REPEATS = 10_000_000
"""Of one event, or of the sampling step."""

TOO_DEEP = f"this is nested more than {NESTING} levels deep, which is the limit."
