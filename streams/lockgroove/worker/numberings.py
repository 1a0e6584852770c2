"""Stores how far each raw partition's records have been numbered, together with its position.

It is in the offset commit's metadata, which is quick to read, and in the positions topic, for when
Kafka has forgotten the group's offsets.
"""

from collections.abc import Iterator, Mapping

from lockgroove.core.ordering.numbering import Numbering
from lockgroove.wire.envelopes import Position
from lockgroove.wire.records import Partition
from lockgroove.worker.runner import OUR_COMMIT

_NEXT, _HOME = "numbered", "home"


def as_metadata(numbering: Numbering) -> str:
    return f"{OUR_COMMIT} {numbering.next} {numbering.home}" if numbering.next else OUR_COMMIT


def from_metadata(metadata: str | None) -> Numbering | None:
    """None if the commit is not ours."""
    word, *numbers = (metadata or "").split(" ")
    return Numbering(*map(int, numbers)) if word == OUR_COMMIT else None


def as_positions(at: Partition, numbering: Numbering, before: Numbering) -> Iterator[Position]:
    yield Position(*at, numbering.next, _NEXT)
    if numbering.home != before.home:
        yield Position(*at, numbering.home, _HOME)


def from_marks(at: Partition, marks: Mapping[str, Mapping[Partition, int]]) -> Numbering:
    blank = Numbering()
    return Numbering(marks[_NEXT].get(at, blank.next), marks[_HOME].get(at, blank.home))
