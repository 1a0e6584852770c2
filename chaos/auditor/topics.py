"""Reads whole topics as a `read_committed` client sees them, and decodes them by `schemas/`."""

import json
import time
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec
from fastavro.schema import fingerprint, to_parsing_canonical_form

_SCHEMAS = Path(__file__).parents[2] / "schemas"
_SINGLE_OBJECT = b"\xc3\x01"
_PATIENCE = 120


def read(bootstrap: str, topics: list[str]) -> Iterator[Message]:
    """Up to the high watermarks, so it waits for any transaction that is still open."""
    ends = {at: end for at, end in _high_watermarks(bootstrap, topics).items() if end}
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "auditor",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.queue.backoff.ms": 10,
        }
    )
    try:
        consumer.assign([TopicPartition(*at, OFFSET_BEGINNING) for at in ends])
        last_heard = time.monotonic()
        while ends:
            if messages := consumer.consume(2000, 0.1):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > _PATIENCE:
                raise TimeoutError(f"the auditor cannot reach the end of {sorted(ends)}")
            for message in messages:
                error, at = message.error(), (message.topic() or "", message.partition() or 0)
                if error is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF and at in ends:  # noqa: SIM102
                    if (message.offset() or 0) >= ends[at]:
                        del ends[at]
    finally:
        consumer.close()


def topics_of(bootstrap: str, name: str) -> list[str]:
    known = AdminClient({"bootstrap.servers": bootstrap}).list_topics(timeout=_PATIENCE).topics
    return [topic for topic in known if topic.startswith(f"{name}.")]


def decode(value: bytes | None) -> Any:
    stream = BytesIO(value or b"")
    return fastavro.schemaless_reader(stream, _schemas()[stream.read(10)], None)


@cache
def _schemas() -> dict[bytes, Any]:
    schemas = (json.loads(file.read_text()) for file in _SCHEMAS.glob("*.avsc"))
    return {_prefix(schema): fastavro.parse_schema(schema) for schema in schemas}


def _prefix(schema: Any) -> bytes:
    digits = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return _SINGLE_OBJECT + bytes.fromhex(digits)


def _high_watermarks(bootstrap: str, topics: list[str]) -> dict[tuple[str, int], int]:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    known = admin.list_topics(timeout=_PATIENCE).topics
    latest = {
        TopicPartition(topic, number): OffsetSpec.latest()
        for topic in topics
        for number in known[topic].partitions
    }
    answers = admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED)
    return {(at.topic, at.partition): one.result(_PATIENCE).offset for at, one in answers.items()}
