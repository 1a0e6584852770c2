"""The loop rules and the counting budgets, as they are written down.

The auditor keeps every path as a list and walks it. It shares no code with the judge.
"""

from collections import Counter
from decimal import Decimal
from itertools import pairwise


def stalls(keys, stall_after):
    seen, counts, step = set(), Counter(), None
    for step in pairwise([None, *keys]):
        if step[1] not in seen:
            seen.add(step[1])
            counts.clear()
        counts[step] += 1
    return counts[step] >= stall_after


class Auditor:
    def __init__(self, dice):
        self.rules = {wiring: dice.choice(["repeat", "stall"]) for wiring in "ab"}
        self.stall_after, self.repeats = dice.randint(2, 4), dice.randint(0, 6)
        self.depth, self.rounds = dice.choice([8, 40, 1000]), dice.choice([5, 1000])
        self.events, self.cost = dice.choice([60, 1000]), dice.choice([9, 1000])
        self.delivered, self.spent = 1, Decimal(0)
        self.exhausted = set()

    def expect(self, path, wiring, key):
        keys = [one for _, one in path]
        latest_poll = max((at for at, one in enumerate(keys) if one[0] == "poll"), default=0)
        visible = keys[latest_poll:]
        self.spent += Decimal("0.1") * (wiring == "b")
        if self.delivered + 1 > self.events:
            self.exhausted.add("events")
        if self.spent > self.cost:
            self.exhausted.add("cost")
        stalling = self.rules[wiring] == "stall"
        loops = stalls([*visible, key], self.stall_after) if stalling else key in visible
        rows = {
            "loop": key[0] != "poll" and loops,
            "repeats": key[0] == "poll" and keys.count(key) > self.repeats,
            "depth": len(path) > self.depth,
            "rounds": wiring == "a" and [one for one, _ in path].count("a") + 1 > self.rounds,
            "events": "events" in self.exhausted,
            "cost": "cost" in self.exhausted,
        }
        reason = next((name for name, applies in rows.items() if applies), None)
        if reason is None or key[0] == "page":
            self.delivered += 1
            return f"delivered:{reason}" if reason else "delivered"
        return "suppressed-loop:loop" if reason == "loop" else f"budget-exhausted:{reason}"
