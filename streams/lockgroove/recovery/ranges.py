"""Signs a range grant. It needs a private key, and no broker."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.grants.ranges import RangeTerms
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.versions import Version
from lockgroove.recovery.signing import approval_fields
from lockgroove.wire.grant_files import RangeGrant


def sign_range(
    deployment: str,
    wiring: str,
    key: Ed25519PrivateKey,
    *,
    since: int,
    until: int,
    reason: str,
    types: Iterable[str] = (),
    expires: str = "24h",
    now: datetime | None = None,
) -> RangeGrant:
    """Release all that `wiring` had suppressed between two times, in milliseconds since the epoch.

    `deployment` is the first part of an event id.
    """
    if not reason.strip():
        raise LockgrooveError("a grant needs a --reason")
    if since > until:
        raise LockgrooveError("--since is later than --until")
    try:
        fields = {
            "version": 1,
            "deployment": deployment,
            "wiring": wiring,
            "types": (types,) if isinstance(types, str) else tuple(types),
            "since": since,
            "until": until,
            **approval_fields(key, reason, expires, now),
        }
        terms = msgspec.convert(fields, RangeTerms)
    except (ValueError, msgspec.ValidationError) as error:
        raise LockgrooveError(f"cannot make that grant: {error}") from None
    return RangeGrant(terms, key.sign(terms.signed_bytes()))


def require_ranges(version: Version) -> None:
    if not version.grants_ranges:
        raise LockgrooveError(
            "a release in bulk needs deployment version 2; see `lockgroove apply --upgrade "
            "--dry-run`, or release each event with `lockgroove recover grant EVENT --release`"
        )
