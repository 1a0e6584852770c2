"""What an approver signs to release all that a wiring had suppressed in a range of time."""

from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from lockgroove.core.grants.terms import Name, Names, Text, Time, is_signature

_CONTEXT = b"lockgroove range grant v1\n"


class RangeTerms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1]
    deployment: Name
    """The id that starts its event ids."""
    wiring: Name
    types: Names
    """Patterns, as in a topology. Empty for every type."""
    since: Time
    until: Time
    """The times of the first and the last verdict that it covers."""
    approver: Text
    reason: Text
    issued: Time
    expires: Time
    nonce: Name

    def canonical(self) -> bytes:
        return msgspec.json.encode(self, order="sorted")

    def signed_bytes(self) -> bytes:
        return _CONTEXT + self.canonical()

    @property
    def grant_id(self) -> str:
        return sha256(self.signed_bytes()).hexdigest()[:32]

    def is_signed(self, signature: bytes) -> bool:
        return is_signature(signature, self.approver, self.signed_bytes())


def read_range_terms(document: str | bytes) -> RangeTerms | None:
    try:
        return msgspec.json.decode(document, type=RangeTerms)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
