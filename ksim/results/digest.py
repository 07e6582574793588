"""A fingerprint of what arrives and how much work it brings, whatever the cluster, policy and seed."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np
from pydantic import BaseModel

from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.templates import ArrivalTemplate, parse_template
from ksim.inputs.redaction import Redactor


def workload_digest(scenario: Scenario) -> str:
    # From the input, since when a Job submits its next piece of work depends on the cluster.
    streams = [
        dict(stream) | {"trace": scenario.traces.get(stream.name), "resubmit": bool(stream.resubmit)}
        for stream in scenario.spec.arrivals
    ]
    work = [
        (behavior.match, behavior.runtime)
        for behavior in scenario.spec.behaviors
        if behavior.runtime is not None
    ]
    for stream, described in zip(scenario.spec.arrivals, streams, strict=True):
        if stream.trace and (stream.trace.window or stream.trace.resample):
            described["sample"] = stream.trace.window, stream.trace.resample
    digest = hashlib.sha256()
    for part in _parts([streams, work]):
        digest.update(part + b"\0")
    return digest.hexdigest()[:16]


def _parts(value: object) -> Iterator[bytes]:
    if isinstance(value, ArrivalTemplate):
        value = parse_template(Redactor().redact(ArrivalTemplate, value.raw))
    if isinstance(value, BaseModel):
        value = [type(value).__name__, dict(value)]
    elif is_dataclass(value):
        value = [type(value).__name__, {field.name: getattr(value, field.name) for field in fields(value)}]
    if isinstance(value, Mapping):
        value = sorted(((str(key), item) for key, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, np.ndarray):
        yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    elif isinstance(value, list | tuple):
        yield b"%d" % len(value)
        for item in value:
            yield from _parts(item)
    elif value is None or isinstance(value, str | int | float):
        yield repr(value).encode()
