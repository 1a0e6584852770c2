"""The ways that things go wrong on purpose."""

from lockgroove.core.model.enums import Reason


class LockgrooveError(Exception):
    """Something that a person must fix. The message names the cause, and needs no traceback."""


class BudgetExhausted(LockgrooveError):  # noqa: N818
    """A reservation that cannot be had. A call that raises it is never retried."""

    def __init__(self, reason: str = Reason.TOKENS) -> None:
        super().__init__(reason)
        self.reason = str(reason)
        """`tokens`, `cost`, `account`, `age` or `cancelled`."""

    def __str__(self) -> str:
        return f"the reservation was refused: {self.reason}"


class UnreadableError(Exception):
    """A record that cannot be read. It becomes a verdict, and never stops a worker.

    `detail` reaches alarms, so it must hold nothing of the payload.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
