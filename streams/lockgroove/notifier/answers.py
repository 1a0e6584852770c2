"""What an endpoint's answer means, by Standard Webhooks and RFC 9110."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple

LONGEST_RETRY_AFTER = 3600.0
"""Seconds. One mistaken header must not silence an owner's alarms for days."""

_UNDER_LOAD = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


class PostFailure(NamedTuple):
    why: str
    """A status or the name of an error. It holds neither the address nor the endpoint's words."""
    throttles: bool = False
    """Whether every post must wait, and not just the next try of this one."""
    retry_after: float = 0.0
    is_gone: bool = False


def failure_of(status: int, headers: Mapping[str, str], now: datetime) -> PostFailure | None:
    if 200 <= status < 300:
        return None
    wait = _retry_after(headers, now)
    throttles = status in _UNDER_LOAD or wait > 0
    return PostFailure(f"HTTP {status}", throttles, wait, status == HTTPStatus.GONE)


def _retry_after(headers: Mapping[str, str], now: datetime) -> float:
    value, seconds = headers.get("retry-after", "").strip(), 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):  # The RFC has no fractions, but servers do.
        seconds = float(value)
    elif until := _http_date(value):
        # By the endpoint's own clock if it shows it, as ours may differ.
        seconds = (until - (_http_date(headers.get("date", "")) or now)).total_seconds()
    return min(max(seconds, 0.0), LONGEST_RETRY_AFTER)


def _http_date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
