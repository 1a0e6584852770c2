"""Faust tables whose writes wait for the transaction. A key is (partition, bytes).

Faust's own tables write RocksDB at once and send each change by itself, which a crash turns into
double counting. Here a write is staged; the stage sends the staged writes as the changelog inside
its transaction, and stores them only once that has committed.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import faust
from faust.stores.base import Store

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.storage.rocksdb import Replica

Key = tuple[int, bytes]


class StagingStore(Store[Key, bytes]):
    """Registered as `lockgroove://` in the `faust.stores` entry points."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.replicas: dict[int, Replica] = {}

    def get(self, key: Key, default: Any = None) -> Any:
        value = self.replicas[key[0]].get(key[1])
        return default if value is None else value

    def __getitem__(self, key: Key) -> bytes:
        value: bytes | None = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Key, value: bytes) -> None:
        self.replicas[key[0]].stage(key[1], value)

    def __delitem__(self, key: Key) -> None:
        self.replicas[key[0]].stage(key[1], None)

    def __iter__(self) -> Iterator[Key]:
        for partition, replica in self.replicas.items():
            yield from ((partition, key) for key in replica.keys(b"\x01", b"\xff", None))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def apply_changelog_batch(self, *_: Any, **__: Any) -> None:
        raise LockgrooveError("Faust's recovery is off: `worker.changelog` restores tables")

    def reset_state(self) -> None:
        for replica in self.replicas.values():
            replica.wipe()

    async def backup_partition(self, *_: Any, **__: Any) -> None:
        raise LockgrooveError("the changelog is the backup")

    def restore_backup(self, *_: Any, **__: Any) -> None:
        raise LockgrooveError("the changelog is the backup")


class StagedTable(faust.Table[Key, bytes]):
    """Faust's own accessors would read twice, and send each write outside our transaction."""

    @cached_property
    def replicas(self) -> dict[int, Replica]:
        return cast("StagingStore", self.data).replicas

    def get(self, key: Key, default: Any = None) -> Any:
        value = self.replicas[key[0]].get(key[1])
        return default if value is None else value

    def __setitem__(self, key: Key, value: bytes) -> None:
        self.replicas[key[0]].stage(key[1], value)

    def __delitem__(self, key: Key) -> None:
        self.replicas[key[0]].stage(key[1], None)


class PartitionStore:
    """One partition of a table, as the `Store` that the rules use."""

    def __init__(self, table: StagedTable, partition: int) -> None:
        self._table = table
        self._partition = partition

    def get(self, key: bytes) -> bytes | None:
        return self._table.get((self._partition, key))  # type: ignore[no-any-return]

    def put(self, key: bytes, value: bytes) -> None:
        self._table[self._partition, key] = value

    def delete(self, key: bytes) -> None:
        del self._table[self._partition, key]

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        return self._table.replicas[self._partition].keys(start, end, limit)
