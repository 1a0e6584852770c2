"""Judges each lineage again from its raw records: whole paths as lists, and counters as sums."""

import sqlite3
from decimal import Decimal
from heapq import heappop, heappush
from itertools import groupby
from typing import Any, NamedTuple

from chaos.auditor.findings import Check, Findings

# The output of a recovery attempt is on its grant's account, and is checked with the grants.
_EVENTS = """
    SELECT event, root, cause, depth, topic AS ruling, reason, verdict.wiring AS judged_wiring,
        position, verdict.token AS issued, total_tokens, total_cost, events_left,
        events_on_record, tokens_on_record, cost_on_record,
        raw.wiring, type, readable, content, planted, tokens, cost, try_id, raw.token,
        coalesce(answers, (SELECT event FROM verdict AS issuer WHERE issuer.token = raw.token))
            AS true_cause
    FROM verdict JOIN raw USING (place)
    WHERE raw.token IS NULL OR raw.token NOT IN (SELECT token FROM notice WHERE token IS NOT NULL)
    ORDER BY root, position
"""
_REPORTS = """
    SELECT report.position, try_id, tokens, cost
    FROM raw JOIN report USING (place) WHERE type = 'lockgroove.spend' AND token = ?
"""
_NOTES = """
    SELECT wiring, tokens, cost FROM raw
    WHERE type = 'lockgroove.call' AND token = ?
        AND NOT EXISTS (SELECT * FROM verdict WHERE verdict.place = raw.place)
"""


class _Rules(NamedTuple):
    budget: dict[str, Any]
    wirings: dict[str, Any]
    pages: list[str]


def check_lineages(
    evidence: sqlite3.Connection, topology: dict[str, Any], pages: list[str], findings: Findings
) -> None:
    rules, cursor = _Rules(topology["budget"], topology["wirings"], pages), evidence.cursor()
    cursor.row_factory = sqlite3.Row
    for _, rows in groupby(cursor.execute(_EVENTS), lambda row: row["root"]):
        events, lineage = list(rows), _Lineage(evidence, rules, findings)
        for event in events:
            lineage.check(event)
        _check_ending(events, findings)


