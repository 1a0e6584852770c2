"""The judge's side of reservations, driven by the protocol that the docs give."""

import pytest

from lockgroove.audit.replay import Range, replay
from tests.support.memory import Memory, event, outcome
from tests.support.recordings import MemoryRecording
from tests.support.tries import WireTry


def lineage(tasks=3, budget="tokens = 100", **settings):
    memory = Memory(f"[budget]\n{budget}", **settings)
    root = memory.emit("start")
    return memory, root, [WireTry(memory, memory.emit("b", root)) for _ in range(tasks)]


def answer(permit):
    return f"{permit.decision}:{permit.reason}" if permit.reason else str(permit.decision)


def test_a_request_waits_for_open_reservations_and_is_refused_only_by_spending():
    memory, root, (first, second, third) = lineage()
    assert answer(first.ask(60)) == "granted"
    assert answer(second.ask(60)) == "wait:tokens"
    first.finish(30)
    assert answer(second.ask(60)) == "granted"
    second.finish(60)
    assert answer(third.ask(11)) == "refused:tokens"
    assert answer(third.ask(10)) == "granted"  # A refusal does not spend the budget.
    assert outcome(third.finish(10, "t")) == "delivered"
    assert memory.lineage(root).total.tokens == 100
    (alarm,) = [one for one in memory.latest_alarms() if one.kind == "exhaustion"]
    figures = "(90 of 100 spent, and 101 with the reservation)"
    assert f"asked to reserve more than is left of the tokens budget {figures}" in alarm.summary
    assert alarm.event == third.cause.verdict.event


def test_a_silent_try_is_charged_in_full_and_its_late_report_is_not_charged_again():
    memory, root, (first, *_) = lineage()
    first.ask(60)
    memory.wait("29s")
    first.report(10)
    memory.wait("29s")
    assert memory.lineage(root).total.tokens == 10
    memory.wait("2s")
    assert memory.lineage(root).total.tokens == 60
    first.finish(65)
    assert memory.lineage(root).total.tokens == 65


def test_a_longer_lease_needs_no_renewal():
    memory, root, (first, *_) = lineage()
    first.ask(60, lease=600)
    memory.wait("10m")
    first.finish(5)
    assert memory.lineage(root).total.tokens == 5


def test_a_rerun_charges_the_try_that_crashed_and_counts_on_from_it():
    memory, root, (first, *_) = lineage()
    reruns = [WireTry(memory, first.cause) for _ in range(3)]
    assert [one.ask(30).tries for one in (first, first, *reruns[:2])] == [1, 1, 2, 3]
    assert answer(reruns[2].ask(30)) == "refused:tokens"
    assert memory.lineage(root).total.tokens == 90


def test_a_permit_that_was_never_used_is_no_try_and_a_finished_call_is_not_made_again():
    memory, root, (first, *_) = lineage()
    first.ask(30)
    first.report(0, ending="unused")
    second = WireTry(memory, first.cause)
    assert second.ask(30).tries == 1
    second.finish(5)
    assert answer(WireTry(memory, first.cause).ask(30)) == "done"
    assert memory.lineage(root).total.tokens == 5


def test_of_tries_that_all_wait_for_more_one_is_refused():
    _, _, (first, second, third) = lineage()
    for one in (first, second, third):
        one.ask(30)
    assert [answer(one.ask(60, starts=False)) for one in (first, second)] == ["wait:tokens"] * 2
    third.finish(20)  # They have not been told to wait since.
    assert answer(first.ask(60, starts=False)) == "wait:tokens"
    assert answer(second.ask(60, starts=False)) == "refused:tokens"
    assert answer(first.ask(60, starts=False)) == "wait:tokens"
    second.finish(10)
    assert answer(first.ask(60, starts=False)) == "granted"


def test_a_reservation_covers_the_fixed_charge_and_is_held_until_the_last_output():
    memory, root, (first, second, _) = lineage(a="charge.tokens = 10")
    assert answer(first.ask(91)) == "refused:tokens"
    first.ask(60)
    first.finish(20, "t", 1, records=2)
    assert answer(second.ask(30)) == "wait:tokens"
    first.finish(None, "t", 2, records=2)
    assert answer(second.ask(30)) == "granted"
    assert memory.lineage(root).total.tokens == 40


def test_reports_may_repeat_and_be_overtaken():
    memory, root, (first, *_) = lineage()
    first.report(10)
    first.report(10)
    assert first.finish(30, "t").verdict.spent.tokens == "30"
    first.report(20)
    stored = memory.lineage(root)
    assert (stored.total.tokens, stored.open_tries) == (30, 0)


def test_an_overrun_in_a_long_call_halts_at_once_and_alarms_before_the_call_ends():
    memory, _, (first, *_) = lineage()
    first.report(101)
    assert [(one.kind, one.reason) for one in memory.halts] == [("no-calls", "tokens")]
    memory.wait("10s")
    first.report(101)
    assert [(one.reason, one.event) for one in memory.latest_alarms()] == [
        ("tokens", first.cause.verdict.event)
    ]


def test_an_observed_wiring_is_always_permitted_and_its_owner_is_told():
    memory, _, (first, *_) = lineage(a='mode = "observe"')
    assert answer(first.ask(500)) == "granted"
    assert [one.waived_by for one in memory.latest_alarms()] == ["observe"]


@pytest.mark.parametrize(
    ("data", "attributes", "reason"),
    [
        ({"tokens": -1}, {}, "bad-attribute"),
        ({"tokens": [1]}, {}, "bad-attribute"),
        ({"token": 9000}, {}, "bad-attribute"),
        ([1], {}, "bad-attribute"),
        ({"lease": 0}, {}, "bad-attribute"),
        ({"lease": 1e9}, {}, "bad-attribute"),
        ({}, {"tryid": "short"}, "bad-attribute"),
        ({}, {"lineagetoken": "forged"}, "bad-token"),
    ],
)
def test_a_faulty_request_is_rejected_and_answered(data, attributes, reason):
    memory, root, _ = lineage()
    attributes = {"id": "r" * 16, "tryid": "t" * 16} | attributes
    judged = memory.send("a", event("lockgroove.reserve", data, root, **attributes))
    assert outcome(judged) == f"rejected:{reason}"
    assert answer(memory.permits[-1]) == f"done:{reason}"
    assert memory.lineage(root).open_tries == 0


def test_a_replay_finds_a_permit_that_is_missing_or_made_up():
    memory, _, (first, second, _) = lineage()
    first.ask(60)
    second.ask(60)
    first.finish(101)
    result = replay(MemoryRecording(memory), Range())
    assert (result.mismatches, result.answers) == (0, 4)
    memory.permits[1] = memory.permits[0]
    findings = replay(MemoryRecording(memory), Range()).findings
    assert [one.kind for one in findings] == ["missing", "extra"]
