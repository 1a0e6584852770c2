"""What the console's pages ask for, as JSON."""

import re
import time
from collections.abc import Callable
from threading import Lock
from typing import Any

from confluent_kafka import KafkaException

from lockgroove.audit.attempts import describe_grant
from lockgroove.audit.console import payloads
from lockgroove.audit.console.lineages import account_view, alarm_view, event_view
from lockgroove.audit.console.next_steps import NextSteps
from lockgroove.audit.console.overview import recorded_overview
from lockgroove.audit.console.wirings import wirings_view
from lockgroove.audit.exports import ExportedRecording
from lockgroove.audit.history import History, NotOnRecordError
from lockgroove.audit.index import Row
from lockgroove.audit.live import LiveRecording
from lockgroove.audit.why import tell
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import DAY, format_time
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.inputs import PAUSES
from lockgroove.kafka.messages import wall_clock
from lockgroove.recovery.status import status_json

_FRESH_FOR = 1.0
_PATIENCE = 10.0
"""Seconds that a request waits for its turn, so that none pile up while Kafka is away."""
_FIRST_ROWS = 50
_MOST_ROWS = 1000

Query = dict[str, str]


class Views:
    def __init__(self, history: History, *, payloads: bool) -> None:
        self._history = history
        self._payloads = payloads
        self._lock = Lock()
        self._refreshed = time.monotonic()
        self._subjects: dict[Row, str | None] = {}
        recording = history.recording
        self._export = recording if isinstance(recording, ExportedRecording) else None
        self._steps = NextSteps(history, self._export.folder if self._export else None)
        # An export of the first release does not say when it was made.
        self._exported = self._export and (recording.snapshot().time or history.index.last_time())

    def answer(self, path: str, query: Query) -> Any:
        if path == "/api/about":  # It needs no broker, so a page can open and say what is wrong.
            return self._about()
        views: dict[str, Callable[[Query], Any]] = {
            "/api/overview": self._overview,
            "/api/refusals": self._refusals,
            "/api/find": self._find,
            "/api/event": self._event,
            "/api/compare": self._compare,
            "/api/account": self._account,
            "/api/wirings": self._wirings,
            "/api/recovery": self._recovery,
        }
        if path not in views:
            raise NotOnRecordError("there is no such page")
        if not self._lock.acquire(timeout=_PATIENCE):
            source = "the export" if self._export else "Kafka"
            raise LockgrooveError(f"an earlier request is still waiting for {source}")
        try:
            if time.monotonic() - self._refreshed > _FRESH_FOR:
                self._history.refresh()
                self._refreshed = time.monotonic()
            return views[path](query)
        except (KafkaException, LockgrooveError) as error:
            recording = self._history.recording
            if isinstance(recording, LiveRecording) and not isinstance(error, NotOnRecordError):
                recording.reconnect()
            raise
        finally:
            self._lock.release()

    def _now(self) -> int:
        return self._exported or wall_clock()

    def _about(self) -> Any:
        topology = self._history.policy().topology
        return {
            "name": topology.name,
            "wirings": list(topology.wirings),
            "reasons": list(Reason),
            "payloads": self._payloads,
            "export": self._export and {"time": format_time(self._now())},
        }

    def _overview(self, _: Query) -> Any:
        recording = self._history.recording
        if not isinstance(recording, LiveRecording):
            return recorded_overview(self._history, self._now())
        status, new_name = recording.status(), self._history.new_name
        alarms = [one | {"renamed_to": new_name(one["wiring"])} for one in status["alarms"]]
        return status | {"alarms": alarms}

    def _refusals(self, query: Query) -> Any:
        filters = {column: query.get(column) for column in ("verdict", "reason")}
        history, name = self._history, query.get("q", "").strip()
        wirings = history.names_of(query["wiring"]) if query.get("wiring") else ()
        limit, event = _rows(query, _FIRST_ROWS), history.event_id(name)
        return self._listed(history.index.refusals(limit, name, event, wirings, **filters))

    def _find(self, query: Query) -> Any:
        name, limit = query.get("q", ""), _rows(query, _FIRST_ROWS)
        try:
            rows = self._history.find(name, limit=limit)
        except NotOnRecordError:
            rows = []
        return {
            "events": self._listed(rows),
            "is_event_id": self._history.event_id(name) is not None,
            "alarms": self._alarms(query),
            "next": self._steps.for_search(name),
        }

    def _listed(self, rows: list[Row]) -> list[dict[str, Any]]:
        history = self._history
        if len(self._subjects) > 5000:
            self._subjects.clear()
        unread = [row for row in rows if row not in self._subjects]
        read = history.read(unread)
        self._subjects |= {row: read[row][1].subject if row in read else None for row in unread}
        return [
            history.describe(row)
            | {"subject": self._subjects[row], "released": bool(history.index.release_of(row))}
            for row in rows
        ]

    def _event(self, query: Query) -> Any:
        history, name = self._history, query.get("id", "")
        row, *others = history.find(name, limit=2)
        note = name.strip() if history.stands_for_note(name, row) else None
        story = tell(history, row, note=note)
        opened = set(map(int, re.findall(r"\d{1,18}", query.get("open", ""))))
        shown = query.get("payloads") == "1" and self._payloads
        return event_view(history, story, opened) | {
            "is_one_of_several": bool(others),
            "note": note,
            "next": self._steps.for_event(story),
            # Release 0.1.0's route had these. The page now asks `/api/compare`.
            "payloads": [
                history.describe(one) | {"text": payloads.pretty(record)}
                for one, (_, record) in sorted(story.read.items())[-2:]
                if shown
            ],
        }

    def _compare(self, query: Query) -> Any:
        if not self._payloads:
            raise NotOnRecordError("this console shows no payloads")
        history = self._history
        rows = [history.find(query.get(side, ""))[0] for side in "ab"]
        read = history.read(rows)
        if gone := [history.id(row.home, row.offset) for row in rows if row not in read]:
            raise NotOnRecordError(f"the payload of {gone[0]} is no longer on record")
        sides = payloads.compared(*(read[row][1] for row in rows))
        return [history.describe(row) | side for row, side in zip(rows, sides, strict=True)]

    def _account(self, query: Query) -> Any:
        history, account = self._history, query.get("id", "")
        if not (latest := history.index.last_time(account)):
            raise NotOnRecordError("no event of that account is on record")
        # The broker's clock may be ahead of ours.
        if use := account_view(history, account, max(latest, self._now())):
            return use
        raise NotOnRecordError("the topology has no `account_budget`")

    def _wirings(self, query: Query) -> Any:
        # The link of an alarm about a topic leads here, and did not always name its alarm.
        recent = self._history.index.alarms("event", "")
        latest = [one for one in recent if one.last_time > self._now() - DAY]
        alarms = self._alarms(query) or self._shown(latest)
        return wirings_view(self._history, self._steps) | {"alarms": alarms}

    def _alarms(self, query: Query) -> list[dict[str, Any]]:
        return self._shown(self._history.index.alarms("id", query.get("alarm", "")))

    def _shown(self, alarms: list[Alarm]) -> list[dict[str, Any]]:
        """Only the cluster can say whether a pause is over."""
        recording, over = self._history.recording, set[str]()
        if isinstance(recording, LiveRecording) and any(one.reason in PAUSES for one in alarms):
            over = set(PAUSES) - {one["trouble"] for one in recording.status()["paused"]}
        ended = {"ended": True, "ending": "No partition is paused for this reason now."}
        return [
            alarm_view(self._history, one) | (ended if one.reason in over else {}) for one in alarms
        ]

    def _recovery(self, query: Query) -> Any:
        return [
            status_json(one)
            | {
                "said": describe_grant(self._history, one),
                "next": self._steps.for_grant(one),
            }
            for one in reversed(self._history.grants(most=_rows(query, -1)))
        ]


def _rows(query: Query, default: int) -> int:
    wanted = query.get("rows", "")
    return min(int(wanted), _MOST_ROWS) if wanted.isdecimal() and len(wanted) < 9 else default
