"""The order of a raw partition, with the stages run in every order that Kafka could run them."""

import random
from collections import defaultdict

import pytest

from lockgroove.core.model.durations import MINUTE
from lockgroove.engine.deliver import STALLED_AFTER, DeliverStage
from lockgroove.engine.join import JoinStage
from lockgroove.engine.judge import JudgeStage
from lockgroove.engine.stamp import StampStage
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire.destinations import Destination, Destinations
from lockgroove.wire.envelopes import SIGNALS
from tests.support.memory import Memory, event, outcome

ORDERED = 'deliver_to = "out"\ncause = "optional"'
PAGES = "[types.page]\nmust_deliver = true"


class Fickle(Destinations):
    trouble = None

    def describe(self, topic, partition=0):
        return Destination(1, self.trouble if topic == "out" else None)


class Stages:
    """A deployment whose partitions each move only when they are told to."""

    def __init__(self, *extra, **settings):
        self.memory = memory = Memory(PAGES, *extra, **settings)
        self.causes = [memory.emit("start", key=f"k{n}") for n in range(12)]
        self.names, self.destinations = memory.names, Fickle()
        self.unread, self.written = defaultdict(list), defaultdict(list)
        self.tables = defaultdict(MemoryStore)
        self._stamp = StampStage(memory.controls, memory.keyring)
        self._join = JoinStage(memory.controls, memory.join_stores.__getitem__, memory.topics.fetch)
        counts = defaultdict(lambda: 1)
        self._judge = JudgeStage(
            self.names, memory.keyring, memory.judge_stores.__getitem__, counts, self.destinations
        )
        self.restart()

    def restart(self):
        fetch = self.memory.topics.fetch
        self.deliver = DeliverStage(
            self.memory.controls, self.tables.__getitem__, fetch, self.destinations
        )

    def send(self, wiring, outgoing):
        stamped = self._stamp.process([self.memory.raw(wiring, outgoing)])
        self._stamp.numberings.update(stamped.numberings)
        self._write(stamped.outputs)

    def step(self, at, most=None):
        records, self.unread[at] = self.unread[at][:most], self.unread[at][most or 10**9 :]
        if at[0] == self.names.journal:
            self._write(self._judge.process(records).outputs)
        elif at[0] == self.names.joins:
            self._write(self._join.process(records))
        else:
            self._write(self.deliver.process(records, self.memory.now).outputs)

    def look_around(self, later=0):
        waiting = self.deliver.look_around(range(4), self.memory.now + later)
        while self.deliver.has_work:
            self._write(self.deliver.process([], self.memory.now + later).outputs)
        return waiting

    def behind(self):
        return sorted(at for at, records in self.unread.items() if records)

    def finish(self, but=None):
        while waiting := [at for at in self.behind() if at != but]:
            self.step(waiting[0])
        self.look_around()

    def delivered(self):
        return [int(one.value) for one in self.written["out"]]

    def _write(self, outputs):
        for output in outputs:
            raw = self.memory.topics.append(output, self.memory.now)
            self.written[raw.topic].append(raw)
            if raw.topic in (self.names.journal, self.names.joins, self.names.outbox):
                self.unread[raw[:2]].append(raw)


@pytest.mark.parametrize("seed", range(60))
def test_only_a_page_overtakes_whichever_partition_goes_first(seed):
    chance, stages = random.Random(seed), Stages(a=ORDERED)
    in_line_for, pages, expected = chance.choice([0, 1, 20]), set(), []
    for n in range(100, 160):
        cause = None if n - 100 < in_line_for else chance.choice([None, *stages.causes])
        type = chance.choices(["t", "page", "lockgroove.call", None], [12, 1, 1, 1])[0]
        stages.send("a", event(type, n, cause, key="k"))
        expected += [n] * (type in ("t", "page"))
        pages |= {n} if type == "page" else set()
        while stages.behind() and chance.random() < 0.55:
            stages.step(chance.choice(stages.behind()), chance.randint(1, 4))
        if chance.random() < 0.08:
            stages.destinations.trouble = chance.choice([None, "is away"])
        if chance.random() < 0.1:
            stages.restart()
            stages.look_around()
    stages.destinations.trouble = None
    stages.finish()

    found = stages.delivered()
    assert sorted(found) == expected
    for at, n in enumerate(found):
        assert n in pages or all(later > n for later in found[at + 1 :]), (n, found)
    assert stages.look_around() == 0
    assert [key[:1] for table in stages.tables.values() for key in table.data].count(b"w") == 0


