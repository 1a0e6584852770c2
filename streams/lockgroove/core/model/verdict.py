"""What the judge says: a verdict for the event, evidence for a refusal, and signals for alarms."""

from enum import StrEnum
from hashlib import sha256

import msgspec
from msgspec import Struct, field

from lockgroove.core.model.enums import AlarmKind, Reason, Ruling, Via, Waiver
from lockgroove.core.model.journal import Expectation, Ticket
from lockgroove.core.model.permits import Decision
from lockgroove.core.model.phases import Denial, Phase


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


class Spent(Struct, frozen=True, gc=False):
    """What an event was charged, and its lineage's totals with that charge."""

    tokens: str
    cost: str
    total_tokens: str
    total_cost: str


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
    grant: str | None = None
    """The grant that released this event, or whose attempt it descends from."""
    via: Via | None = None
    spent: Spent | None = None
    """None while the lineage has spent nothing."""
    left: BudgetLeft | None = None
    evidence: Evidence | None = None
    # The verdict's schema is fixed, so these travel in headers.
    links: tuple[str, ...] = ()
    """Its other causes."""
    claimed: bool = False
    """Whether the record's content named its wiring, as it does on a shared topic."""
    account: str | None = None
    """The keyed hash of its lineage's account, in hex."""
    deadline: int | None = None
    """When its lineage reaches `budget.age`."""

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


class Approval(Struct, frozen=True, kw_only=True):
    """Who approved what, when and why."""

    approver: str
    reason: str
    issued: int
    wiring: str
    """The wiring of the refused event."""
    accept: tuple[str, ...]
    then: tuple[str, ...]
    terms: str


class Notice(Struct, frozen=True, kw_only=True):
    """A step in a grant's story: either its new phase, or why a request was turned down."""

    grant: str = ""
    time: int
    phase: Phase | None = None
    denial: Denial | None = None
    request: str | None = None
    """The nonce of the submission, revocation or claim that this answers."""
    by: str | None = None
    why: str | None = None
    event: str | None = None
    root: str | None = None
    attempt: str | None = None
    to: str | None = None
    due: int | None = None
    output: str | None = None
    approval: Approval | None = None
    depth: int = 0
    left: BudgetLeft | None = None


class Permit(Struct, frozen=True, kw_only=True):
    """The answer to a request for a reservation."""

    request: str
    decision: Decision
    reason: Reason | None
    time: int
    wiring: str
    root: str
    event: str | None
    """The event that the call is for."""
    tries: int = 0
    """How many tries of the call have been permitted, this one included."""
    left: BudgetLeft | None = None


class HaltKind(StrEnum):
    NO_CALLS = "no-calls"
    """No handler is to be called for the lineage, or for the account."""
    STOPPED = "stopped"
    """The lineage has met a limit, and no call is known to be under way in it."""
    NOT_FOUND = "not-found"
    ALREADY_CANCELLED = "already-cancelled"


class Halt(Struct, frozen=True, kw_only=True):
    """What runtimes must hear of a lineage. The last two kinds only answer a cancellation."""

    kind: HaltKind
    reason: Reason
    root: str
    event: str
    """The place in the journal that led to it."""
    time: int
    allowance: str | None = None
    """Set if what is spent is not the lineage's budget, but this grant's allowance."""
    account: str | None = None
    until: int | None = None
    """When the account is within its cap again."""
    request: str | None = None
    by: str | None = None
    why: str | None = None
    wirings: tuple[str, ...] = ()
    """Those to be told that it has stopped."""
    refused: dict[str, Reason] = field(default_factory=dict)
    """The ids of the first of its records in `budget-exhausted`, and their reasons."""
    evidence: Evidence | None = None


class Outcome(Struct, frozen=True, gc=False):
    verdict: Verdict | None = None
    """None for all that is not an event."""
    ticket: Ticket | None = None
    """To be signed into the token of the delivered event, or of the admitted attempt."""
    signals: tuple[Signal, ...] = ()
    notices: tuple[Notice, ...] = ()
    expectations: tuple[Expectation, ...] = ()
    permits: tuple[Permit, ...] = ()
    halts: tuple[Halt, ...] = ()

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.verdict or other.verdict,
            self.ticket or other.ticket,
            self.signals + other.signals,
            self.notices + other.notices,
            self.expectations + other.expectations,
            self.permits + other.permits,
            self.halts + other.halts,
        )
