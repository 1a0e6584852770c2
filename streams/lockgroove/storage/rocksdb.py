"""One partition of a table: a RocksDB of committed state only, and the writes staged on it."""

import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from heapq import merge
from itertools import islice
from pathlib import Path
from typing import Any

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

from lockgroove.core.model.errors import LockgrooveError

_CHECKPOINT = b"\x00checkpoint"
_UNSTAGED: Any = object()
_OUT_OF_ROOM = ("No space left on device", "File too large", "quota exceeded")

log = structlog.get_logger()


class DamagedStateError(LockgrooveError):
    """This copy cannot be trusted. It is emptied when it is closed, and restored when reopened."""

    def __init__(self, folder: Path, said: str) -> None:
        super().__init__(f"the state in {folder} is damaged: {said}")
        self.folder = folder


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
    # A filter on the memtables too, as nearly every look for a resend misses.
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_keep_log_file_num(2)
    options.set_max_open_files(256)
    return options


class Replica:
    """A `Store` whose writes are staged in memory until `apply`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.staged: dict[bytes, bytes | None] = {}
        self._staged_in_order: SortedSet[bytes] | None = None
        # The changelog is the write-ahead log: what a crash loses here is read back from there.
        self._no_log = WriteOptions()
        self._no_log.disable_wal = True  # type: ignore[method-assign,assignment]
        self._damaged = self._is_open = False
        self.checkpoint: Checkpoint | None = None
        try:
            self._open()
        except DamagedStateError as damage:
            log.warning("rebuilding damaged state", error=str(damage))
            self.wipe()

    def get(self, key: bytes) -> bytes | None:
        value = self.staged.get(key, _UNSTAGED)
        try:
            return self._db.get(key) if value is _UNSTAGED else value
        except Exception as error:
            raise self._diagnose(error) from None

    def stage(self, key: bytes, value: bytes | None) -> None:
        self.staged[key] = value
        if self._staged_in_order is not None:
            self._staged_in_order.add(key)

    put = stage

    def delete(self, key: bytes) -> None:
        self.stage(key, None)

    def keys(self, start: bytes, end: bytes, limit: int | None) -> list[bytes]:
        if self._staged_in_order is None:  # Most batches never ask, so they never sort.
            self._staged_in_order = SortedSet(self.staged)
        staged = self.staged
        own = self._staged_in_order.irange(start, end, inclusive=(True, False))
        added = (key for key in own if staged[key] is not None)
        stored = (key for key in self._stored_keys(start, end) if key not in staged)
        return list(islice(merge(added, stored), limit))

    def apply(self, changes: Iterable[tuple[bytes, bytes | None]], checkpoint: Checkpoint) -> None:
        """Store committed changes and their checkpoint, all or none."""
        batch = WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_CHECKPOINT, msgpack.encode(checkpoint))
        try:
            self._db.write(batch, self._no_log)
        except Exception as error:  # A failed flush or compaction shows here too.
            raise self._diagnose(error) from None
        self.checkpoint = checkpoint

    def unstage(self) -> None:
        self.staged = {}
        self._staged_in_order = None

    def size(self) -> int:
        parts = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._db.property_int_value(part) or 0 for part in parts)

    def wipe(self) -> None:
        self._damaged = True
        self.close()
        self._open()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            try:
                self._db.close()
            except Exception as error:  # What it could not flush is in the changelog.
                log.warning(
                    "could not close the local state cleanly", error=str(self._diagnose(error))
                )
        if self._damaged:
            shutil.rmtree(self._folder)
            self._damaged = False

    def _open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            self._db, self._is_open = Rdict(str(self._folder), _options()), True
            stored = self._db.get(_CHECKPOINT)
        except Exception as error:
            raise self._diagnose(error) from None
        self.checkpoint = msgpack.decode(stored, type=Checkpoint) if stored else None

    def _stored_keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        bounded = ReadOptions()
        bounded.set_iterate_upper_bound(end)
        cursor = self._db.iter(bounded)
        try:
            cursor.seek(start)
            while cursor.valid() and (key := cursor.key()) < end:
                yield key
                cursor.next()
            # At a damaged block a scan just ends, as if there were no more keys.
            cursor.status()
        except Exception as error:
            raise self._diagnose(error) from None
        finally:
            del cursor  # In a traceback, it would keep the database open.

    def _diagnose(self, error: Exception) -> LockgrooveError:
        """rocksdict raises a bare Exception, whose message is RocksDB's own."""
        if any(words in str(error) for words in _OUT_OF_ROOM):
            return LockgrooveError(
                f"cannot write state to {self._folder}: {error}. Nothing is lost; free some disk "
                "space, or use another --data-dir"
            )
        if "Too many open files" in str(error):
            return LockgrooveError(
                f"cannot open {self._folder}, as this process has too many open files. The state "
                "is not damaged. Raise the limit (`ulimit -n`) to 20 for each of the topology's "
                "partitions plus 500, or add workers"
            )
        self._damaged = True
        return DamagedStateError(self._folder, str(error))