def held_up():
    """Record 1 is in a journal partition that nobody works on, and others come after it."""
    stages = Stages(a=ORDERED)
    homes = {int(one.verdict.event.split("-")[1]): one for one in stages.causes}
    (_, quick), (slow_home, slow), *_ = homes.items()
    for n, cause in enumerate([quick, slow, quick, quick]):
        stages.send("a", event("t", 100 + n, cause))
    stages.send("a", event("page", 104, quick))
    stuck = stages.names.journal, slow_home
    stages.finish(but=stuck)
    return stages, stuck


def test_a_page_does_not_wait_for_a_slow_partition():
    stages, _ = held_up()
    assert stages.delivered() == [100, 104]
    stages.finish()
    assert stages.delivered() == [100, 104, 101, 102, 103]


def test_a_long_wait_is_told_and_turning_order_off_ends_it():
    stages, stuck = held_up()
    stages.look_around(STALLED_AFTER - MINUTE)
    assert stages.written[stages.names.signals] == []
    stages.look_around(STALLED_AFTER)
    (signal,) = (SIGNALS.decode(one.value) for one in stages.written[stages.names.signals])
    assert (signal.reason, signal.owner) == ("delivery-stalled", "team-a")

    stages.memory.change(PAGES, a=ORDERED + "\nordered = false")
    stages.finish(but=stuck)
    assert stages.delivered() == [100, 104, 102, 103]
    stages.finish()
    assert stages.delivered() == [100, 104, 102, 103, 101]


@pytest.mark.parametrize(
    ("wiring", "settings"),
    [
        ("start", {"start": 'deliver_to = "out"'}),
        ("a", {"a": ORDERED, "partitions": 1}),
        ("a", {"a": ORDERED + "\nordered = false"}),
    ],
)
def test_a_wiring_whose_order_holds_or_does_not_matter_never_uses_the_outbox(wiring, settings):
    stages = Stages(**settings)
    for n, cause in enumerate(stages.causes, 100):
        stages.send(wiring, event("t", n, cause if wiring == "a" else None, key=f"key-{n}"))
    stages.send(wiring, event(None, 0, key="refused"))
    stages.finish()
    assert sorted(stages.delivered()) == list(range(100, 112))
    assert stages.written[stages.names.outbox] == []


def test_a_long_queue_leaves_in_bounded_batches():
    stages = Stages(a=ORDERED)
    stages.destinations.trouble = "is away"
    for n in range(60):
        stages.send("a", event("t", b"%d" % n + b" " * 500_000, key="k"))
    stages.finish()
    stages.destinations.trouble = None
    stages.restart()
    stages.deliver.look_around(range(4), 0)
    first = stages.deliver.process([], 0).outputs
    assert 0 < len(first) < 30
    stages.look_around()
    assert [int(one.value) for one in first] + stages.delivered() == list(range(60))


def test_a_source_with_a_way_back_keeps_its_order_through_the_join():
    memory = Memory(start='deliver_to = "out"\ntoken_from = "token"', a='cause = "optional"')
    causes = [memory.emit("a", key=f"k{n}") for n in range(8)]
    memory.post("start", [event("t", {"n": n, "token": one.token}) for n, one in enumerate(causes)])
    found = [judged for topic, judged in memory.deliveries if topic == "out"]
    assert [one.verdict.cause for one in found] == [one.verdict.event for one in causes]


def test_a_parked_event_holds_nothing_up_and_goes_out_when_released():
    memory = Memory(a=ORDERED)
    cause = memory.emit("start")
    memory.emit("a", data=0)
    memory.set_switch("a", stopped=True)
    assert outcome(memory.emit("a", cause, 1)) == "suppressed-loop:kill-switch"
    memory.set_switch("a", stopped=False)
    memory.emit("a", data=2)
    memory.release("a")
    memory.emit("a", cause, 3)
    assert [int(one.record.value) for at, one in memory.deliveries if at == "out"] == [0, 2, 1, 3]
