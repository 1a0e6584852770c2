"""The story of one event: its path from the root, and what repeated or changed along it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lockgroove.audit.history import History, RecordedEvent
from lockgroove.audit.index import ATTEMPT, Row, Tally
from lockgroove.audit.sequels import alarm_now
from lockgroove.audit.spending import LineageSpending, spending_of
from lockgroove.core.alarms import differences
from lockgroove.core.alarms.convergence import (
    Lap,
    between_laps,
    changes_between,
    compare,
    paths_that_differ,
)
from lockgroove.core.alarms.rehash import is_rehash, read_turn
from lockgroove.core.judge.evidence import NEAREST
from lockgroove.core.model.alarm import Alarm, Convergence
from lockgroove.core.model.enums import LOOP_IN_CALL, NOTES, Reason
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.steps import Step
from lockgroove.core.model.turns import STALE_TURNS
from lockgroove.core.model.verdict import Halt, HaltKind, Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.recovery.status import Status, status_json
from lockgroove.wire.faults import if_possible
from lockgroove.wire.laps import LapRecord, as_laps
from lockgroove.wire.notes import read_lap
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.reports import with_times

LAPS = 12


class Repeat(NamedTuple):
    first: Row
    ignored: list[str] | None
    """The paths at which the two payloads differ, or None if they cannot be compared."""
    rules: list[str]
    """What the type's table leaves out."""
    places: Mapping[str, int] = {}
    """How many values differ at each path that has a `*` and stands for several."""


class LapChange(NamedTuple):
    row: Row
    changes: dict[str, float]
    """How far each path that counts moved since the lap before."""


class Story(NamedTuple):
    path: list[Row]
    verdict: Verdict | None
    repeat: Repeat | None
    laps: list[LapChange]
    convergence: Convergence | None
    read: dict[Row, RecordedEvent]
    stop: Halt | None = None
    """What has become of its lineage, if that has met a limit or been cancelled."""
    steps: tuple[Step, ...] = ()
    """The last lap of a loop inside a call."""
    is_rehash: bool = False
    tally: Tally | None = None
    """Set with `stop`, whose figures are those of one moment."""
    alarms: tuple[Alarm, ...] = ()
    """Those that name the event."""
    grants: tuple[Status, ...] = ()
    """Those that were submitted for it."""
    release: Row | None = None
    spending: LineageSpending | None = None
    range_grant: Status | None = None
    """The one that released it, or that it is a release under."""

    @property
    def event(self) -> Row:
        return self.path[-1]


def tell(history: History, row: Row, laps: int = LAPS, note: str | None = None) -> Story:
    """`note` is the id that was asked for, if that is of a note on the call for this event."""
    path, policy = history.index.path(row), history.policy(row.time)
    first = next((one for one in path if one.offset == row.repeats), None)
    is_loop = first is not None and row.reason != Reason.DUPLICATE
    recurring = [] if is_loop or row.type == LOOP_IN_CALL else _recurring(path)[-laps - 1 :]
    read = history.read([row, *recurring, *([first] if first else [])])
    verdict = read[row][0] if row in read else None
    window = verdict.evidence.window if verdict and verdict.evidence else ()
    if window:
        # A subject's limit counts across lineages, so its laps are not on the path.
        found = (history.index.get(*EventId.parse(one)[1:]) for one in window)
        recurring = [*filter(None, found), row]
        read |= history.read(recurring)

    recurring = [one for one in recurring if one in read]
    type = recurring[-1].type if recurring else row.type
    others = between_laps(type, [(one.type, one) for one in path if one.verdict != ATTEMPT])
    between = ((name, laps_in(rows, history.read(rows))) for name, rows in others.items())
    lap_changes, convergence = [], None
    with if_possible():  # The path is worth showing even if a payload defeats the comparison.
        changes = changes_between(laps_in(recurring, read), policy.for_type(type).normaliser)
        lap_changes = [LapChange(*one) for one in zip(recurring[1:], changes, strict=True)]
        convergence = compare(type, laps_in(recurring, read), policy, None if window else between)
    stop = _stop(history.index.halts(history.id(row.home, row.root) or ""))
    event = history.id(row.home, row.offset) or ""
    alarms = [
        one for id in filter(None, (event, note)) for one in history.index.alarms("event", id)
    ]
    evidence = [one.evidence for one in (stop, verdict) if one and one.evidence]
    release = history.index.release_of(row)
    return Story(
        path,
        verdict,
        _repeat(first, row, read, policy) if first and is_loop else None,
        lap_changes,
        convergence,
        read,
        stop,
        read_lap(comparable_payload(read[row][1]))
        if row.type == LOOP_IN_CALL and row in read
        else (),
        _is_rehash(history, path, policy),
        history.index.tally(row.home, row.root) if stop else None,
        tuple(alarms),
        tuple(history.grants(event)) if row.reason else (),
        release,
        spending_of(history, row, evidence),
        history.range_grant_of(release or row),
    )


