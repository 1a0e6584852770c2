"""Writes an event as a CloudEvent in Kafka's binary mode."""

import dataclasses
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from lockgroove.wire.records import Headers


def _as_builtin(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    # Subclasses, such as LangChain's `message.text` and NumPy's float64.
    if isinstance(value, str):
        return str.__str__(value)
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


_encode_json = msgspec.json.Encoder(enc_hook=_as_builtin, decimal_format="number").encode


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers


def encode_data(data: Any, content_type: str | None = None) -> tuple[bytes | None, str | None]:
    """Bytes go as they are, and so does text that has a content type. The rest is JSON."""
    if data is None:
        return None, None
    if isinstance(data, bytes):
        return data, content_type or "application/octet-stream"
    if isinstance(data, str) and content_type and "json" not in content_type:
        return data.encode(), content_type
    try:
        encoded = _encode_json(data)
    except UnicodeEncodeError:  # Half of a surrogate pair can only be written as an escape.
        encoded = json.dumps(msgspec.to_builtins(data, enc_hook=_as_builtin)).encode()
    if (b"null" in encoded or b"NaN" in encoded or b"Infinity" in encoded) and _is_unspeakable(
        data
    ):
        raise ValueError("JSON has no NaN or Infinity; send None or text instead")
    return encoded, content_type or "application/json"


def _is_unspeakable(value: Any) -> bool:
    if isinstance(value, float | Decimal):
        return not Decimal(value).is_finite()
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    children = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_is_unspeakable, children))


def binary_event(
    attributes: Mapping[str, str | int | Decimal | None],
    value: bytes | None,
    content_type: str | None,
    key: str | bytes | None = None,
) -> Outgoing:
    headers: Headers = [("ce_specversion", b"1.0")]
    headers += [
        (f"ce_{name}", str(text).encode(errors="backslashreplace"))
        for name, text in attributes.items()
        if text is not None
    ]
    if content_type:
        headers.append(("content-type", content_type.encode()))
    return Outgoing(key.encode() if isinstance(key, str) else key, value, headers)
