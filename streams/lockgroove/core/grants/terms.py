"""What an approver signs. Format versions 1 and 2.

Version 2 adds `joint`, and `ANY` among the accepted types and the wirings that may continue.
"""

from base64 import b64decode
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import UNSET, Meta, Struct, UnsetType

from lockgroove.core.model.amounts import parse_amount
from lockgroove.core.model.durations import LONGEST
from lockgroove.core.model.journal import EventId

_CONTEXT = b"lockgroove grant v1\n"

ANY = "*"
"""In `accept`, any output or none. In `then`, any wiring."""

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Names = Annotated[tuple[Name, ...], Meta(max_length=64)]
Text = Annotated[str, Meta(max_length=2048)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Time = Annotated[int, Meta(ge=0, le=2 * LONGEST)]


class Allowance(Struct, frozen=True, forbid_unknown_fields=True):
    """What may follow an accepted output. The judge supplies tokens or cost that are left out."""

    events: Annotated[int, Meta(ge=0, le=10**9)] = 10
    tokens: str | None = None
    cost: str | None = None

    def __post_init__(self) -> None:
        for amount in (self.tokens, self.cost):
            if amount is not None and parse_amount(amount) is None:
                raise ValueError(f"{amount!r} is not an amount; write a number such as 25 or 0.5")


class Terms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1, 2]
    event: str
    root: str
    evidence: Digest
    """The digest of the refusal's evidence."""
    artifact: Digest
    """SHA-256 of the corrected payload."""
    # The event that the artifact becomes.
    wiring: Name
    type: Name
    id: Text | None
    source: Text | None
    subject: Text | None
    key: Annotated[str, Meta(pattern="^([0-9a-f]{2})*$")] | None
    content_type: Text | None
    # What it may do.
    to: Name | None
    """The wiring that gets the attempt, or None to release the event to every consumer."""
    accept: Names
    then: Names
    allowance: Allowance
    deadline: Annotated[int, Meta(ge=1, le=LONGEST)]
    """How long the handler has, from its claim."""
    # Who says so.
    approver: Text
    """The public key, as in the topology."""
    reason: Text
    issued: Time
    expires: Time
    nonce: Name
    joint: Annotated[str, Meta(pattern="^[0-9a-f]{20}$")] | UnsetType = UNSET
    """Shared by the parts of a grant for several events, which have one allowance."""

    def __post_init__(self) -> None:
        event, root = EventId.parse(self.event), EventId.parse(self.root)
        if event[:2] != root[:2]:
            raise ValueError("the event and its root are not of one lineage")
        if self.joint and self.version < 2:
            raise ValueError("version 1 has no `joint`")

    def canonical(self) -> bytes:
        return msgspec.json.encode(self, order="sorted")

    def signed_bytes(self) -> bytes:
        return _CONTEXT + self.canonical()

    @property
    def grant_id(self) -> str:
        digest = sha256(self.signed_bytes()).hexdigest()
        return f"{self.joint}-{digest[:16]}" if self.joint else digest[:32]

    def is_signed(self, signature: bytes) -> bool:
        return is_signature(signature, self.approver, self.signed_bytes())


def is_signature(signature: bytes, approver: str, signed: bytes) -> bool:
    """Whether `approver` made it. Ask only of a key that the topology lists."""
    raw_key = b64decode(approver.split()[1])[-32:]
    try:
        Ed25519PublicKey.from_public_bytes(raw_key).verify(signature, signed)
    except InvalidSignature:
        return False
    return True


def allowance_id(grant: str) -> str:
    """The id that the parts of a joint grant share, or any other grant's own."""
    return grant.partition("-")[0]


def read_terms(document: str | bytes, newest: int = 2) -> Terms | None:
    try:
        terms = msgspec.json.decode(document, type=Terms)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return terms if terms.version <= newest else None
