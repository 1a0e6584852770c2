"""The judge against `naive_clock`, on random histories with a moving clock, stops and releases."""

import random

import pytest

from lockgroove.core.model.durations import HOUR, MINUTE, SECOND
from lockgroove.core.model.journal import Tick
from tests.core.naive_clock import NaiveJudge, Rules, Sent
from tests.core.versioned import Versioned
from tests.support.memory import outcome

SEEDS, STEPS = 6, 70
WIRINGS = ["start", "a", "a", "b"]

IN_EVERY_VERSION = {
    "delivered",
    "paced",
    "budget-exhausted:rate",
    "budget-exhausted:subject-limit",
    "suppressed-loop:loop",
    "suppressed-loop:kill-switch",
    "rejected:expired-cause",
    "old token of a source ignored",
    "repeat of a forgotten path",
    "token outlived while parked",
    "released delivered",
    "released suppressed-loop:kill-switch",
    "released suppressed-loop:loop",
    "released budget-exhausted:subject-limit",
}
IN_VERSION = {
    1: {"released budget-exhausted:rate"},
    2: {"release past max_delay", "waits behind a release", "runaway behind a release"},
}


def deployment_for(rules, version):
    limit = f'subject_limit = {{ events = {rules.subject_limit}, per = "{rules.subject_per}ms" }}'
    rate = f'events = {rules.rate}, per = "{rules.rate_per}ms", max_delay = "{rules.max_delay}ms"'
    return Versioned(
        version,
        f"[budget]\nrate = {{ {rate} }}",
        top=f'retention = "{rules.retention}ms"\ntoken_lifetime = "{rules.token_lifetime}ms"',
        start=limit,
        a=limit,
        b=limit,
    )


class History:
    """Does each thing to both judges, and compares what they say."""

    def __init__(self, seed, version, ticks):
        self.seed, self.ticks = seed, ticks
        self.dice = dice = random.Random(seed)
        self.rules = Rules(
            rate=dice.randint(1, 3),
            rate_per=MINUTE,
            max_delay=dice.choice([30 * SECOND, MINUTE, 2 * MINUTE]),
            subject_limit=dice.randint(1, 3),
            subject_per=dice.choice([MINUTE, 10 * MINUTE]),
            retention=HOUR,
            token_lifetime=3 * HOUR,
        )
        self.naive, self.memory = (
            NaiveJudge(self.rules, version),
            deployment_for(self.rules, version),
        )
        self.causes = []
        self._send("start", None)

    def root(self):
        self._send("start", None)

    def child(self):
        self._send(self.dice.choice(WIRINGS), self._cause())

    def burst(self):
        wiring, cause = self.dice.choice([*WIRINGS, *sorted(self.naive.stopped) * 4]), self._cause()
        for _ in range(self.dice.randint(3, 8)):
            self._send(wiring, cause)

    def pause(self):
        self._pass(self.dice.choice([SECOND, 20 * SECOND, MINUTE, self.rules.subject_per]))

    def idle(self):
        self._pass(self.dice.choice([HOUR, HOUR, 2 * HOUR, 3 * HOUR]))

    def late_child(self):
        """A new lineage goes idle for about `retention`, and then repeats itself."""
        if root := self._send("start", None, data="again"):
            self._pass(self.rules.retention)
            self._send("b", root, data="again")

    def long_stop(self):
        """Events are parked while their token is good, and released when it is not."""
        if root := self._send("start", None):
            self._pass(2 * HOUR)
            self.stop("a")
            for _ in range(self.dice.randint(1, 8)):
                self._send("a", root)
            self._pass(2 * HOUR)
            self.resume()

    def stop(self, wiring=None):
        wiring = wiring or self.dice.choice(WIRINGS)
        self.memory.set_switch(wiring, stopped=True)
        self.naive.stopped.add(wiring)

    def resume(self):
        for wiring in sorted(self.naive.stopped):
            self.memory.set_switch(wiring, stopped=False)
            self.naive.stopped.remove(wiring)
            if self.dice.random() < 0.8:
                self.release(wiring)
                self.burst()

    def release(self, wiring=None):
        wiring = wiring or self.dice.choice(WIRINGS)
        expected = self.naive.release(wiring, self.memory.now)
        for pair in zip(self.memory.released(wiring), expected, strict=True):
            self._compare(*pair, "released ")

    def upgrade(self):
        self.memory.upgrade()
        self.naive.version = 2

    def _cause(self):
        return self.dice.choice(self.causes[-self.dice.choice([1, 1, 3, 20]) :])

    def _pass(self, duration):
        """It often ends a millisecond from a limit."""
        memory = self.memory
        memory.now += duration + self.dice.choice([-1, 0, 0, 1, 1])
        if self.ticks:
            memory.append(0, Tick(memory.now))
            self.naive.tick(memory.now)

    def _send(self, wiring, cause, data=None):
        subject = None if data else self.dice.choice([None, None, "x", "y"])
        data = data or self.dice.randrange(5)
        token, known = cause or (None, None)
        expected = self.naive.send(Sent(wiring, known, data, subject, self.memory.now))
        return self._compare(self.memory.emit(wiring, token, data, subject=subject), expected)

    def _compare(self, judged, expected, prefix=""):
        verdict = judged.verdict
        found = outcome(judged), verdict.depth, verdict.time, verdict.not_before
        assert found == expected[:4], f"seed {self.seed}, {verdict.event}"
        self.naive.met.add(prefix + expected.outcome)
        if not expected.delivered:
            return None
        assert self.memory.issued(judged) == expected.delivered.issued, f"seed {self.seed}"
        self.causes.append((judged.token, expected.delivered))
        return self.causes[-1]


@pytest.mark.parametrize("ticks", [True, False], ids=["ticks", "no ticks"])
@pytest.mark.parametrize("versions", [(1,), (2,), (1, 2)], ids=["1", "2", "upgraded"])
def test_the_judge_agrees_as_time_passes(versions, ticks):
    weights = {"root": 3, "child": 6, "burst": 3, "pause": 4, "idle": 1.5, "late_child": 0.7}
    weights |= {"stop": 2, "resume": 1.5, "release": 0.7, "long_stop": 0.4}
    met = set()
    for seed in range(SEEDS):
        history = History(seed, versions[0], ticks)
        steps = history.dice.choices(list(weights), list(weights.values()), k=STEPS)
        if len(versions) > 1:
            steps.insert(STEPS // 2, "upgrade")
        for step in steps:
            getattr(history, step)()
        met |= history.naive.met
    wanted = IN_EVERY_VERSION.union(*(IN_VERSION[number] for number in versions))
    assert met >= wanted | ({"parked event forgotten"} if ticks else set())
