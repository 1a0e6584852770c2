"""Is it converging? Compares the laps of a spiral, and reports field paths and counts only."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from lockgroove.core.alarms import differences
from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.fingerprint.normaliser import Normaliser, digest
from lockgroove.core.model.alarm import SAMPLED, ChangedPath, Convergence
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy

LAPS = 8
_PATHS_SHOWN = 10
_LONGEST_HINT = 16 << 10  # characters; nobody would paste more into a topology
_MARGIN = 0.75  # a change counts as smaller when it is under this share of the other

_TIME_VALUE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.{0,25}|\w{3}, \d\d? \w{3} \d{4} .{8,16}")
_EPOCH_VALUE = re.compile(r"\d{10}(\d{3}){0,3}(\.\d+)?|\d{1,12}e\d+")
_TIME_NAME = re.compile(r"(?i:time|stamp|date|modified|updated|(^|_)(at|ts)$)|[a-z]At$")
_CLOCK_NAME = re.compile(r"(?i:time|stamp|modified|updated|(^|_)(at|ts)$)|[a-z]At$")
_REQUEST_NAME = re.compile(r"(?i)(request|trace|span|delivery|event)[_-]?id$|nonce$|etag$")
_ID_VALUE = re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_ID_NAME = re.compile(r"(?i:(^|[_-])(id|uuid|guid|etag|nonce)$)|[a-z]I[dD]$")
# These move on every lap of honest work.
_PROGRESS_NAME = re.compile(r"(?i)cursor|offset|page|after|before|since|until|next|last_?id")


class Lap(NamedTuple):
    subject: str | None
    payload: Any
    """Not yet normalised."""


class _Kept(NamedTuple):
    """What is compared of a lap."""

    subject: str | None
    content: Any
    digest: bytes
    """Of the whole content."""
    is_sample: bool


def laps_of(evidence: Evidence) -> tuple[str, list[str]]:
    """The type that recurs up to a refused event, and its latest events."""
    type = evidence.type
    if evidence.window:
        return type, [*evidence.window, evidence.event][-LAPS:]
    hops = [*((hop.type, hop.event) for hop in evidence.path), (type, evidence.event)]
    counts = Counter(name for name, _ in hops)
    recurring = type if counts[type] > 1 else counts.most_common(1)[0][0]
    return recurring, [event for name, event in hops if name == recurring][-LAPS:]


def compare(type: str, laps: Iterable[Lap], policy: Policy) -> Convergence | None:
    """Give `laps` lazily, and only one whole payload is in memory at a time."""
    normaliser = policy.for_type(type).normaliser
    kept = _keep_all(laps, normaliser)
    if len(kept) < 2:
        return None
    steps = [_changes(before, after) for before, after in pairwise(kept)]
    counts = Counter(path for step in steps for path in step)
    # A field that moved once, as between a root and its first lap, did not keep changing.
    moving = {path for path, count in counts.items() if count * 2 >= len(steps)} or set(counts)
    noise = _noise(kept[-1], moving)
    subjects = {normaliser.mask_subject(lap.subject or "") for lap in kept}
    disguised = bool(noise) and len(subjects) == 1 and set(steps[-1]) <= noise == moving
    shown = sorted(moving, key=lambda path: (-counts[path], path))[:_PATHS_SHOWN]
    # What a sample leaves out may be the very thing that makes progress.
    sampled = kept[0].is_sample
    return Convergence(
        type=type,
        laps=len(kept),
        trend=_trend(kept, steps, (set(counts) - noise) or set(counts)),
        changed=tuple(ChangedPath(path, counts[path]) for path in shown) + (SAMPLED,) * sampled,
        ignore=_ignore_lines(type, policy, sorted(noise)) if disguised and not sampled else None,
    )


def changes_between(laps: Iterable[Lap], normaliser: Normaliser | None) -> list[dict[str, float]]:
    """For each lap after the first, how far each path moved. With no normaliser, every path."""
    return [_changes(before, after) for before, after in pairwise(_keep_all(laps, normaliser))]


def paths_that_differ(two_laps: Iterable[Lap]) -> list[str]:
    """Before normalising. The list ends with a mark if it may be incomplete."""
    one, other = _keep_all(two_laps, None)
    paths = sorted(_changes(one, other))
    return [*paths, SAMPLED.path] if paths and one.is_sample else paths


def left_out(counted: Any, still_counted: Any) -> Literal["nothing", "noise", "progress", "data"]:
    """What the second form of a payload lacks of the first.

    It is noise only if it is unmistakably a clock's reading or a request's id. Any other time or id
    may be all that tells one piece of work from the next. So this takes no sample, and it keeps
    only hashes of paths.
    """
    lost = {hash(path) for path, _, _ in differences.differing(counted, still_counted)}
    found: Literal["nothing", "noise", "data"] = "nothing"
    last_name = lru_cache(maxsize=256)(_last_name)
    for path, value in differences.leaves(counted) if lost else ():
        if hash(path) not in lost:
            continue
        name = last_name(path)
        if _PROGRESS_NAME.search(name):
            return "progress"
        if found != "data":
            is_noise = _is_clock(name, scalar_text(value) or "") or _REQUEST_NAME.search(name)
            found = "noise" if is_noise else "data"
    return found


def _keep_all(laps: Iterable[Lap], normaliser: Normaliser | None) -> list[_Kept]:
    """Either all are samples or none is, so that like is compared with like."""
    kept = list(map(partial(_keep, normaliser), laps))
    return list(map(_as_sample, kept)) if any(lap.is_sample for lap in kept) else kept


def _keep(normaliser: Normaliser | None, lap: Lap) -> _Kept:
    content = normaliser.normalise(lap.payload) if normaliser else lap.payload
    whole = _Kept(lap.subject, content, digest(content), is_sample=False)
    return whole if differences.is_affordable(content) else _as_sample(whole)


def _as_sample(lap: _Kept) -> _Kept:
    if lap.is_sample:
        return lap
    return lap._replace(content=differences.sample(lap.content), is_sample=True)


def _changes(before: _Kept, after: _Kept) -> dict[str, float]:
    if before.digest == after.digest:
        return {}
    # Where the samples agree, all that is known is that something else changed.
    return differences.changes(before.content, after.content) or {"$": 1}


def _is_clock(name: str, value: str) -> bool:
    is_time = _TIME_VALUE.fullmatch(value) or _EPOCH_VALUE.fullmatch(value)
    return bool(is_time and _CLOCK_NAME.search(name)) and "00:00:00" not in value


def _last_name(path: str) -> str:
    """Empty where the path has been cut short."""
    return "" if path.endswith(differences.CUT) else path.replace("[*]", "").rpartition(".")[2]


def _trend(laps: list[_Kept], steps: list[dict[str, float]], paths: set[str]) -> str:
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
    two_back = [_changes(before, after) for before, after in zip(laps, laps[2:], strict=False)]
    returns = any(
        all(
            far.get(path, 0) * 2 < near.get(path, 0)
            for far, near in zip(two_back, steps[1:], strict=True)
        )
        for path in paths
    )
    return "swinging" if returns or min(jumps, drops) >= 2 else "steady"


def _noise(last: _Kept, paths: set[str]) -> set[str]:
    """Those of `paths` that hold nothing but timestamps and ids."""
    noise, present = {path for path in paths if not path.endswith(differences.CUT)} - {"$"}, set()
    for path, value in differences.leaves(last.content):
        present.add(path)
        if path in noise and not _is_noise(path, scalar_text(value) or ""):
            noise.remove(path)
    return noise & present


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


def _ignore_lines(type: str, policy: Policy, paths: list[str]) -> str | None:
    # Tables do not merge, so the line goes into the table that applies, and keeps what it has.
    settings = policy.for_type(type)
    table = json.dumps(settings.pattern or type, ensure_ascii=False)
    ignore = json.dumps([*settings.rules.ignore, *paths], ensure_ascii=False)
    # Part of the list would not catch the loop, so a hint is whole or absent.
    return f"[types.{table}]\nignore = {ignore}" if len(ignore) <= _LONGEST_HINT else None
