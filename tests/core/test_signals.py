"""What the judge tells an owner, as it comes out in the alarms."""

import pytest

from lockgroove.core.model.enums import FAILED_CALL, SILENT_CALL
from tests.support.memory import Memory, outcome

PAGES = "[types.page]\nmust_deliver = true\n"


def told(memory):
    return [(one.kind, one.reason, one.wiring, one.waived_by) for one in memory.latest_alarms()]


def test_an_alarm_names_the_event_its_lineage_and_the_owner():
    memory = Memory()
    root = memory.emit("start")
    failed = memory.emit("a", root, {"error": "TimeoutError"}, FAILED_CALL)
    assert told(memory) == [("rejection", "handler-failed", "a", None)]
    (alarm,) = memory.latest_alarms()
    assert (alarm.event, alarm.root) == (failed.verdict.event, root.verdict.event)
    assert alarm.owner == "team-a"
    assert "TimeoutError" in alarm.summary


def test_an_alarm_says_what_let_its_event_through():
    memory = Memory(PAGES + "[budget]\ncost = 1", a='mode = "observe"')
    memory.emit("a")
    root, _ = memory.chain(0, 0)
    memory.emit("b", root, type="page", spentcost="2")
    assert told(memory) == [
        ("rejection", "missing-cause", "a", "observe"),
        ("loop", "loop", "a", "observe"),
        ("exhaustion", "cost", "b", "must-deliver"),
    ]


def test_a_loops_alarm_names_its_cycle():
    memory = Memory()
    memory.emit("b", memory.chain(0, 1)[-1], 0)
    assert [one.cycle for one in memory.latest_alarms()] == [("a", "b")]


def test_a_paced_event_is_alarmed():
    memory = Memory('[budget]\nrate = { events = 1, per = "1m" }')
    memory.chain(0, 1)
    assert told(memory) == [("pacing", "rate", "a", None)]


@pytest.mark.parametrize("type", ["t", SILENT_CALL])
def test_a_lineage_is_warned_once_when_it_passes_four_fifths_of_a_budget(type):
    memory = Memory("[budget]\ncost = 10")
    root = memory.emit("start", spentcost="8")
    assert told(memory) == []
    for _ in range(2):
        memory.emit("a", root, type=type, spentcost="1")
    assert told(memory) == [("near-budget", "cost", "a", None)]
    (alarm,) = memory.latest_alarms()
    assert alarm.count == 1
    assert "9 of 10" in alarm.summary


def test_a_refused_event_brings_no_warning_of_a_near_budget():
    memory = Memory("[budget]\ncost = 10")
    memory.emit("a", memory.emit("start", data=0), 0, spentcost="9")
    assert told(memory) == [("loop", "loop", "a", None)]


def test_a_call_that_spends_one_budget_brings_no_warning_of_another():
    memory = Memory("[budget]\ncost = 10\ntokens = 10")
    memory.emit("a", memory.emit("start"), None, SILENT_CALL, spentcost="11", spenttokens="9")
    assert told(memory) == [("exhaustion", "cost", "a", None)]


def test_an_exhaustion_has_its_own_evidence_when_another_row_decides():
    memory = Memory("[budget]\ncost = 10")
    loop = memory.emit("a", memory.emit("start", data=0), 0, spentcost="11")
    assert outcome(loop) == "suppressed-loop:loop"
    (alarm,) = (one for one in memory.latest_alarms() if one.kind == "exhaustion")
    assert [(one.wiring, one.cost) for one in alarm.spending] == [("start", "0"), ("a", "11")]
    assert "11" in alarm.summary
    assert "10" in alarm.summary
