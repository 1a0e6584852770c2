"""A guard's counters, and the place that keeps them in memory."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, Protocol

from lockgroove.core.judge.steps import HashedStep
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts


class Used(NamedTuple):
    steps: int
    tokens: Decimal
    cost: Decimal


class Left(NamedTuple):
    """None means that there is no limit."""

    steps: int | None
    tokens: Decimal | None
    cost: Decimal | None


@dataclass(slots=True)
class Counters:
    steps: int = 0
    spent: Amounts = NO_AMOUNTS
    exhausted: str | None = None
    """The budget that was passed. It is stored, so that raising the limit reopens nothing."""
    holds: dict[str, Amounts] = field(default_factory=dict)
    """By holder. One that crashed never lets go, as it may have spent it."""


class GuardLedger(Protocol):
    hash_key: bytes

    def change(self) -> AbstractContextManager[Counters]:
        """What the block does to the counters is kept, even if it raises."""

    def remember(self, step: HashedStep) -> None:
        """Call it within `change`."""

    def remembered(self) -> Iterable[HashedStep]: ...

    def close(self) -> None: ...


class MemoryLedger:
    hash_key = b""

    def __init__(self) -> None:
        self._counters = nullcontext(Counters())

    def change(self) -> AbstractContextManager[Counters]:
        return self._counters

    def remember(self, step: HashedStep) -> None:
        pass

    def remembered(self) -> Iterable[HashedStep]:
        return ()

    def close(self) -> None:
        pass
