"""What was in force at each place of the journal: the policy, the switches and the latest tick."""

import json
import re
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from typing import Any

Policy = dict[str, Any]
_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def milliseconds(duration: str) -> int:
    return sum(int(n) * _UNITS[unit] for n, unit in re.findall(r"(\d+)(ms|[smhd])", duration))


class Controls:
    def __init__(self, evidence: sqlite3.Connection) -> None:
        self._changes: dict[tuple[int, str], list[tuple[int, int, Any]]] = defaultdict(list)
        rows = "SELECT home, position, about, number, value FROM control ORDER BY position"
        for home, position, about, number, value in evidence.execute(rows):
            changes = self._changes[home, about]
            if not changes or number > changes[-1][1]:  # One with a stale number is ignored.
                changes.append((position, number, _read(value) if about == "policy" else value))
        self.latest: Policy = self._changes[0, "policy"][-1][2]

    def policy(self, event: sqlite3.Row) -> Policy:
        policy: Policy = self._at(event, "policy")[1]
        return policy

    def switch(self, event: sqlite3.Row) -> tuple[int, bool]:
        """The number of its wiring's switch, and whether that is stopped."""
        number, stopped = self._at(event, f"switch {event['wiring']}")
        return number, bool(stopped)

    def arrival(self, event: sqlite3.Row) -> int:
        """A record that was slow to be replicated arrives no earlier than a tick that passed it."""
        return max(int(event["arrived"]), self._at(event, "tick")[0])

    def _at(self, event: sqlite3.Row, about: str) -> tuple[int, Any]:
        changes = self._changes[event["home"], about]
        before = bisect_left(changes, (event["position"],))
        return changes[before - 1][1:] if before else (0, None)


def _read(document: str) -> Policy:
    """With lifetimes in milliseconds, and each wiring under its former names too."""
    policy: Policy = json.loads(document)
    for key in ("retention", "token_lifetime"):
        policy[key] = milliseconds(policy[key])
    for name, wiring in list(policy["wirings"].items()):
        wiring["name"] = name
        policy["wirings"] |= dict.fromkeys(wiring.get("renamed_from", ()), wiring)
    policy["pages"] = [type for type, rules in policy["types"].items() if rules["must_deliver"]]
    return policy
