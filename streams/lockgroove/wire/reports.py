"""Verdicts and alarms as JSON, for `--json` and webhooks. Times are ISO 8601."""

from base64 import b64encode
from typing import Any

import msgspec

from lockgroove.core.fingerprint.jsonpath import NOTHING
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.payloads import exact_data_of
from lockgroove.wire.records import Record


def with_times(value: object, *fields: str) -> dict[str, Any]:
    datum: dict[str, Any] = msgspec.to_builtins(value)
    return datum | {name: format_time(datum[name]) for name in fields if datum[name] is not None}


def alarm_json(alarm: Alarm) -> dict[str, Any]:
    return with_times(alarm, "first_time", "last_time")


def verdict_json(judged: Judged) -> dict[str, Any]:
    verdict, token, record = judged
    return with_times(verdict, "time", "not_before") | {"token": token} | record_json(record)


def payload_json(record: Record) -> dict[str, Any]:
    data = exact_data_of(record)
    if isinstance(data, bytes):
        return {"data_base64": b64encode(data).decode()}
    return {} if data is NOTHING else {"data": data}


def record_json(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "source": record.source,
        "type": record.type,
        "subject": record.subject,
        "key": _text(record.key),
        "headers": [[header.name, _text(header.value)] for header in record.headers],
        "raw": {
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
            "digest": record.digest,
        },
    } | payload_json(record)


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="backslashreplace")
