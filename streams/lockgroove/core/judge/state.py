"""The state of one journal partition: its records and their keys.

Values are MessagePack arrays, so a field may be added only at the end, with a default.
Numbers in keys are big-endian, so keys sort as their numbers do.

    a account                       Account
    a account number                Bucket
    g                               GrantedRanges
    h                               StateHeader
    p                               the PolicyChange in force
    l root                          Lineage
    l root f e offset               StoredRefusal } last as long as the lineage
    l root f c cause wiring [key]   Overrun       }
    l root f a offset               Attempt       }
    l root f g grant                GrantUse      }
    l root f t cause wiring id      Try, if open  }
    l root f s                      Stopping      }
    l root f x                      Cancellation  }
    l root p era n offset           Node          } the lineage's paths,
    l root p era r identity         offset        } which go when it
    l root p era w number           start time    } has been idle
    l root p era c cause wiring     StoredCall
    l root p era t cause wiring id  Try, once closed
    l root p era x                  milliseconds of pacing that releases have queued up
    o stream                        set once the judge stage sends that stream by the outbox
    r identity                      offset of a root, to find its resends
    s subject                       how many events the subject has had
    s subject number                WindowEntry
    t due chore argument            a timer: see `expiry`
    v                               Revisions
"""

import struct
from decimal import Decimal
from typing import Any, TypeVar

from msgspec import Struct, field, msgpack

from lockgroove.core.model.amounts import NO_AMOUNTS, ZERO, Amounts
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.journal import Cancellation, PolicyChange
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.store import Store, u64
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy
from lockgroove.core.policy.versions import require_readable
from lockgroove.core.timers import Timers

NO_EVENT = -1
RANGES_KEY, REVISIONS_KEY = b"g", b"v"

_PATHS_PREFIX = struct.Struct(">cQcQ").pack

T = TypeVar("T")


class Switch(Struct, array_like=True, frozen=True):
    number: int = 0
    stopped: bool = False

    @property
    def tripped(self) -> bool:
        """See `SwitchChange`."""
        return self.number % 2 == 1


_NEVER_CHANGED = Switch()


class StateHeader(Struct, array_like=True):
    version: int = 1
    """The deployment's, so that a release which lacks it refuses the table."""
    time: int = 0
    """The partition's time, which never runs backwards."""
    ticked: int = 0
    """The latest tick. No record that is still to come arrived before it."""
    switches: dict[str, Switch] = field(default_factory=dict)


class Overrun(Struct, array_like=True, frozen=True):
    """A budget that was passed. It keeps the limit of that day, so raising it reopens nothing."""

    budget: Reason
    limit: str
    used: str


class Share(Struct, array_like=True, gc=False):
    events: int = 0
    tokens: Decimal = ZERO
    cost: Decimal = ZERO


class Holds(Struct, array_like=True, gc=False):
    """What open reservations have yet to spend, of one budget."""

    amounts: Amounts = NO_AMOUNTS
    holders: int = 0
    waiting: int = 0
    """How many of the holders have been told to wait for more, since one last let go."""
    releases: int = 0


class Unalarmed(Struct, array_like=True, gc=False):
    """Overruns by a try's report. Their alarm waits a moment for the refusal that follows."""

    since: int
    budgets: list[Reason]


class Lineage(Struct, array_like=True, gc=False):
    root: int
    active: int
    """When it was last judged, which is no earlier than any token of it was issued."""
    identity: bytes = b""
    timer: int = 0
    era: int = 0
    """Goes up when the paths expire, which hides them at once, however long deleting takes."""
    has_paths: bool = True
    holds_refusal: bool = False
    has_closed_branch: bool = False
    total: Share = field(default_factory=Share)
    shares: dict[str, Share] = field(default_factory=dict)
    spent: list[Overrun] = field(default_factory=list)
    warned: list[Reason] = field(default_factory=list)
    paced_from: int = 0
    has_open_attempt: bool = False
    source: str = ""
    """The wiring of its root. Version 1 sets none of the fields from here on."""
    started: int = 0
    account: bytes = b""
    size: int = 0
    """The bytes of its delivered payloads, counted while the policy has a budget for them."""
    counts_laps: bool = False
    """Whether `rounds` or `repeats` has counted an event of it."""
    is_cancelled: bool = False
    has_untold_stop: bool = False
    open_tries: int = 0
    open_parts: int = 0
    """How many attempts are open. More than one are parts of the grant `open_grant`."""
    open_grant: str = ""
    holds: Holds | None = None
    unalarmed: Unalarmed | None = None

    @property
    def keeps_paths(self) -> bool:
        """Whether they last as long as its tokens."""
        return self.holds_refusal or self.counts_laps


