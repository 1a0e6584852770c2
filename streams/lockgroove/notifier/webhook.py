"""One owner's endpoint, with posts signed as Standard Webhooks."""

import json
import time
from datetime import UTC, datetime
from hashlib import sha256
from threading import Thread

import requests

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Contact
from lockgroove.notifier.answers import PostFailure, failure_of
from lockgroove.notifier.bodies import json_body, slack_body
from lockgroove.process.credentials import standard_webhook, variable, with_old

_TIMEOUT = 15.0
"""For each step of a request."""
_DEADLINE = 30.0
"""For the whole of it, as an answer that trickles in never meets the other limit."""


def message_id(alarm: Alarm) -> str:
    return f"alarm_{alarm.id}_{alarm.revision}"


class _NoRedirects(requests.Session):
    """Even when told not to follow a redirect, `requests` parses it and reads its whole body."""

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None


class Webhook:
    def __init__(self, owner: str, contact: Contact) -> None:
        key = f"owners.{owner}"
        self._url = contact.webhook or variable(f"{key}.webhook_env", contact.webhook_env or "")
        if not self._url.startswith(("http://", "https://")):
            raise LockgrooveError(
                f"{key}: {contact.webhook_env} does not contain an http:// or https:// address"
            )
        self.address_hash = sha256(self._url.encode(errors="replace")).hexdigest()[:16]
        self._body = slack_body if contact.format == "slack" else json_body
        secrets = with_old(contact.secret_env) if contact.secret_env else []
        self._signers = [standard_webhook(f"{key}.secret_env", name) for name in secrets]

    def post(self, alarm: Alarm) -> PostFailure | None:
        body, now, id = json.dumps(self._body(alarm)), datetime.now(UTC), message_id(alarm)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signers:
            signatures = (signer.sign(id, now, body) for signer in self._signers)
            headers["webhook-signature"] = " ".join(signatures)
        try:
            with (
                _NoRedirects() as session,
                session.post(
                    self._url, body, headers=headers, timeout=_TIMEOUT, stream=True
                ) as response,
            ):
                return failure_of(response.status_code, response.headers, datetime.now(UTC))
        except (OSError, ValueError) as error:  # Its message may quote the address.
            return PostFailure(type(error).__name__, throttles=True)


class Posting:
    """A post on a thread of its own, so that a slow endpoint cannot hold up its caller."""

    def __init__(self, webhook: Webhook, alarm: Alarm, patience: float = _DEADLINE) -> None:
        self.failure: PostFailure | None = PostFailure("Timeout", throttles=True)
        """What came of it, once `has_ended`."""
        self._deadline = time.monotonic() + patience
        self._thread = Thread(target=self._post, args=(webhook, alarm), daemon=True)
        self._thread.start()

    def has_ended(self, within: float = _DEADLINE) -> bool:
        self._thread.join(min(within, self._deadline - time.monotonic()))
        return not self._thread.is_alive() or time.monotonic() >= self._deadline

    def _post(self, webhook: Webhook, alarm: Alarm) -> None:
        self.failure = webhook.post(alarm)
