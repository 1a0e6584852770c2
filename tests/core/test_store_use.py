"""How much the judge reads from its store, and when and where it writes."""

from collections import Counter

import pytest

from lockgroove.core.judge.budgets import BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.model.durations import DAY
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.store import u64
from tests.support.grants import Exhausted
from tests.support.memory import Memory, event, outcome

WINDOWS = {
    "extra": '[budget]\nrate = { events = 1, per = "1m", max_delay = "1s" }',
    "a": 'subject_limit = { events = 1, per = "1m" }',
}


def examined(memory, cause, wiring="a"):
    """The case and the check of a child of `cause`, made on a store that refuses every write."""
    raw = memory.raw(wiring, event("t", "again", cause, id="x", subject="s", spentcost="1"))
    stamped = memory.stamper.stamp(raw, wiring)
    state, before = memory.states[stamped.home], memory.stored()
    state.store.put = state.store.delete = lambda key, *_: pytest.fail(f"{key} was written")
    case = Case(stamped.stamp, 1000, state)
    check = BudgetCheck(case)
    assert memory.stored() == before
    return case, check


def test_examining_a_root_or_a_child_writes_nothing():
    case, _ = examined(Memory(**WINDOWS), None, "start")
    assert case.depth == 0
    memory = Memory()
    case, check = examined(memory, memory.emit("start", data="again", subject="s"))
    assert (case.depth, case.loops, check.in_order()) == (1, True, [])


def test_examining_an_event_whose_paths_have_expired_writes_nothing():
    memory = Memory(**WINDOWS)
    root = memory.emit("start", data="again", subject="s", id="r")
    memory.now += 8 * DAY
    case, _ = examined(memory, root)
    assert case.expired
    assert (case.depth, case.loops) == (1, False)


@pytest.mark.parametrize(
    ("settings", "budgets"),
    [
        ({"extra": "[budget]\ndepth = 1"}, ["depth"]),
        ({"extra": "[budget]\nevents = 2"}, ["events"]),
        ({"extra": "[types.t]\nrepeats = 1"}, ["repeats"]),
        ({"a": "rounds = 1"}, ["rounds"]),
        (WINDOWS, ["subject-limit", "rate"]),
    ],
)
def test_finding_an_overrun_writes_nothing(settings, budgets):
    memory = Memory(**settings)
    root = memory.emit("start", data="again", subject="s")
    memory.wait("1m")
    _, check = examined(
        memory, memory.emit("a", root, "again" if "repeats" in budgets else 1, subject="s")
    )
    assert [overrun.budget for overrun in check.fresh] == budgets


def test_examining_an_event_under_a_grant_writes_nothing():
    memory = Exhausted()
    case, _ = examined(memory, memory.emit("b", memory.claimed(), type="ok"))
    assert case.attempt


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


def test_the_reads_for_a_loop_do_not_grow_with_its_lap():
    def reads(lap):
        memory, keys = Memory(partitions=1), []
        *_, tip = memory.chain(*range(lap))
        store = memory.states[0].store
        store.get = lambda key: (keys.append(key), store.data.get(key))[1]
        assert outcome(memory.emit("a", tip, 0)) == "suppressed-loop:loop"
        return len(keys)

    assert reads(150) < reads(50) + 20


def test_windows_and_closed_branches_are_stored_where_a_running_deployment_has_them():
    memory = Memory(
        '[budget]\ndepth = 1\nrate = { events = 1, per = "1m" }',
        a='subject_limit = { events = 1, per = "1h" }',
        partitions=1,
    )
    root = memory.emit("start")
    memory.set_switch("a", stopped=True)
    memory.emit("a", root, subject="s")
    memory.set_switch("a", stopped=False)
    memory.release("a")
    released = memory.verdicts[-1]
    assert outcome(memory.emit("b", released)) == "budget-exhausted:depth"

    lineage, cause = (EventId.parse(one.verdict.event).offset for one in (root, released))
    subject = memory.journal[0][cause][0].stamp.subject
    assert memory.stored().keys() >= {
        b"s%b" % subject,
        b"s%b%b" % (subject, u64(0)),
        b"l%bp%bw%b" % (u64(lineage), u64(0), u64(1)),
        b"l%bp%bx" % (u64(lineage), u64(0)),
        b"l%bfc%bb\x00" % (u64(lineage), u64(cause)),
    }
