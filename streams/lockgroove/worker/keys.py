"""The worker's secrets, and the record of them that keeps workers from disagreeing."""

import os
from collections.abc import Iterator
from itertools import zip_longest

import structlog

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.tokens import Keyring, SigningKey
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import wall_clock
from lockgroove.wire.envelopes import KEYS, KeyRecord
from lockgroove.wire.records import Output

_MAKE_ONE = "python3 -c 'import secrets; print(secrets.token_urlsafe(32))'"

log = structlog.get_logger()


def read_secrets() -> list[str]:
    """The secret that signs, and then those that only verify."""
    signing = os.environ.get("LOCKGROOVE_SECRET", "").strip()
    if not signing:
        raise LockgrooveError(
            "LOCKGROOVE_SECRET is not set. It signs lineage tokens and has no default; give "
            f"every worker the same value, and do not lose it. To generate one: {_MAKE_ONE}"
        )
    if len(signing) < 16:
        log.warning("LOCKGROOVE_SECRET is short enough to be guessed", fix=_MAKE_ONE)
    others = os.environ.get("LOCKGROOVE_OTHER_SECRETS", "").replace(",", " ").split()
    return list(dict.fromkeys([signing, *others]))


def unwrap_hash_key(controls: Controls, keys: list[SigningKey]) -> bytes:
    for key in keys:
        if key.id in controls.keys:
            return key.wrap(controls.keys[key.id].wrapped_hash_key)
    raise LockgrooveError(
        f"LOCKGROOVE_SECRET is not the secret of the deployment {controls.names.prefix}. Use the "
        "secret that the deployment was created with; to rotate it, keep the old one in "
        "LOCKGROOVE_OTHER_SECRETS"
    )


def registrations(controls: Controls, keys: list[SigningKey], hash_key: bytes) -> Iterator[Output]:
    """The records that are still to be written for this worker's keys."""
    newest = _signers(controls)[-1:]
    for key in keys:
        takes_over = key is keys[0] and [key.id] != [key_id for _, key_id in newest]
        if takes_over or key.id not in controls.keys:
            record = KeyRecord(key.id, key.wrap(hash_key), wall_clock() if takes_over else None)
            name = f"key/{key.id.hex()}".encode()
            yield Output(controls.names.control, KEYS.encode(record), name, 0)


def require_keys_in_use(controls: Controls, keyring: Keyring) -> None:
    """A key is in use until `token_lifetime` after another took over from it."""
    signers, lifetime = _signers(controls), controls.policy.topology.token_lifetime
    for (_, key_id), successor in zip_longest(signers, signers[1:]):
        in_use = successor is None or wall_clock() - successor[0] <= lifetime
        if in_use and not keyring.holds(key_id):
            raise LockgrooveError(
                f"tokens signed with key {key_id.hex()} are in use, and this worker lacks that "
                "secret, so it would reject them; add it to LOCKGROOVE_OTHER_SECRETS"
            )


def _signers(controls: Controls) -> list[tuple[int, bytes]]:
    return sorted((key.signs_since, key.id) for key in controls.keys.values() if key.signs_since)
