"""Warnings, gathered so that each matter gets one, however many objects it concerns."""

from ksim.api.phrases import some_of


class Notes:
    """Each warning reads `MATTER: SUBJECTS. ADVICE`. A matter with no subject is a whole sentence."""

    def __init__(self) -> None:
        self._subjects: dict[tuple[str, str], dict[str, None]] = {}

    def warn(self, matter: str, subject: str = "", advice: str = "") -> None:
        subjects = self._subjects.setdefault((matter, advice), {})
        if subject:
            subjects[subject] = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            (f"{matter}: {some_of(subjects)}. {advice}" if subjects else f"{matter} {advice}").rstrip()
            for (matter, advice), subjects in self._subjects.items()
        )
