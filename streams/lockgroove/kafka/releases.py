"""Copies suppressed events to the end of the journal, and learns how each was judged there."""

from collections.abc import Iterator, Mapping, Sequence

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.releases import ReleaseEnding, Suppressed, Unjudged
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import arrival_of, produce, produce_all, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.suppressed import parked_events, read_releases, release_group
from lockgroove.kafka.switches import wait_for_judge
from lockgroove.wire.records import Output, Partition, RawRecord

_EVENTS_PER_TRANSACTION = 500
_BYTES_PER_TRANSACTION = 16 << 20


def release_parked(controls: Controls, wiring: str, timeout: float) -> list[ReleaseEnding]:
    """The judge takes each event once, whoever asks again."""
    cluster = controls.cluster
    if not wait_for_judge(controls, timeout):
        raise LockgrooveError(
            f"{wiring} is resumed, but no worker has caught up, so more of its events may still "
            "be parked. Nothing was released; start a worker and run this again"
        )
    ends = cluster.end_offsets(cluster.partitions(controls.names.of(Ruling.SUPPRESSED)))
    return release(controls, wiring, parked_events(controls, wiring, ends), None, timeout, ends)


def release(
    controls: Controls,
    wiring: str,
    events: Sequence[Suppressed],
    grant: str | None,
    timeout: float,
    searched_to: Mapping[Partition, int] | None = None,
) -> list[ReleaseEnding]:
    """`searched_to` is where the next search for parked events may start, once these are sent."""
    if not events:
        return []
    cluster, names, group = controls.cluster, controls.names, release_group(controls, wiring)
    producer = cluster.producer(group)
    asked, sent = {one.id[1:]: one for one in events}, set[str]()
    with Reader(cluster, group, seeks=True) as journal:
        for records in _transactions(journal, names.journal, events):
            now = _broker_time(producer, names.grants)
            these = [asked[one.partition, one.offset] for one in records]
            pairs = zip(records, these, strict=True)
            outputs = [controls.release(raw, one.root, now, grant) for raw, one in pairs]
            producer.begin_transaction()
            produce_all(producer, outputs)
            producer.commit_transaction(2 * TIMEOUT)
            sent.update(one.event for one in these)
        if searched_to:
            _commit_offsets(producer, journal, searched_to)
    unanswered = Unjudged.PASSED_OVER if wait_for_judge(controls, timeout) else Unjudged.PENDING
    results = read_releases(controls)
    return [
        ReleaseEnding.of(
            one, results.get(one.event, unanswered) if one.event in sent else Unjudged.GONE
        )
        for one in events
    ]


def _transactions(
    journal: Reader, topic: str, events: Sequence[Suppressed]
) -> Iterator[list[RawRecord]]:
    """The journal records of the events that it still holds."""
    for start in range(0, len(events), _EVENTS_PER_TRANSACTION):
        ids = (one.id for one in events[start : start + _EVENTS_PER_TRANSACTION])
        records, size = list[RawRecord](), 0
        for record in journal.fetch(((topic, one.partition), one.offset) for one in ids):
            records.append(record)
            size += len(record.value or b"")
            if size > _BYTES_PER_TRANSACTION:
                yield records
                records, size = [], 0
        if records:
            yield records


def _broker_time(producer: Producer, topic: str) -> int:
    """The clock that arrivals go by. An operator's may be hours off, and would move the judge's.

    The broker tells it when it takes a record for `topic`. The record is aborted, so none reads it.
    """
    times: list[int] = []

    def note(error: KafkaError | None, message: Message) -> None:
        if error is None:
            times.append(arrival_of(message, wall_clock()))

    producer.begin_transaction()
    produce(producer, Output(topic, None, partition=0), note)
    producer.flush(TIMEOUT)
    producer.abort_transaction(TIMEOUT)
    if not times:
        raise LockgrooveError(
            f"cannot write to {topic}; a release needs Write permission on that topic"
        )
    return times[0]


def _commit_offsets(producer: Producer, reader: Reader, offsets: Mapping[Partition, int]) -> None:
    producer.begin_transaction()
    places = [TopicPartition(*at, offset) for at, offset in offsets.items()]
    producer.send_offsets_to_transaction(places, reader.consumer.consumer_group_metadata(), TIMEOUT)
    producer.commit_transaction(2 * TIMEOUT)