def laps_in(rows: Iterable[Row], read: dict[Row, RecordedEvent]) -> Iterator[Lap]:
    return as_laps(LapRecord(read[row][1], row.time, row.wiring) for row in rows if row in read)


def story_json(history: History, story: Story) -> dict[str, object]:
    event, verdict, repeat = story.event, story.verdict, story.repeat
    record = story.read[event][1] if event in story.read else None
    evidence = verdict.evidence if verdict else None
    return history.describe(event) | {
        "id": record and record.id,
        "subject": record and record.subject,
        "version": history.policy(event.time).version.number,
        "detail": verdict and verdict.detail,
        "waived_by": verdict and verdict.waived_by,
        "grant": verdict and verdict.grant,
        "limit": evidence and evidence.limit,
        "used": evidence and evidence.used,
        "spending": evidence.spending if evidence else (),
        "account": verdict and verdict.account,
        "stop": story.stop and with_times(story.stop, "time", "until"),
        "tally": story.tally and story.tally._asdict(),
        "lineage_spending": story.spending,
        "alarms": [alarm_now(history, one) for one in story.alarms],
        "grants": list(map(status_json, story.grants)),
        "released_as": story.release and history.describe(story.release),
        "complete": story.path[0].cause is None,
        "path": list(map(history.describe, story.path)),
        "loop": repeat
        and {
            "first": history.id(event.home, repeat.first.offset),
            "again": history.id(event.home, event.offset),
            "ignored": repeat.ignored,
            "places": repeat.places,
            "rules": repeat.rules,
            "cycle": verdict and verdict.cycle,
            "responsible": verdict and verdict.responsible,
            "owner": verdict and verdict.responsible_owner,
        },
        "steps": [step._asdict() for step in story.steps],
        "rehash": story.is_rehash,
        "laps": [
            {
                "event": history.id(row.home, row.offset),
                "depth": row.depth,
                "changed": sorted(changes),
                "sizes": changes,
            }
            for row, changes in story.laps
        ],
        "convergence": story.convergence,
    }


def _is_rehash(history: History, path: list[Row], policy: Policy) -> bool:
    """The watch's measure, on the same stretch of the path."""
    if len(path) <= STALE_TURNS or not policy.for_type(path[-1].type).prose:
        return False
    rows = path[-NEAREST - 1 :]
    read, turns = history.read(rows), []
    with if_possible():
        for row in (row for row in rows if row in read):
            (verdict, record), settings = read[row], policy.for_type(row.type)
            subject = settings.normaliser.mask_subject(record.subject or "")
            key = repr((row.type, subject, verdict.fingerprint if verdict else row.offset)).encode()
            turns.append(read_turn(key, comparable_payload(record), settings))
        return is_rehash(turns)
    return False


def _stop(halts: list[Halt]) -> Halt | None:
    """A cancellation outranks all else, and only a stop has evidence."""
    real = [one for one in halts if one.kind in (HaltKind.NO_CALLS, HaltKind.STOPPED)]
    return max(
        (one for one in real if not (one.account or one.allowance)),
        key=lambda one: (one.reason is Reason.CANCELLED, one.kind is HaltKind.STOPPED),
        default=None,
    )


def _recurring(path: list[Row]) -> list[Row]:
    """The events of the last one's type, or if it is the first of those, of the commonest."""
    counts = Counter(row.type for row in path if row.verdict != ATTEMPT and row.type not in NOTES)
    type = (
        path[-1].type
        if counts[path[-1].type] > 1
        else max(counts, key=counts.__getitem__, default="")
    )
    alike = [row for row in path if row.type == type]
    return alike if len(alike) > 1 else []


def _repeat(first: Row, again: Row, read: dict[Row, RecordedEvent], policy: Policy) -> Repeat:
    rules = policy.for_type(again.type).rules
    settings = [
        f"{key} {path}" for key in ("only", "ignore", "unordered") for path in getattr(rules, key)
    ]
    settings += [f"mask {mask.path}" for mask in rules.masks]
    if first not in read or again not in read:
        return Repeat(first, None, settings)
    one, other = read[first][1], read[again][1]
    with if_possible():
        laps = list(as_laps([one, other]))
        differing = paths_that_differ(laps) + ["(subject)"] * (one.subject != other.subject)
        return Repeat(first, differing, settings, _places(*(lap.payload for lap in laps)))
    return Repeat(first, None, settings)


def _places(*payloads: object) -> dict[str, int]:
    """None are counted in payloads of which only a sample is compared."""
    if not all(map(differences.is_affordable, payloads)):
        return {}
    counts = Counter(path for path, _, _ in differences.differing(*payloads))
    return {path: count for path, count in counts.items() if count > 1 and "*" in path}
