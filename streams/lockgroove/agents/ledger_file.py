"""Keeps a guard's counters and hashes in an SQLite file, which several processes may share.

Format version 1:

    guard   one row: the key of the hashes, and `Counters` as JSON
    steps   the latest steps: the keyed hashes of the branch and of the key, and the type
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from lockgroove.agents.ledger import Counters
from lockgroove.core.judge.steps import REMEMBERED, HashedStep
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.tokens import HASH_KEY_SIZE

_APPLICATION = int.from_bytes(b"LkGd")
_VERSION = 1
_SECONDS_TO_WAIT_FOR_OTHERS = 30
_LAYOUT = (
    "CREATE TABLE guard (hash_key BLOB NOT NULL, counters TEXT NOT NULL)",
    "CREATE TABLE steps (number INTEGER PRIMARY KEY, branch BLOB, key BLOB, type TEXT)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
)


class LedgerFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explaining():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = sqlite3.connect(
                path.absolute(),
                _SECONDS_TO_WAIT_FOR_OTHERS,
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                self.hash_key = self._open()
            except BaseException:
                self._file.close()
                raise

    @contextmanager
    def change(self) -> Iterator[Counters]:
        file = self._file
        with self._explaining():
            file.execute("BEGIN IMMEDIATE")
            try:
                (before,) = file.execute("SELECT counters FROM guard").fetchone()
                counters = msgspec.json.decode(before, type=Counters)
                try:
                    yield counters
                finally:
                    if (after := msgspec.json.encode(counters).decode()) != before:
                        file.execute("UPDATE guard SET counters = ?", (after,))
            finally:
                file.commit()

    def remember(self, step: HashedStep) -> None:
        added = self._file.execute("INSERT INTO steps VALUES (NULL, ?, ?, ?)", step[:3])
        self._file.execute("DELETE FROM steps WHERE number <= ? - ?", (added.lastrowid, REMEMBERED))

    def remembered(self) -> list[HashedStep]:
        with self._explaining():
            rows = self._file.execute("SELECT branch, key, type FROM steps ORDER BY number")
            return [HashedStep(*row) for row in rows]

    def close(self) -> None:
        self._file.close()

    def _open(self) -> bytes:
        file = self._file
        with file:
            file.execute("BEGIN IMMEDIATE")
            if not file.execute("SELECT 1 FROM sqlite_schema").fetchone():
                for statement in _LAYOUT:
                    file.execute(statement)
                row = secrets.token_bytes(HASH_KEY_SIZE), msgspec.json.encode(Counters()).decode()
                file.execute("INSERT INTO guard VALUES (?, ?)", row)
            if file.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise sqlite3.DatabaseError("it is another program's database")
            if file.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
                raise sqlite3.DatabaseError("a newer release of Lockgroove wrote it")
        # With these a step costs no flush to the disk, and still outlives its process.
        with suppress(sqlite3.OperationalError):  # Another process is setting it.
            file.execute("PRAGMA journal_mode = WAL")
            file.execute("PRAGMA synchronous = NORMAL")
        return bytes(file.execute("SELECT hash_key FROM guard").fetchone()[0])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """A file that cannot be read is never started afresh, which would reopen its budget."""
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise LockgrooveError(f"cannot use {self._path} as a guard's state: {error}") from None
