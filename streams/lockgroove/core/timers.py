"""A time-ordered index inside a table. The judge, the join and the watch each keep one.

A timer is the key `t`, its due time and a name. Its owner decides what the name means.
"""

from typing import NamedTuple

from lockgroove.core.model.store import Store, after_prefix, u64

_PREFIX = b"t"


class Timer(NamedTuple):
    due: int
    name: bytes


class Timers:
    def __init__(self, store: Store) -> None:
        self._store = store

    def set(self, due: int, name: bytes) -> None:
        self._store.put(_PREFIX + u64(due) + name, b"\x01")

    def cancel(self, due: int, name: bytes) -> None:
        self._store.delete(_PREFIX + u64(due) + name)

    def next_due(self) -> int | None:
        first = self._before(after_prefix(_PREFIX), 1)
        return first[0].due if first else None

    def due_by(self, now: int, limit: int) -> list[Timer]:
        """The earliest timers that are due. Each stays set until it is cancelled."""
        return self._before(_PREFIX + u64(now + 1), limit)

    def _before(self, end: bytes, limit: int) -> list[Timer]:
        keys = self._store.keys(_PREFIX, end, limit)
        return [Timer(int.from_bytes(key[1:9]), key[9:]) for key in keys]
