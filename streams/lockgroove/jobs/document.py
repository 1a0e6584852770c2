"""A loop's state as the JSON file that people read and edit, and that other tools write.

The shared keys say what is remembered. Our own key, `lockgroove`, only adds times to them, so a key
that someone removes by hand is gone.
"""

import json
import re
from collections import Counter
from typing import Any, NoReturn

import msgspec
from msgspec import Struct, field

from lockgroove.core.model.durations import DAY, format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.items import as_time, plain_key
from lockgroove.jobs.records import VERSION, Attempts, Flight, Head, Part, Rehearsal, Rules, Seen
from lockgroove.text.display import suggestion

Parts = dict[Part, dict[str, Any]]

_SHARED = ("loop", "last_run", "cursor", "handled", "cooldowns", "in_flight", "counters")
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_LOOKS_LIKE_A_TIME = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ].*)?|.*\d\d:\d\d.*|.*\d,? \w+.*"
)
_TIME_IN_DIGITS = re.compile(r"[12]\d{9}(\d{3}|\.\d+)?|20\d\d[01]\d[0-3]\d")


class _Own(Struct, omit_defaults=True):
    version: int
    key: str
    cursor_is_id: bool = False
    rehearsal: Rehearsal | None = None
    handled: dict[str, Seen] = field(default_factory=dict)
    waiting: dict[str, Seen] = field(default_factory=dict)
    in_flight: dict[str, Flight] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    runs: dict[str, int] = field(default_factory=dict)
    began: int | None = None
    dropped: dict[str, tuple[int, int]] = field(default_factory=dict)
    """A count and a time. A counter that someone has edited no longer matches."""


class Document(Struct):
    parts: Parts
    unknown: dict[str, Any]
    key_id: str | None
    """Of the key that its hashes were made with."""


def read_document(text: str, name: str) -> Document:
    try:
        return _read(text)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise LockgrooveError(
            f"{name} is damaged: {error}. The file was not changed and nothing was run; fix it, "
            "or restore it from a backup"
        ) from None


def write_document(loop: str, parts: Parts, unknown: dict[str, Any], key_id: str) -> bytes:
    head: Head = parts[Part.HEAD].get("") or Head()
    counters = parts[Part.COUNTERS]
    shared = {
        "loop": loop,
        "last_run": _written(head.last_run),
        "cursor": _written(head.time) or head.last_id,
        "handled": list(parts[Part.HANDLED]),
        "cooldowns": {key: _written(until) for key, until in parts[Part.COOLDOWNS].items()},
        "in_flight": [flight.item for flight in parts[Part.IN_FLIGHT].values()],
        "counters": {key: one.count for key, one in counters.items()},
    }
    own = _Own(
        VERSION,
        key_id,
        head.last_id is not None,
        head.rehearsal,
        parts[Part.HANDLED],
        parts[Part.WAITING],
        parts[Part.IN_FLIGHT],
        {key: one.until for key, one in counters.items() if one.until is not None},
        parts[Part.RUNS],
        head.began,
        {key: (one.count, one.dropped) for key, one in counters.items() if one.dropped},
    )
    laid_out = msgspec.json.format(msgspec.json.encode(shared | unknown)).removesuffix(b"\n}")
    return b'%b,\n  "lockgroove": %b\n}\n' % (laid_out, msgspec.json.encode(own))


