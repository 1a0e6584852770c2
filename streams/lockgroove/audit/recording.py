"""What an audit reads. Topics go by their suffix, and values are in single-object encoding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.journal import Control
from lockgroove.wire.avro import Codec
from lockgroove.wire.entries import JOURNAL
from lockgroove.wire.envelopes import ALARMS, HALT_RECORDS, NOTICES, PERMITS, VERDICTS
from lockgroove.wire.records import Headers

RECEIPTS = "receipts"
"""Holds the verdicts of what went to `deliver_to` topics. Not every recording has it."""
VERDICT_TOPICS = (*map(str, Ruling), RECEIPTS)
ANSWERS: dict[str, Codec[Any]] = {"permits": PERMITS, "halts": HALT_RECORDS}
"""What the judge tells runtimes. Not every recording has them."""
FAMILIES = {
    **dict.fromkeys(VERDICT_TOPICS, VERDICTS),
    **{topic: codec.family for topic, codec in ANSWERS.items()},
    "recovery": NOTICES,
    "alarms": ALARMS.family,
    "journal": JOURNAL,
}
"""The journal comes last, so that it reaches at least as far as the others."""

Progress = Callable[[int, int], None]
"""Takes the work done, and the whole."""


def ruling_in(topic: str) -> str:
    return str(Ruling.DELIVERED) if topic == RECEIPTS else topic


class Place(NamedTuple):
    topic: str
    partition: int
    offset: int
    block: int = 0
    """Where its block starts, in an exported file."""


class Stored(NamedTuple):
    place: Place
    time: int
    key: bytes | None
    headers: Headers
    value: bytes


class Extent(Struct, frozen=True):
    starts: dict[int, int]
    ends: dict[int, int]

    @property
    def size(self) -> int:
        return sum(max(end - self.starts[at], 0) for at, end in self.ends.items())


class Snapshot(Struct, frozen=True):
    judged: dict[int, int]
    """How far the judge had committed, before any of the extents was taken."""
    extents: dict[str, Extent]
    horizons: dict[str, int]
    """For a topic whose start has been deleted, the time up to which records may be gone."""
    time: int = 0

    def extent(self, topic: str) -> Extent:
        return self.extents.get(topic) or Extent({}, {})


class Recording(Protocol):
    id: str
    """Names its index."""

    def controls(self) -> list[Control]: ...

    def extent(self, topic: str) -> Extent: ...

    def snapshot(self) -> Snapshot: ...

    def read(self, topic: str, extent: Extent) -> Iterator[Stored]:
        """Each partition's records in order."""

    def fetch(self, places: Iterable[Place]) -> Mapping[Place, Stored]:
        """Those that are still there."""

    def close(self) -> None: ...


class ProgressMeter:
    """Reports progress through several readings, now and then."""

    def __init__(self, extents: Iterable[Extent], progress: Progress | None) -> None:
        self._whole = sum(extent.size for extent in extents)
        self._done = 0
        self._progress = progress

    def over(self, records: Iterator[Stored]) -> Iterator[Stored]:
        for record in records:
            self._done += 1
            if self._progress and self._done % 2000 == 0:
                self._progress(self._done, self._whole)
            yield record
