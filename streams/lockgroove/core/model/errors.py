"""The two ways that things go wrong on purpose."""

from lockgroove.core.model.enums import Reason


class LockgrooveError(Exception):
    """Something that a person must fix. The message names the cause, and needs no traceback."""


class UnreadableError(Exception):
    """A record that cannot be read. It becomes a verdict, and never stops a worker.

    `detail` reaches alarms, so it must hold nothing of the payload.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
