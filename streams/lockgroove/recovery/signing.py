"""Signs a grant. It needs the refusal and a private key, and no broker."""

import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from hashlib import sha256

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.grants.terms import Allowance, Terms
from lockgroove.core.judge.admission import is_releasable
from lockgroove.core.model.durations import from_datetime, parse_duration
from lockgroove.core.model.enums import NOTES
from lockgroove.core.model.errors import LockgrooveError, UnreadableError
from lockgroove.core.policy.topology import Topology
from lockgroove.recovery.keys import load_key, public_key
from lockgroove.recovery.refusals import Refusal
from lockgroove.text.display import suggestion
from lockgroove.wire.grants import LARGEST_ARTIFACT, Grant
from lockgroove.wire.payloads import read_payload

__all__ = ["doubts_about", "load_key", "public_key", "sign"]


def sign(
    refusal: Refusal,
    key: Ed25519PrivateKey,
    *,
    reason: str,
    artifact: bytes | None = None,
    to: str | None = None,
    accept: Iterable[str] = (),
    then: Iterable[str] = (),
    allowance: Allowance | None = None,
    release: bool = False,
    type: str | None = None,
    content_type: str | None = None,
    expires: str = "24h",
    deadline: str = "15m",
    now: datetime | None = None,
) -> Grant:
    """Grant wiring `to` one attempt at `artifact`, or with `release` let the event itself through.

    The artifact defaults to the refused payload, and its types to the refused event's.
    """
    accept, then, evidence = _names(accept), _names(then), refusal.evidence
    if release and (to or accept or then):
        raise LockgrooveError(
            "a released event goes to every consumer; leave out --to, --accept and --then"
        )
    if not release and not (to and accept):
        raise LockgrooveError(
            "specify the wiring that gets the attempt (--to) and the output type that means "
            "success (--accept)"
        )
    if evidence.type in NOTES and not type:
        raise LockgrooveError(
            f"{refusal.event} is a status record from a handler's runtime, not an event that can "
            "be recovered"
        )
    if release and not is_releasable(evidence.reason):
        raise LockgrooveError(
            f"an event refused for {evidence.reason} cannot be released; grant an attempt with "
            "--to, or if it is parked, run `lockgroove wiring resume --release`"
        )
    if artifact is not None and not artifact.strip() and refusal.payload:
        raise LockgrooveError("the artifact is empty, and the refused payload was not")
    if not reason.strip():
        raise LockgrooveError("a grant needs a --reason")
    if not (type or evidence.type):
        raise LockgrooveError("the refused record had no type; give it one with --type")
    artifact = refusal.payload if artifact is None else artifact
    content_type = content_type or refusal.content_type
    _check_artifact(artifact, content_type)
    issued = from_datetime(now or datetime.now(UTC))
    try:
        fields = {
            "version": 1,
            "event": refusal.event,
            "root": refusal.root,
            "evidence": evidence.computed_digest(),
            "artifact": sha256(artifact or b"").hexdigest(),
            "wiring": evidence.wiring,
            "type": type or evidence.type,
            "id": refusal.id,
            "source": refusal.source,
            "subject": refusal.subject,
            "key": None if refusal.key is None else refusal.key.hex(),
            "content_type": content_type,
            "to": to,
            "accept": accept,
            "then": then,
            "allowance": msgspec.to_builtins(allowance or Allowance()),
            "deadline": parse_duration(deadline),
            "approver": public_key(key),
            "reason": reason,
            "issued": issued,
            "expires": issued + parse_duration(expires),
            "nonce": secrets.token_hex(8),
        }
        terms = msgspec.convert(fields, Terms)
    except (ValueError, msgspec.ValidationError) as error:
        raise LockgrooveError(f"cannot make that grant: {error}") from None
    return Grant(terms, key.sign(terms.signed_bytes()), artifact or b"")


def doubts_about(terms: Terms, policy: Topology | None) -> Iterator[str]:
    """What looks like a slip. It is a courtesy: the judge decides."""
    if terms.to and not terms.then:
        yield (
            "without --then, handlers will receive the accepted output, but anything they emit "
            "in response will be refused"
        )
    if policy is None:
        return
    if terms.approver not in policy.approvers.values():
        yield (
            f'this key is not among the [approvers]; add NAME = "{terms.approver}" and run '
            "`lockgroove apply`"
        )
    for wiring in filter(None, (terms.to, *terms.then)):
        if wiring not in policy.wirings:
            yield f"the policy has no wiring {wiring}; {suggestion(wiring, policy.wirings)}"
    emits = policy.wirings[terms.to].emits if terms.to in policy.wirings else ()
    for type in terms.accept if emits else ():
        if not any_matches(emits, type):
            yield f"{terms.to} does not declare that it emits {type}"


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _check_artifact(artifact: bytes | None, content_type: str | None) -> None:
    if len(artifact or b"") > LARGEST_ARTIFACT:
        raise LockgrooveError(f"the artifact is larger than {LARGEST_ARTIFACT:,} bytes")
    try:
        read_payload(artifact, content_type)
    except UnreadableError as error:
        raise LockgrooveError(
            f"the artifact cannot be read: {error.detail}. Fix it, or set --content-type"
        ) from None