class TrieEntry(Struct, array_like=True, frozen=True, gc=False):
    """A node's entry in a trie over its path: see `paths`."""

    digest: bytes
    count: int
    links: list[int]


class Node(Struct, array_like=True, frozen=True, gc=False):
    """A delivered event."""

    offset: int
    parent: int
    depth: int
    wiring: str
    type: str
    key: TrieEntry
    step: TrieEntry
    floor: int
    """The depth of the latest poll on the path. No loop rule looks above it."""
    rounds: dict[str, int]
    handler: str | None
    """The handler wiring nearest on the path, this event's own included."""
    attempt: int
    """The recovery attempt that it is, or descends from, or NO_EVENT."""


class StoredRefusal(Struct, array_like=True):
    reason: Reason
    wiring: str
    cause: int
    depth: int
    digest: bytes
    released: bool = False
    time: int = 0
    """Of its verdict. Version 1 does not set it."""


class GrantedRange(Struct, array_like=True, frozen=True):
    wiring: str
    types: tuple[str, ...]
    since: int
    until: int
    expires: int
    is_revoked: bool = False


class GrantedRanges(Struct, array_like=True, frozen=True):
    by_grant: dict[str, GrantedRange]


class Revisions(Struct, array_like=True):
    """The offsets of the latest policies that could turn a loop into none: see `revisions`."""

    polls: int = 0
    types: dict[str, int] = field(default_factory=dict)
    wirings: dict[str, int] = field(default_factory=dict)


class Attempt(Struct, array_like=True, kw_only=True):
    """An admitted grant. What descends from it is counted here, and not in the lineage."""

    offset: int
    grant: str
    refused: int
    type: str
    target: str
    accept: tuple[str, ...]
    then: tuple[str, ...]
    deadline: int
    events: int
    tokens: Decimal | None
    cost: Decimal | None
    phase: Phase = Phase.ADMITTED
    due: int = 0
    total: Share = field(default_factory=Share)
    shares: dict[str, Share] = field(default_factory=dict)
    spent: list[Overrun] = field(default_factory=list)
    holds: Holds | None = None
    unalarmed: Unalarmed | None = None
    counted_on: int = NO_EVENT
    """For a later part of a joint grant, the first part, which has the limits and the counters."""
    accepts_any: bool = False
    lets_any_continue: bool = False


class Try(Struct, array_like=True, kw_only=True):
    """One run of a handler's function, as far as its reports have told."""

    depth: int
    """Of the event that it handles."""
    reported: Amounts = NO_AMOUNTS
    fixed: Amounts = NO_AMOUNTS
    """The wiring's `charge`, for each of its records so far."""
    charged: Amounts = NO_AMOUNTS
    shown: Amounts = NO_AMOUNTS
    """How much of what was charged its verdicts have stated."""
    ceiling: Amounts | None = None
    """What it is permitted to spend in all."""
    number: int = 0
    """Which of its call's tries it is, if a permit has counted it."""
    records: int = 0
    due: int = 0
    """When its lease runs out, or 0 if it is not open."""
    has_ended: bool = False
    """By its runtime's word. One that merely ran out of its lease may ask again."""
    waited_in: tuple[int, ...] = ()
    """The `releases` of each of its `Holds`, when it was last told to wait."""

    @property
    def held(self) -> Amounts:
        return self.ceiling.beyond(self.charged) if self.due and self.ceiling else NO_AMOUNTS


class StoredCall(Struct, array_like=True):
    """One event's turn with one handler that has asked for a permit."""

    tries: int = 0
    latest: str = ""
    is_done: bool = False
    refusal: Overrun | None = None


