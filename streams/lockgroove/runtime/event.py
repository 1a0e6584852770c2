"""A judged event, as a program sees it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from lockgroove.core.model.durations import as_datetime
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.payloads import data_of
from lockgroove.wire.records import OUR_PREFIX


@dataclass(frozen=True, kw_only=True)
class Event:
    type: str
    # The payload and subject stay out of `repr`, which is how they would reach a log.
    data: Any = field(repr=False)
    """Parsed JSON, text, bytes, or None."""
    subject: str | None = field(repr=False)
    id: str | None
    """The producer's own id."""
    source: str | None = field(repr=False)
    key: bytes | None = field(repr=False)
    headers: dict[str, bytes | None] = field(repr=False)

    event_id: str
    """The worker's id. It is the same on a rerun, so it serves as an idempotency key."""
    wiring: str
    root: str
    cause: str | None
    depth: int
    time: datetime
    verdict: str
    reason: str | None
    """On a delivered event, the reason that it would have been refused for."""
    coalesced: bool
    """A must-deliver event that repeats an earlier one, so that a pager can group it."""
    via: str | None
    """How a source's event found its way back into this lineage."""
    grant: str | None
    """Set on a recovery attempt, and on what descends from one."""
    links: tuple[str, ...] = ()
    """The ids of its other causes."""
    claimed: bool = False
    """Whether its wiring shares a topic, so that no ACL vouches for `wiring`."""

    @classmethod
    def of(cls, judged: Judged) -> Self:
        verdict, _, record = judged
        return cls(
            type=record.type or "",
            data=data_of(record),
            subject=record.subject,
            id=record.id,
            source=record.source,
            key=record.key,
            headers={h.name: h.value for h in record.headers if not h.name.startswith(OUR_PREFIX)},
            event_id=verdict.event,
            wiring=verdict.wiring,
            root=verdict.root,
            cause=verdict.cause,
            depth=verdict.depth,
            time=as_datetime(verdict.time),
            verdict=str(verdict.verdict),
            reason=str(verdict.reason) if verdict.reason else None,
            coalesced=verdict.coalesced,
            via=str(verdict.via) if verdict.via else None,
            grant=verdict.grant,
            links=verdict.links,
            claimed=verdict.claimed,
        )
