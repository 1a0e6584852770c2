"""A recording and its index: finds events, and reads them back whole."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any, Self

from lockgroove.audit.index import ATTEMPT, Index, Row, default_path
from lockgroove.audit.live import LiveRecording
from lockgroove.audit.recording import Progress, Recording
from lockgroove.core.model.durations import DAY, format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId, PolicyChange, SwitchChange
from lockgroove.core.model.verdict import Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy
from lockgroove.kafka.messages import wall_clock
from lockgroove.recovery.status import Status, fold, status_json
from lockgroove.wire.envelopes import NoticeRecord, decode_notice, decode_verdict, with_header_facts
from lockgroove.wire.records import Record

RecordedEvent = tuple[Verdict | None, Record]
"""A recovery attempt has no verdict."""

_COLUMNS = {None: ("id", "batch_id", "subject"), "id": ("id", "batch_id"), "subject": ("subject",)}


class NotOnRecordError(LockgrooveError):
    """What was asked for is not there, though the recording could be read."""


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
        self.has_tries = any(_caps_spending(one.document) for one in self._policies)
        self.index.catch_up(self.recording, progress, with_tries=self.has_tries)
        if isinstance(self.recording, LiveRecording):
            # Kafka deletes whole segments, and so may hold a record a week past its time.
            self.index.forget(wall_clock() - self.policy().topology.journal_retention - 8 * DAY)

    def policy(self, time: int | None = None) -> Policy:
        """The one in force at a time, or the latest."""
        earlier = [one for one in self._policies if time is None or one.time <= time]
        return compile_policy((earlier or self._policies[:1])[-1].document)

    def names_of(self, wiring: str) -> tuple[str, ...]:
        """Each name that a wiring has had, given any of them."""
        policy = self.policy()
        return policy.topology.names_of(policy.current_name(wiring))

    def new_name(self, wiring: str) -> str | None:
        """None unless it has been renamed."""
        return self.policy().renames.get(wiring)

    def switches(self) -> dict[str, SwitchChange]:
        """The latest change under each name."""
        return {one.wiring: one for one in self.controls if isinstance(one, SwitchChange)}

    def id(self, home: int, offset: int | None) -> str | None:
        return None if offset is None else str(EventId(self._policies[0].deployment, home, offset))

    def event_id(self, text: str) -> EventId | None:
        """None unless it has the form of one of this deployment's."""
        with suppress(ValueError):
            event = EventId.parse(text.strip())
            return event if event.deployment == self._policies[0].deployment else None
        return None

    def find(self, name: str, by: str | None = None, limit: int = 50) -> list[Row]:
        """By the worker's id, else the producer's, else the subject; or only `by` one of those.

        The id of a split record finds its elements, and that of a note the event that it is about.
        """
        event = None if by else self.event_id(name)
        if event and (row := self.index.get(*event[1:]) or self._subject_of_note(event)):
            return [row]
        # Pasting often adds spaces, but a subject may have some of its own.
        for text, column in product(dict.fromkeys((name, name.strip())), _COLUMNS[by]):
            if rows := self.index.named(column, text, limit):
                return rows
        if event:
            raise NotOnRecordError(
                f"no verdict was found for {event}: the id does not belong to an event, the event "
                "has not been judged yet, or it is older than `journal_retention`"
            )
        what = by or "event id, producer's id or subject"
        raise NotOnRecordError(f"no event of this deployment has the {what} {name}")

    def stands_for_note(self, name: str, row: Row) -> bool:
        """Whether `find` gave this row in place of a runtime's note, which has no verdict."""
        event = self.event_id(name)
        is_another = event is not None and event[1:] != (row.home, row.offset)
        return bool(event and is_another and self._subject_of_note(event) == row)

    def grants(self, event: str | None = None, most: int = -1) -> list[Status]:
        """The latest, oldest first, for one refused event or for any."""
        return fold(NoticeRecord(one, None, None) for one in self.index.notices(event, most))

    def grant_of(self, row: Row) -> Status | None:
        """The grant of an attempt."""
        own = self.id(row.home, row.offset)
        grants = self.grants(self.id(row.home, row.cause)) if row.verdict == ATTEMPT else []
        return next((one for one in grants if one.attempt == own), None)

    def range_grant_of(self, row: Row) -> Status | None:
        """The one that this event is a release under."""
        notices = self.index.notices_of(row.released_by) if row.released_by else []
        grants = fold(NoticeRecord(one, None, None) for one in notices)
        return next((one for one in grants if one.range), None)

    def owner(self, row: Row) -> str:
        return row.owner or self.policy(row.time).wiring(row.wiring).owner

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
        same = ("type", "wiring", "depth", "verdict", "reason", "via")
        spending = ("tokens", "cost", "total_tokens", "total_cost")
        others = ("root", "cause", "repeats", "released_from")
        grant = self.grant_of(row)
        return {
            "event": self.id(row.home, row.offset),
            **{name: getattr(row, name) for name in (*same, *spending)},
            "renamed_to": self.new_name(row.wiring),
            "owner": self.owner(row),
            "time": format_time(row.time),
            "links": row.links.split(",") if row.links else [],
            "claimed": bool(row.claimed),
            **{name: self.id(row.home, getattr(row, name)) for name in others},
            "element": {"number": row.element, "of": row.elements} if row.elements else None,
            "attempt": grant and status_json(grant),
        }

    def _subject_of_note(self, note: EventId) -> Row | None:
        """The event that its call handled, or else the root that an alarm gives for it."""
        query = "SELECT cause FROM tries WHERE home = ? AND last = ?"
        offsets = [cause for (cause,) in self.index.ask(query, *note[1:])]
        offsets += [EventId.parse(one.root).offset for one in self.index.alarms("event", str(note))]
        return next(filter(None, (self.index.get(note.partition, one) for one in offsets)), None)


@cache
def _caps_spending(document: str) -> bool:
    """Only then is it worth reading the journal for what the verdicts do not show."""
    topology = compile_policy(document).topology
    budgets = (topology.account_budget, *map(topology.budget_of, topology.wirings))
    return any(one.reserve for one in topology.wirings.values()) or any(
        one and (one.tokens, one.cost) != (None, None) for one in budgets
    )