class Stopping(Struct, array_like=True):
    """What the wirings of a lineage are to be told of its stop."""

    evidence: Evidence | None = None
    refused: dict[str, Reason] = field(default_factory=dict)
    untold: list[str] = field(default_factory=list)
    told: list[str] = field(default_factory=list)


class Account(Struct, array_like=True):
    total: Share = field(default_factory=Share)
    """The sum of its buckets."""
    holds: Holds = field(default_factory=Holds)
    first: int = 0
    next: int = 0
    """The numbers of its oldest bucket, and of the one after its newest."""
    time: int = 0
    has_review: bool = False


class Bucket(Struct, array_like=True):
    """What an account used within a short time. It leaves the window when the last of it does."""

    opened: int
    time: int
    share: Share


class GrantUse(Struct, array_like=True, frozen=True):
    offset: int
    """Where it was admitted, or NO_EVENT if it was revoked first."""


class WindowEntry(Struct, array_like=True, frozen=True):
    """A delivered event in a subject's window."""

    time: int
    offset: int


def lineage_key(root: int) -> bytes:
    return b"l" + u64(root)


def paths_prefix(lineage: Lineage) -> bytes:
    return _PATHS_PREFIX(b"l", lineage.root, b"p", lineage.era)


def refusal_key(root: int, offset: int) -> bytes:
    return b"l%bfe%b" % (u64(root), u64(offset))


def attempt_key(root: int, offset: int) -> bytes:
    return b"l%bfa%b" % (u64(root), u64(offset))


def grant_key(root: int, grant: str) -> bytes:
    return b"l%bfg%b" % (u64(root), grant.encode())


def closed_key(root: int, cause: int, wiring: str, key: bytes = b"") -> bytes:
    return b"l%bfc%b%b\x00%b" % (u64(root), u64(cause), wiring.encode(), key)


def stopping_key(root: int) -> bytes:
    return b"l%bfs" % u64(root)


def cancellation_key(root: int) -> bytes:
    return b"l%bfx" % u64(root)


def account_key(account: bytes) -> bytes:
    return b"a" + account


def root_identity_key(identity: bytes) -> bytes:
    return b"r" + identity


def subject_key(subject: bytes) -> bytes:
    return b"s" + subject


_encode = msgpack.Encoder().encode
_DECODERS: dict[type, Any] = {
    kind: msgpack.Decoder(kind).decode
    for kind in (
        StateHeader,
        PolicyChange,
        Lineage,
        Node,
        Overrun,
        StoredRefusal,
        Attempt,
        GrantUse,
        GrantedRanges,
        Revisions,
        WindowEntry,
        Try,
        StoredCall,
        Stopping,
        Cancellation,
        Account,
        Bucket,
        int,
    )
}


class State:
    """Typed reads and writes. Make a new one whenever `store` is rolled back."""

    def __init__(self, store: Store, partition: int) -> None:
        self.store = store
        self.timers = Timers(store)
        self.partition = partition
        self.header = self.read(b"h", StateHeader) or StateHeader()
        require_readable(self.header.version)
        self.policy_number = 0
        if change := self.read(b"p", PolicyChange):
            self._use(change)

    def read(self, key: bytes, kind: type[T]) -> T | None:
        value = self.store.get(key)
        return None if value is None else _DECODERS[kind](value)

    def write(self, key: bytes, value: object) -> None:
        self.store.put(key, _encode(value))

    def save_header(self) -> None:
        self.write(b"h", self.header)

    def advance(self, time: int) -> None:
        if time > self.header.time:
            self.header.time = time
            self.save_header()

    def adopt(self, change: PolicyChange) -> None:
        self.write(b"p", change)
        self._use(change)
        self.header.version = self.policy.version.number
        self.save_header()

    def switch(self, wiring: str) -> Switch:
        return self.header.switches.get(wiring, _NEVER_CHANGED)

    def event_id(self, offset: int) -> str:
        return f"{self._id_prefix}{offset}"

    def _use(self, change: PolicyChange) -> None:
        self.policy: Policy = compile_policy(change.document)
        self.policy_number = change.number
        self.schema_ids = change.schema_ids
        self.deployment = change.deployment
        self._id_prefix = f"{change.deployment}-{self.partition}-"
