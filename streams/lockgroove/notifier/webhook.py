"""One owner's endpoint, with posts signed as Standard Webhooks."""

import json
from datetime import UTC, datetime

import requests

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Contact
from lockgroove.notifier.bodies import json_body, slack_body
from lockgroove.process.credentials import standard_webhook, variable

_TIMEOUT = 15.0


class Webhook:
    def __init__(self, owner: str, contact: Contact) -> None:
        key = f"owners.{owner}"
        self._url = contact.webhook or variable(f"{key}.webhook_env", contact.webhook_env or "")
        if not self._url.startswith(("http://", "https://")):
            raise LockgrooveError(
                f"{key}: {contact.webhook_env} does not contain an http:// or https:// address"
            )
        self._body = slack_body if contact.format == "slack" else json_body
        self._signer = (
            standard_webhook(f"{key}.secret_env", contact.secret_env)
            if contact.secret_env
            else None
        )

    def post(self, alarm: Alarm) -> str | None:
        """Returns why it failed, if it did. It never quotes the address, which may be secret."""
        body, now = json.dumps(self._body(alarm)), datetime.now(UTC)
        message_id = f"alarm_{alarm.id}_{alarm.revision}"
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(message_id, now, body)
        try:
            with requests.post(
                self._url,
                body,
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                stream=True,
            ) as response:
                return None if 200 <= response.status_code < 300 else f"HTTP {response.status_code}"
        except requests.RequestException as error:
            return type(error).__name__
