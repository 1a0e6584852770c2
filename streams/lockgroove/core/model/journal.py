"""What the journal holds. The judge sees these records and nothing else."""

import re
from typing import NamedTuple

from msgspec import Struct, field

from lockgroove.core.model.enums import Reason, Via
from lockgroove.core.model.permits import TryReport


class EventId(NamedTuple):
    """An event's place in the journal, which is all that it takes to find the event again."""

    deployment: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.deployment}-{self.partition}-{self.offset}"

    @classmethod
    def parse(cls, text: str) -> "EventId":
        match = re.fullmatch(r"([a-z0-9]+)-(\d{1,5})-(\d{1,18})", text)
        if match is None:
            raise ValueError(f"{text!r} is not an event id, such as k3v7q2xa-4-1093")
        return cls(match[1], int(match[2]), int(match[3]))


class Ticket(Struct, frozen=True, gc=False):
    """What a lineage token says. `root` and `event` are offsets in journal partition `home`."""

    home: int
    root: int
    event: int
    depth: int
    issued: int


class Expect(Struct, frozen=True):
    """Something that will come back through a source, if this event goes out."""

    wiring: str
    key: bytes
    """Keyed hash of the id, or of the fields' values."""
    via: Via
    within: int


class Stamp(Struct, frozen=True, kw_only=True, gc=False):
    """An event as the judge sees it: no payload, no subject, and nothing that a client claimed."""

    wiring: str
    type: str
    time: int
    """When the raw record arrived."""
    policy: int
    """The number of the policy that it was fingerprinted under."""
    fingerprint: bytes
    key: bytes
    """Keyed hash of type, masked subject and fingerprint."""
    subject: bytes = b""
    """Keyed hash of wiring and masked subject; empty with no subject."""
    identity: bytes = b""
    """Keyed hash of wiring, source, id, key and cause; empty with no id."""
    cause: Ticket | None = None
    fault: Reason | None = None
    detail: str = ""
    token_fault: Reason | None = None
    spent_tokens: str = "0"
    spent_cost: str = "0"
    bad_report: bool = False
    via: Via | None = None
    through: str | None = None
    """The handler whose call to an outside service this event came back from, where known."""
    expects: tuple[Expect, ...] = ()
    links: tuple[Ticket, ...] = ()
    """Its other causes, none deeper than `cause`. They decide nothing."""
    size: int = 0
    """The payload's bytes, where the policy has a budget for them."""
    account: bytes | None = None
    """Keyed hash of the account that a lineage which starts here belongs to."""
    report: TryReport | None = None
    lacks_account: bool = False


class Expectation(Struct, frozen=True):
    """What the judge tells the join, once the event with an `Expect` has gone out."""

    expect: Expect
    cause: Ticket
    time: int
    through: str | None


class PolicyChange(Struct, frozen=True, kw_only=True):
    """The policy from here on. Number 1 founds the deployment."""

    deployment: str
    number: int
    document: str
    time: int
    by: str
    why: str
    schema_ids: dict[str, int] = field(default_factory=dict)
    """By topic, where a Schema Registry is set. So writing never waits on the registry."""


class SwitchChange(Struct, frozen=True, kw_only=True):
    """A wiring stopped or resumed.

    People's changes take even numbers. A trip takes the odd number after the change that its loops
    were counted under, so a trip that races a resume is stale, and neither writer needs a lock.
    """

    wiring: str
    number: int
    stopped: bool
    time: int
    by: str
    why: str

    @property
    def tripped(self) -> bool:
        return self.number % 2 == 1

    @property
    def state(self) -> str:
        """Of the wiring, after this change."""
        return "tripped" if self.tripped else "stopped" if self.stopped else "running"

    @staticmethod
    def number_after(latest: "SwitchChange | None") -> int:
        """The number of a person's next change."""
        return (latest.number // 2 + 1) * 2 if latest else 2


class Tick(Struct, frozen=True):
    """Every raw record older than `time` has been stamped, so what is due by then may expire."""

    time: int


class Barrier(Struct, frozen=True):
    """Follows the records of a raw partition that this journal partition kept in order by itself.

    It changes no state. The judge stage passes it on, so that later records know when to follow.
    """


class Release(Struct, frozen=True, kw_only=True):
    """A request to judge a suppressed event again. `root` and `event` are its offsets."""

    root: int
    event: int
    stamp: Stamp
    time: int | None = None
    """When it was released. Version 1 of the journal does not hold it."""
    grant: str | None = None
    """The range grant that waives the loop rule. Without one, only a parked event is released."""

    @classmethod
    def of(
        cls,
        root: str,
        event: EventId,
        parked: "Entry",
        time: int | None = None,
        grant: str | None = None,
    ) -> "Release":
        """`parked` is the event's own entry, which is a release if it was suppressed twice."""
        stamp, offset = stamp_of(parked), EventId.parse(root).offset
        assert stamp, "only events are suppressed"
        return cls(root=offset, event=event.offset, stamp=stamp, time=time, grant=grant)


class Submission(Struct, frozen=True, kw_only=True):
    """A grant, put to the judge. Nothing in it has been checked."""

    request: str
    """The submitter's nonce, which the answer repeats."""
    by: str
    time: int
    terms: str
    """Canonical JSON, or empty if they could not be read."""
    signature: bytes
    artifact: str
    """SHA-256 of the payload that came with it, as the stamp found it."""
    stamp: Stamp | None
    """Of the event that the payload would become."""


class Revocation(Struct, frozen=True, kw_only=True):
    request: str
    by: str
    time: int
    terms: str
    why: str


class Cancellation(Struct, frozen=True, kw_only=True):
    """A request to end a lineage for good."""

    request: str
    by: str
    time: int
    root: str
    why: str


Control = PolicyChange | SwitchChange
Entry = Stamp | Release | Submission | Revocation | Cancellation | Tick | Barrier | Control


def stamp_of(entry: Entry) -> Stamp | None:
    """The event in an entry, if there is one."""
    if isinstance(entry, Release | Submission):
        return entry.stamp
    return entry if isinstance(entry, Stamp) else None
