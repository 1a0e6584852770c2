"""Reads the JSON values of a chat or OTLP file: one of any shape, or several in a row."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from lockgroove.text.jsonlines import LineError, next_value_at

# A float would make numbers equal that differ in a late digit.
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=str)


def read_documents(text: str, name: str, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each value, with the line on which it starts."""
    line, counted, position = first_line, 0, 0
    while True:
        position = next_value_at(text, position)
        if position == len(text):
            return
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            said = f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            if error.pos == len(text):
                said = "the JSON has no end; is the file cut short?"
            raise LineError(name, first_line - 1 + error.lineno, said) from None
        except (RecursionError, ValueError, ArithmeticError):
            raise LineError(name, line, "the JSON nests too deeply, or has a huge number") from None
        yield line, value


def unpacked(value: Any) -> Any:
    """The object or list that a text spells, or else the value as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return _DECODER.decode(value)
    except (RecursionError, ValueError, ArithmeticError):
        return value


def objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = holder.get(key)
    if found is None:
        return []
    if isinstance(found, list) and all(isinstance(one, dict) for one in found):
        return found
    raise ValueError(f"`{key}` must be a list of objects")


def member(holder: dict[str, Any], key: str) -> dict[str, Any]:
    found = holder.get(key)
    if found is None or isinstance(found, dict):
        return found or {}
    raise ValueError(f"`{key}` must be an object")


def word(holder: dict[str, Any], *keys: str) -> str:
    """The first of these fields that is set, as text. It is empty if none is."""
    for key in keys:
        found = holder.get(key)
        if isinstance(found, dict | list):
            raise ValueError(f"`{key}` must be text")
        if found is not None and (text := str(found).strip()):
            return text
    return ""


def whole_number(holder: dict[str, Any], *keys: str) -> int | None:
    """The first of these fields that is set. OTLP writes a number either bare or as text."""
    for key in keys:
        if text := word(holder, key):
            if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?([Ee]\+?[0-9]{1,2})?", text) or (
                (number := Decimal(text)) != int(number) or number >= 1 << 63
            ):
                raise ValueError(f"`{key}` is {text[:40]!r}, but must be a whole number, 0 or more")
            return int(number)
    return None
