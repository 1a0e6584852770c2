"""What a person does with a kill switch: stop, resume, and release what was parked."""

import time
from collections.abc import Iterator
from itertools import islice

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import (
    arrival_of,
    headers_of,
    offset_of,
    partition_of,
    produce,
    wall_clock,
)
from lockgroove.kafka.reader import Reader
from lockgroove.text.display import suggestion
from lockgroove.wire.records import Output, Partition

_RELEASES_PER_TRANSACTION = 500


def set_switch(controls: Controls, wiring: str, *, stopped: bool, by: str, why: str) -> bool:
    """Returns False if the wiring was in that state already."""
    wirings = controls.policy.topology.wirings
    if wiring not in wirings:
        raise LockgrooveError(f"the policy has no wiring {wiring}; {suggestion(wiring, wirings)}")

    def decide() -> list[Output]:
        if controls.is_stopped(wiring) == stopped:
            return []
        return controls.change_switch(wiring, stopped=stopped, time=wall_clock(), by=by, why=why)

    return controls.amend(decide)


def wait_for_judge(controls: Controls, timeout: float) -> bool:
    """Wait until the judge has passed all that the journal holds now."""
    cluster, names = controls.cluster, controls.names
    ends = cluster.end_offsets(cluster.partitions(names.journal))
    deadline = time.monotonic() + timeout
    with Reader(cluster, names.readers) as reader:
        while True:
            judged = dict.fromkeys(ends, 0) | cluster.committed(names.judge, ends)
            # Markers lie between the judge's position and the end, so the offsets may never meet.
            if not any(True for _ in reader.read(judged, ends)):
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)


def release(controls: Controls, wiring: str, timeout: float) -> tuple[int, int]:
    """Journal the wiring's parked events again. The judge takes each once, whoever asks again.

    Returns how many were journalled, and how many the journal no longer holds.
    """
    cluster, names = controls.cluster, controls.names
    if not wait_for_judge(controls, timeout):
        raise LockgrooveError(
            f"{wiring} is resumed, but no worker has caught up, so more of its events may still "
            "be parked. Nothing was released; start a worker and run this again"
        )
    group = names.of(f"release.{wiring}")
    producer = cluster.producer(group)
    partitions = cluster.partitions(names.of(Ruling.SUPPRESSED))
    released = asked = 0
    with Reader(cluster, group) as reader, Reader(cluster, names.readers, seeks=True) as journal:
        parked = _parked(reader.read_unconsumed(group, partitions), wiring)
        while chunk := list(islice(parked, _RELEASES_PER_TRANSACTION)):
            roots = {((names.journal, one.partition), one.offset): root for *_, one, root in chunk}
            now = _broker_time(producer, names.grants)
            outputs = [
                controls.release(found, roots[found[:2], found.offset], now)
                for found in journal.fetch(roots)
            ]
            read_to = {at: offset + 1 for at, offset, _, _ in chunk}
            _commit(producer, reader, outputs, read_to)
            asked, released = asked + len(chunk), released + len(outputs)
    return released, asked - released


def _parked(
    messages: Iterator[Message], wiring: str
) -> Iterator[tuple[Partition, int, EventId, str]]:
    for message in messages:
        said = {
            name: (value or b"").decode(errors="replace") for name, value in headers_of(message)
        }
        if said["ce_lineagewiring"] == wiring and said["ce_lineagereason"] == Reason.KILL_SWITCH:
            event = EventId.parse(said["ce_lineageevent"])
            yield partition_of(message), offset_of(message), event, said["ce_lineageroot"]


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
            f"cannot write to {topic}; releasing parked events needs Write permission on that topic"
        )
    return times[0]


def _commit(
    producer: Producer, reader: Reader, outputs: list[Output], read_to: dict[Partition, int]
) -> None:
    producer.begin_transaction()
    for output in outputs:
        produce(producer, output)
    offsets = [TopicPartition(*at, offset) for at, offset in read_to.items()]
    producer.send_offsets_to_transaction(
        offsets, reader.consumer.consumer_group_metadata(), TIMEOUT
    )
    producer.commit_transaction(2 * TIMEOUT)
