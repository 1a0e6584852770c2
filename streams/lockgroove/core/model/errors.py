"""The ways that things go wrong on purpose."""

from lockgroove.core.model.enums import Reason
from lockgroove.core.model.steps import Step, name_types


class LockgrooveError(Exception):
    """Something that a person must fix. The message names the cause, and needs no traceback."""


class BudgetExhausted(LockgrooveError):  # noqa: N818
    """A reservation or a step that a budget refuses. A call that raises it is never retried."""

    def __init__(self, reason: str = Reason.TOKENS, message: str = "") -> None:
        super().__init__(reason)
        self.reason = str(reason)
        """`tokens`, `cost`, `account`, `age`, `cancelled`, `repeats`, or a guard's `steps`."""
        self._message = message

    def __str__(self) -> str:
        return self._message or f"the reservation was refused: {self.reason}"


class LoopDetected(LockgrooveError):  # noqa: N818
    """A step that closes a loop. A call that raises it is never retried."""

    def __init__(self, steps: tuple[Step, ...] = ()) -> None:
        super().__init__()  # `repr` shows `args`, and frameworks log that, so it has no subjects.
        self.steps = steps
        """The last lap, oldest first."""

    def __str__(self) -> str:
        return f"the same steps keep coming back with the same data: {name_types(self.steps)}"


class UnreadableError(Exception):
    """A record that cannot be read. It becomes a verdict, and never stops a worker.

    `detail` reaches alarms, so it must hold nothing of the payload.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
