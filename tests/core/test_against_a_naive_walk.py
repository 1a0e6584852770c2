"""The judge against the rules as they are written down, on random branching lineages.

The auditor keeps every path as a list and walks it. It shares no code with the judge.
"""

import random
from collections import Counter
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.memory import Memory, outcome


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

    def memory(self):
        def wiring(name):
            return f'rule = "{self.rules[name]}"\nstall_after = {self.stall_after}\n'

        return Memory(
            f"[budget]\ndepth = {self.depth}\nevents = {self.events}\ncost = {self.cost}\n"
            f"[types.poll]\nrepeats = {self.repeats}\n[types.page]\nmust_deliver = true",
            a=wiring("a") + f"rounds = {self.rounds}",
            b=wiring("b") + "charge.cost = 0.1",
        )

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


def play(seed):
    dice = random.Random(seed)
    auditor = Auditor(dice)
    memory, values, depth_first = auditor.memory(), dice.choice([2, 5, 60]), dice.random() ** 0.2
    types = dice.choice([["t"], ["t"] * 8 + ["poll", "page"]])
    nodes = [(memory.emit("start", data=0), [("start", ("t", 0))])]
    for _ in range(250):
        cause, path = nodes[-1] if dice.random() < depth_first else dice.choice(nodes)
        wiring, key = dice.choice("ab"), (dice.choice(types), dice.randrange(values))
        judged = memory.emit(wiring, cause, key[1], key[0])
        assert outcome(judged) == auditor.expect(path, wiring, key), f"seed {seed}"
        assert judged.verdict.depth == len(path)
        assert judged.verdict.coalesced == (key[0] == "page" and key in [one for _, one in path])
        if judged.token:
            nodes.append((judged, [*path, (wiring, key)]))
        yield judged.verdict.reason
    total = memory.lineage(nodes[0][0]).total
    assert (total.events, total.cost) == (auditor.delivered, auditor.spent)


@pytest.mark.parametrize("first_seed", [0, 1000, 2000])
def test_the_judge_agrees(first_seed):
    reasons = {reason for seed in range(first_seed, first_seed + 40) for reason in play(seed)}
    assert reasons == {None, "loop", "repeats", "depth", "rounds", "events", "cost"}


@pytest.mark.parametrize("shape", ["chain", "siblings", "comb"])
def test_the_reads_for_an_event_do_not_grow_with_the_lineage(shape):
    memory = Memory("[budget]\ndepth = 100000", partitions=1)
    store, reads = memory.states[0].store, Counter()
    get, tip, size = store.get, memory.emit("start"), 4000
    for number in range(size):
        store.get = lambda key, half=number * 2 // size: (reads.update([half]), get(key))[1]
        if shape != "siblings":
            tip = memory.emit("a", tip)
        if shape != "chain":  # Equal events on ever more branches, which have children too.
            assert outcome(memory.emit("b", memory.emit("b", tip, "same"), "too")) == "delivered"
    assert reads[1] < 1.5 * reads[0]  # A walk would take three times as many.
    assert reads[1] / (size / 2) < 35
