"""The ordered byte store that state lives in. `storage` implements it."""

import struct
from typing import Protocol

u64 = struct.Struct(">Q").pack
"""A number as part of a key. It is big-endian, so keys sort as their numbers do."""


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes) -> None: ...

    def delete(self, key: bytes) -> None: ...

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        """The first `limit` keys from `start` up to, and not including, `end`."""


def after_prefix(prefix: bytes) -> bytes:
    """The smallest key that is greater than every key with this prefix."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])