class _Lineage:
    def __init__(self, evidence: sqlite3.Connection, rules: _Rules, findings: Findings) -> None:
        self._evidence, self._rules, self._findings = evidence, rules, findings
        self._paths: dict[str | None, list[bytes]] = {None: []}
        self._answered: set[bytes | None] = {None}
        self._events, self._tokens, self._cost = 0, Decimal(0), Decimal(0)
        self._reports_due: list[tuple[int, str, str, str]] = []
        self._tries: dict[str, tuple[Decimal, Decimal]] = {}

    def check(self, event: sqlite3.Row) -> None:
        findings, name, ruling = self._findings, event["event"], event["ruling"]
        # Which records are resends is checked over all lineages, as a root's may be in another.
        is_resend, path = event["reason"] == "duplicate", self._paths.get(event["true_cause"])
        findings.examined[Check.PROVENANCE] += 1
        if path is None:
            findings.fail(Check.PROVENANCE, f"{name} is not in the lineage of its cause")
            return
        told = event["cause"], event["depth"], event["judged_wiring"]
        if told != (truth := (event["true_cause"], len(path), event["wiring"])):
            findings.fail(Check.PROVENANCE, f"{name} has {told}, and should have {truth}")
        if not (path or is_resend or event["root"] == name):
            findings.fail(Check.PROVENANCE, f"{name} has no cause, and is not its own root")

        while self._reports_due and self._reports_due[0][0] < event["position"]:
            self._charge_try(*heappop(self._reports_due)[1:])
        if event["try_id"]:
            self._charge_try(event["try_id"], event["tokens"], event["cost"])
        if not is_resend:
            self._charge(event)
        due = self._ruling_due(event, path, is_resend=is_resend)
        findings.examined[Check.REJECTIONS] += due == "rejected"
        if ruling != due:
            findings.fail(self._blame(event, due), f"{name} is {ruling}, and should be {due}")
        if ruling == "delivered":
            self._events += 1
            self._paths[name] = [*path, event["content"]]
            for report in self._evidence.execute(_REPORTS, [event["issued"]]):
                heappush(self._reports_due, report)
        if ruling == "delivered" or not is_resend:
            self._check_counters(event)

    def _charge_try(self, id: str, tokens: str, cost: str) -> None:
        """Each report gives the try's totals. A rerun is another try, and pays again."""
        before = self._tries.get(id, (Decimal(0), Decimal(0)))
        now = self._tries[id] = max(before[0], Decimal(tokens)), max(before[1], Decimal(cost))
        self._tokens += now[0] - before[0]
        self._cost += now[1] - before[1]

    def _charge(self, event: sqlite3.Row) -> None:
        reported = (0, 0) if event["try_id"] else (event["tokens"], event["cost"])
        reports = [(event["wiring"], *reported)]
        # A note has no verdict to place it by. The traffic sends it ahead of its cause's children.
        if event["token"] not in self._answered:
            self._answered.add(event["token"])
            reports += self._evidence.execute(_NOTES, [event["token"]])
        for wiring, tokens, cost in reports:
            fixed = self._rules.wirings[wiring].get("charge", {})
            self._tokens += Decimal(tokens) + fixed.get("tokens", 0)
            self._cost += Decimal(cost) + fixed.get("cost", 0)

    def _ruling_due(self, event: sqlite3.Row, path: list[bytes], *, is_resend: bool) -> str:
        budget, wirings, pages = self._rules
        if event["type"] in pages:
            return "delivered"
        lacks_cause = wirings[event["wiring"]]["kind"] == "handler" and not path
        if is_resend or lacks_cause or not event["readable"]:
            return "rejected"
        if event["content"] in path:
            return "suppressed-loop"
        used = {
            "depth": len(path),
            "events": self._events + 1,
            "tokens": self._tokens,
            "cost": self._cost,
        }
        is_spent = any(amount > budget[name] for name, amount in used.items())
        return "budget-exhausted" if is_spent else "delivered"

    def _blame(self, event: sqlite3.Row, due: str) -> Check:
        if event["type"] in self._rules.pages:
            return Check.PAGES
        if due == "suppressed-loop":
            return Check.LOOPS
        if event["ruling"] == "suppressed-loop":
            return Check.SPIRALS
        return Check.REJECTIONS if "rejected" in (due, event["ruling"]) else Check.COUNTERS

    def _check_counters(self, event: sqlite3.Row) -> None:
        due: dict[str, Decimal | int] = {"total_tokens": self._tokens, "total_cost": self._cost}
        if event["ruling"] == "delivered":
            due["events_left"] = max(self._rules.budget["events"] - self._events, 0)
        else:
            due["events_on_record"] = self._events
            due |= {"tokens_on_record": self._tokens, "cost_on_record": self._cost}
        self._findings.examined[Check.COUNTERS] += 1
        for counter, amount in due.items():
            if event[counter] is None or Decimal(event[counter]) != amount:
                wrong = f"{event['event']} has {counter} {event[counter]}, and should have {amount}"
                self._findings.fail(Check.COUNTERS, wrong)


def _check_ending(events: list[sqlite3.Row], findings: Findings) -> None:
    """A lineage that broke off early has no wrong verdict, so each must end as it was planted."""
    root = events[0]
    if root["reason"] == "duplicate":  # A resent page starts a lineage that nothing answers.
        return
    rulings = {event["ruling"] for event in events}
    match (root["planted"] or "").split():
        case ["loop"]:
            check, ended = Check.LOOPS, "suppressed-loop" in rulings
        case ["spiral", laps]:
            depths = {event["depth"] for event in events if event["ruling"] == "delivered"}
            check, ended = Check.SPIRALS, int(laps) in depths and "suppressed-loop" not in rulings
        case ["spender"]:
            check, ended = Check.COUNTERS, "budget-exhausted" in rulings
        case _:
            return
    findings.examined[check] += check is not Check.COUNTERS
    if not ended:
        findings.fail(check, f"the {root['planted']} at {root['event']} did not end as one")
