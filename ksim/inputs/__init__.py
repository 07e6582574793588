"""Files to a Scenario: reading, merging, `--set`, patches, data files, and the places of mistakes."""

from ksim.inputs.compose.settings import parse_value
from ksim.inputs.loader import derive, load
from ksim.inputs.resolved import fingerprint, write_resolved

__all__ = ["derive", "fingerprint", "load", "parse_value", "write_resolved"]
