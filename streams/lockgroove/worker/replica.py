"""One partition of a table: a RocksDB of committed state only, and the writes staged on it."""

import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from heapq import merge
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, cast

import structlog
from msgspec import Struct, msgpack
from rocksdict import (
    BlockBasedOptions,
    Cache,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteBufferManager,
    WriteOptions,
)
from sortedcontainers import SortedSet

_CHECKPOINT = b"\x00checkpoint"
_UNSTAGED: Any = object()

log = structlog.get_logger()


class Checkpoint(Struct, array_like=True, frozen=True):
    """How far along the changelog this copy is."""

    topic_id: str
    offset: int
    time: int
    """This copy has seen every tombstone written before then."""
    version: int = 1


@cache
def _options() -> Options:
    """Every partition shares one block cache and one allowance for memtables."""
    table = BlockBasedOptions()
    table.set_block_cache(Cache(64 << 20))
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(8 << 20)
    options.set_write_buffer_manager(WriteBufferManager(96 << 20, False))
    options.set_keep_log_file_num(2)
    options.set_max_open_files(256)
    return options


class Replica:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.staged: dict[bytes, bytes | None] = {}
        self._staged_in_order: SortedSet[bytes] | None = None
        # The changelog is the write-ahead log: what a crash loses here is read back from there.
        self._no_log = WriteOptions()
        self._no_log.disable_wal = True  # type: ignore[method-assign,assignment]
        try:
            self._db = self._open()
        except Exception as error:  # rocksdict raises nothing more specific.
            log.warning("rebuilding damaged state", folder=str(folder), said=str(error))
            shutil.rmtree(folder)
            self._db = self._open()

    def get(self, key: bytes) -> bytes | None:
        value = self.staged.get(key, _UNSTAGED)
        return self._db.get(key) if value is _UNSTAGED else value

    def stage(self, key: bytes, value: bytes | None) -> None:
        self.staged[key] = value
        if self._staged_in_order is not None:
            self._staged_in_order.add(key)

    def keys(self, start: bytes, end: bytes, limit: int | None) -> list[bytes]:
        if self._staged_in_order is None:  # Most batches never ask, so they never sort.
            self._staged_in_order = SortedSet(self.staged)
        staged = self.staged
        own = self._staged_in_order.irange(start, end, inclusive=(True, False))
        added = (key for key in own if staged[key] is not None)
        stored = (key for key in self._stored_keys(start, end) if key not in staged)
        return list(islice(merge(added, stored), limit))

    @property
    def checkpoint(self) -> Checkpoint | None:
        stored = self._db.get(_CHECKPOINT)
        return msgpack.decode(stored, type=Checkpoint) if stored else None

    def apply(self, changes: Iterable[tuple[bytes, bytes | None]], checkpoint: Checkpoint) -> None:
        """Store committed changes and their checkpoint, all or none."""
        batch = WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_CHECKPOINT, msgpack.encode(checkpoint))
        self._db.write(batch, self._no_log)

    def unstage(self) -> None:
        self.staged = {}
        self._staged_in_order = None

    def size(self) -> int:
        parts = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._db.property_int_value(part) or 0 for part in parts)

    def wipe(self) -> None:
        self.close()
        shutil.rmtree(self._folder)
        self._db = self._open()

    def close(self) -> None:
        self._db.close()

    def _open(self) -> Rdict:
        self._folder.mkdir(parents=True, exist_ok=True)
        return Rdict(str(self._folder), _options())

    def _stored_keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        bounded = ReadOptions()
        bounded.set_iterate_upper_bound(end)
        keys = cast("Iterator[bytes]", self._db.keys(from_key=start, read_opt=bounded))
        return takewhile(lambda key: key < end, keys)
