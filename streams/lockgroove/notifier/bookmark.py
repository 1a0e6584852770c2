"""What a courier keeps in the metadata of its committed offset, so that it needs no topic.

Every alarm before that offset was accepted, or is listed here as set aside.
"""

from collections.abc import Mapping
from typing import Self

import msgspec
from msgspec import Struct

_MOST_RUNS = 50
"""Brokers take 4096 bytes of metadata."""

Run = tuple[int, int, str]
"""The first and last offsets of some alarms that were set aside, and why the last one failed."""


class EndpointTrouble(Struct, frozen=True, kw_only=True):
    address_hash: str
    why: str
    since: int
    not_before: int = 0
    """When its Retry-After ends."""
    is_gone: bool = False
    only_waits: bool = False
    """Whether the endpoint works, and the Retry-After came with an alarm that is set aside."""
    failures: int = 0
    last_tried: int = -1
    """The offset of the waiting alarm that failed last."""
    was_set_aside: bool = False
    """Whether the last post was of one that is set aside. With these, turns outlast a restart."""


class Bookmark(Struct, frozen=True, kw_only=True):
    version: int = 1
    trouble: EndpointTrouble | None = None
    set_aside: tuple[Run, ...] = ()

    @classmethod
    def decode(cls, metadata: str | None) -> Self:
        """An earlier release, or a reset of the group's offsets, leaves none."""
        try:
            return msgspec.json.decode(metadata or "", type=cls)
        except msgspec.DecodeError:
            return cls()

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def why_set_aside(self, offset: int) -> str | None:
        return next((why for first, last, why in self.set_aside if first <= offset <= last), None)


def as_runs(reasons: Mapping[int, str]) -> tuple[Run, ...]:
    """If there are too many, the closest are joined. That can repeat a post, but loses none."""
    offsets = sorted(reasons)
    if not offsets:
        return ()
    widest_first = sorted(range(1, len(offsets)), key=lambda at: offsets[at - 1] - offsets[at])
    cuts = sorted(widest_first[: _MOST_RUNS - 1])
    return tuple(
        (offsets[start], offsets[end - 1], reasons[offsets[end - 1]])
        for start, end in zip([0, *cuts], [*cuts, len(offsets)], strict=True)
    )
