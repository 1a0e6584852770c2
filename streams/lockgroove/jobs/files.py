"""The file store. A loop has these files in its folder:

NAME.json      its state, replaced whole at the end of a run
NAME.progress  each change since then, a line at a time; it is gone after a clean end
NAME.log       a line for each run
NAME.acts      a line for each action, for the report
NAME.key       the key of its hashes
NAME.lock      held for a run
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from os import PathLike
from pathlib import Path

import msgspec

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.document import read_document, write_document
from lockgroove.jobs.records import KINDS, VERSION, Act, Part, StateChange
from lockgroove.jobs.runlog import Ending, LogLine
from lockgroove.jobs.stores import ACTS_KEPT, KEY_VARIABLE, HashKey, LoopStore, MemoryLoopStore
from lockgroove.text.files import decode_leniently, read_bytes, read_text

DEFAULT_FOLDER = Path(".agents/loops")

_encode = msgspec.json.Encoder().encode
_decode_step = msgspec.json.Decoder(tuple[int, list[tuple[Part, str, msgspec.Raw]]]).decode
_decode_act = msgspec.json.Decoder(tuple[int, Act]).decode


class LoopBusyError(LockgrooveError):
    """Another run holds the loop."""


class Files:
    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        """`folder` defaults to LOCKGROOVE_LOOPS, else .agents/loops."""
        self.folder = Path(folder or os.environ.get("LOCKGROOVE_LOOPS") or DEFAULT_FOLDER)

    def names(self) -> list[str]:
        found = (file for kind in ("json", "log") for file in self.folder.glob(f"*.{kind}"))
        return sorted({file.stem for file in found})

    @contextmanager
    def open(
        self, name: str, *, create: bool = False, read_only: bool = False, wait: int = 0
    ) -> Iterator[LoopStore]:
        if not create and name not in self.names():
            raise LockgrooveError(f"there is no loop {name} in {self.folder}")
        store = FileStore(self.folder.absolute(), name)
        with ExitStack() as stack:
            if read_only:
                store.peek()
            else:
                with _naming_the_file():
                    store.acquire(stack, wait, is_run=create)
            yield store


class FileStore(MemoryLoopStore):
    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        self._folder, self._name = folder, name
        self._unknown: dict[str, object] = {}
        self._appending: dict[str, FileIO] = {}
        self._newest_act = 0
        self._changed = False

    def peek(self) -> None:
        """Read without the lock, to look at a loop while it runs."""
        with suppress(FileNotFoundError):
            self._load(may_make_key=False)
        self.exclusive = not self._is_locked()

    def acquire(self, stack: ExitStack, wait: int, *, is_run: bool) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        stack.callback(self._close_files)
        try:
            self._lock(stack, wait)
            self._load(may_make_key=True)
        except LockgrooveError as error:
            busy = isinstance(error, LoopBusyError)
            note = Ending.BUSY if busy else f"{Ending.FAILED}: its state cannot be read"
            if is_run:
                self.log(str(LogLine(time.time_ns() // 1_000_000, 0, 0, note)))
            raise
        if self._path("progress").exists():
            self._changed = True
            self._save()
        stack.callback(self._save)

    def write(self, changes: Iterable[StateChange], *, sync: bool = False) -> None:
        if changes := list(changes):
            self._changed |= any(change.part is not Part.RUNS for change in changes)
            self._append("progress", _encode((VERSION, changes)), sync=sync)
            super().write(changes)

    def log(self, line: str) -> None:
        self._append("log", line.encode(), sync=True)

    def log_lines(self) -> Iterator[str]:
        path = self._path("log")
        return iter(decode_leniently(read_bytes(path)).split("\n") if path.exists() else ())

    def record(self, act: Act) -> None:
        self._append("acts", _encode((VERSION, act)))
        self._newest_act = act.time

    def acts(self) -> Iterator[Act]:
        with suppress(FileNotFoundError), self._path("acts").open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # A crash may have cut a line short.
                    yield _decode_act(line)[1]

    def _path(self, kind: str) -> Path:
        return self._folder / f"{self._name}.{kind}"

    def _lock(self, stack: ExitStack, wait: int) -> None:
        file = stack.enter_context(self._path("lock").open("a"))
        deadline = time.monotonic() + wait / 1000
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() >= deadline:
                raise LoopBusyError(
                    f"another run of {self._name} is still in progress; nothing was done"
                )
            time.sleep(0.02)

    def _is_locked(self) -> bool:
        try:
            with suppress(FileNotFoundError), self._path("lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def _load(self, *, may_make_key: bool) -> None:
        path, key_id = self._path("json"), None
        if os.path.lexists(path):
            document = read_document(read_text(path), str(path))
            self.parts, self._unknown, key_id = document.parts, document.unknown, document.key_id
        self.hash = self._find_key(key_id, may_make=may_make_key)
        if self._path("progress").exists():
            self._replay(self._path("progress"))

    def _find_key(self, wanted: str | None, *, may_make: bool) -> HashKey:
        path = self._path("key")
        secrets = filter(None, (HashKey.given(), read_text(path) if path.exists() else None))
        for key in map(HashKey, secrets):
            if wanted in (None, key.id):
                return key
        if wanted:
            raise LockgrooveError(
                f"{self._path('json')} contains hashes, but their key is in neither {path} nor "
                f"{KEY_VARIABLE}. Without it the loop would repeat its actions; restore the key"
            )
        secret = HashKey.new_secret()
        if may_make:
            self._replace("key", f"{secret}\n".encode(), 0o600)
        return HashKey(secret)

    def _replay(self, path: Path) -> None:
        # What follows the last line end was being written at a crash, before its action began.
        for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
            try:
                version, steps = _decode_step(line)
                if version > VERSION:
                    raise LockgrooveError(
                        f"{path} was written by a newer release of Lockgroove; use that release"
                    )
                changes = [
                    StateChange(part, key, msgspec.json.decode(value, type=KINDS[part] | None))
                    for part, key, value in steps
                ]
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise LockgrooveError(
                    f"{path} is damaged at line {number}. The file was not changed and nothing "
                    "was run"
                ) from None
            super().write(changes)

    def _save(self) -> None:
        with _naming_the_file():
            self._close_files()
            if self._changed or self.parts[Part.RUNS]:  # A dry run leaves the file alone.
                content = write_document(self._name, self.parts, self._unknown, self.hash.id)
                self._replace("json", content)
            self._path("progress").unlink(missing_ok=True)
            oldest = next(self.acts(), None)
            if oldest and oldest.time < self._newest_act - 2 * max(ACTS_KEPT, oldest.rules.window):
                kept = (act for act in self.acts() if act.time >= self._newest_act - ACTS_KEPT)
                self._replace("acts", b"".join(_encode((VERSION, act)) + b"\n" for act in kept))

    def _append(self, kind: str, line: bytes, *, sync: bool = False) -> None:
        with _naming_the_file():
            if kind not in self._appending:
                self._appending[kind] = file = FileIO(self._path(kind), "a+")
                self._sync_folder()
                if (
                    file.seek(0, os.SEEK_END)
                    and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                ):
                    line = b"\n" + line
            file, rest = self._appending[kind], line + b"\n"
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:  # A full disk must not leave half a line for the next to follow.
                file.truncate(file.seek(0, os.SEEK_END) - (len(line) + 1 - len(rest)))
                raise
            if sync:
                os.fsync(file.fileno())

    def _replace(self, kind: str, content: bytes, mode: int = 0o666) -> None:
        path, draft = self._path(kind).resolve(), self._path(f"{kind}.new")
        if path.exists():
            mode = path.stat().st_mode & 0o777
        draft.unlink(missing_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        self._sync_folder()

    def _sync_folder(self) -> None:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _close_files(self) -> None:
        while self._appending:
            self._appending.popitem()[1].close()


@contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" to {error.filename}" if error.filename else ""
        raise LockgrooveError(f"cannot write the loop's state{where}: {error.strerror}") from None
