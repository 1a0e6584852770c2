"""What the judge says: a verdict for the event, evidence for a refusal, and signals for alarms."""

from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct

from lockgroove.core.journal import Ticket
from lockgroove.core.words import AlarmKind, Reason, Ruling, Waiver


class Hop(Struct, frozen=True, gc=False):
    """One ancestor."""

    event: str
    wiring: str
    type: str


class Spending(Struct, frozen=True, gc=False):
    """One wiring's share of a lineage's counters."""

    wiring: str
    events: int
    tokens: str
    cost: str


class Evidence(Struct, frozen=True, kw_only=True):
    """Why an event was refused, as it stood at that moment."""

    event: str
    wiring: str
    type: str
    reason: Reason
    fingerprint: str
    limit: str | None
    used: str | None
    """What the count would have been with this event, where a budget refused it."""
    depth: int
    events: int
    tokens: str
    cost: str
    spending: tuple[Spending, ...]
    path: tuple[Hop, ...]
    """The nearest ancestors, oldest first. `depth` less their number is how many are left out."""
    window: tuple[str, ...]
    """For `subject-limit`: the subject's latest delivered events, oldest first."""
    digest: str = ""

    def computed_digest(self) -> str:
        """SHA-256 of the other fields as one compact JSON array, in this order."""
        facts = [
            1,  # the digest's version
            [self.event, self.wiring, self.type, self.fingerprint],
            [self.reason, self.limit, self.used],
            [self.depth, self.events, self.tokens, self.cost],
            [[share.wiring, share.events, share.tokens, share.cost] for share in self.spending],
            [[hop.event, hop.wiring, hop.type] for hop in self.path],
            self.window,
        ]
        return sha256(msgspec.json.encode(facts)).hexdigest()


class BudgetLeft(Struct, frozen=True, gc=False):
    """What a lineage had left when an event was delivered. None means no limit."""

    depth: int
    events: int
    tokens: str | None
    cost: str | None


class Verdict(Struct, frozen=True, kw_only=True, gc=False):
    event: str
    verdict: Ruling
    reason: Reason | None
    """On a delivered event, the reason that it would have been refused for."""
    detail: str
    wiring: str
    owner: str
    root: str
    cause: str | None
    depth: int
    time: int
    fingerprint: str
    waived_by: Waiver | None = None
    coalesced: bool = False
    repeats_event: str | None = None
    """The first copy of a resend, or else the nearest ancestor with this event's key."""
    cycle: tuple[str, ...] = ()
    """The wirings that led from that ancestor back to this event."""
    responsible: str | None = None
    responsible_owner: str | None = None
    not_before: int | None = None
    released_from: str | None = None
    left: BudgetLeft | None = None
    evidence: Evidence | None = None

    @property
    def parked(self) -> bool:
        return self.verdict is Ruling.SUPPRESSED and self.reason is Reason.KILL_SWITCH


class Signal(Struct, frozen=True, kw_only=True):
    """Something that an owner should hear of. Signals are grouped into alarms."""

    kind: AlarmKind
    wiring: str
    owner: str
    reason: str
    event: str
    root: str
    type: str
    time: int
    count: int = 1
    detail: str = ""
    cycle: tuple[str, ...] = ()
    waived_by: Waiver | None = None
    evidence: Evidence | None = None
    switch: int = 0
    """The number of the wiring's switch when this was judged."""
    offences: tuple[int, ...] = ()
    """The times of the loops that count toward the wiring's kill switch."""


class Outcome(NamedTuple):
    verdict: Verdict | None = None
    """None for controls, ticks and notes, which are not events."""
    ticket: Ticket | None = None
    """To be signed into the delivered event's token."""
    signals: tuple[Signal, ...] = ()
