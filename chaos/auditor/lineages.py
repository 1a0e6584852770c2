"""Judges each lineage again from its raw records: whole paths as lists, and counters as sums."""

import sqlite3
from decimal import Decimal
from heapq import heappop, heappush
from itertools import groupby
from typing import Any, NamedTuple

from chaos.auditor.controls import Controls
from chaos.auditor.findings import Check, Findings
from chaos.auditor.windows import Pace, over_their_subject_limit

# The output of a recovery attempt is on its grant's account, and is checked with the grants.
# A name that a row has twice means its first column.
_EVENTS = """
    SELECT raw.wiring, raw.token, verdict.wiring AS judged_wiring, verdict.token AS issued,
        verdict.*, type, readable, content, planted, tokens, cost, try_id, arrived,
        coalesce(answers, issuer.event) AS true_cause, issuer.time AS token_issued
    FROM verdict JOIN raw USING (place) LEFT JOIN verdict AS issuer ON issuer.token = raw.token
    WHERE raw.token IS NULL OR raw.token NOT IN (SELECT token FROM notice WHERE token IS NOT NULL)
    ORDER BY verdict.root, verdict.position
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


class _Ruling(NamedTuple):
    topic: str
    check: Check
    """The one that fails if the verdict is another."""


def check_lineages(evidence: sqlite3.Connection, controls: Controls, findings: Findings) -> None:
    crowded = over_their_subject_limit(evidence, controls)
    for _, rows in groupby(evidence.execute(_EVENTS), lambda row: row["root"]):
        events = list(rows)
        lineage = _Lineage(evidence, controls, crowded, findings, events[0])
        for event in events:
            lineage.check(event)
        _check_ending(events, findings)


class _Lineage:
    def __init__(
        self,
        evidence: sqlite3.Connection,
        controls: Controls,
        crowded: set[str],
        findings: Findings,
        root: sqlite3.Row,
    ) -> None:
        self._evidence, self._controls, self._findings = evidence, controls, findings
        self._crowded, self._policy = crowded, controls.policy(root)
        source = self._policy["wirings"][root["wiring"]]
        self._own_limits = source.get("budget", {})
        # What permits allow depends on timing, so `caps` checks these against real spending.
        self._has_permits = "account_from" in source
        self._pace = Pace(self._own_limits["rate"]) if "rate" in self._own_limits else None
        self._paths: dict[str | None, list[bytes | None]] = {None: []}
        self._answered: set[bytes | None] = {None}
        self._events, self._tokens, self._cost = 0, Decimal(0), Decimal(0)
        self._spent: set[str] = set()
        self._active, self._holds_refusal = root["time"], False
        self._reports_due: list[tuple[int, str, str, str]] = []
        self._tries: dict[str, tuple[Decimal, Decimal]] = {}

    def check(self, event: sqlite3.Row) -> None:
        findings, name, topic = self._findings, event["event"], event["topic"]
        self._policy, arrived = self._controls.policy(event), self._controls.arrival(event)
        # Which records are resends is checked over all lineages, as a root's may be in another.
        is_resend, is_released = event["reason"] == "duplicate", bool(event["released_from"])
        has_expired = not is_released and self._expire(event, arrived)
        path = self._check_provenance(
            event, None if has_expired and not event["cause"] else event["true_cause"]
        )
        if path is None:
            return
        if not is_released:
            self._charge_up_to(event, is_resend=is_resend)
        due = self._ruling_due(event, path, arrived, is_resend=is_resend)
        if due.check in (Check.REJECTIONS, Check.WINDOWS):
            findings.examined[due.check] += 1
        if topic != due.topic and not (self._has_permits and self._may_follow_a_permit(event)):
            blamed = Check.EXPIRY if has_expired or None in path else _blame(event, due)
            findings.fail(blamed, f"{name} is {topic}, and should be {due.topic}")
        if topic == "delivered":
            self._deliver(event, path, arrived)
        if topic == "delivered" or not is_resend:
            self._active, self._holds_refusal = (
                event["time"],
                self._holds_refusal or topic != "delivered",
            )
            if not self._has_permits:
                self._check_counters(event)

    def _expire(self, event: sqlite3.Row, arrived: int) -> bool:
        """Forget the paths if the lineage has been idle. Returns whether the token has expired."""
        if event["true_cause"] is None:
            return False
        has_expired = arrived - (event["token_issued"] or arrived) > self._policy["token_lifetime"]
        is_idle = arrived - self._active > self._policy["retention"] and not self._holds_refusal
        if is_idle:
            self._paths = {name: [None] * len(path) for name, path in self._paths.items()}
        self._findings.examined[Check.EXPIRY] += has_expired or is_idle
        if has_expired != (event["reason"] == "expired-cause"):
            wrong = (
                f"{event['event']} is {event['reason']}, and its token's expiry is {has_expired}"
            )
            self._findings.fail(Check.EXPIRY, wrong)
        return bool(has_expired)

    def _check_provenance(self, event: sqlite3.Row, cause: str | None) -> list[bytes | None] | None:
        """Returns the contents of its ancestors, with None for each that is forgotten."""
        findings, name, path = self._findings, event["event"], self._paths.get(cause)
        findings.examined[Check.PROVENANCE] += 1
        if path is None:
            findings.fail(Check.PROVENANCE, f"{name} is not in the lineage of its cause")
            return None
        told = event["cause"], event["depth"], event["judged_wiring"]
        if told != (truth := (cause, len(path), self._policy["wirings"][event["wiring"]]["name"])):
            findings.fail(Check.PROVENANCE, f"{name} has {told}, and should have {truth}")
        is_first = event["reason"] != "duplicate" and not event["released_from"]
        if is_first and not path and event["root"] != name:
            findings.fail(Check.PROVENANCE, f"{name} has no cause, and is not its own root")
        return path

    def _deliver(self, event: sqlite3.Row, path: list[bytes | None], arrived: int) -> None:
        self._events += 1
        self._paths[event["event"]] = [*path, event["content"]]
        for report in self._evidence.execute(_REPORTS, [event["issued"]]):
            heappush(self._reports_due, tuple(report))
        if event["not_before"] != (start := self._pace and self._pace.add(arrived)):
            wrong = f"{event['event']} waits for {event['not_before']}, and should for {start}"
            self._findings.fail(Check.WINDOWS, wrong)

    def _charge_up_to(self, event: sqlite3.Row, *, is_resend: bool) -> None:
        while self._reports_due and self._reports_due[0][0] < event["position"]:
            self._charge_try(*heappop(self._reports_due)[1:])
        if event["try_id"]:
            self._charge_try(event["try_id"], event["tokens"], event["cost"])
        if not is_resend:
            self._charge(event)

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
            fixed = self._policy["wirings"][wiring]["charge"]
            self._tokens += Decimal(tokens) + Decimal(fixed["tokens"])
            self._cost += Decimal(cost) + Decimal(fixed["cost"])

    def _ruling_due(
        self, event: sqlite3.Row, path: list[bytes | None], arrived: int, *, is_resend: bool
    ) -> _Ruling:
        is_page, limits = event["type"] in self._policy["pages"], self._limits()
        used = {"events": Decimal(self._events + 1), "tokens": self._tokens, "cost": self._cost}
        if is_page or not is_resend:  # A spent budget stays spent, even if its limit is raised.
            self._spent |= {name for name, amount in used.items() if amount > Decimal(limits[name])}
        if is_page:
            return _Ruling("delivered", Check.PAGES)
        lacks_cause = self._policy["wirings"][event["wiring"]]["kind"] == "handler" and not path
        if is_resend or lacks_cause or not event["readable"]:
            return _Ruling("rejected", Check.REJECTIONS)
        is_stopped = self._controls.switch(event)[1]
        if is_stopped != (event["reason"] == "kill-switch"):
            wrong = f"{event['event']} is {event['reason']}, and its switch's stop is {is_stopped}"
            self._findings.fail(Check.SWITCHES, wrong)
        if is_stopped:
            return _Ruling("suppressed-loop", Check.SWITCHES)
        if event["content"] in path:
            return _Ruling("suppressed-loop", Check.LOOPS)
        if self._spent or len(path) > limits["depth"]:
            return _Ruling("budget-exhausted", Check.COUNTERS)
        if event["event"] in self._crowded or (self._pace and self._pace.is_full(arrived)):
            return _Ruling("budget-exhausted", Check.WINDOWS)
        return _Ruling("delivered", Check.COUNTERS)

    def _limits(self) -> dict[str, Any]:
        return {**self._policy["budget"], **self._own_limits}

    def _may_follow_a_permit(self, event: sqlite3.Row) -> bool:
        is_a_call = event["type"] in ("lockgroove.skip", "lockgroove.failure")
        return is_a_call or event["topic"] in ("delivered", "budget-exhausted")

    def _check_counters(self, event: sqlite3.Row) -> None:
        due: dict[str, Decimal | int] = {"total_tokens": self._tokens, "total_cost": self._cost}
        if event["topic"] == "delivered":
            left = max(self._limits()["events"] - self._events, 0)
            due["events_left"] = 0 if "events" in self._spent else left
        else:
            due["events_on_record"] = self._events
            due |= {"tokens_on_record": self._tokens, "cost_on_record": self._cost}
        self._findings.examined[Check.COUNTERS] += 1
        for counter, amount in due.items():
            if event[counter] is None or Decimal(event[counter]) != amount:
                wrong = f"{event['event']} has {counter} {event[counter]}, and should have {amount}"
                self._findings.fail(Check.COUNTERS, wrong)


def _blame(event: sqlite3.Row, due: _Ruling) -> Check:
    if due.check is not Check.COUNTERS:
        return due.check
    if event["reason"] in ("rate", "subject-limit"):
        return Check.WINDOWS
    by_topic = {"suppressed-loop": Check.SPIRALS, "rejected": Check.REJECTIONS}
    return by_topic.get(event["topic"], Check.COUNTERS)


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
        case ["spender" | "capped"]:
            check, ended = Check.COUNTERS, "budget-exhausted" in rulings
        case _:
            return
    findings.examined[check] += check is not Check.COUNTERS
    if not ended:
        findings.fail(check, f"the {root['planted']} at {root['event']} did not end as one")
