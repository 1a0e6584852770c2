"""A recording and its index: finds events, and reads them back whole."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from lockgroove.audit.index import ATTEMPT, Index, Row, default_path
from lockgroove.audit.live import LiveRecording
from lockgroove.audit.recording import Progress, Recording
from lockgroove.core.model.durations import DAY, format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId, PolicyChange
from lockgroove.core.model.verdict import Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy
from lockgroove.kafka.messages import wall_clock
from lockgroove.wire.envelopes import decode_notice, decode_verdict, with_header_facts
from lockgroove.wire.records import Record

RecordedEvent = tuple[Verdict | None, Record]
"""A recovery attempt has no verdict."""


class History:
    def __init__(self, recording: Recording, progress: Progress | None = None) -> None:
        self.recording = recording
        self.index = Index(default_path(recording))
        self.refresh(progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.index.close()

    def refresh(self, progress: Progress | None = None) -> None:
        self.controls = self.recording.controls()
        self._policies = [one for one in self.controls if isinstance(one, PolicyChange)]
        self.index.catch_up(self.recording, progress)
        if isinstance(self.recording, LiveRecording):
            # Kafka deletes whole segments, and so may hold a record a week past its time.
            self.index.forget(wall_clock() - self.policy().topology.journal_retention - 8 * DAY)

    def policy(self, time: int | None = None) -> Policy:
        """The one in force at a time, or the latest."""
        earlier = [one for one in self._policies if time is None or one.time <= time]
        return compile_policy((earlier or self._policies[:1])[-1].document)

    def id(self, home: int, offset: int | None) -> str | None:
        return None if offset is None else str(EventId(self._policies[0].deployment, home, offset))

    def find(self, name: str, by: str | None = None, limit: int = 50) -> list[Row]:
        """By the worker's id, else the producer's, else the subject; or only `by` one of those."""
        event = None
        with suppress(ValueError):
            event = None if by else EventId.parse(name.strip())
        ours = event and event.deployment == self._policies[0].deployment
        if event and ours and (row := self.index.get(event.partition, event.offset)):
            return [row]
        for column in [by] if by else ["id", "subject"]:
            if rows := self.index.named(column, name, limit):
                return rows
        if event and ours:
            raise LockgrooveError(
                f"no verdict was found for {event}: the id does not belong to an event, the event "
                "has not been judged yet, or it is older than `journal_retention`"
            )
        what = by or "event id, producer's id or subject"
        raise LockgrooveError(f"no event of this deployment has the {what} {name}")

    def read(self, rows: Iterable[Row]) -> dict[Row, RecordedEvent]:
        """Those that the topics still hold."""
        wanted = {row.at: row for row in rows}
        whole: dict[Row, RecordedEvent] = {}
        for place, stored in self.recording.fetch(wanted).items():
            if wanted[place].verdict != ATTEMPT:
                verdict, _, record = decode_verdict(stored.value)
                whole[wanted[place]] = with_header_facts(verdict, dict(stored.headers)), record
            elif correction := decode_notice(stored.value).record:
                whole[wanted[place]] = None, correction
        return whole

    def describe(self, row: Row) -> dict[str, Any]:
        """As JSON."""
        same = ("type", "wiring", "owner", "depth", "verdict", "reason", "via")
        spending = ("tokens", "cost", "total_tokens", "total_cost")
        return {
            "event": self.id(row.home, row.offset),
            **{name: getattr(row, name) for name in (*same, *spending)},
            "time": format_time(row.time),
            "links": row.links.split(",") if row.links else [],
            "claimed": bool(row.claimed),
            **{
                name: self.id(row.home, getattr(row, name)) for name in ("root", "cause", "repeats")
            },
        }
