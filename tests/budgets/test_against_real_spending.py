"""Seeded runtimes that keep within their permits, and do everything else wrong.

They crash, stall, repeat themselves and have their records overtaken. The test keeps its own books
of what they really spend.
"""

import random
from collections import Counter, defaultdict

import pytest

from lockgroove.audit.replay import Range, replay
from lockgroove.core.judge.state import Account, Attempt, Lineage, Try
from lockgroove.core.model.durations import MINUTE, SECOND, as_datetime
from lockgroove.core.model.permits import LEASE
from lockgroove.recovery import Allowance, Refusal, sign_joint
from lockgroove.runtime.handler import claim_record
from lockgroove.wire.grants import submission_record
from tests.support.grants import APPROVERS, KEY
from tests.support.memory import Memory
from tests.support.recordings import MemoryRecording
from tests.support.tries import WireTry

LIMIT, CAP, PER, ALLOWANCE = 100, 220, 2 * MINUTE, 60
BUDGETS = f"[budget]\ntokens = {LIMIT}\n[account_budget]\ntokens = {CAP}\nper = '2m'\n"


class Runtime(WireTry):
    def __init__(self, memory, token, payer, customer):
        super().__init__(memory, token)
        self.payer, self.customer = payer, customer
        self.ceiling, self.spent, self.heard = None, 0, 0


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.memory = Memory(APPROVERS + BUDGETS, start='account_from = "customer"', partitions=2)
        self.work, self.running, self.in_transit, self.regranted = [], [], [], set()
        self.limits, self.spent, self.spent_when = {}, Counter(), defaultdict(list)
        self.counters, self.seen = Counter(), Counter()

    def start_a_lineage(self):
        customer = self.random.choice("xy")
        root = self.memory.emit("start", data={"customer": customer})
        self.limits[root.verdict.root] = LIMIT
        for _ in range(5 if root.token else 0):
            self.work.append((self.memory.emit("b", root).token, root.verdict.root, customer))

    def begin(self):
        """Also for an event that another runtime still has, as after a rebalance."""
        if self.work:
            self.running.append(Runtime(self.memory, *self.random.choice(self.work[-12:])))

    def ask(self, one):
        wanted = (one.ceiling or 0) + self.random.randint(1, 45)
        permit = one.ask(wanted, starts=one.ceiling is None, spent=one.spent)
        self.seen[permit.decision, permit.reason] += 1
        if permit.decision == "granted":
            one.ceiling, one.heard = wanted, self.memory.now
        elif permit.decision == "refused" and one.ceiling is None:
            self.end(one, "lockgroove.skip", {"reason": permit.reason}, tryrecords=1)

    def spend(self, one):
        if one.ceiling is None:
            return
        amount = self.random.randint(0, one.ceiling - one.spent)
        one.spent += amount
        self.spent[one.payer] += amount
        # A runtime that outlives its lease was charged then, and the window counts from then.
        self.spent_when[one.customer].append((min(self.memory.now, one.heard + LEASE), amount))
        self.in_transit.append(one.record("lockgroove.spend", {}, one.spent))

    def finish(self, one):
        if one.ceiling is not None:
            self.in_transit.append(one.record("t", one.id, tryrecords=2))
            self.end(one, "t", [one.id], tryrecords=2)

    def fail(self, one):
        ending = "unused" if one.ceiling is None else self.random.choice(["retry", "lost"])
        self.end(one, "lockgroove.spend", {"ending": ending})

    def crash(self, one):
        self.running.remove(one)

    def end(self, one, type, data, **attributes):
        self.running.remove(one)
        self.in_transit.append(one.record(type, data, one.spent, **attributes))

    def deliver(self):
        if self.in_transit:
            record = self.in_transit.pop(self.random.randrange(len(self.in_transit)))
            is_repeated = dict(record.headers)["ce_type"] == b"lockgroove.spend"
            self.memory.post("a", [record] * (1 + is_repeated))

    def tick(self):
        self.memory.advance(self.memory.now + self.random.choice([1, 5, 20, 40]) * SECOND)

    def grant(self):
        memory = self.memory
        skips = [one for one in memory.verdicts[-30:] if one.record.type == "lockgroove.skip"]
        skips = [one for one in skips if one.verdict.root == skips[0].verdict.root]
        if not skips:
            return
        refusals = [Refusal.of(one, memory.record_of) for one in skips]
        allowance, now = Allowance(tokens=str(ALLOWANCE)), as_datetime(memory.now)
        grant = sign_joint(refusals, KEY, reason="more", allowance=allowance, now=now)
        self.limits[grant.id] = ALLOWANCE
        for part in grant.parts:
            attempt = memory.request(submission_record(part, "request", "operator"))
            if attempt.token:
                memory.send("a", claim_record(attempt, "n" * 16))
                self.work.append((attempt.token, grant.id, None))
                self.seen["attempt"] += 1

    def step(self):
        of_a_try = {self.ask: 10, self.spend: 8, self.finish: 3, self.fail: 1, self.crash: 1}
        others = {self.start_a_lineage: 1, self.begin: 6, self.deliver: 12, self.tick: 1.5}
        actions = others | {self.grant: 0.5} | (of_a_try if self.running else {})
        (action,) = self.random.choices(list(actions), list(actions.values()))
        action(*[self.random.choice(self.running)] if action in of_a_try else [])

    def check(self):
        """Returns what is held in all."""
        assert {one: n for one, n in self.spent.items() if n > self.limits[one]} == {}
        held_in_all = 0
        for state in self.memory.states:
            keys = list(state.store.data)
            held = sum(state.read(one, Try).held.tokens for one in keys if one[9:11] == b"ft")
            ledgers = {
                one: state.read(one, Lineage if len(one) == 9 else Attempt)
                for one in keys
                if one[:1] == b"l" and (len(one) == 9 or one[9:11] == b"fa")
            }
            assert held == sum(one.holds.amounts.tokens for one in ledgers.values() if one.holds)
            for key, ledger in ledgers.items():
                assert ledger.total.tokens >= self.counters[state.partition, key]
                self.counters[state.partition, key] = ledger.total.tokens
            accounts = [
                state.read(one, Account) for one in keys if (one[:1], len(one)) == (b"a", 17)
            ]
            lineages = [one for one in ledgers.values() if isinstance(one, Lineage) and one.holds]
            assert sum(one.holds.holders for one in accounts) == sum(
                one.holds.holders for one in lineages
            )
            held_in_all += held
        return held_in_all


@pytest.mark.parametrize("seed", range(12))
def test_no_overspend_no_lowered_counter_and_nothing_held_for_ever(seed):
    world = World(seed)
    memory = world.memory
    for step in range(900):
        world.step()
        if step % 5 == 0:
            world.check()
    memory.wait("31s")
    assert world.check() == 0
    for root in (one for one in world.limits if "-" in one):
        lineage = memory.lineage_of(root)
        assert world.spent[root] <= lineage.total.tokens <= LIMIT
        assert (lineage.open_tries, lineage.has_untold_stop) == (0, False)
    for uses in map(world.spent_when.get, "xy"):
        for start, _ in uses or ():
            assert sum(amount for time, amount in uses if start <= time < start + PER) <= CAP
    assert world.seen.keys() >= {("granted", None), ("wait", "tokens"), ("refused", "tokens")}
    assert replay(MemoryRecording(memory), Range()).findings == []
    memory.wait("100d")
    assert set(memory.stored()) == {b"h", b"p"}
