"""What a refusal puts on record, and which wirings made a cycle."""

from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from lockgroove.core.judge.budgets import BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Attempt, Lineage, Overrun
from lockgroove.core.model.amounts import format_amount
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.verdict import Evidence, Hop, Spending

NEAREST = 32
"""How many ancestors a refusal lists, so that its cost does not grow with its depth."""


def gather(
    case: Case, check: BudgetCheck, reason: Reason, overrun: Overrun | None = None
) -> Evidence:
    """`overrun` is that of a reservation, which did not fit in a budget that is not spent."""
    event_id = case.state.event_id
    overrun = overrun or check.overruns.get(reason)
    window = check.subject_window if reason is Reason.SUBJECT_LIMIT else None
    return _with_counters(
        case.ledger,
        event=event_id(case.offset),
        wiring=case.stamp.wiring,
        type=case.stamp.type,
        reason=reason,
        fingerprint=case.stamp.fingerprint.hex(),
        limit=(overrun.limit or None) if overrun else None,
        used=(overrun.used or None) if overrun else None,
        depth=case.depth,
        path=_nearest(case),
        window=tuple(map(event_id, window.latest(8))) if window else (),
    )


def path_to(case: Case) -> Evidence:
    """For a delivered event whose path the watch is to read. The reason means nothing."""
    return _with_counters(
        case.ledger,
        event=case.state.event_id(case.offset),
        wiring=case.stamp.wiring,
        type=case.stamp.type,
        reason=Reason.LOOP,
        fingerprint="",
        limit=None,
        used=None,
        depth=case.depth,
        path=_nearest(case),
        window=(),
    )


def of_cancellation(root: str, wiring: str, lineage: Lineage) -> Evidence:
    return _with_counters(
        lineage,
        event=root,
        wiring=wiring,
        type="",
        reason=Reason.CANCELLED,
        fingerprint="",
        limit=None,
        used=None,
        depth=0,
        path=(),
        window=(),
    )


def _nearest(case: Case) -> tuple[Hop, ...]:
    ancestors = islice(case.paths.upward(case.parent), NEAREST)
    return tuple(Hop(case.state.event_id(one.offset), one.wiring, one.type) for one in ancestors)[
        ::-1
    ]


def _with_counters(ledger: Lineage | Attempt, **facts: Any) -> Evidence:
    evidence = Evidence(
        events=ledger.total.events,
        tokens=format_amount(ledger.total.tokens),
        cost=format_amount(ledger.total.cost),
        spending=tuple(
            Spending(wiring, share.events, format_amount(share.tokens), format_amount(share.cost))
            for wiring, share in ledger.shares.items()
        ),
        **facts,
    )
    return replace(evidence, digest=evidence.computed_digest())


def cycle(case: Case) -> tuple[str, ...]:
    """Each wiring that emitted since the key was last on the path, in order."""
    earlier = case.earlier
    if earlier is None:
        return ()
    lap = takewhile(lambda node: node.depth > earlier.depth, case.paths.upward(case.node))
    nearest = [node.wiring for node in islice(lap, NEAREST)][::-1]
    # A longer lap is not walked: the counts of rounds tell which other wirings it passed.
    further = [
        wiring
        for wiring, rounds in case.node.rounds.items()
        if rounds > earlier.rounds.get(wiring, 0) and wiring not in nearest
    ]
    return tuple(dict.fromkeys(further + nearest))
