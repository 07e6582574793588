"""Warnings, gathered so that each matter gets one, however many objects it concerns."""

from ksim.api.phrases import some_of


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def warn(self, matter: str, subject: str) -> None:
        self._subjects.setdefault(matter, {})[subject] = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{matter}: {some_of(subjects)}." for matter, subjects in self._subjects.items())
