"""Each grant's story, folded from the recovery topic."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lockgroove.core.grants.ranges import RangeTerms, read_range_terms
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.verdict import Approval, Notice
from lockgroove.wire.envelopes import NoticeRecord
from lockgroove.wire.reports import with_times

_TOLD = ("time", "phase", "denial", "by", "why", "attempt", "due", "output")


@dataclass
class Status:
    grant: str
    event: str | None
    """The refused event."""
    phase: Phase | None = None
    """None if every submission of it was refused."""
    due: int | None = None
    admission: NoticeRecord | None = None
    """The notice that admitted it, with the correction."""
    history: list[Notice] = field(default_factory=list)

    @property
    def to(self) -> str | None:
        """The handler that gets the attempt. None for a release."""
        return next((notice.to for notice in self.history if notice.to), None)

    @property
    def attempt(self) -> str | None:
        """The id of the corrected event, once it has been admitted."""
        return self.admission.notice.attempt if self.admission else None

    @property
    def was_claimed(self) -> bool:
        return any(notice.phase is Phase.CLAIMED for notice in self.history)

    @property
    def range(self) -> RangeTerms | None:
        """Its terms, if it is a range grant that was admitted."""
        return read_range_terms(self.approval.terms) if self.approval else None

    @property
    def covered(self) -> str | None:
        """What it releases, in words, if it is a range grant that was admitted."""
        if (terms := self.range) is None:
            return None
        what, times = ", ".join(terms.types) or "events", (terms.since, terms.until)
        return (
            f"the suppressed {what} of {terms.wiring} from {' to '.join(map(format_time, times))}"
        )

    @property
    def approval(self) -> Approval | None:
        return self.admission.notice.approval if self.admission else None


def fold(records: Iterable[NoticeRecord]) -> list[Status]:
    grants: dict[str, Status] = {}
    for posted in records:
        notice = posted.notice
        status = grants.setdefault(notice.grant, Status(notice.grant, notice.event))
        status.history.append(notice)
        if notice.phase:
            status.phase, status.due = notice.phase, notice.due
        if notice.approval:
            status.admission = posted
    return list(grants.values())


def status_json(status: Status) -> dict[str, Any]:
    approval = status.approval
    return {
        "grant": status.grant,
        "event": status.event,
        "state": status.phase or "refused",
        "to": status.to,
        "attempt": status.attempt,
        "claimed": status.was_claimed,
        "approver": approval and approval.approver,
        "approved": approval and format_time(approval.issued),
        "reason": approval and approval.reason,
        "terms": approval and json.loads(approval.terms),
        "history": [
            {name: told[name] for name in _TOLD}
            for told in (with_times(notice, "time", "due") for notice in status.history)
        ],
    }
