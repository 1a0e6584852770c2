"""Signs a grant. It needs the refusal and a private key, and no broker."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from hashlib import sha256
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.grants.terms import ANY, Allowance, Terms
from lockgroove.core.judge.admission import is_releasable
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts, format_amount
from lockgroove.core.model.durations import from_datetime, parse_duration
from lockgroove.core.model.enums import ABOUT_A_CALL, NOTES, Reason
from lockgroove.core.model.errors import LockgrooveError, UnreadableError
from lockgroove.core.policy.topology import RecoveryDefaults, Topology
from lockgroove.recovery.keys import load_key, public_key
from lockgroove.recovery.refusals import Refusal
from lockgroove.text.display import suggestion
from lockgroove.wire.grant_files import Grant, JointGrant
from lockgroove.wire.grants import LARGEST_ARTIFACT
from lockgroove.wire.payloads import read_payload

__all__ = ["doubts_about", "doubts_about_allowance", "load_key", "public_key", "sign", "sign_joint"]

MOST_PARTS = 1000


def sign(
    refusal: Refusal,
    key: Ed25519PrivateKey,
    *,
    reason: str,
    artifact: bytes | None = None,
    to: str | None = None,
    accept: Iterable[str] = (),
    then: Iterable[str] | None = None,
    allowance: Allowance | None = None,
    release: bool = False,
    type: str | None = None,
    content_type: str | None = None,
    expires: str = "24h",
    deadline: str = "15m",
    now: datetime | None = None,
    topology: Topology | None = None,
    joint: str | None = None,
) -> Grant:
    """Grant wiring `to` one attempt at `artifact`, or with `release` let the event itself through.

    The artifact defaults to the refused payload, and its types to the refused event's.
    `to`, `accept` and `then` default to the wiring's `recovery` table in `topology`.
    """
    evidence, accept = refusal.evidence, _names(accept)
    if not release:
        defaults = _defaults(refusal, topology, to)
        to, accept = to or defaults.to, accept or defaults.accept
        then = defaults.then if then is None else then
    then = _names(then or ())
    if release and refusal.is_a_call:
        raise LockgrooveError(
            f"{refusal.event} is a call, and its event was delivered already; leave out --release "
            "to give the handler one more attempt"
        )
    if release and (to or accept or then):
        raise LockgrooveError(
            "a released event goes to every consumer; leave out --to, --accept and --then"
        )
    if not release and not (to and accept):
        raise LockgrooveError(
            f"for {refusal.event}, specify the wiring that gets the attempt (--to) and the output "
            f"type that means success (--accept), or give {evidence.wiring} a `recovery` table"
            + (". To leave out refused events, use --whole-lineage --calls-only" if joint else "")
        )
    if evidence.type in ABOUT_A_CALL and not (refusal.is_a_call or type):
        raise LockgrooveError(
            f"the event that {refusal.event} was a call for is no longer in the journal; give it "
            "with --type and --artifact"
        )
    if refusal.type in NOTES and not type:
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
    if not (type or refusal.type):
        raise LockgrooveError("the refused record had no type; give it one with --type")
    artifact = refusal.payload if artifact is None else artifact
    content_type = content_type or refusal.content_type
    _check_artifact(artifact, content_type)
    try:
        fields = {
            "version": 2 if joint or ANY in (*accept, *then) else 1,
            "event": refusal.event,
            "root": refusal.root,
            "evidence": evidence.computed_digest(),
            "artifact": sha256(artifact or b"").hexdigest(),
            "wiring": evidence.wiring,
            "type": type or refusal.type,
            "id": refusal.id,
            "source": refusal.source,
            "subject": refusal.subject,
            "key": None if refusal.key is None else refusal.key.hex(),
            "content_type": content_type,
            "to": to,
            "accept": accept,
            "then": then,
            "allowance": msgspec.to_builtins(_bounded(allowance or Allowance(), [refusal])),
            "deadline": parse_duration(deadline),
            **approval_fields(key, reason, expires, now),
        }
        terms = msgspec.convert(fields | ({"joint": joint} if joint else {}), Terms)
    except (ValueError, msgspec.ValidationError) as error:
        raise LockgrooveError(f"cannot make that grant: {error}") from None
    return Grant(terms, key.sign(terms.signed_bytes()), artifact or b"")


def sign_joint(
    refusals: Sequence[Refusal],
    key: Ed25519PrivateKey,
    *,
    artifacts: Mapping[str, bytes] | None = None,
    allowance: Allowance | None = None,
    **terms: Any,
) -> JointGrant:
    """One grant for several refusals of a lineage. `artifacts` are corrections, by event id.

    The other arguments are those of `sign`. All the attempts share `allowance`. If there are both
    events and calls, `to` and `accept` are for the events, and each call goes to its own handler.
    """
    refusals, artifacts = list({one.event: one for one in refusals}.values()), artifacts or {}
    if not 0 < len(refusals) <= MOST_PARTS:
        raise LockgrooveError(f"one grant covers from 1 to {MOST_PARTS:,} refusals")
    if len({one.root for one in refusals}) > 1:
        raise LockgrooveError("the refusals are of several lineages; sign one grant for each")
    if unknown := artifacts.keys() - {one.event for one in refusals}:
        raise LockgrooveError(f"{min(unknown)} has an artifact, but is not among the refusals")
    events = Allowance().events * len(refusals)
    terms |= {"allowance": _bounded(allowance or Allowance(events), refusals)}
    terms |= {name: _names(terms[name]) for name in ("accept", "then") if terms.get(name)}
    joint = secrets.token_hex(10)
    has_events = not all(one.is_a_call for one in refusals)

    def part(refusal: Refusal) -> Grant:
        own = terms | {"to": None, "accept": ()} if has_events and refusal.is_a_call else terms
        return sign(refusal, key, artifact=artifacts.get(refusal.event), joint=joint, **own)

    return JointGrant(tuple(map(part, refusals)))


def approval_fields(
    key: Ed25519PrivateKey, reason: str, expires: str, now: datetime | None
) -> dict[str, Any]:
    """The terms that every kind of grant has: who says so, why, and for how long."""
    issued = from_datetime(now or datetime.now(UTC))
    return {
        "approver": public_key(key),
        "reason": reason,
        "issued": issued,
        "expires": issued + parse_duration(expires),
        "nonce": secrets.token_hex(8),
    }


def _defaults(refusal: Refusal, topology: Topology | None, to: str | None) -> RecoveryDefaults:
    """A call goes back to its own handler, and whatever comes of it may go on."""
    name = refusal.evidence.wiring
    wiring = topology.wirings.get(topology.renames().get(name, name)) if topology else None
    table = (wiring and wiring.recovery) or RecoveryDefaults()
    if not refusal.is_a_call or to not in (None, name):
        return table
    own = table if table.to in (None, name) else RecoveryDefaults()
    return RecoveryDefaults(to=name, accept=own.accept or (ANY,), then=own.then or (ANY,))


def _bounded(allowance: Allowance, refusals: Sequence[Refusal]) -> Allowance:
    """The signed terms show the limit, and a deployment of version 1 would supply none."""
    limits = {
        str(one.evidence.reason): one.evidence.limit
        for one in refusals
        if one.evidence.reason in (Reason.TOKENS, Reason.COST)
    }
    tokens = limits.get("tokens") if allowance.tokens is None else allowance.tokens
    cost = limits.get("cost") if allowance.cost is None else allowance.cost
    return Allowance(allowance.events, tokens, cost)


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
        if wiring not in (*policy.wirings, *policy.renames(), ANY):
            yield f"the policy has no wiring {wiring}; {suggestion(wiring, policy.wirings)}"
    # One event is often sent to a reviewer on purpose. Among several, a type is easily overlooked.
    if terms.joint and terms.to in policy.wirings:
        consumes = policy.wirings[terms.to].consumes
        if consumes and not any_matches(consumes, terms.type):
            yield f"{terms.to} will be given {terms.type}, which it does not consume"
    emits = policy.wirings[terms.to].emits if terms.to in policy.wirings else ()
    for type in terms.accept if emits else ():
        if type != ANY and not any_matches(emits, type):
            yield f"{terms.to} does not declare that it emits {type}"


def doubts_about_allowance(grant: Grant | JointGrant, policy: Topology) -> Iterator[str]:
    wirings = (policy.wirings.get(part.terms.to or "") for part in grant.parts)
    reserved = [one.reserve.amounts for one in wirings if one and one.reserve]
    needed, allowance = reduce(Amounts.plus, reserved, NO_AMOUNTS), grant.parts[0].terms.allowance
    for name, amount in needed._asdict().items():
        if (limit := getattr(allowance, name)) is not None and amount > Decimal(limit):
            yield (
                f"its calls reserve {format_amount(amount)} {name} in all and the allowance is "
                f"{limit}, so some may not be made; raise it with --allow-{name}"
            )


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
