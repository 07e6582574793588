"""Asks a Prometheus for the use of every container over the last days."""

import gzip
import http.client
import ipaddress
import json
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit

from ksim.api.errors import InputError
from ksim.api.notes import Notes
from ksim.inputs.data.prometheus import STEP, gzipped_reply, query_for

TOKEN = "PROMETHEUS_TOKEN"
"""The environment variable."""

_DAY = 86_400
_TIMEOUT = 150
"""Seconds. Prometheus gives up on a query after 120."""
_TOO_MUCH = (422, 503, 504)
"""The statuses of too many samples and of a timeout, which a shorter range may mend."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the token along, to wherever it leads."""

    def redirect_request(self, *_: object) -> None:
        return None


class Prometheus:
    """It only sends `query_range`. No message holds the address, which may have a secret in it."""

    def __init__(self, url: str, token: str) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username is not None or parts.query or parts.fragment:
            raise InputError(
                f"--prometheus: write a plain address, like http://localhost:9090. A token goes in {TOKEN}."
            )
        self._url = url.rstrip("/").removesuffix("/api/v1") + "/api/v1/query_range"
        self._headers = {"Accept-Encoding": "gzip"}
        if token := token.strip():
            if not (token.isascii() and token.isprintable()):
                raise InputError(f"{TOKEN} has characters that no token has. Set it again.")
            if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
                raise InputError(
                    f"--prometheus: http would send {TOKEN} in the clear. Use https, or a port-forward."
                )
            self._headers["Authorization"] = f"Bearer {token}"

    def history(self, resource: str, namespace: str | None, days: int, end: int, notes: Notes) -> bytes:
        """Return one gzipped reply, of whole days up to `end`."""
        query, joined = query_for(resource, namespace), dict[str, list[str]]()
        for start in range(end - days * _DAY + STEP, end + 1, _DAY):
            for series in self._pieces(query, start, start + _DAY - STEP, notes):
                labels = json.dumps(series["metric"], sort_keys=True)
                joined.setdefault(labels, []).append(json.dumps(series["values"]))
        if not joined:
            raise InputError(
                f"Prometheus has no samples for this query. It must scrape the kubelets' cAdvisor: {query}"
            )
        first = min(json.loads(pieces[0])[0][0] for pieces in joined.values())
        if end - first < (days - 1) * _DAY:
            notes.warn(f"Prometheus has only {(end - first) / _DAY:.1f} days of {resource} use.")
        # Kept as text until now, the samples take a tenth of the memory.
        return gzipped_reply(
            (json.loads(labels), [pair for piece in pieces for pair in json.loads(piece)])
            for labels, pieces in joined.items()
        )

    def _pieces(self, query: str, start: int, end: int, notes: Notes) -> Iterator[dict[str, Any]]:
        """Halve the range until Prometheus takes it."""
        status, reply = self._ask({"query": query, "start": start, "end": end, "step": STEP})
        match reply:
            case {"status": "success", "data": {"resultType": "matrix", "result": list(result)}}:
                for warning in reply.get("warnings", ()):
                    notes.warn("Prometheus warned", str(warning))
                yield from result
            case _ if status in _TOO_MUCH and start < end:
                middle = start + (end - start) // STEP // 2 * STEP
                yield from self._pieces(query, start, middle, notes)
                yield from self._pieces(query, middle + STEP, end, notes)
            case _ if status in (401, 403):
                raise InputError(
                    f"Prometheus refused with status {status}. Put a token that it takes in {TOKEN}."
                )
            case {"errorType": _, "error": error}:
                raise InputError(f"Prometheus refused the query: {error}")
            case _:
                raise InputError(
                    f"--prometheus: the answer, with status {status}, is not that of Prometheus' API. "
                    "Check the address."
                )

    def _ask(self, parameters: dict[str, object]) -> tuple[int, Any]:
        request = urllib.request.Request(f"{self._url}?{urlencode(parameters)}", headers=self._headers)
        try:
            try:
                response = urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT)
            except HTTPError as refusal:
                response = refusal
            with response:
                body = response.read()
            body = gzip.decompress(body) if response.headers["Content-Encoding"] == "gzip" else body
        except (OSError, EOFError, http.client.HTTPException) as error:
            raise InputError(
                f"--prometheus: there is no answer: {getattr(error, 'reason', type(error).__name__)}."
            ) from None
        with suppress(ValueError):
            return response.status, json.loads(body)
        return response.status, None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def last_step() -> int:
    return int(time.time()) // STEP * STEP
