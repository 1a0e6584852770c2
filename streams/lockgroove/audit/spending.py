"""What a lineage or an account has spent, with the calls that emitted nothing.

Every figure is a lower bound. A try that crashed is charged what it reserved, which only the
judge's evidence shows, and only once the lineage has met a limit.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from msgspec import Struct

from lockgroove.audit.history import History
from lockgroove.audit.index import ATTEMPT, Row
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts, format_amount
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.permits import Decision
from lockgroove.core.model.verdict import Evidence, Spending


class LineageSpending(Struct, frozen=True):
    """Apart from what grants allowed, which has counters of its own."""

    events: int
    tokens: str
    cost: str
    shares: tuple[Spending, ...]
    over: dict[str, str]
    """The limit of each of `tokens` and `cost` that it has gone past."""


class TrySpending(Struct):
    """One run of a handler, and what it asked the judge for."""

    time: str
    wiring: str
    event: str | None
    """The event that the call was for."""
    tokens: str
    cost: str
    emitted: bool
    """Whether it ended with a record that has a verdict."""
    reserved: dict[str, str] | None = None
    refused: dict[str, str] | None = None
    """The request that did not fit, with its `reason`."""
    waits: int = 0


def spending_of(history: History, row: Row, evidence: Iterable[Evidence]) -> LineageSpending:
    """`evidence` is the judge's own count, at moments when it had a reason to give one."""
    index, lineage = history.index, (row.home, row.root)
    events, amounts = Counter[str](), defaultdict[str, Amounts](lambda: NO_AMOUNTS)
    total, granted, source, latest = NO_AMOUNTS, set[int](), "", row.time
    query = """SELECT offset, cause, time, wiring, verdict, tokens, cost, total_tokens, total_cost
        FROM events INDEXED BY by_root WHERE home = ? AND root = ? ORDER BY offset"""
    for offset, cause, time, wiring, verdict, *spent in index.ask(query, *lineage):
        if verdict == ATTEMPT or cause in granted:
            granted.add(offset)
            continue
        source, latest = wiring if offset == row.root else source, time
        events[wiring] += verdict == Ruling.DELIVERED
        if spent[2:] != ["0", "0"]:
            amounts[wiring] = amounts[wiring].plus(_amounts(*spent[:2]))
            total = total.at_least(_amounts(*spent[2:]))
    query = """SELECT cause, time, wiring, tokens, cost FROM tries
        WHERE home = ? AND root = ? AND NOT emitted"""
    for cause, time, wiring, *spent in index.ask(query, *lineage):
        if cause not in granted and any(more := _amounts(*spent)):
            amounts[wiring], latest = amounts[wiring].plus(more), max(latest, time)
    counted = [one.spending for one in evidence if not (granted and _is_after(one, min(granted)))]
    if not granted:
        counted += [one.spending for one in index.alarms("root", history.id(*lineage) or "")]
    for share in (share for shares in counted for share in shares):
        events[share.wiring] = max(events[share.wiring], share.events)
        amounts[share.wiring] = amounts[share.wiring].at_least(_amounts(share.tokens, share.cost))

    summed = NO_AMOUNTS
    for one in amounts.values():
        summed = summed.plus(one)
    total, budget = total.at_least(summed), history.policy(latest).topology.budget_of(source)
    limits = zip(Amounts._fields, total, (budget.tokens, budget.cost), strict=True)
    tokens, cost = map(format_amount, total)
    return LineageSpending(
        events.total(),
        tokens,
        cost,
        tuple(
            Spending(wiring, events[wiring], *map(format_amount, amounts[wiring]))
            for wiring in dict.fromkeys([*events, *amounts])
            if events[wiring] or any(amounts[wiring])
        ),
        {
            name: format_amount(most)
            for name, used, most in limits
            if most is not None and used > most
        },
    )


def tries_of(history: History, row: Row) -> list[TrySpending]:
    """Those of its lineage that reserved or spent anything, in the order of their starts."""
    index, lineage = history.index, (row.home, row.root)
    query = """SELECT try, time, wiring, cause, tokens, cost, emitted
        FROM tries WHERE home = ? AND root = ? ORDER BY time, last"""
    tries = {
        name: TrySpending(
            format_time(time), wiring, history.id(row.home, cause), tokens, cost, bool(emitted)
        )
        for name, time, wiring, cause, tokens, cost, emitted in index.ask(query, *lineage)
    }
    query = """SELECT try, tokens, cost, decision, reason FROM requests JOIN permits USING (request)
        WHERE home = ? AND root = ? ORDER BY requests.rowid"""
    for name, tokens, cost, decision, reason in index.ask(query, *lineage):
        if one := tries.get(name):
            one.waits += decision == Decision.WAIT
            if decision == Decision.GRANTED:
                one.reserved = {"tokens": tokens, "cost": cost}
            elif decision == Decision.REFUSED:
                one.refused = {"tokens": tokens, "cost": cost, "reason": reason}
    return [
        one
        for one in tries.values()
        if one.reserved or one.refused or one.waits or (one.tokens, one.cost) != ("0", "0")
    ]


def account_use(history: History, account: str, since: int, until: int) -> list[dict[str, Any]]:
    """What each of its lineages used in that time, the latest first."""
    within = "time > ?2 AND time <= ?3"
    query = f"""
        SELECT home, root, time, verdict = '{Ruling.DELIVERED}', tokens, cost
        FROM events WHERE account = ?1 AND {within}
        UNION ALL
        SELECT home, root, time, 0, tokens, cost FROM tries
        WHERE (home, root, cause) IN (SELECT home, root, offset FROM events WHERE account = ?1)
            AND {within} AND NOT emitted
        ORDER BY time DESC"""
    used: dict[tuple[int, int], tuple[int, int, Amounts]] = {}
    for home, root, time, events, *spent in history.index.ask(query, account, since, until):
        latest, count, amounts = used.get((home, root), (time, 0, NO_AMOUNTS))
        used[home, root] = latest, count + events, amounts.plus(_amounts(*spent))
    return [
        {"root": history.id(*lineage), "time": format_time(time), "events": events}
        | amounts._asdict()
        for lineage, (time, events, amounts) in used.items()
    ]


def _is_after(evidence: Evidence, attempt: int) -> bool:
    """Then it may count a grant's allowance, and not the lineage's budget."""
    return int(evidence.event.rpartition("-")[2]) > attempt


def _amounts(tokens: str, cost: str) -> Amounts:
    return Amounts(Decimal(tokens), Decimal(cost))
