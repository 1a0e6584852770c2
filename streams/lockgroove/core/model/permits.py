"""What a runtime and the judge tell each other about spending.

A *try* is one run of a handler's function. The runtime reports on it with `TryReport`s, and the
judge answers a request with a `Permit`. Amounts are a try's totals, so a record that is repeated,
or overtaken by a later one, changes nothing.
"""

from enum import StrEnum

from msgspec import Struct

from lockgroove.core.model.durations import DAY, SECOND

LEASE = 30 * SECOND
"""How long a try may go without a report before it is taken to have crashed."""
LONGEST_LEASE = 1 * DAY


class TryEnding(StrEnum):
    """How a try ends, where its call goes on."""

    RETRY = "retry"
    """It failed, and has reported all that it spent."""
    UNUSED = "unused"
    """The handler was not called after all."""
    LOST = "lost"
    """What it spent is not known, so its reservation is charged in full."""


class Ask(Struct, frozen=True):
    request: str
    """The asker's nonce, which the permit repeats."""
    tokens: str
    cost: str
    starts: bool
    """Whether the handler is yet to be called."""
    optional: bool = False
    """Whether the try can do without it. If it does not fit, that is then no news."""


class TryReport(Struct, frozen=True, kw_only=True):
    id: str
    records: int = 0
    """On the records that end a call: how many of them there are."""
    ask: Ask | None = None
    ending: TryEnding | None = None
    lease: int = LEASE


class Decision(StrEnum):
    GRANTED = "granted"
    WAIT = "wait"
    """Only open reservations stand in the way. Ask again."""
    REFUSED = "refused"
    DONE = "done"
    """There is nothing left to do, and the journal says why already."""
