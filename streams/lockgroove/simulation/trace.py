"""Reads a recorded trace: JSON Lines or a JSON array, as people save them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lockgroove.core.errors import LockgrooveError
from lockgroove.times import parse_time

_SPACE = re.compile(r"[\s\ufeff]*")
_BETWEEN_EVENTS = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*")


class _Number(str):
    """A number's own digits. It never passes through a float."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


@dataclass(frozen=True)
class Line:
    number: int
    id: str
    type: str
    cause: str | None
    wiring: str | None
    source: str | None
    subject: str | None
    data: bytes | None
    """The payload's JSON, exactly as it was written."""
    time: int | None
    spent_tokens: str | None
    spent_cost: str | None


class TraceError(LockgrooveError):
    def __init__(self, name: str, line: int, message: str) -> None:
        super().__init__(f"{name}: line {line}: {message}")


def parse_trace(text: str, name: str) -> list[Line]:
    lines = []
    for number, fields in _objects(text, name):
        try:
            lines.append(_line(number, fields))
        except ValueError as error:
            raise TraceError(name, number, str(error)) from None
    return lines


def _objects(text: str, name: str) -> Iterator[tuple[int, dict[str, tuple[Any, str]]]]:
    """Each event's line, and for each of its fields the value and the text that it came from."""
    position = _skip(_BETWEEN_EVENTS, text, 0)
    in_array = text.startswith("[", position)
    position += in_array
    line, counted = 1, 0
    while True:
        position = _skip(_BETWEEN_EVENTS, text, position)
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text.startswith("]", position):
            in_array, position = False, position + 1
        elif position == len(text):
            if in_array:
                raise TraceError(name, line, "the array has no closing `]`; is the file cut short?")
            return
        else:
            try:
                fields, position = _object(text, position)
            except json.JSONDecodeError as error:
                said = f"{error.msg} at column {error.colno} of line {error.lineno}"
                raise TraceError(name, line, f"{said}; each event is one JSON object") from None
            except RecursionError:
                raise TraceError(name, line, "it nests far past the limit of 128 levels") from None
            yield line, fields


def _object(text: str, position: int) -> tuple[dict[str, tuple[Any, str]], int]:
    def expect(token: str, position: int) -> int:
        if not text.startswith(token, position):
            raise json.JSONDecodeError(f"Expecting {token!r}", text, position)
        return _skip(_SPACE, text, position + 1)

    fields = {}
    position = expect("{", position)
    while not text.startswith("}", position):
        expect('"', position)
        key, position = _DECODER.raw_decode(text, position)
        start = expect(":", _skip(_SPACE, text, position))
        value, end = _DECODER.raw_decode(text, start)
        fields[key] = value, text[start:end]
        position = _skip(_SPACE, text, end)
        if not text.startswith("}", position):
            position = expect(",", position)
    return fields, position + 1


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _line(number: int, fields: dict[str, tuple[Any, str]]) -> Line:
    # "Cause" or "cause " would otherwise be taken for a hint, and its event for a root.
    fields = {key.strip().lower(): field for key, field in fields.items()} | fields

    def text(key: str) -> str | None:
        value, _ = fields.get(key, (None, ""))
        if isinstance(value, _Number):
            return value.removesuffix(".0")
        if value is None or isinstance(value, str):
            return value or None
        raise ValueError(f"`{key}` must be text or a number")

    def required(key: str) -> str:
        if found := text(key):
            return found
        raise ValueError(f"`{key}` is missing; every event needs an `id` and a `type`")

    time = text("time")
    return Line(
        number=number,
        id=required("id"),
        type=required("type"),
        cause=text("cause") or text("causationid"),
        wiring=text("wiring"),
        source=text("source"),
        subject=text("subject"),
        data=fields["data"][1].encode() if "data" in fields else None,
        time=parse_time(time.strip()) if time else None,
        spent_tokens=text("spenttokens"),
        spent_cost=text("spentcost"),
    )
