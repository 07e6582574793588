"""A short digest. Never save one of what a run does not read: it would confirm a guessed password."""

import hashlib
import json


def digest(tree: object) -> str:
    return hashlib.sha256(json.dumps(tree, sort_keys=True, default=str).encode()).hexdigest()[:10]
