"""Reads JSON Lines or a JSON array of objects, as people save them."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lockgroove.core.model.errors import LockgrooveError

_SPACE = re.compile(r"[\s\ufeff]*")
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*")


class _Number(str):
    """A number's own digits. It never passes through a float."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)

_Fields = dict[str, tuple[Any, str]]


class LineError(LockgrooveError):
    def __init__(self, name: str, line: int, message: str) -> None:
        super().__init__(f"{name}: line {line}: {message}")


class Object(NamedTuple):
    line: int
    fields: _Fields
    """For each field, its value and the text that it came from."""

    def text(self, key: str) -> str | None:
        value, _ = self._field(key) or (None, "")
        return _as_text(value, key)

    def texts(self, key: str) -> list[str]:
        """For a field that is one text, or a list of them."""
        value, _ = self._field(key) or (None, "")
        found = (_as_text(one, key) for one in (value if isinstance(value, list) else [value]))
        return [text for text in found if text]

    def value(self, key: str) -> Any:
        """Numbers are their digits, as a subclass of `str`."""
        return (self._field(key) or (None, ""))[0]

    def source(self, key: str) -> str | None:
        found = self._field(key)
        return found and found[1]

    def one_line(self) -> str:
        members = (f"{json.dumps(key)}: {source}" for key, (_, source) in self.fields.items())
        return "{" + ", ".join(members).replace("\n", " ") + "}"

    def _field(self, key: str) -> tuple[Any, str] | None:
        # "Cause" or "cause " would otherwise be taken for some other field, and go unread.
        alike = (field for name, field in self.fields.items() if name.strip().lower() == key)
        return self.fields.get(key) or next(alike, None)


def _as_text(value: Any, key: str) -> str | None:
    if isinstance(value, _Number):
        return value.removesuffix(".0")
    if value is None or isinstance(value, str):
        return value or None
    raise ValueError(f"`{key}` must be text or a number")


def read_objects(text: str, name: str) -> Iterator[Object]:
    position = next_value_at(text, 0)
    in_array = text.startswith("[", position)
    position += in_array
    line, counted = 1, 0
    while True:
        position = next_value_at(text, position)
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text.startswith("]", position):
            in_array, position = False, position + 1
        elif position == len(text):
            if in_array:
                raise LineError(name, line, "the array has no closing `]`; is the file cut short?")
            return
        else:
            try:
                fields, position = _object(text, position)
            except json.JSONDecodeError as error:
                said = f"{error.msg} at column {error.colno} of line {error.lineno}"
                raise LineError(name, line, f"{said}; each line is one JSON object") from None
            except RecursionError:
                raise LineError(
                    name, line, "the JSON nests far past the limit of 128 levels"
                ) from None
            yield Object(line, fields)


def _object(text: str, position: int) -> tuple[_Fields, int]:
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


def next_value_at(text: str, position: int) -> int:
    """Past the spaces, commas and comments that people leave between the values of a file."""
    return _skip(_BETWEEN_OBJECTS, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
