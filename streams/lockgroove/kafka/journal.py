"""Looks events up in the journal by their ids."""

from collections.abc import Iterable, Iterator
from typing import Self

from confluent_kafka import Message

from lockgroove.core.model.journal import Entry, EventId
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import journal_value
from lockgroove.kafka.reader import Reader
from lockgroove.wire.entries import decode_entry
from lockgroove.wire.laps import LapRecord, lap_records
from lockgroove.wire.records import Record


class Journal:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._topic = names.journal
        self._reader = Reader(cluster, names.readers, seeks=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def messages(self, events: Iterable[EventId]) -> Iterator[Message]:
        """The events' journal records in journal order, less those that have been deleted."""
        return self._reader.pick(((self._topic, one.partition), one.offset) for one in events)

    def entry(self, event: EventId) -> tuple[Entry, Record | None] | tuple[None, None]:
        found = [decode_entry(journal_value(message)) for message in self.messages([event])]
        return found[0] if found else (None, None)

    def laps(self, events: list[EventId]) -> list[LapRecord]:
        return lap_records(decode_entry(journal_value(one)) for one in self.messages(events))

    def records(self, events: list[EventId]) -> list[Record]:
        return [lap.record for lap in self.laps(events)]
