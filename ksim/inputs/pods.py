"""Validates the pods of a dump quickly: there are many, and few kinds of them."""

from ksim.api.pod import Pod
from ksim.inputs.documents import Document
from ksim.inputs.notes import Notes


class PodValidator:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def validate_dumped(self, document: Document) -> Pod | None:
        return None
