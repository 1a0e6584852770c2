"""What a loop remembers. Format version 1: a field may be added only at the end, with a default."""

import re
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct

VERSION = 1


def is_hash(key: str) -> bool:
    return bool(re.fullmatch(r"h:[0-9a-f]{24}", key))


class Part(StrEnum):
    HEAD = "head"
    HANDLED = "handled"
    WAITING = "waiting"
    """Items that were held back, and stay due when the cursor has passed them."""
    COOLDOWNS = "cooldowns"
    COUNTERS = "counters"
    IN_FLIGHT = "in_flight"
    RUNS = "runs"
    """Runs that have begun, and have no line in the log yet."""


class Rehearsal(Struct, array_like=True, frozen=True):
    """The dry run of a backfill."""

    written: str
    since: int
    time: int


class Head(Struct, array_like=True, frozen=True):
    time: int | None = None
    last_id: str | int | None = None
    """The cursor is either a time or a last id."""
    last_run: int | None = None
    rehearsal: Rehearsal | None = None
    began: int | None = None
    """The time of a first run that was shown no id to start from."""


class Seen(Struct, array_like=True, frozen=True, gc=False):
    until: int | None = None
    """When it may be forgotten. None for a key that another tool wrote, until we first prune."""
    time: int | None = None
    """The item's own."""


class Attempts(Struct, array_like=True, frozen=True, gc=False):
    count: int
    until: int | None = None
    """None if it is kept forever, as it is when a stop condition rests on it."""
    dropped: int | None = None
    """When `max_attempts` last dropped an item, at this count."""


class Rules(Struct, array_like=True, frozen=True):
    window: int
    cooldown: int | None = None
    max_attempts: int | None = None


class Flight(Struct, array_like=True, frozen=True):
    """An action that has begun. It holds all that settling it takes, as a person may have to."""

    item: str
    entity: str
    counter: str
    attempt: int
    rules: Rules
    since: int | None = None
    """None for an entry that was only listed in the state file."""
    time: int | None = None
    opened: bool = False
    """A release that lacks this field sees a crash, and so still starts nothing that conflicts."""

    @property
    def is_open(self) -> bool:
        """Whether it is open on purpose, as is every entry that we did not write.

        A bare hash is ours, with its details lost, so it may be a crash.
        """
        return self.opened or (self.since is None and not is_hash(self.item))


class Act(Struct, array_like=True, frozen=True, gc=False):
    time: int
    item: str
    entity: str
    rules: Rules


class StateChange(NamedTuple):
    part: Part
    key: str
    value: Any
    """None deletes the key."""


KINDS: dict[Part, Any] = {
    Part.HEAD: Head,
    Part.HANDLED: Seen,
    Part.WAITING: Seen,
    Part.COOLDOWNS: int,
    Part.COUNTERS: Attempts,
    Part.IN_FLIGHT: Flight,
    Part.RUNS: int,
}
