"""Typed access to confluent-kafka's messages, whose every field is optional to its type stubs.

These run several times for each event, so they silence the checker rather than call `cast`.
"""

import operator
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message, Producer

from lockgroove.wire.envelopes import Judged
from lockgroove.wire.framing import unframed
from lockgroove.wire.records import Headers, Output, Partition, RawRecord
from lockgroove.wire.routing import read_verdict


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


def partition_of(message: Message) -> Partition:
    return message.topic(), message.partition()  # type: ignore[return-value]


def offset_of(message: Message) -> int:
    return message.offset()  # type: ignore[return-value]


def headers_of(message: Message) -> Headers:
    return message.headers() or []  # type: ignore[return-value]


def verdict_of(message: Message) -> Judged:
    return read_verdict(message.value(), headers_of(message), message.key())


def journal_value(message: Message) -> bytes:
    """A journal record's value in single-object encoding, however it was framed."""
    return unframed(message.value(), raw_headers_of(message))[0]


def own_record(message: Message) -> RawRecord:
    """A record of one of our own topics, whose time is in its value."""
    topic, partition, offset = message.topic(), message.partition(), message.offset()
    return RawRecord(topic, partition, offset, 0, message.key(), message.value(), message.headers())  # type: ignore[arg-type]


def raw_headers_of(message: Message) -> Headers | None:
    """The headers of a producer's record, or None if a name is not UTF-8. Ask only once.

    On such a name the client returns a broken list with an error still pending. A direct call may
    be optimised past Python's check for that, and a call through `operator` is not.
    """
    try:
        return operator.call(message.headers) or []  # type: ignore[return-value]
    except (UnicodeDecodeError, SystemError):
        return None


def arrival_of(message: Message, now: int) -> int:
    """The broker's time where the topic keeps it. The producer's is never trusted."""
    kind, timestamp = message.timestamp()
    return timestamp if kind == TIMESTAMP_LOG_APPEND_TIME else now


def raw_record(message: Message, now: int) -> RawRecord:
    kind, timestamp = message.timestamp()
    return RawRecord(
        message.topic(),  # type: ignore[arg-type]
        message.partition(),  # type: ignore[arg-type]
        message.offset(),  # type: ignore[arg-type]
        timestamp if kind == TIMESTAMP_LOG_APPEND_TIME else now,
        message.key(),
        message.value(),
        raw_headers_of(message),
        timestamp,
    )


def produce(producer: Producer, output: Output, on_delivery: object = None) -> None:
    """Queue a record, and wait if the queue is full."""
    topic, value, key, partition, headers, timestamp = output
    queue: Any = producer.produce
    while True:
        try:
            queue(topic, value, key, partition, on_delivery, None, timestamp, headers)
        except BufferError:
            producer.poll(0.05)
        else:
            return


def produce_all(producer: Producer, outputs: Iterable[Output]) -> None:
    queue: Any = producer.produce
    for output in outputs:
        topic, value, key, partition, headers, timestamp = output
        try:
            queue(topic, value, key, partition, None, None, timestamp, headers)
        except BufferError:
            produce(producer, output)
