"""Keeps the values of containers' `env` out of everything that is saved, yet lets a change show."""

import hashlib
import json

_ENV_DIGEST = "KSIM_ENV_DIGEST"
# These annotations hold a copy of the whole object, `env` included.
_COPIES = (
    "last-applied-configuration",
    "last-applied",
    "objectset.rio.cattle.io/applied",
    "kapp.k14s.io/original",
)


def digest(tree: object) -> str:
    """Return ten hex digits: enough to tell templates apart, too few to give back a secret."""
    return hashlib.sha256(json.dumps(tree, sort_keys=True, default=str).encode()).hexdigest()[:10]


def without_env(tree: object) -> object:
    """Return a copy in which each `env` list is its digest. Doing this twice changes nothing more."""
    if isinstance(tree, list):
        return [without_env(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    return {
        key: _digested(value) if key == "env" and isinstance(value, list) else without_env(value)
        for key, value in tree.items()
        if key != "managedFields" and not str(key).endswith(_COPIES)
    }


def _digested(env: list[object]) -> list[object]:
    match env:
        case [] | [{"name": "KSIM_ENV_DIGEST"}]:
            return env
    return [{"name": _ENV_DIGEST, "value": digest(env)}]
