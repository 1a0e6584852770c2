"""Whether a request is from the holder of a wiring's secret."""

import hmac
import re
import time
from collections.abc import Callable, Mapping
from functools import partial

from standardwebhooks import Webhook, WebhookVerificationError

from lockgroove.core.policy.topology import Gateway
from lockgroove.process.credentials import standard_webhook, variable, with_old

Check = Callable[[Mapping[str, str], bytes], bool]
"""Takes the headers, by their names in lower case, and the body."""

Screen = Callable[[Mapping[str, str]], bool]
"""Takes the headers alone. False if no body could make the request authentic."""

_TOLERANCE = 300
_GITHUB_SIGNATURE = re.compile(r"sha256=[0-9a-f]{64}")
_STRIPE_SIGNATURE = re.compile(rb"[0-9a-f]{64}")
_SLACK_SIGNATURE = re.compile(r"v0=[0-9a-f]{64}")
_STANDARD_SIGNATURE = re.compile(r"v1,[A-Za-z0-9+/]{43}")


def checker(wiring: str, gateway: Gateway) -> Check:
    key, names = f"wirings.{wiring}.gateway.secret_env", with_old(gateway.secret_env)
    checks: list[Check]
    if gateway.auth == "standard-webhooks":
        checks = [partial(_standard, standard_webhook(key, name)) for name in names]
    else:
        schemes = {"github": _github, "stripe": _stripe, "slack": _slack, "bearer": _bearer}
        checks = [partial(schemes[gateway.auth], _bytes(variable(key, name))) for name in names]
    return lambda headers, body: any(check(headers, body) for check in checks)


def screener(wiring: str, gateway: Gateway) -> Screen:
    if gateway.auth == "bearer":
        check = checker(wiring, gateway)
        return lambda headers: check(headers, b"")
    return {
        "standard-webhooks": _looks_standard,
        "github": _looks_like_github,
        "stripe": _looks_like_stripe,
        "slack": _looks_like_slack,
    }[gateway.auth]


def _looks_standard(headers: Mapping[str, str]) -> bool:
    try:
        sent = float(headers.get("webhook-timestamp", ""))
    except ValueError:
        return False
    signature = _STANDARD_SIGNATURE.search(headers.get("webhook-signature", ""))
    return bool(headers.get("webhook-id") and signature and _is_recent(sent))


def _looks_like_github(headers: Mapping[str, str]) -> bool:
    return bool(_GITHUB_SIGNATURE.fullmatch(headers.get("x-hub-signature-256", "")))


def _looks_like_stripe(headers: Mapping[str, str]) -> bool:
    return any(map(_STRIPE_SIGNATURE.fullmatch, _stripe_signatures(headers)[1]))


def _looks_like_slack(headers: Mapping[str, str]) -> bool:
    is_signed = bool(_SLACK_SIGNATURE.fullmatch(headers.get("x-slack-signature", "")))
    return is_signed and _are_recent_seconds(_bytes(headers.get("x-slack-request-timestamp", "")))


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
    sent, signatures = _stripe_signatures(headers)
    expected = hmac.digest(secret, b"%b.%b" % (sent, body), "sha256").hex().encode()
    return any(hmac.compare_digest(one, expected) for one in signatures)


def _stripe_signatures(headers: Mapping[str, str]) -> tuple[bytes, list[bytes]]:
    """The timestamp, and the signatures if it is recent."""
    parts = [
        one.strip().partition(b"=")
        for one in _bytes(headers.get("stripe-signature", "")).split(b",")
    ]
    sent = next((value for name, _, value in parts if name == b"t"), b"")
    if not _are_recent_seconds(sent):
        return sent, []
    return sent, [value for name, _, value in parts if name == b"v1"]


def _slack(secret: bytes, headers: Mapping[str, str], body: bytes) -> bool:
    sent = _bytes(headers.get("x-slack-request-timestamp", ""))
    expected = b"v0=" + hmac.digest(secret, b"v0:%b:%b" % (sent, body), "sha256").hex().encode()
    signature = _bytes(headers.get("x-slack-signature", ""))
    return _are_recent_seconds(sent) and hmac.compare_digest(signature, expected)


def _bearer(secret: bytes, headers: Mapping[str, str], _: bytes) -> bool:
    sent = _bytes(headers.get("authorization", ""))
    return sent[:7].lower() == b"bearer " and hmac.compare_digest(sent[7:].strip(), secret)


def _are_recent_seconds(sent: bytes) -> bool:
    return sent.isdigit() and len(sent) < 12 and _is_recent(int(sent))


def _is_recent(sent: float) -> bool:
    return abs(time.time() - sent) <= _TOLERANCE


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
