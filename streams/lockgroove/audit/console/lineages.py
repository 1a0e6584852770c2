"""The pages of one event and of one account, as JSON."""

from decimal import Decimal
from typing import Any

from lockgroove.audit.attempts import describe_grant
from lockgroove.audit.console.picture import picture
from lockgroove.audit.history import History
from lockgroove.audit.index import ATTEMPT, Row
from lockgroove.audit.sequels import alarm_now
from lockgroove.audit.spending import account_use, last_active, tries_of
from lockgroove.audit.why import Story, story_json
from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.amounts import format_amount
from lockgroove.core.model.durations import format_duration, format_time
from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.verdict import Evidence

_POINTS = 200
_LISTED = 200
"""The most of a lineage's tries, an account's lineages or a record's elements that a page gets."""
_COMPARABLE = 1000


def alarm_view(history: History, alarm: Alarm) -> dict[str, Any]:
    return alarm_now(history, alarm) | {"findings": messages.findings(alarm)}


def event_view(history: History, story: Story, opened: set[int]) -> dict[str, Any]:
    story = _with_the_alarms_laps(story)
    row, verdict, index = story.event, story.verdict, history.index
    rows, tries = index.lineage(row.home, row.root), tries_of(history, row)
    budget = history.policy(row.time).topology.budget_of(story.path[0].wiring)
    grants = filter(None, (history.grant_of(row), *story.grants, story.range_grant))
    of_lineage = index.alarms("root", history.id(row.home, row.root) or "")
    alike = {*story.path[-_COMPARABLE:], *story.read}
    found = verdict.evidence if verdict else None
    stop = story.stop.evidence if story.stop else None
    # A refusal is explained by the window that it met, and any other event by its lineage's.
    until = row.time if row.reason == Reason.ACCOUNT else last_active(history, row)
    effects = index.linked_to(history.id(row.home, row.offset) or "", _LISTED)
    return story_json(history, story._replace(path=[story.path[0], row])) | {
        "events": len(rows),
        "picture": picture(history, rows, row, opened),
        "burn": _burn(rows),
        "limits": {name: getattr(budget, name) for name in ("events", "depth", "tokens", "cost")},
        "trend": story.convergence and messages.describe_convergence(story.convergence),
        "figures": messages.figures(found) if found and found.limit else None,
        "stop_figures": messages.figures(stop) if stop and stop.limit else None,
        "exceeded": _exceeded(found),
        "stop_exceeded": _exceeded(stop),
        "not_before": verdict and verdict.not_before and format_time(verdict.not_before),
        "alarms": [alarm_view(history, one) for one in story.alarms],
        "other_alarms": [alarm_view(history, one) for one in of_lineage if one not in story.alarms],
        "outcomes": [
            {"state": one.phase or "refused", "said": describe_grant(history, one)}
            for one in grants
        ],
        "causes": [_cause(history, one) for one in history.describe(row)["links"]],
        "effects": list(map(history.describe, effects)),
        "tries": tries[-_LISTED:],
        "try_count": len(tries),
        "siblings": _siblings(history, row),
        "account_use": row.account and account_view(history, row.account, until, listed=0),
        "comparable": [
            {"event": history.id(one.home, one.offset), "depth": one.depth, "type": one.type}
            for one in sorted(alike)
        ],
    }


def account_view(history: History, account: str, until: int, listed: int = _LISTED) -> Any:
    """Its use of the window that ends at `until`. None if no cap applied then."""
    if (cap := history.policy(until).topology.account_budget) is None:
        return None
    lineages = account_use(history, account, until - cap.per, until)
    names = "events", "tokens", "cost"
    return {
        "account": account,
        "until": format_time(until),
        "per": format_duration(cap.per),
        "limits": {name: getattr(cap, name) for name in names},
        "used": {name: format_amount(sum(one[name] for one in lineages)) for name in names},
        "lineage_count": len(lineages),
        "lineages": lineages[:listed],
    }


def _with_the_alarms_laps(story: Story) -> Story:
    """An alarm compares fewer laps, and a page should give one account of them."""
    ours = story.convergence
    for found in (one.convergence for one in story.alarms):
        if ours and found and found.type == ours.type and found.laps > 1:
            return story._replace(convergence=found, laps=story.laps[1 - found.laps :])
    return story


def _exceeded(found: Evidence | None) -> dict[str, Any] | None:
    if not (found and found.limit):
        return None
    return {
        "budget": found.reason,
        "used": found.used,
        "limit": found.limit,
        "by_reservation": messages.is_only_a_reservation(found),
    }


def _cause(history: History, event: str) -> dict[str, Any]:
    place = history.event_id(event)
    row = place and history.index.get(place.partition, place.offset)
    return history.describe(row) if row else {"event": event}


def _siblings(history: History, row: Row) -> list[dict[str, Any]]:
    """Those around it, where there are many."""
    siblings = history.index.siblings(row) if row.batch else []
    start = max(siblings.index(row) - _LISTED // 2, 0) if siblings else 0
    return list(map(history.describe, siblings[start : start + _LISTED]))


def _burn(rows: list[Row]) -> list[dict[str, float]]:
    """The lineage's counters as its events came, thinned to what a plot can show."""
    points, delivered, depth, tokens, cost = [], 0, 0, Decimal(0), Decimal(0)
    granted = set[int]()
    for number, row in enumerate(rows, 1):
        if row.verdict == ATTEMPT or row.cause in granted:
            granted.add(row.offset)
        else:
            delivered += row.verdict == Ruling.DELIVERED
            depth = max(depth, row.depth)
            tokens = max(tokens, Decimal(row.total_tokens))
            cost = max(cost, Decimal(row.total_cost))
        if number % (len(rows) // _POINTS + 1) == 0 or number in (1, len(rows)):
            spent = {"tokens": float(tokens), "cost": float(cost)}
            points.append({"n": number, "events": delivered, "depth": depth, **spent})
    return points
