"""Is it converging? Compares the laps of a spiral, and reports field paths and counts only."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from msgspec import Raw

from lockgroove.core.fingerprint.jsonpath import NOTHING
from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.model.alarm import ChangedPath, Convergence
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy

LAPS = 8
_PATHS_SHOWN = 10
_MARGIN = 0.75  # a change counts as smaller when it is under this share of the other

# A member's name can be data too, as in a map keyed by address. Such names are shown as `*`.
_FIELD_NAME = re.compile(r"(?!.*\d{3})[A-Za-z_][A-Za-z0-9_-]{0,39}")
_TIME_VALUE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.{0,25}|\w{3}, \d\d? \w{3} \d{4} .{8,16}")
_EPOCH_VALUE = re.compile(r"\d{10}(\d{3}){0,3}(\.\d+)?|\d{1,12}e\d+")
_TIME_NAME = re.compile(r"(?i:time|stamp|date|modified|updated|(^|_)(at|ts)$)|[a-z]At$")
_CLOCK_NAME = re.compile(r"(?i:time|stamp|modified|updated|(^|_)(at|ts)$)|[a-z]At$")
_REQUEST_NAME = re.compile(r"(?i)(request|trace|span|delivery|event)[_-]?id$|nonce$|etag$")
_ID_VALUE = re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_ID_NAME = re.compile(r"(?i:(^|[_-])(id|uuid|guid|etag|nonce)$)|[a-z]I[dD]$")
# These move on every lap of honest work.
_PROGRESS_NAME = re.compile(r"(?i)cursor|offset|page|after|before|since|until|next|last_?id")

_Location = tuple[str | int, ...]
_Leaves = dict[_Location, Any]


class Lap(NamedTuple):
    subject: str | None
    payload: Any
    """Not yet normalised."""


def laps_of(evidence: Evidence) -> tuple[str, list[str]]:
    """The type that recurs up to a refused event, and its latest events."""
    type = evidence.type
    if evidence.window:
        return type, [*evidence.window, evidence.event][-LAPS:]
    hops = [*((hop.type, hop.event) for hop in evidence.path), (type, evidence.event)]
    counts = Counter(name for name, _ in hops)
    recurring = type if counts[type] > 1 else counts.most_common(1)[0][0]
    return recurring, [event for name, event in hops if name == recurring][-LAPS:]


def compare(type: str, laps: Sequence[Lap], policy: Policy) -> Convergence | None:
    if len(laps) < 2:
        return None
    settings = policy.for_type(type)
    leaves = [dict(_leaves(settings.normaliser.normalise(lap.payload))) for lap in laps]
    steps = [_changes(before, after) for before, after in pairwise(leaves)]
    counts = Counter(path for step in steps for path in step)
    # A field that moved once, as between a root and its first lap, did not keep changing.
    moving = {path for path, count in counts.items() if count * 2 >= len(steps)} or set(counts)
    noise = _noise(leaves, moving)
    subjects = {settings.normaliser.mask_subject(lap.subject or "") for lap in laps}
    disguised = bool(noise) and len(subjects) == 1 and set(steps[-1]) <= noise == moving
    return Convergence(
        type=type,
        laps=len(laps),
        trend=_trend(leaves, steps, (set(counts) - noise) or set(counts)),
        changed=tuple(
            ChangedPath(path, counts[path])
            for path in sorted(moving, key=lambda path: (-counts[path], path))[:_PATHS_SHOWN]
        ),
        ignore=_ignore_lines(type, policy, sorted(noise)) if disguised else None,
    )


def changes_between(laps: Sequence[Lap], normaliser: Normaliser | None) -> list[dict[str, float]]:
    """For each lap after the first, how far each path moved. With no normaliser, every path."""
    payloads = (normaliser.normalise(lap.payload) if normaliser else lap.payload for lap in laps)
    leaves = [dict(_leaves(payload)) for payload in payloads]
    return [_changes(before, after) for before, after in pairwise(leaves)]


def left_out(counted: Any, still_counted: Any) -> Literal["nothing", "noise", "progress", "data"]:
    """What the second form of a payload lacks of the first.

    It is noise only if it is unmistakably a clock's reading or a request's id. Any other time or id
    may be all that tells one piece of work from the next.
    """
    before = dict(_leaves(counted))
    lost = set(_changes(before, dict(_leaves(still_counted))))
    values = [
        (path, scalar_text(one) or "") for at, one in before.items() if (path := _path(at)) in lost
    ]
    names = [(_last_name(path), value) for path, value in values]
    if any(_PROGRESS_NAME.search(name) for name, _ in names):
        return "progress"
    if not names:
        return "nothing"
    return (
        "noise" if all(_is_clock(*one) or _REQUEST_NAME.search(one[0]) for one in names) else "data"
    )


def _is_clock(name: str, value: str) -> bool:
    is_time = _TIME_VALUE.fullmatch(value) or _EPOCH_VALUE.fullmatch(value)
    return bool(is_time and _CLOCK_NAME.search(name)) and "00:00:00" not in value


def _last_name(path: str) -> str:
    return path.replace("[*]", "").rpartition(".")[2]


def _leaves(value: Any, location: _Location = ()) -> Iterator[tuple[_Location, Any]]:
    if isinstance(value, dict | list) and value:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, (*location, key))
    else:
        yield location, value


def _path(location: _Location) -> str:
    steps = (
        "[*]" if isinstance(key, int) else f".{key}" if _FIELD_NAME.fullmatch(key) else ".*"
        for key in location
    )
    return "".join(steps).removeprefix(".") or "$"


def _changes(before: _Leaves, after: _Leaves) -> dict[str, float]:
    """How far each path moved, in its own unit."""
    changes: dict[str, float] = {}
    for location in before.keys() | after.keys():
        old, new = before.get(location, NOTHING), after.get(location, NOTHING)
        if old != new or type(old) is not type(new):
            path = _path(location)
            changes[path] = changes.get(path, 0) + _distance(old, new)
    return changes


def _distance(old: Any, new: Any) -> float:
    if type(old) in (int, Raw) and type(new) in (int, Raw):
        gap = abs(float(scalar_text(old) or 0) - float(scalar_text(new) or 0))
        return gap if 0 < gap < math.inf else 1
    if isinstance(old, str) and isinstance(new, str):
        before, after = Counter(old.split()), Counter(new.split())
        return max((before - after).total() + (after - before).total(), 1)
    return 1


def _trend(leaves: list[_Leaves], steps: list[dict[str, float]], paths: set[str]) -> str:
    if not paths:
        return "unchanged"
    if len(steps) < 2:
        return "steady"
    series = {path: [step.get(path, 0) for step in steps] for path in paths}
    # A lap counter moves alike every time, and would hide what the work itself does.
    uneven = {path: one for path, one in series.items() if min(one) < _MARGIN * max(one)}
    scales = {path: max(one) for path, one in (uneven or series).items()}

    def size(changes: dict[str, float]) -> float:
        return sum(changes.get(path, 0) / scale for path, scale in scales.items())

    sizes = [size(step) for step in steps]
    half = len(sizes) // 2
    early, late = sum(sizes[:half]), sum(sizes[-half:])
    jumps = sum(a < _MARGIN * b for a, b in pairwise(sizes))
    drops = sum(b < _MARGIN * a for a, b in pairwise(sizes))
    if late < _MARGIN * early and jumps <= len(sizes) // 4:
        return "converging"
    if early < _MARGIN * late and drops <= len(sizes) // 4:
        return "diverging"
    # A field swings when it keeps coming back nearer to where it was two laps ago.
    two_back = [_changes(before, after) for before, after in zip(leaves, leaves[2:], strict=False)]
    returns = any(
        all(
            far.get(path, 0) * 2 < near.get(path, 0)
            for far, near in zip(two_back, steps[1:], strict=True)
        )
        for path in paths
    )
    return "swinging" if returns or min(jumps, drops) >= 2 else "steady"


def _noise(leaves: list[_Leaves], paths: set[str]) -> set[str]:
    """Those of `paths` that hold nothing but timestamps and ids."""
    noise = set(paths) - {"$"}
    for location, value in leaves[-1].items():
        if (path := _path(location)) in noise and not _is_noise(path, scalar_text(value) or ""):
            noise.remove(path)
    return noise & {_path(location) for location in leaves[-1]}


def _is_noise(path: str, value: str) -> bool:
    name = _last_name(path)
    if _PROGRESS_NAME.search(name):
        return False
    return bool(
        _TIME_VALUE.fullmatch(value)
        or _ID_VALUE.fullmatch(value)
        or (_TIME_NAME.search(name) and _EPOCH_VALUE.fullmatch(value))
        or _ID_NAME.search(name)
    )


def _ignore_lines(type: str, policy: Policy, paths: list[str]) -> str:
    # Tables do not merge, so the line goes into the table that applies, and keeps what it has.
    settings = policy.for_type(type)
    table = json.dumps(settings.pattern or type, ensure_ascii=False)
    ignore = json.dumps([*settings.rules.ignore, *paths], ensure_ascii=False)
    return f"[types.{table}]\nignore = {ignore}"
