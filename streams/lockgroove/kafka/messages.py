"""Typed access to confluent-kafka's messages, whose every field is optional to its type stubs."""

import operator
import time
from typing import cast

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message, Producer

from lockgroove.kafka.cluster import Partition
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.records import Headers, Output
from lockgroove.wire.routing import read_verdict


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


def partition_of(message: Message) -> Partition:
    return cast("Partition", (message.topic(), message.partition()))


def offset_of(message: Message) -> int:
    return cast("int", message.offset())


def headers_of(message: Message) -> Headers:
    return cast("Headers", message.headers() or [])


def verdict_of(message: Message) -> Judged:
    return read_verdict(message.value(), headers_of(message))


def raw_headers_of(message: Message) -> Headers | None:
    """The headers of a producer's record, or None if a name is not UTF-8. Ask only once.

    On such a name the client returns a broken list with an error still pending. A direct call may
    be optimised past Python's check for that, and a call through `operator` is not.
    """
    try:
        return cast("Headers", operator.call(message.headers) or [])
    except (UnicodeDecodeError, SystemError):
        return None


def arrival_of(message: Message, now: int) -> int:
    """The broker's time where the topic keeps it. The producer's is never believed."""
    kind, timestamp = message.timestamp()
    return timestamp if kind == TIMESTAMP_LOG_APPEND_TIME else now


def produce(producer: Producer, output: Output, on_delivery: object = None) -> None:
    """Queue a record, and wait if the queue is full."""
    topic, value, key, partition, headers = output
    while True:
        try:
            producer.produce(topic, value, key, partition, on_delivery, headers=headers)  # type: ignore[arg-type]
        except BufferError:
            producer.poll(0.05)
        else:
            return
