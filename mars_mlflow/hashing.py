"""Digests of built-in values, for keys and tags."""

import hashlib


def hash_repr(value: object, length: int = 64) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `repr(value)`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]
