"""The sliding windows, as lists of times."""

import sqlite3
from collections import defaultdict
from typing import Any

from chaos.auditor.controls import Controls, milliseconds

_EVENTS = """
    SELECT event, home, position, topic, arrived, raw.wiring, subject
    FROM raw JOIN verdict USING (place)
    WHERE raw.wiring = ? AND reason IS NOT 'duplicate' ORDER BY position
"""


def over_their_subject_limit(evidence: sqlite3.Connection, controls: Controls) -> set[str]:
    """The events that found their subject's window full."""
    crowded = set()
    for name, wiring in controls.latest["wirings"].items():
        if not (limit := wiring.get("subject_limit")):
            continue
        delivered: dict[str, list[int]] = defaultdict(list)
        for event in evidence.execute(_EVENTS, [name]):
            times = delivered[event["subject"]]
            now = max([controls.arrival(event), *times[-1:]])
            recent = [
                one for one in times[-limit["events"] :] if now - one < milliseconds(limit["per"])
            ]
            if len(recent) == limit["events"]:
                crowded.add(event["event"])
            if event["topic"] == "delivered":
                times.append(now)
    return crowded


class Pace:
    """When each of a lineage's delivered events may start."""

    def __init__(self, rate: dict[str, Any]) -> None:
        self._events, self._per = rate["events"], milliseconds(rate["per"])
        self._longest_wait = milliseconds(rate["max_delay"])
        self._starts: list[int] = []
        self._now = 0

    def is_full(self, arrived: int) -> bool:
        now = max(arrived, self._now)
        return self._start(now) - now > self._longest_wait

    def add(self, arrived: int) -> int | None:
        """Returns the time that it must wait for, if any."""
        self._now = max(arrived, self._now)
        self._starts.append(start := self._start(self._now))
        return start if start > self._now else None

    def _start(self, now: int) -> int:
        has_room = len(self._starts) < self._events
        return now if has_room else max(now, self._starts[-self._events] + self._per)
