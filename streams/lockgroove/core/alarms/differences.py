"""Where two payloads differ, and a sample of a payload that is too large to compare whole.

A sample keeps the payload's shape. Of a container that it cannot afford, it keeps the children
whose index, or whose name's hash, is a multiple of a power of two. So the samples of two laps hold
the same places, and only the places that both hold are compared.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Raw
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from lockgroove.core.fingerprint.jsonpath import NOTHING
from lockgroove.core.fingerprint.jsonvalue import scalar_text

MOST_VALUES = 10_000
"""How many of a payload's values are compared."""
MOST_TEXT = 256 << 10
"""How many characters a payload that is compared whole may have in its strings."""
CUT = "…"
"""Ends a path that stands for everything below it."""

_TEXT_SAMPLED = 2048  # characters of each string
_LONGEST_PATH = 400

# A member's name can be data too, as in a map keyed by address. Such names are shown as `*`.
_FIELD_NAME = re.compile(r"(?!.{0,39}\d{3})[A-Za-z_][A-Za-z0-9_-]{0,39}")

_Key = str | int


class _Sample(dict[_Key, Any]):
    """Some of the children of a container that has any."""

    def __init__(self, kind: type, stride: int) -> None:
        self.kind = kind
        self.stride = stride

    def covers(self, key: _Key) -> bool:
        rank = key if isinstance(key, int) else xxh3_64_intdigest(key.encode())
        return self.stride > 0 and rank % self.stride == 0

    def keys_of(self, container: Any) -> Iterable[_Key]:
        if self.kind is list and self.stride:
            return range(0, len(container), self.stride)
        return filter(self.covers, _keys(container))


def is_affordable(payload: Any) -> bool:
    waiting, values, text = [payload], 1, 0
    while waiting:
        value = waiting.pop()
        if type(value) is str:
            text += len(value)
        elif type(value) in (dict, list):
            values += len(value)
            if values > MOST_VALUES:
                return False
            waiting += value.values() if type(value) is dict else value
    return text <= MOST_TEXT


def sample(payload: Any) -> Any:
    return _sample(payload, MOST_VALUES)[0]


def changes(before: Any, after: Any) -> dict[str, float]:
    """How far each path moved, in its own unit."""
    moved: dict[str, float] = {}
    for path, old, new in differing(before, after):
        moved[path] = moved.get(path, 0) + _distance(old, new)
    return moved


def differing(before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    """The path and the two values of each leaf that differs. One of the two may be NOTHING."""
    # A stack, as nested generators would pass each leaf up through every level.
    waiting = [iter([("", before, after)])]
    while waiting:
        for path, old, new in waiting[-1]:
            old_kind, new_kind = _kind(old), _kind(new)
            if not (old_kind or new_kind):
                if type(old) is not type(new) or old != new:
                    yield path.removeprefix(".") or "$", old, new
                continue
            if old_kind is new_kind or old is NOTHING or new is NOTHING:
                waiting.append(_pairs(path, old, new))
            else:
                waiting.append(iter([(path, old, NOTHING), (path, NOTHING, new)]))
            break
        else:
            waiting.pop()


def leaves(payload: Any) -> Iterator[tuple[str, Any]]:
    return ((path, value) for path, value, _ in differing(payload, NOTHING))


def _sample(value: Any, allowed: int) -> tuple[Any, int]:
    """A sample with at most `allowed` values below its top, and how many it has."""
    if type(value) is str and len(value) > _TEXT_SAMPLED:
        return f"{value[:_TEXT_SAMPLED]} {xxh3_64_hexdigest(value.encode())}", 0
    kind = _kind(value)
    if kind is None:
        return value, 0
    # Many children would leave nothing for what is inside each of them.
    most = max(allowed // 16, min(allowed, 64))
    kept = _Sample(kind, 1 << ((len(value) - 1) // most).bit_length() if most else 0)
    keys = list(islice(kept.keys_of(value), allowed))
    left, containers = allowed - len(keys), sum(_kind(value[key]) is not None for key in keys)
    for key in keys:
        kept[key], used = _sample(value[key], left // max(containers, 1))
        left -= used
        containers -= _kind(value[key]) is not None
    return kept, allowed - left


def _kind(value: Any) -> type | None:
    """None for a leaf, which an empty container is too."""
    kind = type(value)
    if kind is dict or kind is list:
        return kind if value else None
    return value.kind if kind is _Sample else None


def _keys(value: Any) -> Iterable[_Key]:
    return () if value is NOTHING else range(len(value)) if type(value) is list else value


def _child(value: Any, key: Any) -> Any:
    if type(value) is list:
        return value[key] if key < len(value) else NOTHING
    return NOTHING if value is NOTHING else value.get(key, NOTHING)


def _pairs(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    item = _longer(path, "[*]")
    for key in _keys(old):
        other = _child(new, key)
        if other is not NOTHING or type(new) is not _Sample or new.covers(key):
            yield _member(path, key) if isinstance(key, str) else item, old[key], other
    for key in _keys(new):
        if _child(old, key) is NOTHING and (type(old) is not _Sample or old.covers(key)):
            yield _member(path, key) if isinstance(key, str) else item, NOTHING, new[key]


def _member(path: str, name: str) -> str:
    return _longer(path, f".{name}" if _FIELD_NAME.fullmatch(name) else ".*")


def _longer(path: str, step: str) -> str:
    if path.endswith(CUT):
        return path
    return path + (step if len(path) + len(step) <= _LONGEST_PATH else CUT)


def _distance(old: Any, new: Any) -> float:
    if type(old) in (int, Raw) and type(new) in (int, Raw):
        gap = abs(float(scalar_text(old) or 0) - float(scalar_text(new) or 0))
        return gap if 0 < gap < math.inf else 1
    if isinstance(old, str) and isinstance(new, str):
        before, after = Counter(old.split()), Counter(new.split())
        return max((before - after).total() + (after - before).total(), 1)
    return 1
