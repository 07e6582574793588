"""Findings that someone has decided to live with, each for a reason."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints

from ksim.api.base import StrictModel, Text
from ksim.api.errors import InputError
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.units import Reference
from ksim.checks.findings import TRIALS, Finding, TrialName
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.sources import Disk, absolute

_REASON = "ksim/accept"
_TRIALS = "ksim/accept-trials"


class Acceptance(StrictModel):
    """One entry of an `--accept` file, or the annotations of one workload."""

    owner: Reference
    namespace: Text | None = None
    trial: TrialName | None = None
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

    def covers(self, finding: Finding) -> bool:
        return (
            self.owner.matches(finding.owner, finding.namespace)
            and self.namespace in (None, finding.namespace)
            and self.trial in (None, finding.trial)
        )


def read_acceptances(path: str | os.PathLike[str]) -> Iterator[Acceptance]:
    try:
        source = Disk().read(absolute(Path.cwd(), path))
    except ValueError as error:
        raise InputError(f"accept: {error}") from None
    for number, entries in enumerate(source.parse().documents):
        if not isinstance(entries, list | None):
            raise InputError(
                f"{source.name}: write a list, as in `- {{owner: Deployment/web, reason: ...}}`."
            )
        for index, entry in enumerate(entries or ()):
            with Document({"kind": "accepted finding"}, Place(source, (number, index))).blamed():
                acceptance = Acceptance.model_validate(entry)
            yield acceptance


def annotated_acceptances(scenario: Scenario) -> Iterator[Acceptance]:
    for obj in scenario.objects:
        annotations = obj.metadata.annotations
        if _REASON not in annotations and _TRIALS not in annotations:
            continue
        trials = annotations.get(_TRIALS, "").replace(",", " ").split()
        reason = annotations.get(_REASON, "").strip()
        if not reason or set(trials) - set(TRIALS):
            message = f"give a reason in {_REASON}, and in {_TRIALS} only some of {', '.join(TRIALS)}."
            raise scenario.error(obj, message, ("metadata", "annotations"))
        about = {"owner": obj.label, "namespace": obj.namespace, "reason": reason}
        yield from (Acceptance.model_validate(about | {"trial": trial}) for trial in trials or TRIALS)


def with_acceptance(finding: Finding, acceptances: Sequence[Acceptance]) -> Finding:
    reasons = (acceptance.reason for acceptance in acceptances if acceptance.covers(finding))
    return replace(finding, accepted=next(reasons, None))
