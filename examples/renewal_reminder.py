"""A scheduled job: remind each account twice at most, a fortnight apart. It needs no broker.

Run it to watch six weeks of daily runs go by.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

from lockgroove import Files, Loop


@dataclass
class Overdue:
    id: str
    time: datetime
    account: str


def remind(loop: Loop, notices: list[Overdue], send: Callable[[str], None]) -> None:
    with loop.run() as run:
        for notice in run.due(notices, entity="account"):
            send(notice.account)


def six_weeks(folder: str) -> Iterator[tuple[int, str]]:
    """Billing raises a notice every day until an account pays. acct-2 pays in its first week."""
    today = datetime(2030, 1, 1, tzinfo=UTC)
    loop = Loop(
        "renewals", cooldown="14d", max_attempts=2, store=Files(folder), clock=lambda: today
    )
    for day in range(42):
        today += timedelta(days=1)
        unpaid = ["acct-1", "acct-2"] if day < 7 else ["acct-1"]
        sent: list[str] = []
        remind(loop, [Overdue(f"{one}/{day}", today, one) for one in unpaid], sent.append)
        yield from ((day, account) for account in sent)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for day, account in six_weeks(folder):
            print(f"day {day:2}: reminded {account}")
