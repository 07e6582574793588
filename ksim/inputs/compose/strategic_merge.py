"""The three-way strategic merge of `kubectl apply`, followed by the API server's own spelling."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from ksim.api.base import as_written
from ksim.api.values.quantity import parse_quantity
from ksim.inputs.read import trees

# Upstream's patchMergeKey. Any other list is replaced whole.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    **dict.fromkeys(("schedulingGates", "resourceClaims"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_RETAIN_KEYS = ("volumes", "strategy", "resourceClaims")
"""In these, a change clears the keys that the manifest does not give."""
_OMITTED_IF_ZERO = frozenset(
    (
        *("readOnly", "hostNetwork", "hostPID", "hostIPC", "hostPort", "stdin", "stdinOnce", "tty"),
        *("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"),
    )
)
_QUANTITIES = ("requests", "limits", "overhead", "sizeLimit", "divisor")
_FILLED_IN = ("apiVersion", "divisor", "expirationSeconds", "defaultMode", "scheme")
"""Defaults that the server puts inside a list that is replaced whole."""


def three_way(last: Any, given: Any, live: Any, field: str = "") -> Any:
    """Set what is `given`, remove what only the `last` manifest had, and keep the rest of what is `live`."""
    if isinstance(given, dict):
        return _merge_maps(last, given, live if isinstance(live, dict) else {}, field)
    key = _MERGE_KEYS.get(field)
    if key and _all_have(given, key) and _all_have(live, key):
        return _merge_lists(last if _all_have(last, key) else [], given, live, field)
    return live if _is_stored_as(given, live, field) else given


def _merge_maps(last: Any, given: dict[str, Any], live: dict[str, Any], field: str) -> dict[str, Any]:
    removed = last if isinstance(last, dict) else {}
    merged = {key: value for key, value in live.items() if key in given or key not in removed}
    for key, value in given.items():
        if value is None or (key in _OMITTED_IF_ZERO and not value):
            merged.pop(key, None)
        else:
            inner = field if field in _QUANTITIES else key
            merged[key] = three_way(removed.get(key), value, live.get(key), inner)
    if field in _RETAIN_KEYS and given and merged != live:
        return {key: value for key, value in merged.items() if key in given}
    if field == "resources" and merged != live:
        merged.pop("firstRequests", None)
    return merged


def _all_have(listed: object, key: str) -> bool:
    return isinstance(listed, list) and all(trees.get(item, key) is not None for item in listed)


def _by_key(listed: list[Any], key: str) -> dict[Hashable, Any]:
    """A key may come twice, as one port does for TCP and UDP."""
    seen: Counter[str] = Counter()
    keyed: dict[Hashable, Any] = {}
    for item in listed:
        seen[name := str(item[key])] += 1
        keyed[name, seen[name]] = item
    return keyed


def _merge_lists(last: list[Any], given: list[Any], live: list[Any], field: str) -> list[Any]:
    """The manifest sets the order. An item that only the server has stays ahead of those it preceded."""
    removed, wanted, present = (_by_key(listed, _MERGE_KEYS[field]) for listed in (last, given, live))
    position = {key: index for index, key in enumerate(present)}
    others = [key for key in reversed(present) if key not in wanted and key not in removed]
    merged = []
    for key, item in wanted.items():
        while others and position[others[-1]] < position.get(key, -1):
            merged.append(present[others.pop()])
        merged.append(three_way(removed.get(key), item, present.get(key), field))
    return merged + [present[key] for key in reversed(others)]


def _is_stored_as(given: Any, live: Any, field: str) -> bool:
    """Whether the server, given the one, would show the other."""
    if isinstance(given, list) and isinstance(live, list) and len(given) == len(live):
        return all(_is_stored_as(item, stored, field) for item, stored in zip(given, live, strict=True))
    if isinstance(given, dict) and isinstance(live, dict):
        spelt = _merge_maps(None, given, live, field)
        return spelt == live and all(key in given or key in _FILLED_IN for key in live)
    if isinstance(given, dict | list) or isinstance(live, dict | list) or live is None:
        return False
    if isinstance(live, bool):
        return str(given).lower() in (("true", "yes", "on") if live else ("false", "no", "off"))
    with suppress(ValueError):
        if field in _QUANTITIES:
            return parse_quantity(given) == parse_quantity(live)
        if field in ("defaultMode", "mode") and isinstance(given, str):
            return bool(int(given, 8) == live)
    return str(live) == as_written(given)
