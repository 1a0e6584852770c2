"""The alarms and the recovery attempts that are open. Each reads only what is new to it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from confluent_kafka import Message

from lockgroove.core.alarms.watch import CLOSE
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import Severity
from lockgroove.core.model.verdict import Notice
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from lockgroove.wire.avro import FormatError, typed
from lockgroove.wire.envelopes import ALARMS, NOTICES
from lockgroove.wire.records import Partition
from lockgroove.wire.reports import alarm_json


class _Tail:
    def __init__(self, cluster: Cluster, reader: Reader, topic: str) -> None:
        self._cluster, self._reader, self._topic = cluster, reader, topic
        self._reached: dict[Partition, int] = {}

    def news(self, partitions: Collection[Partition], since: int) -> Iterator[Message]:
        own = [at for at in partitions if at[0] == self._topic]
        cluster = self._cluster
        ends = cluster.stable_offsets(own)
        firsts = (
            cluster.start_offsets(own) if cluster.is_mock else cluster.offsets_since(own, since)
        )
        starts = {at: max(first, self._reached.get(at, 0)) for at, first in firsts.items()}
        yield from self._reader.read(starts, ends)
        self._reached |= ends


class OpenAlarms:
    """An alarm is published again soon after each signal, so its latest record dates its quiet."""

    def __init__(self, cluster: Cluster, reader: Reader, topic: str) -> None:
        self._tail = _Tail(cluster, reader, topic)
        self._latest: dict[str, tuple[int, Alarm]] = {}

    def at(self, now: int, partitions: Collection[Partition]) -> list[dict[str, Any]]:
        """The most severe first, and then the latest."""
        for message in self._tail.news(partitions, now - CLOSE):
            with suppress(FormatError):
                alarm = ALARMS.decode(message.value())
                self._latest[alarm.id] = message.timestamp()[1], alarm
        self._latest = {id: one for id, one in self._latest.items() if one[0] >= now - CLOSE}
        alarms = sorted(
            (alarm for _, alarm in self._latest.values()),
            key=lambda alarm: (-list(Severity).index(alarm.severity), -alarm.last_time),
        )
        return list(map(alarm_json, alarms))


class OpenAttempts:
    def __init__(self, cluster: Cluster, reader: Reader, topic: str) -> None:
        self._tail = _Tail(cluster, reader, topic)
        self._open: dict[str, dict[str, Any]] = {}

    def since(self, since: int, partitions: Collection[Partition]) -> list[dict[str, Any]]:
        """Of those that were admitted since then, the oldest first."""
        for message in self._tail.news(partitions, since):
            with suppress(FormatError):
                self._take(typed(NOTICES.read(message.value(), split=True)[0], Notice))
        return list(self._open.values())

    def _take(self, notice: Notice) -> None:
        if notice.phase is None:
            return
        if not notice.phase.is_open:
            self._open.pop(notice.grant, None)
            return
        blank = dict.fromkeys(("wiring", "approver", "admitted"))
        row = self._open.get(notice.grant, blank) | {
            "grant": notice.grant,
            "state": str(notice.phase),
            "event": notice.event,
            "attempt": notice.attempt,
            "to": notice.to,
            "due": notice.due and format_time(notice.due),
            "command": f"lockgroove recover status {notice.grant}",
        }
        if approval := notice.approval:
            row |= {"wiring": approval.wiring, "approver": approval.approver}
            row["admitted"] = format_time(notice.time)
        self._open[notice.grant] = row