def _read(text: str) -> Document:
    found = _parse(text)
    if not isinstance(found, dict) or not found.keys() & set(_SHARED[1:]):
        raise ValueError(
            "it is not a loop state file, which has keys such as `cursor` and `handled`"
        )
    found = {key.lower() if key.lower() in _SHARED else key: value for key, value in found.items()}
    for key in ("cooldown", "counter", "inflight", "in-flight"):
        if isinstance(found.get(key), dict | list):
            raise ValueError(
                f"`{key}` is not a known key and would be ignored; {suggestion(key, _SHARED)}"
            )
    written = found.pop("lockgroove", None)
    own = _Own(VERSION, "") if written is None else msgspec.convert(written, _Own)
    if own.version > VERSION:
        raise ValueError(f"it has format version {own.version}, from a newer release")

    last_run = _time("last_run", found["last_run"]) if found.get("last_run") else None
    head = Head(
        *_cursor(found.get("cursor"), is_id=own.cursor_is_id), last_run, own.rehearsal, own.began
    )
    flights = {flight.item: (nonce, flight) for nonce, flight in own.in_flight.items()}
    parts: Parts = {
        Part.HEAD: {"": head},
        Part.HANDLED: {key: own.handled.get(key, Seen()) for key in _keys(found, "handled")},
        Part.WAITING: {key: seen for key, seen in own.waiting.items() if seen.until is not None},
        Part.COOLDOWNS: {
            key: _time("cooldowns", until) for key, until in _table(found, "cooldowns").items()
        },
        Part.COUNTERS: {
            key: _attempts(key, _count(count), own)
            for key, count in _table(found, "counters").items()
        },
        Part.IN_FLIGHT: dict(
            flights.get(key) or (key, Flight(key, key, f"{key}_attempts", 1, Rules(30 * DAY)))
            for key in _keys(found, "in_flight")
        ),
        Part.RUNS: own.runs,
    }
    unknown = {key: value for key, value in found.items() if key not in _SHARED}
    msgspec.json.encode(unknown)  # What could not be written back must fail before any action.
    return Document(parts, unknown, own.key or None)


def _parse(text: str) -> Any:
    def strictly(text: str) -> Any:
        return json.loads(
            text, parse_float=msgspec.Raw, parse_constant=_no_constant, object_pairs_hook=_once_each
        )

    if not text.strip():
        raise ValueError("it is empty")
    try:
        return strictly(text)
    except json.JSONDecodeError:
        # Line ends are kept, so that an error names the right line.
        bare = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        return strictly(_LAST_COMMA.sub(lambda found: found[1] or " ", bare))


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        if any(value != members[key] for name, value in pairs if name == key):
            raise ValueError(f"{key!r} appears twice, with different values")
    return members


def _cursor(value: Any, *, is_id: bool) -> tuple[int | None, str | int | None]:
    if value is None or (value == "" and not is_id):
        return None, None
    text = _text("cursor", value)
    if not is_id and (_LOOKS_LIKE_A_TIME.fullmatch(text[:80]) or _TIME_IN_DIGITS.fullmatch(text)):
        return _time("cursor", value), None
    return None, value if isinstance(value, int) else text


def _keys(found: dict[str, Any], name: str) -> list[str]:
    keys = [] if found.get(name) is None else found[name]
    if not isinstance(keys, list):
        raise ValueError(f"`{name}` is not a list")
    return [_text(name, key) for key in keys]


def _table(found: dict[str, Any], name: str) -> dict[str, Any]:
    table = {} if found.get(name) is None else found[name]
    if not isinstance(table, dict):
        raise ValueError(f"`{name}` is not an object")
    return {plain_key(key): value for key, value in table.items()}


def _text(name: str, value: Any) -> str:
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode().removesuffix(".0")
    if type(value) not in (str, int):
        raise ValueError(f"`{name}` holds something that is neither text nor a number")
    return plain_key(value)


def _time(name: str, value: Any) -> int:
    text = _text(name, value)
    try:
        if text.isdecimal() and len(text) < 8:  # "14" is not a time in 1970.
            raise ValueError(f"{text!r} is not a time; write it as 2026-07-01T09:00:00Z")
        return as_time(text)
    except ValueError as error:
        raise ValueError(f"in `{name}`, {error}") from None


def _attempts(key: str, count: int, own: _Own) -> Attempts:
    at_count, dropped = own.dropped.get(key, (None, None))
    return Attempts(count, own.counters.get(key), dropped if at_count == count else None)


def _count(value: Any) -> int:
    text = _text("counters", value)
    if not (text.isascii() and text.isdecimal()):
        raise ValueError(f"in `counters`, {text[:40]!r} is not a whole number")
    return int(text)


def _written(time: int | None) -> str | None:
    return None if time is None else format_time(time).replace(".000Z", "Z")
