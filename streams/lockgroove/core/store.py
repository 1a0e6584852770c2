"""The ordered byte store that state lives in, and its in-memory form."""

from itertools import islice
from typing import Protocol

from sortedcontainers import SortedDict


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes) -> None: ...

    def delete(self, key: bytes) -> None: ...

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        """The first `limit` keys from `start` up to, and not including, `end`."""


class MemoryStore:
    def __init__(self) -> None:
        self.data: SortedDict[bytes, bytes] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        return self.data.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self.data[key] = value

    def delete(self, key: bytes) -> None:
        self.data.pop(key, None)

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        return list(islice(self.data.irange(start, end, inclusive=(True, False)), limit))


def after_prefix(prefix: bytes) -> bytes:
    """The smallest key that is greater than every key with this prefix."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])
