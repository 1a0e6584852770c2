"""A suppressed event that waits for a release, and how a release ended."""

from enum import StrEnum
from typing import NamedTuple, Self

from msgspec import Struct

from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Verdict


class Suppressed(NamedTuple):
    event: str
    root: str
    wiring: str
    type: str
    reason: Reason | None
    time: int

    @classmethod
    def of(cls, verdict: Verdict, type: str | None, wiring: str | None = None) -> Self:
        """`wiring` is its wiring's name now, if that may have changed."""
        about = verdict.event, verdict.root, wiring or verdict.wiring
        return cls(*about, type or "", verdict.reason, verdict.time)

    @property
    def id(self) -> EventId:
        return EventId.parse(self.event)


class Released(Struct, frozen=True):
    """The verdict of a refused event that was judged again."""

    refused: str
    event: str
    verdict: Ruling
    reason: Reason | None
    time: int
    grant: str | None

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        assert verdict.released_from, "only a release stands for another event"
        facts = verdict.event, verdict.verdict, verdict.reason, verdict.time, verdict.grant
        return cls(verdict.released_from, *facts)


class Unjudged(StrEnum):
    """Why a release has no verdict."""

    GONE = "no-longer-held"
    """The journal has deleted the event."""
    PASSED_OVER = "not-released"
    PENDING = "pending"
    UNFORESEEN = "unknown"
    """In a forecast: the start of its lineage has been deleted."""


class ReleaseEnding(Struct, frozen=True):
    """What came of asking for one event's release."""

    refused: str
    wiring: str
    type: str
    outcome: str
    """A `Ruling`, or an `Unjudged`."""
    reason: Reason | None = None
    event: str | None = None
    """Its new id."""

    @classmethod
    def of(cls, asked: Suppressed, result: Released | Unjudged) -> Self:
        about = asked.event, asked.wiring, asked.type
        if isinstance(result, Unjudged):
            return cls(*about, result)
        return cls(*about, result.verdict, result.reason, result.event)
