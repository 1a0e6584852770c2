from lockgroove.core.alarms.watch import Watch, merge
from lockgroove.core.model.enums import AlarmKind
from lockgroove.core.model.verdict import Signal
from lockgroove.storage.memory import MemoryStore
from lockgroove.topology import parse_topology
from tests.support.memory import Memory, outcome, topology_text


def loop(memory, wiring="a"):
    return memory.emit(wiring, memory.emit("start", data=0), 0)


def offence(time, switch=0):
    about = {"wiring": "a", "owner": "o", "reason": "loop", "event": "e", "root": "r", "type": "t"}
    return Signal(kind=AlarmKind.LOOP, time=time, switch=switch, offences=(time,), **about)


def test_only_loops_within_the_window_trip_and_a_resume_clears_the_count():
    memory = Memory(loops=3, b="kill_switch = false")
    for _ in range(5):
        loop(memory)
        memory.wait("5m")
    assert not memory.switches
    for _ in range(2):
        loop(memory)
    assert outcome(loop(memory)) == "suppressed-loop:kill-switch"
    assert {outcome(loop(memory, "b")) for _ in range(9)} == {"suppressed-loop:loop"}
    memory.set_switch("a", stopped=False)
    assert [loop(memory).verdict.reason for _ in range(4)] == ["loop"] * 3 + ["kill-switch"]
    assert [one.count for one in memory.latest_alarms() if one.kind == "trip"] == [1, 1]


def test_late_loops_count_by_their_own_time_and_stale_ones_not_at_all():
    watch = Watch(MemoryStore(), parse_topology(topology_text(loops=3)))
    minute = 60_000
    assert not any(watch.hear(offence(at * minute), 0) for at in (100, 0, 200, 9))
    assert watch.hear(offence(5 * minute), 0).number == 1
    assert not any(watch.hear(offence(5 * minute), 0) for _ in range(5))
    (three,) = merge([offence(5 * minute, switch=2)] * 3)
    assert watch.hear(three, 0).number == 3


def test_an_alarm_is_revised_as_it_grows_and_notifies_only_of_news():
    memory = Memory()
    for burst in (1, 2, 7):
        for _ in range(burst):
            loop(memory)
        memory.wait("10s")
    memory.wait("10m")
    loop(memory)
    memory.wait("1s")
    seen = [(one.revision, one.count, one.notify) for one in memory.alarms]
    assert seen == [(1, 1, True), (2, 3, False), (3, 10, True), (1, 1, True)]
    assert len({one.id for one in memory.alarms}) == 2


def test_a_lineage_is_warned_once_past_80_percent_and_alarmed_once_when_spent():
    memory = Memory("[budget]\nevents = 10")
    root = memory.emit("start")
    for _ in range(7):
        memory.emit("a", root)
    assert memory.latest_alarms() == []
    for _ in range(9):
        memory.emit("a", root)
    near, spent = memory.latest_alarms()
    assert [(near.kind, near.count), (spent.kind, spent.count)] == [
        ("near-budget", 1),
        ("exhaustion", 1),
    ]
    assert "9 of 10" in near.summary


def test_release_judges_each_parked_event_once_and_charges_nothing_more():
    memory = Memory(a="charge.cost = 1")
    root = memory.emit("start")
    memory.set_switch("a", stopped=True)
    memory.emit("a", root, id="x")
    memory.release("a")  # Still stopped, so it is parked anew.
    memory.set_switch("a", stopped=False)
    for _ in range(2):
        memory.release("a")
    assert list(map(outcome, memory.verdicts[1:])) == ["suppressed-loop:kill-switch"] * 2 + [
        "delivered"
    ]
    assert memory.lineage(root).total.cost == 1
