"""Each kind of signed grant, and its file."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from msgspec import Meta, Struct

from lockgroove.core.grants.ranges import RangeTerms
from lockgroove.core.grants.terms import Terms, allowance_id
from lockgroove.core.model.errors import LockgrooveError


class _RangeFile(Struct, forbid_unknown_fields=True):
    range: RangeTerms
    signature: str


class _File(Struct, forbid_unknown_fields=True):
    terms: Terms
    signature: str
    artifact: str


class Grant(NamedTuple):
    terms: Terms
    signature: bytes
    artifact: bytes

    @property
    def id(self) -> str:
        return self.terms.grant_id

    @property
    def parts(self) -> tuple[Self]:
        return (self,)

    def to_json(self) -> str:
        return _as_json(_as_file(self))

    @classmethod
    def from_json(cls, text: str, name: str = "the grant") -> Self:
        """Only parses it. The judge decides whether it is valid."""
        with _reading(name):
            return cls(*_from_file(msgspec.json.decode(text, type=_File)))


class JointGrant(NamedTuple):
    """One grant for several refusals of a lineage: an attempt at each, on one allowance."""

    parts: tuple[Grant, ...]

    @property
    def id(self) -> str:
        return allowance_id(self.parts[0].id)

    def to_json(self) -> str:
        return _as_json(list(map(_as_file, self.parts)))

    @classmethod
    def from_json(cls, text: str, name: str = "the grant") -> Self:
        with _reading(name):
            files = msgspec.json.decode(text, type=Annotated[list[_File], Meta(min_length=1)])
            return cls(tuple(map(_from_file, files)))


class RangeGrant(NamedTuple):
    """Releases all that one wiring had suppressed in a range of time."""

    terms: RangeTerms
    signature: bytes

    @property
    def id(self) -> str:
        return self.terms.grant_id

    def to_json(self) -> str:
        return _as_json(_RangeFile(self.terms, b64encode(self.signature).decode()))

    @classmethod
    def from_json(cls, text: str, name: str = "the grant") -> Self:
        with _reading(name):
            file = msgspec.json.decode(text, type=_RangeFile)
            return cls(file.range, _strict_base64(file.signature))


def read_grant(text: str, name: str) -> Grant | JointGrant | RangeGrant:
    with _reading(name):
        document: Any = msgspec.json.decode(text)
    if isinstance(document, list):
        return JointGrant.from_json(text, name)
    is_a_range = isinstance(document, dict) and "range" in document
    return (RangeGrant if is_a_range else Grant).from_json(text, name)


def _as_file(grant: Grant) -> _File:
    return _File(grant.terms, *(b64encode(one).decode() for one in grant[1:]))


def _from_file(file: _File) -> Grant:
    return Grant(file.terms, _strict_base64(file.signature), _strict_base64(file.artifact))


def _as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise LockgrooveError(f"{name}: bad-grant: {error}; sign it again") from None


def _strict_base64(text: str) -> bytes:
    with suppress(ValueError):
        decoded = b64decode(text, validate=True)
        if b64encode(decoded).decode() == text:
            return decoded
    raise ValueError("the signature or the artifact is not Base64")
