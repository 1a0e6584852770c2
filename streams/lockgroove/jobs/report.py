"""Reads a loop's history for signs that it is useless, or harmful."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from lockgroove.core.model.durations import format_duration, format_time
from lockgroove.jobs.ledger import Ledger
from lockgroove.jobs.records import Act
from lockgroove.jobs.runlog import Ending, LogLine
from lockgroove.jobs.status import OpenWork, open_work_of

ENOUGH_RUNS = 10
"""Fewer runs than this say nothing of a loop's habits."""

_DOUBLE_ACTS_SHOWN = 20


class LoopFinding(Struct, frozen=True):
    kind: str
    """`never-acts`, `always-acts`, `double-act`, `in-flight` or `failing`."""
    message: str


class Dropped(Struct, frozen=True):
    entity: str
    """Its stored key."""
    attempts: int
    last_dropped: str


class Report(Struct, frozen=True, kw_only=True):
    loop: str
    runs: int
    acting_runs: int
    acted: int
    unreadable_lines: int
    findings: list[LoopFinding]
    # These are the loop doing as it was told, so they are not findings.
    dropped: list[Dropped] = field(default_factory=list)
    open: list[OpenWork] = field(default_factory=list)


def examine(name: str, ledger: Ledger, since: int, enough: int) -> Report:
    parsed = [LogLine.parse(text) for text in ledger.store.log_lines() if text.strip()]
    unusual = Ending.DRY_RUN, Ending.FIRST_RUN, Ending.BACKFILL, Ending.BUSY
    runs = [line for line in parsed if line and line.time >= since and not line.ended(*unusual)]
    acting = sum(line.acted > 0 for line in runs)

    findings = []
    if len(runs) >= enough and not acting:
        said = (
            f"none of its {len(runs):,} runs acted: its query may be broken, or the loop may no "
            "longer be needed"
        )
        findings.append(LoopFinding("never-acts", said))
    if len(runs) >= enough and acting == len(runs):
        said = (
            f"all of its {len(runs):,} runs acted: it may be reacting to its own work, or to noise"
        )
        findings.append(LoopFinding("always-acts", said))
    doubles = [said for time, said in _double_acts(ledger.store.acts()) if time >= since]
    findings += [LoopFinding("double-act", said) for said in doubles[:_DOUBLE_ACTS_SHOWN]]
    if more := len(doubles[_DOUBLE_ACTS_SHOWN:]):
        findings.append(LoopFinding("double-act", f"and {more:,} more"))
    for _, flight in ledger.left_in_flight():
        said = f"{flight.item} was left in flight; resolve it with `lockgroove loop resolve`"
        findings.append(LoopFinding("in-flight", said))
    if len(runs) >= 3 and all(line.ended(Ending.FAILED, Ending.INTERRUPTED) for line in runs[-3:]):
        findings.append(
            LoopFinding("failing", "its last three runs failed, so its cursor is not advancing")
        )
    return Report(
        loop=name,
        runs=len(runs),
        acting_runs=acting,
        # A handler acts with no runs, and another tool's runs leave no acts.
        acted=sum(line.acted for line in runs)
        or sum(act.time >= since for act in ledger.store.acts()),
        unreadable_lines=parsed.count(None),
        findings=findings,
        dropped=[
            Dropped(entity, counter.count, format_time(counter.dropped))
            for entity, counter in ledger.dropped().items()
            if counter.dropped and counter.dropped >= since
        ],
        open=open_work_of(ledger),
    )


def _double_acts(acts: Iterable[Act]) -> Iterator[tuple[int, str]]:
    latest: dict[str, Act] = {}
    for act in acts:
        item, entity = latest.get(act.item), latest.get(act.entity)
        latest[act.item] = latest[act.entity] = act
        if entity and act.time - entity.time < (entity.rules.cooldown or 0):
            earlier, what = entity, f"entity {act.entity}"
            inside = f"cooldown of {format_duration(entity.rules.cooldown or 0)}"
        elif item and act.time - item.time < item.rules.window:
            earlier, what = item, f"item {act.item}"
            inside = f"window of {format_duration(item.rules.window)}"
        else:
            continue
        times = f"{format_time(earlier.time)} and {format_time(act.time)}"
        yield act.time, f"{what} was acted on twice, at {times}, inside its {inside}"
