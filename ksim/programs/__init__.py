"""What runs inside the containers: behaviours, use, and work with its checkpoints and attempts."""

from ksim.programs.programs import Programs

__all__ = ["Programs"]
