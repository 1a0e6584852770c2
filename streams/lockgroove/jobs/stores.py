"""What a loop needs of a store, and the store in memory."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from hashlib import blake2b
from typing import Any, Protocol, Self

from lockgroove.core.model.durations import DAY
from lockgroove.jobs.records import Act, Part, StateChange

ACTS_KEPT = 90 * DAY
KEY_VARIABLE = "LOCKGROOVE_LOOP_KEY"


class HashKey:
    """Stands between the ids and entities that a loop is given, and what it stores."""

    def __init__(self, secret: str) -> None:
        seed = blake2b(secret.strip().encode(errors="surrogateescape")).digest()
        self._hash = blake2b(key=seed, digest_size=12)
        self.id = self("key", "")[2:10]

    def __call__(self, kind: str, text: str) -> str:
        keyed = self._hash.copy()
        keyed.update(f"{kind}:{text}".encode(errors="backslashreplace"))
        return f"h:{keyed.hexdigest()}"

    @staticmethod
    def given() -> str | None:
        return os.environ.get(KEY_VARIABLE, "").strip() or None

    @staticmethod
    def new_secret() -> str:
        return secrets.token_urlsafe(32)


class LoopStore(Protocol):
    hash: HashKey
    exclusive: bool
    """Whether nothing else can write while this is open."""

    def get(self, part: Part, key: str) -> Any: ...

    def items(self, part: Part) -> list[tuple[str, Any]]:
        """For IN_FLIGHT, in the one order in which every writer sees them."""

    def write(self, changes: Iterable[StateChange], *, sync: bool = False) -> None:
        """Apply changes in order. They outlive the process, and with `sync` the machine.

        It returns with all that anyone wrote before them in view.
        """

    def refresh(self) -> None: ...

    def log(self, line: str) -> None: ...

    def log_lines(self) -> Iterator[str]: ...

    def record(self, act: Act) -> None:
        """Kept apart from the state, so that a double act shows even when the state was lost."""

    def acts(self) -> Iterator[Act]: ...


class Backend(Protocol):
    """Where loops are kept."""

    def open(
        self, name: str, *, create: bool = False, read_only: bool = False, wait: int = 0
    ) -> AbstractContextManager[LoopStore]: ...


class MemoryLoopStore:
    exclusive = True

    def __init__(self, hash_key: HashKey | None = None) -> None:
        self.hash = hash_key or HashKey(HashKey.new_secret())
        self.parts: dict[Part, dict[str, Any]] = {part: {} for part in Part}
        self._lines: list[str] = []
        self._acts: list[Act] = []

    @classmethod
    def copy_of(cls, store: LoopStore) -> Self:
        copy = cls(store.hash)
        copy.parts = {part: dict(store.items(part)) for part in Part}
        return copy

    def get(self, part: Part, key: str) -> Any:
        return self.parts[part].get(key)

    def items(self, part: Part) -> list[tuple[str, Any]]:
        return list(self.parts[part].items())

    def write(self, changes: Iterable[StateChange], *, sync: bool = False) -> None:
        for part, key, value in changes:
            if value is None:
                self.parts[part].pop(key, None)
            else:
                self.parts[part][key] = value

    def refresh(self) -> None:
        pass

    def log(self, line: str) -> None:
        self._lines.append(line)

    def log_lines(self) -> Iterator[str]:
        return iter(self._lines)

    def record(self, act: Act) -> None:
        self._acts.append(act)

    def acts(self) -> Iterator[Act]:
        return iter(self._acts)
