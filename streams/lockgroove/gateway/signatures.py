"""Whether a request is from the holder of a wiring's secret."""

import hmac
import os
import time
from collections.abc import Callable, Mapping
from functools import partial

from standardwebhooks import Webhook, WebhookVerificationError

from lockgroove.core.policy.topology import Gateway
from lockgroove.process.credentials import standard_webhook, variable

Check = Callable[[Mapping[str, str], bytes], bool]
"""Takes the headers, by their names in lower case, and the body."""

_STRIPE_TOLERANCE = 300


def checker(wiring: str, gateway: Gateway) -> Check:
    """While a secret is being changed, the variable with `_OLD` after its name is good too."""
    key, old = f"wirings.{wiring}.gateway.secret_env", f"{gateway.secret_env}_OLD"
    names = [gateway.secret_env, *([old] if os.environ.get(old) else [])]
    checks: list[Check]
    if gateway.auth == "standard-webhooks":
        checks = [partial(_standard, standard_webhook(key, name)) for name in names]
    else:
        scheme = {"github": _github, "stripe": _stripe, "bearer": _bearer}[gateway.auth]
        checks = [partial(scheme, _bytes(variable(key, name))) for name in names]
    return lambda headers, body: any(check(headers, body) for check in checks)


def _standard(webhook: Webhook, headers: Mapping[str, str], body: bytes) -> bool:
    try:
        webhook.verify(body, dict(headers), json_parse=False)
    except (WebhookVerificationError, ValueError, OverflowError):
        return False
    return True


def _github(secret: bytes, headers: Mapping[str, str], body: bytes) -> bool:
    expected = b"sha256=" + hmac.digest(secret, body, "sha256").hex().encode()
    return hmac.compare_digest(_bytes(headers.get("x-hub-signature-256", "")), expected)


def _stripe(secret: bytes, headers: Mapping[str, str], body: bytes) -> bool:
    parts = [
        one.strip().partition(b"=")
        for one in _bytes(headers.get("stripe-signature", "")).split(b",")
    ]
    sent = next((value for name, _, value in parts if name == b"t"), b"")
    if not (
        sent.isdigit() and len(sent) < 12 and abs(time.time() - int(sent)) <= _STRIPE_TOLERANCE
    ):
        return False
    expected = hmac.digest(secret, b"%b.%b" % (sent, body), "sha256").hex().encode()
    return any(hmac.compare_digest(value, expected) for name, _, value in parts if name == b"v1")


def _bearer(secret: bytes, headers: Mapping[str, str], _: bytes) -> bool:
    sent = _bytes(headers.get("authorization", ""))
    return sent[:7].lower() == b"bearer " and hmac.compare_digest(sent[7:].strip(), secret)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
