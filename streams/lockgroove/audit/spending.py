"""What a lineage or an account has spent, with the calls that emitted nothing.

Every figure is a lower bound, as the judge states its own count only in verdicts and evidence.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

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
    silent: bool = False
    """Whether nothing with a verdict came of it, in this lineage or in another."""
    charged: dict[str, str] | None = None
    """What it was charged in place of what it reported, if it timed out or fell silent."""


class _Try(NamedTuple):
    home: int
    root: int
    name: str
    time: int
    wiring: str
    cause: int
    emitted: bool
    silent: bool
    reported: Amounts
    charged: Amounts


def spending_of(history: History, row: Row, evidence: Iterable[Evidence]) -> LineageSpending:
    """`evidence` is the judge's own count, at moments when it had a reason to give one."""
    index, lineage, named = history.index, (row.home, row.root), history.policy().current_name
    events, amounts = Counter[str](), defaultdict[str, Amounts](lambda: NO_AMOUNTS)
    total, granted, source, latest = NO_AMOUNTS, set[int](), "", row.time
    query = """SELECT offset, cause, time, wiring, verdict, tokens, cost, total_tokens, total_cost
        FROM events INDEXED BY by_root WHERE home = ? AND root = ? ORDER BY offset"""
    for offset, cause, time, wiring, verdict, *spent in index.ask(query, *lineage):
        if verdict == ATTEMPT or cause in granted:
            granted.add(offset)
            continue
        source, latest = wiring if offset == row.root else source, time
        wiring = named(wiring)
        events[wiring] += verdict == Ruling.DELIVERED
        if spent[2:] != ["0", "0"]:
            amounts[wiring] = amounts[wiring].plus(_amounts(*spent[:2]))
            total = total.at_least(_amounts(*spent[2:]))
    for call in _tries(history, "home = ? AND root = ? AND NOT emitted", *lineage):
        if call.cause not in granted and any(call.charged):
            amounts[named(call.wiring)] = amounts[named(call.wiring)].plus(call.charged)
            latest = max(latest, call.time)
    counted = [one.spending for one in evidence if not (granted and _is_after(one, min(granted)))]
    if not granted:
        counted += [one.spending for one in index.alarms("root", history.id(*lineage) or "")]
    for share in (share for shares in counted for share in _by_name(shares, named)):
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
    tries = {
        one.name: TrySpending(
            format_time(one.time),
            one.wiring,
            history.id(row.home, one.cause),
            format_amount(one.reported.tokens),
            format_amount(one.reported.cost),
            bool(one.emitted),
            silent=bool(one.silent),
            charged=None if one.charged == one.reported else _written(one.charged),
        )
        for one in _tries(history, "home = ? AND root = ?", *lineage)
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


def last_active(history: History, row: Row) -> int:
    """When its lineage last had an event or started a try."""
    query = """SELECT max(time) FROM (
        SELECT time FROM events INDEXED BY by_root WHERE home = ?1 AND root = ?2
        UNION ALL SELECT time FROM tries WHERE home = ?1 AND root = ?2)"""
    return int(history.index.ask(query, row.home, row.root)[0][0])


def account_use(history: History, account: str, since: int, until: int) -> list[dict[str, Any]]:
    """What each of its lineages used in that time, the latest first."""
    within = "time > ?2 AND time <= ?3"
    query = f"""SELECT time, home, root, verdict = '{Ruling.DELIVERED}', tokens, cost
        FROM events WHERE account = ?1 AND {within}"""
    found = history.index.ask(query, account, since, until)
    uses = [(time, home, root, n, _amounts(*spent)) for time, home, root, n, *spent in found]
    own = "(home, root, cause) IN (SELECT home, root, offset FROM events WHERE account = ?1)"
    tries = _tries(history, f"{own} AND {within} AND NOT emitted", account, since, until)
    uses += [(one.time, one.home, one.root, 0, one.charged) for one in tries]
    used: dict[tuple[int, int], tuple[int, int, Amounts]] = {}
    for time, home, root, events, more in sorted(uses, reverse=True):
        latest, count, amounts = used.get((home, root), (time, 0, NO_AMOUNTS))
        used[home, root] = latest, count + events, amounts.plus(more)
    return [
        {"root": history.id(*lineage), "time": format_time(time), "events": events}
        | amounts._asdict()
        for lineage, (time, events, amounts) in used.items()
    ]


def _by_name(shares: Iterable[Spending], named: Callable[[str], str]) -> Iterable[Spending]:
    """A wiring that was renamed has one share."""
    merged: dict[str, Spending] = {}
    for share in shares:
        name = named(share.wiring)
        was = merged.get(name, Spending(name, 0, "0", "0"))
        both = _amounts(was.tokens, was.cost).plus(_amounts(share.tokens, share.cost))
        merged[name] = Spending(name, was.events + share.events, *map(format_amount, both))
    return merged.values()


def _tries(history: History, condition: str, *values: object) -> Iterator[_Try]:
    """The judge gives a try up if it says so, if its lease runs out, or if another one starts."""
    query = f"""
        SELECT home, root, try, time, wiring, cause, emitted, silent, tokens, cost,
            lost OR NOT ended AND (
                due < (SELECT time FROM ticks WHERE home = one.home)
                OR EXISTS (SELECT 1 FROM tries later WHERE later.last > one.last AND (
                    later.home, later.root, later.cause, later.wiring
                ) = (one.home, one.root, one.cause, one.wiring)))
        FROM tries one WHERE {condition} ORDER BY time, last"""
    for *facts, tokens, cost, is_given_up in history.index.ask(query, *values):
        reported = _amounts(tokens, cost)
        one = _Try._make([*facts, reported, reported])
        yield one._replace(charged=_forfeit(history, one)) if is_given_up else one


def _forfeit(history: History, one: _Try) -> Amounts:
    query = """SELECT tokens, cost FROM requests JOIN permits USING (request)
        WHERE home = ? AND root = ? AND try = ? AND decision = ?"""
    fixed, charged = history.policy(one.time).wiring(one.wiring).charge.amounts, one.reported
    for held in history.index.ask(query, one.home, one.root, one.name, str(Decision.GRANTED)):
        charged = charged.at_least(_amounts(*held).plus(fixed))
    return charged


def _is_after(evidence: Evidence, attempt: int) -> bool:
    """Then it may count a grant's allowance, and not the lineage's budget."""
    return int(evidence.event.rpartition("-")[2]) > attempt


def _amounts(tokens: str, cost: str) -> Amounts:
    return Amounts(Decimal(tokens), Decimal(cost))


def _written(amounts: Amounts) -> dict[str, str]:
    return dict(zip(Amounts._fields, map(format_amount, amounts), strict=True))
