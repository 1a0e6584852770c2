"""Looks events up in the journal by their ids."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Self

from confluent_kafka import Message

from lockgroove.core.journal import EventId
from lockgroove.core.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import offset_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import decode_entry
from lockgroove.wire.records import Record

_WORTH_A_SEEK = 2000  # records; reading through fewer is quicker than asking again


class Journal:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster = cluster
        self._topic = names.journal
        self._reader = Reader(cluster, names.readers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def messages(self, events: Iterable[EventId]) -> Iterator[Message]:
        """The events' journal records in journal order, less those that have been deleted."""
        for home, group in groupby(sorted(set(events)), key=lambda event: event.partition):
            at = (self._topic, home)
            first, end = self._cluster.start_offsets([at])[at], self._cluster.end_offsets([at])[at]
            for run in _runs(event.offset for event in group if first <= event.offset < end):
                wanted = set(run)
                messages = self._reader.read({at: run[0]}, {at: run[-1] + 1})
                yield from (message for message in messages if offset_of(message) in wanted)

    def records(self, events: list[EventId]) -> list[Record]:
        found = (decode_entry(message.value())[1] for message in self.messages(events))
        return [record for record in found if record]


def _runs(offsets: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for offset in offsets:
        if not runs or offset - runs[-1][-1] > _WORTH_A_SEEK:
            runs.append([])
        runs[-1].append(offset)
    return runs
