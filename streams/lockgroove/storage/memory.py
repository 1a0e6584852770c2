"""A store in memory, for simulations and tests."""

from itertools import islice

from sortedcontainers import SortedDict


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
