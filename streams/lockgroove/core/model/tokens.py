"""Lineage tokens, and the keyed hashes that stand in for subjects and keys."""

import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from hmac import compare_digest

from lockgroove.core.model.journal import Ticket

_VERSION = 1
_BODY = struct.Struct(">B4sHQQIq")  # version, key id, home, root, event, depth, issued
_MAC_SIZE = 16
TOKEN_LENGTH = (_BODY.size + _MAC_SIZE) * 4 // 3
HASH_KEY_SIZE = 32
_length_prefix = lru_cache(maxsize=1024)(b"%d:".__mod__)


class SigningKey:
    """What one secret means in one deployment. Another deployment derives unrelated keys."""

    def __init__(self, secret: str, deployment: str) -> None:
        seed = blake2b(secret.encode(errors="surrogateescape")).digest()

        def derive(purpose: bytes, size: int) -> bytes:
            return blake2b(deployment.encode(), key=seed, person=purpose, digest_size=size).digest()

        self.id = derive(b"key id", 4)
        self._mac = blake2b(key=derive(b"token", 32), digest_size=_MAC_SIZE)
        self._pad = derive(b"wrap", HASH_KEY_SIZE)

    def mac(self, body: bytes) -> bytes:
        mac = self._mac.copy()
        mac.update(body)
        return mac.digest()

    def wrap(self, hash_key: bytes) -> bytes:
        """Hide the deployment's hash key under this secret. Wrapping it again unwraps it."""
        return bytes(a ^ b for a, b in zip(hash_key, self._pad, strict=True))


class Keyring:
    """The first key signs, and all verify. The hash key outlives every one of them."""

    def __init__(self, keys: Sequence[SigningKey], hash_key: bytes) -> None:
        self._signer = keys[0]
        self._keys = {key.id: key for key in keys}
        self._hash = blake2b(key=hash_key, digest_size=16)

    def sign(self, ticket: Ticket) -> str:
        body = _BODY.pack(
            _VERSION,
            self._signer.id,
            ticket.home,
            ticket.root,
            ticket.event,
            ticket.depth,
            ticket.issued,
        )
        return urlsafe_b64encode(body + self._signer.mac(body)).decode()

    def verify(self, token: bytes) -> Ticket | None:
        """The token's ticket, or None unless one of our keys signed it."""
        if len(token) != TOKEN_LENGTH:
            return None
        try:
            signed = urlsafe_b64decode(token)
            body, mac = signed[:-_MAC_SIZE], signed[-_MAC_SIZE:]
            version, key_id, *ticket = _BODY.unpack(body)
        except (ValueError, struct.error):
            return None
        key = self._keys.get(key_id)
        if version != _VERSION or key is None or not compare_digest(mac, key.mac(body)):
            return None
        return Ticket(*ticket)

    def holds(self, key_id: bytes) -> bool:
        return key_id in self._keys

    def hash(self, *parts: bytes) -> bytes:
        keyed = self._hash.copy()
        for part in parts:
            keyed.update(_length_prefix(len(part)) + part)
        return keyed.digest()
