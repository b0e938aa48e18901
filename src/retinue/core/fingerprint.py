"""A short hash of values, from which a step's key is made. Keys are stored, so a value's hash must never change."""

import hashlib
from typing import Any

from retinue.core.jsonio import dumps
from retinue.core.objects import Unstorable
from retinue.core.values import to_json


def fingerprint(*parts: object) -> str:
    return hashlib.blake2b(dumps([_identity(part) for part in parts]), digest_size=6).hexdigest()


def _identity(value: object) -> Any:
    """A live object counts by its class alone, as it is a new object in a new process."""
    if isinstance(value, dict):
        return sorted(([str(key), _identity(item)] for key, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    try:
        return to_json(value)
    except Unstorable:
        return type(value).__qualname__
