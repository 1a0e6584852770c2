"""What a person does with a kill switch: stop, resume, and release what was parked."""

import time
from collections.abc import Iterator
from itertools import islice

from confluent_kafka import Message, Producer, TopicPartition

from lockgroove.core.errors import LockgrooveError
from lockgroove.core.journal import EventId, Release, SwitchChange
from lockgroove.core.words import Reason, Ruling
from lockgroove.kafka.cluster import TIMEOUT, Partition
from lockgroove.kafka.control import Controls
from lockgroove.kafka.journal import Journal
from lockgroove.kafka.messages import headers_of, offset_of, partition_of, produce, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.text import suggestion
from lockgroove.wire.envelopes import decode_entry, encode_entry
from lockgroove.wire.records import Output
from lockgroove.wire.routing import framed

_RELEASES_PER_TRANSACTION = 500


def set_switch(controls: Controls, wiring: str, *, stopped: bool, by: str, why: str) -> bool:
    """Returns False if the wiring was in that state already."""
    wirings = controls.policy.topology.wirings
    if wiring not in wirings:
        raise LockgrooveError(f"the policy has no wiring {wiring}; {suggestion(wiring, wirings)}")

    def decide() -> list[Output]:
        if controls.is_stopped(wiring) == stopped:
            return []
        number = SwitchChange.number_after(controls.switches.get(wiring))
        return controls.broadcast(
            SwitchChange(
                wiring=wiring, number=number, stopped=stopped, time=wall_clock(), by=by, why=why
            )
        )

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
            f"{wiring} is resumed, but no worker has caught up, so more of its events may yet be "
            "parked. Nothing was released: start a worker, and run this again"
        )
    group = names.of(f"release.{wiring}")
    producer = cluster.producer(group)
    partitions = cluster.partitions(names.of(Ruling.SUPPRESSED))
    released = asked = 0
    with Reader(cluster, group) as reader, Journal(cluster, names) as journal:
        parked = _parked(reader.read_unconsumed(group, partitions), wiring)
        while chunk := list(islice(parked, _RELEASES_PER_TRANSACTION)):
            roots = {event: root for _, _, event, root in chunk}
            outputs = framed(list(_releases(journal, roots)), controls.latest.schema_ids)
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


def _releases(journal: Journal, roots: dict[EventId, str]) -> Iterator[Output]:
    by_place = {(event.partition, event.offset): event for event in roots}
    for message in journal.messages(roots):
        topic, home = partition_of(message)
        event = by_place[home, offset_of(message)]
        entry, record = decode_entry(message.value())
        value = encode_entry(Release.of(roots[event], event, entry), record)
        yield Output(topic, value, message.key(), home, headers_of(message))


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
