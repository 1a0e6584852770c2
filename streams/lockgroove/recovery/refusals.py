"""A refused event with its evidence, as a file that can be carried to an offline signer."""

from hashlib import sha256
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.verdict import Evidence
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.payloads import payload_bytes


class Refusal(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    verdict: Ruling
    root: str
    owner: str
    time: int
    evidence: Evidence
    id: str | None
    source: str | None
    subject: str | None
    key: bytes | None
    content_type: str | None
    payload: bytes | None
    """None if the event had none, or was too large to carry."""
    checksum: str = ""

    @property
    def event(self) -> str:
        return self.evidence.event

    @classmethod
    def of(cls, judged: Judged) -> Self:
        verdict, _, record = judged
        if verdict.evidence is None:
            raise LockgrooveError(
                f"{verdict.event} is {verdict.verdict} ({verdict.reason or 'no reason'}), so it "
                "has no evidence and there is nothing to recover"
            )
        payload, content_type = payload_bytes(record)
        return cls(
            verdict=verdict.verdict,
            root=verdict.root,
            owner=verdict.owner,
            time=verdict.time,
            evidence=verdict.evidence,
            id=record.id,
            source=record.source,
            subject=record.subject,
            key=record.key,
            content_type=content_type,
            payload=payload,
        )

    def to_json(self) -> str:
        sealed = replace(self, checksum=self._computed_checksum())
        return msgspec.json.format(msgspec.json.encode(sealed)).decode() + "\n"

    @classmethod
    def from_json(cls, text: str, name: str = "the refusal") -> Self:
        fix = "export it again with `lockgroove recover show EVENT --export FILE`"
        try:
            refusal = msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise LockgrooveError(f"{name}: not an exported refusal: {error}; {fix}") from None
        if refusal.checksum != refusal._computed_checksum():
            raise LockgrooveError(f"{name}: the file has changed since it was exported; {fix}")
        return refusal

    def _computed_checksum(self) -> str:
        return sha256(msgspec.json.encode(replace(self, checksum=""), order="sorted")).hexdigest()
