"""Is it converging? Compares the laps of a spiral, and reports field paths and counts only."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from lockgroove.core.alarms import clocks, differences, fields
from lockgroove.core.alarms.trends import Changes, trend
from lockgroove.core.fingerprint.jsonpath import NOTHING
from lockgroove.core.fingerprint.normaliser import Normaliser, digest
from lockgroove.core.model.alarm import SAMPLED, ChangedPath, Convergence, Mark
from lockgroove.core.model.enums import NOTES
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import TypeRules

T = TypeVar("T")

LAPS = 8
_PATHS_SHOWN = 10
_LONGEST_HINT = 16 << 10  # characters; nobody would paste more into a topology
_NOISE = (Mark.FRESH_ID, Mark.REQUEST_ID, Mark.CLOCK)
_BY_DOUBT = (None, Mark.TIME, Mark.COUNTER, *_NOISE)


class Lap(NamedTuple):
    subject: str | None
    payload: Any
    """Not yet normalised."""
    time: int | None = None
    """When the event arrived. Without it, nothing is known to be a clock."""
    wiring: str = ""


class _Kept(NamedTuple):
    """What is compared of a lap."""

    subject: str | None
    content: Any
    digest: bytes
    """Of the whole content."""
    is_sample: bool
    time: int | None
    wiring: str


class _Movement(NamedTuple):
    """What moved in the laps of one type."""

    laps: list[_Kept]
    """Those that are judged, which may lack the first."""
    steps: list[Changes]
    marks: dict[str, Mark | None]
    """For each path that moved in `steps`."""
    counts: Counter[str]
    """On how many laps each path moved, the first included."""
    compared: int

    @property
    def is_only_noise(self) -> bool:
        # What a sample leaves out may be the very thing that makes progress.
        hides_something = self.marks and self.laps[0].is_sample
        return not hides_something and all(mark in _NOISE for mark in self.marks.values())


def laps_of(evidence: Evidence) -> tuple[str, list[str]]:
    """The type that recurs up to a refused event, and its latest events."""
    type = evidence.type
    if evidence.window:
        return type, [*evidence.window, evidence.event][-LAPS:]
    hops = hops_of(evidence)
    counts = Counter(name for name, _ in hops)
    recurring = type if counts[type] > 1 else counts.most_common(1)[0][0]
    return recurring, [event for name, event in hops if name == recurring][-LAPS:]


def hops_of(evidence: Evidence) -> list[tuple[str, str]]:
    """The type and the id of each event on the path, and of the refused one."""
    return [*((hop.type, hop.event) for hop in evidence.path), (evidence.type, evidence.event)]


def between_laps(type: str, hops: Sequence[tuple[str, T]]) -> dict[str, list[T]]:
    """The latest events of each other type that recurs among the latest laps of `type`."""
    places = [place for place, (name, _) in enumerate(hops) if name == type][-LAPS:]
    others = defaultdict(list)
    for name, event in hops[places[0] :] if places else ():
        if name != type and name not in NOTES:
            others[name].append(event)
    return {name: events[-LAPS:] for name, events in others.items() if len(events) > 1}


def compare(
    type: str,
    laps: Iterable[Lap],
    policy: Policy,
    between: Iterable[tuple[str, Iterable[Lap]]] | None = (),
) -> Convergence | None:
    """Give `laps` lazily, and only one whole payload is in memory at a time.

    `between` has the laps of the cycle's other types, and is read only before advising `ignore`.
    It is None where the laps are not on one path, so that no loop rule would compare them.
    """
    moved = _movement(laps, policy.for_type(type).normaliser)
    if moved is None:
        return None
    marks, counts = moved.marks, moved.counts
    # The doubtful come first, so that a list which is cut short never looks safer than it is.
    shown = sorted(marks, key=lambda path: (_BY_DOUBT.index(marks[path]), -counts[path], path))
    shown = sorted(shown[:_PATHS_SHOWN], key=lambda path: (-counts[path], path))
    notes = [mark.entry(path) for path in shown if (mark := marks[path])]
    direction, is_stuck = _direction(moved)
    ignore = None
    if marks and moved.is_only_noise and between is not None:
        progress, would_be_cut = _rest_of_cycle(type, moved, between, policy)
        notes += [Mark.PROGRESS_IN.entry(progress)] if progress else []
        ignore = _ignore_lines(type, moved, policy) if would_be_cut else None
    notes += [Mark.STUCK.entry()] * is_stuck + [Mark.MORE.entry()] * (len(marks) > len(shown))
    notes += [SAMPLED] * moved.laps[0].is_sample
    return Convergence(
        type=type,
        # A first lap that alone differed is not among those that had the same payload.
        laps=len(moved.laps) if counts and not marks else moved.compared,
        trend=direction,
        changed=(*(ChangedPath(path, counts[path]) for path in shown), *notes),
        ignore=ignore,
    )


def marks_of(laps: Iterable[Lap], normaliser: Normaliser) -> dict[str, Mark | None]:
    """What each path that moves is. None is for data."""
    moved = _movement(laps, normaliser)
    return moved.marks if moved else {}


def changes_between(laps: Iterable[Lap], normaliser: Normaliser | None) -> list[dict[str, float]]:
    """For each lap after the first, how far each path moved. With no normaliser, every path."""
    return [_changes(before, after) for before, after in pairwise(_keep_all(laps, normaliser))]


def paths_that_differ(two_laps: Iterable[Lap]) -> list[str]:
    """Before normalising. The list ends with a mark if it may be incomplete."""
    one, other = _keep_all(two_laps, None)
    paths = sorted(_changes(one, other))
    return [*paths, SAMPLED.path] if paths and one.is_sample else paths


def _keep_all(laps: Iterable[Lap], normaliser: Normaliser | None) -> list[_Kept]:
    """Either all are samples or none is, so that like is compared with like."""
    kept = list(map(partial(_keep, normaliser), laps))
    return list(map(_as_sample, kept)) if any(lap.is_sample for lap in kept) else kept


def _keep(normaliser: Normaliser | None, lap: Lap) -> _Kept:
    content = normaliser.normalise(lap.payload) if normaliser else lap.payload
    whole = _Kept(lap.subject, content, digest(content), False, lap.time, lap.wiring)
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


def _movement(laps: Iterable[Lap], normaliser: Normaliser) -> _Movement | None:
    kept = _keep_all(laps, normaliser)
    if len(kept) < 2:
        return None
    steps = [_changes(before, after) for before, after in pairwise(kept)]
    counts = Counter(path for step in steps for path in step)
    # The first lap may be the root, which no handler made, and which differs in ways of its own.
    first = int(len(steps) >= 3)
    marks = _marks(kept[first:], {path for step in steps[first:] for path in step})
    return _Movement(kept[first:], steps[first:], marks, counts, len(kept))


def _marks(laps: list[_Kept], paths: set[str]) -> dict[str, Mark | None]:
    values: dict[str, list[list[Any]]] = {path: [[] for _ in laps] for path in paths}
    for number, lap in enumerate(laps):
        for path, value in differences.leaves(lap.content):
            if path in values:
                values[path][number].append(value)
    # Where a value comes or goes, a list's length or a member's name is what changed.
    reshaped = {
        path
        for before, after in pairwise(laps)
        for path, old, new in differences.differing(before.content, after.content)
        if old is NOTHING or new is NOTHING
    }
    arrivals = [lap.time for lap in laps]
    return {
        path: None if path in reshaped else _mark(path, values[path], arrivals) for path in paths
    }


def _mark(path: str, laps: list[list[Any]], arrivals: list[int | None]) -> Mark | None:
    """A path may hold many values on each lap, and is as doubtful as the worst that moves."""
    found: set[Mark | None] = set()
    holds_data = path == "$"
    for values in zip(*laps, strict=False):
        if any(value != values[0] for value in values):
            found.add(fields.mark_of(path, values, arrivals))
        elif not fields.is_a_request_id(path) and clocks.instant(values[0]) is None:
            holds_data = True
        if None in found:
            break
    mark = min(found, key=_BY_DOUBT.index, default=None)
    # To ignore the path would be to ignore the whole payload, or data that happens to be still.
    return None if holds_data and mark is not Mark.COUNTER else mark


def _direction(moved: _Movement) -> tuple[str, bool]:
    """The trend of the work, and whether the work has stopped while a counter goes on."""
    laps, steps, marks = moved.laps, moved.steps, moved.marks
    if not marks:
        return "unchanged", False
    work = {path for path, mark in marks.items() if mark in (None, Mark.TIME)}
    lately = {path for step in steps[-min(max(len(steps) // 2, 1), 3) :] for path in step}
    if not work & lately:
        has_counter = any(marks[path] is Mark.COUNTER for path in lately)
        return "steady", has_counter and not laps[0].is_sample
    return trend(steps, work, lambda: list(map(_changes, laps, laps[2:]))), False


def _rest_of_cycle(
    type: str, moved: _Movement, between: Iterable[tuple[str, Iterable[Lap]]], policy: Policy
) -> tuple[str | None, bool]:
    """Another type that may be making progress, and whether equal laps of `type` would be cut."""
    rules = policy.for_type(type).rules
    would_be_cut = (
        rules.repeats is None
        and not rules.must_deliver
        and _has_one_subject(type, moved.laps, policy)
    )
    needs_all_equal = policy.wiring(moved.laps[-1].wiring).rule == "stall"
    for name, laps in between:
        other = _movement(laps, policy.for_type(name).normaliser)
        if other is None:
            continue
        if not (other.is_only_noise and _has_one_subject(name, other.laps, policy)):
            return name, False
        # No rule looks further back than a poll.
        if policy.for_type(name).rules.repeats is not None or (needs_all_equal and other.marks):
            would_be_cut = False
    return None, would_be_cut


def _has_one_subject(type: str, laps: list[_Kept], policy: Policy) -> bool:
    mask = policy.for_type(type).normaliser.mask_subject
    return len({mask(lap.subject or "") for lap in laps}) == 1


def _ignore_lines(type: str, moved: _Movement, policy: Policy) -> str | None:
    # Tables do not merge, so the line goes into the table that applies, and keeps what it has.
    settings, paths = policy.for_type(type), sorted(moved.marks)
    table = json.dumps(settings.pattern or type, ensure_ascii=False)
    ignore = json.dumps([*settings.rules.ignore, *paths], ensure_ascii=False)
    # Part of the list would not catch the loop, so a hint is whole or absent.
    if len(ignore) > _LONGEST_HINT or not drops_just(paths, moved.laps[-1].content):
        return None
    return f"[types.{table}]\nignore = {ignore}"


def drops_just(paths: list[str], content: Any) -> bool:
    """Whether `ignore` would drop these and no more: its `*` also fits members that have names.

    It changes `content`.
    """
    expected = {path for path, _ in differences.leaves(content)}.difference(paths)
    try:
        left = Normaliser(TypeRules(ignore=tuple(paths))).normalise(content)
    except ValueError:
        return False
    remaining = {path for path, _ in differences.leaves(left)}
    return expected <= remaining and remaining.isdisjoint(paths)
