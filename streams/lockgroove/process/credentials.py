"""Secrets that a topology names by their environment variable."""

import binascii
import os

from standardwebhooks import Webhook

from lockgroove.core.model.errors import LockgrooveError


def variable(key: str, name: str) -> str:
    """`key` is where the topology names it."""
    if value := os.environ.get(name, "").strip():
        return value
    raise LockgrooveError(f"{key}: the environment variable {name} is not set")


def with_old(name: str) -> list[str]:
    """While a secret is being changed, the variable with `_OLD` after its name is good too."""
    old = f"{name}_OLD"
    return [name, old] if os.environ.get(old) else [name]


def standard_webhook(key: str, name: str) -> Webhook:
    encoded = variable(key, name).removeprefix("whsec_")
    try:
        secret = binascii.a2b_base64(encoded + "=" * (-len(encoded) % 4), strict_mode=True)
    except ValueError:
        secret = b""
    if not secret:
        raise LockgrooveError(
            f"{key}: {name} must hold `whsec_` and then Base64; to make one: "
            'echo "whsec_$(openssl rand -base64 32)"'
        )
    return Webhook(secret)
