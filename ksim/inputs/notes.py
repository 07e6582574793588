"""Warnings, gathered so that each matter gets one, however many objects it concerns."""

_MOST_NAMED = 3


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def warn(self, matter: str, subject: str) -> None:
        self._subjects.setdefault(matter, {})[subject] = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{matter}: {listed(list(subjects))}." for matter, subjects in self._subjects.items())


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
