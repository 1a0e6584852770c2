"""Grants, claims, outputs, ticks and crashes in random order."""

import random
from collections import Counter, defaultdict

from lockgroove.runtime.handler import claim_record
from tests.support.grants import Exhausted
from tests.support.memory import event, outcome

STORIES = {
    ("admitted",),
    ("revoked",),
    *(("admitted", end) for end in ("claimed", "expired", "revoked")),
    *(
        ("admitted", "claimed", end)
        for end in ("accepted", "not-accepted", "failed", "abandoned", "revoked")
    ),
}


class Crashing(Exhausted):
    """A worker that now and then loses a transaction, and judges the record again."""

    dice = random.Random(0)

    def __init__(self):
        super().__init__()
        process = self._judge.process

        def losing_some(records):
            if self.dice.random() < 0.2:
                committed = {one: store.data.copy() for one, store in self.judge_stores.items()}
                process(records)
                for partition, data in committed.items():
                    self.judge_stores[partition].data = data
            return process(records)

        self._judge.process = losing_some


class World:
    def __init__(self, seed):
        self.dice, self.memory = random.Random(seed), Crashing()
        self.grants, self.in_transit, self.dispatches = [self.memory.grant()], [], Counter()
        self.nonces = [{}, {}, {}]  # what each replica remembers
        self.counters = self.memory.counters()

    def sign(self):
        self.grants.append(self.memory.grant(expires="10m", deadline="5m"))

    def submit(self):
        self.memory.submit(self.dice.choice(self.grants[-3:]))

    def revoke(self):
        self.memory.revoke(self.dice.choice(self.grants[-2:]))

    def claim(self):
        if attempts := [one for one in self.memory.notices if one.token]:
            attempt, nonce = self.dice.choice(attempts[-2:]), f"{self.dice.getrandbits(80):020x}"
            self.dice.choice(self.nonces)[nonce] = attempt
            self.in_transit.append(("b", claim_record(attempt, nonce)))

    def work(self):
        mine = self.dice.choice(self.nonces)
        for notice, _, _ in self.memory.notices:
            if notice.phase == "claimed" and (attempt := mine.pop(notice.request, None)):
                self.dispatches[notice.grant] += 1
                for _ in range(self.dice.randrange(3)):
                    type = self.dice.choice(["ok", "ok", "no", "page", "lockgroove.failure"])
                    self.in_transit.append(("b", event(type, self.dice.random(), attempt)))

    def react(self):
        cause = self.dice.choice([one for one in self.memory.verdicts if one.token])
        if cause.verdict.grant:
            self.in_transit.append(("a", event("next", self.dice.random(), cause)))

    def deliver(self):
        if self.in_transit:
            raw = self.in_transit.pop(self.dice.randrange(len(self.in_transit)))
            for _ in range(self.dice.choice([1, 1, 2])):  # A producer may retry.
                self.memory.send(*raw)

    def crash(self):
        self.dice.choice(self.nonces).clear()

    def tick(self):
        self.memory.wait(self.dice.choice(["1s", "1m", "6m"]))

    def stories(self):
        stories, open_attempts = defaultdict(tuple), set()
        for notice, _, _ in self.memory.notices:
            if notice.phase:
                stories[notice.grant] += (notice.phase,)
                (open_attempts.add if notice.phase.is_open else open_attempts.discard)(notice.grant)
                assert len(open_attempts) <= 1
        return set(stories.values())


def test_no_second_dispatch_and_no_lowered_counter():
    weights = {"sign": 2, "submit": 3, "revoke": 0.4, "claim": 4, "work": 6, "react": 2}
    weights |= {"deliver": 10, "crash": 1, "tick": 1}
    seen = set()
    for seed in range(40):
        world = World(seed)
        for step in world.dice.choices(list(weights), list(weights.values()), k=150):
            getattr(world, step)()
            assert world.memory.counters() == world.counters, f"seed {seed}"
            assert max(world.dispatches.values(), default=0) <= 1, f"seed {seed}"
        seen |= world.stories()
        accepted = Counter(
            one.verdict.grant
            for one in world.memory.verdicts
            if one.token and one.record.type == "ok"
        )
        assert all(count == 1 == world.dispatches[grant] for grant, count in accepted.items())
        assert outcome(world.memory.emit("a", world.memory.cause)) == "budget-exhausted:events"
    assert seen == STORIES
