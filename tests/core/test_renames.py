"""A wiring keeps its switch, its parked events and its spent budgets under a new name."""

import pytest

from lockgroove import App, LockgrooveError
from lockgroove.audit.replay import Range, replay
from lockgroove.audit.whatif import what_if
from lockgroove.core.model.durations import as_datetime
from lockgroove.core.model.journal import EventId, stamp_of
from lockgroove.operations.acls import acls
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from lockgroove.wire.grants import submission_record
from tests.core.versioned import Versioned
from tests.support.grants import APPROVERS, SPENT_AT_TWO, Exhausted, grant_for
from tests.support.memory import Memory, event, outcome, topology_text
from tests.support.recordings import MemoryRecording


def renamed(old="a", new="c", former=None, extra="", **settings):
    former = f'renamed_from = "{old}"' if former is None else former
    text = topology_text(extra, **settings)
    return parse_topology(text.replace(f"[wirings.{old}]", f"[wirings.{new}]\n{former}"))


def with_one_parked(memory):
    root = memory.emit("start")
    memory.set_switch("a", stopped=True, why="bad deploy")
    memory.emit("a", root)
    return root


def test_a_stopped_wiring_stays_stopped_and_its_parked_events_follow_it():
    memory = Memory()
    root = with_one_parked(memory)
    memory.apply(renamed())
    assert outcome(memory.emit("c", root)) == "suppressed-loop:kill-switch"
    assert memory.switches["c"].why == "bad deploy (as a)"
    memory.set_switch("c", stopped=False)
    assert [one.outcome for one in memory.release("c")] == ["delivered"] * 2
    assert {(one.verdict.wiring, one.verdict.owner) for one in memory.verdicts[-2:]} == {
        ("c", "team-a")
    }
    memory.apply(renamed(extra="[budget]\ndepth = 9"))
    assert not memory.controls.is_stopped("c")
    assert replay(MemoryRecording(memory), Range()).mismatches == 0


def test_a_trip_is_still_a_trip_and_a_name_taken_back_has_the_latest_state():
    memory = Memory(loops=1)
    memory.chain(1, 1)
    memory.apply(renamed(loops=1))
    assert memory.switches["c"].tripped
    memory.set_switch("c", stopped=False)
    memory.apply(renamed("a", "a", 'renamed_from = ["a", "c"]', loops=1))
    assert outcome(memory.chain(1, 2)[-1]) == "delivered"


def test_a_record_that_was_stamped_under_the_old_name_is_judged_under_the_new():
    memory = Memory()
    stamped = memory.stamper.stamp(memory.raw("a", event("t", 2, memory.emit("start"))), "a")
    memory.apply(renamed())
    judged = memory.take(stamped)
    assert (outcome(judged), judged.verdict.wiring) == ("delivered", "c")


def test_rounds_go_on_counting_and_a_closed_branch_stays_closed():
    memory = Memory(a="rounds = 2")
    *_, last, refused = memory.chain(0, 1, 2, 3)
    other = memory.chain(0, 1)[-1]
    assert outcome(refused) == "budget-exhausted:rounds"
    memory.apply(renamed(a="rounds = 2"))
    second = memory.emit("c", other)
    assert [outcome(second), outcome(memory.emit("c", second))] == ["delivered", outcome(refused)]
    memory.apply(renamed(a="rounds = 50"))
    assert outcome(memory.emit("c", last)) == outcome(refused)


def test_a_relay_knows_its_own_copy_under_either_name():
    memory = Memory(a='rule = "relay"')
    copy = memory.chain(1, 1)[-1]
    memory.apply(renamed(a='rule = "relay"'))
    cut = memory.emit("c", copy, 1)
    assert (outcome(cut), cut.verdict.cycle) == ("suppressed-loop:loop", ("c",))


def test_a_source_keeps_its_budget_its_window_and_its_memory_of_resends():
    start = 'budget.events = 2\nsubject_limit = { events = 1, per = "1h" }'
    memory = Memory(start=start)
    root = memory.emit("start", data=1, id="first", subject="s")
    memory.apply(renamed("start", "shop", start=start))
    later = [
        memory.emit("shop", data=1, id="first", subject="s"),
        memory.emit("shop", subject="s"),
        *(memory.emit("a", root) for _ in range(2)),
    ]
    assert [one.verdict.reason for one in later] == ["duplicate", "subject-limit", None, "events"]


@pytest.mark.parametrize("is_admitted_first", [False, True])
def test_a_grant_that_names_the_old_wirings_still_works(is_admitted_first):
    memory = Exhausted()
    grant = memory.grant()
    attempt = is_admitted_first and memory.submit(grant)
    text = topology_text(SPENT_AT_TWO)
    for old in "ab":
        text = text.replace(f"[wirings.{old}]", f'[wirings.{old}2]\nrenamed_from = "{old}"')
    memory.apply(parse_topology(text))
    attempt = attempt or memory.submit(grant)
    assert memory.claim(attempt, wiring="b2").phase == "claimed"
    accepted = memory.emit("b2", attempt, type="ok")
    assert (memory.phase(), outcome(memory.emit("a2", accepted))) == ("accepted", "delivered")


@pytest.mark.parametrize(
    "reading",
    ['join_id_from = "id"', 'decode = [{ path = "body", as = "base64" }]', 'account_from = "who"'],
)
def test_an_artifact_is_read_as_it_would_have_been_before_its_wiring_was_renamed(reading):
    def admitted(*, is_renamed):
        start = f'{reading}\nsubject_limit = {{ events = 1, per = "1h" }}'
        extra = APPROVERS + '[account_budget]\nevents = 9\nper = "1h"' * ("account" in reading)
        memory = Memory(extra, start=start)
        for _ in range(2):
            memory.emit("start", data={"who": "x", "body": "aGk="}, subject="s")
        grant = grant_for(memory.verdicts[-1], artifact=None, now=as_datetime(memory.now))
        if is_renamed:
            memory.apply(renamed("start", "shop", extra=extra, start=start))
        notice, _, record = memory.request(submission_record(grant, "request", "operator"))
        assert notice.phase == "admitted"
        attempt = EventId.parse(notice.attempt)
        stamp = stamp_of(memory.journal[attempt.partition][attempt.offset][0])
        return record.decoded, stamp.key, stamp.account

    assert admitted(is_renamed=True) == admitted(is_renamed=False)


def test_a_wiring_that_is_stopped_or_has_parked_events_is_not_dropped_unless_abandoned():
    memory, without = Memory(), renamed(former="")
    with_one_parked(memory)
    with pytest.raises(
        LockgrooveError, match=r'is stopped and has 1 parked event.*renamed_from = "a"'
    ):
        memory.apply(without)
    memory.set_switch("a", stopped=False)
    with pytest.raises(LockgrooveError, match="that has 1 parked event"):
        memory.apply(without)
    with pytest.raises(LockgrooveError, match="b cannot be abandoned"):
        memory.apply(without, abandon=["a", "b"])
    memory.apply(without, abandon=["a"])
    assert "a" not in memory.policy.topology.wirings


def test_a_wiring_may_be_dropped_once_its_events_are_released():
    memory = Memory()
    with_one_parked(memory)
    memory.set_switch("a", stopped=False)
    memory.release("a")
    memory.apply(renamed(former=""))
    assert list(memory.policy.topology.wirings) == ["start", "c", "b"]


@pytest.mark.parametrize(
    ("new", "former", "said"),
    [
        ("c", "", r'write renamed_from = \["a"\]'),
        ("d", 'renamed_from = "c"', r'write renamed_from = \["a", "c"\]'),
        ("d", 'renamed_from = ["c", "a"]', r'write renamed_from = \["a", "c"\]'),
        ("a", "", "a is a former name of c"),
        ("c", 'renamed_from = ["a", "b"]', "b is also a name of the wiring b"),
    ],
)
def test_former_names_are_kept_in_order_and_have_one_owner(new, former, said):
    memory = Memory()
    memory.apply(renamed())
    with pytest.raises(LockgrooveError, match=said):
        memory.apply(renamed("a", new, former))


def test_two_wirings_are_not_merged():
    text = topology_text().replace("[wirings.a]", '[wirings.a]\nrenamed_from = "b"')
    with pytest.raises(LockgrooveError, match="cannot be merged"):
        Memory().apply(parse_topology(text.partition("[wirings.b]")[0]))


def test_renaming_needs_version_2():
    with pytest.raises(
        LockgrooveError, match="renamed_from: this setting needs deployment version 2"
    ):
        Versioned(1).apply(renamed(partitions=1))


def test_the_drivers_handler_goes_on_under_its_new_name_with_its_backlog():
    app = App(parse_topology(topology_text()))
    app.handler("a", consumes=["t"])(lambda event, call: call.emit("done", event.data))
    driver = Driver(app)
    driver.stop("a")
    driver.send("start", "t", 1)
    driver.apply(renamed())
    assert (driver.is_stopped("c"), len(driver.delivered)) == (True, 1)
    driver.resume("c")
    assert [(one.wiring, one.type) for one in driver.delivered][1:] == [("c", "done")]


def test_the_acls_give_the_new_principal_the_groups_and_the_cooldowns_of_the_first_name():
    granted = {
        one.name for one in acls(renamed(a='cooldown = "1m"'), ["c"]) if one.role == "wiring-c"
    }
    assert {name for name in granted if name.endswith((".a", ".c"))} == {
        "test.raw.c",
        "test.handler.a",
        "test.exhausted.a",
        "test.loop.a",
    }


def test_a_producer_that_still_uses_the_old_topic_is_judged_under_the_new_name():
    memory = Memory()
    memory.apply(renamed("start", "shop"))
    (raw,) = memory.post_to("test.raw.start", [event()])
    assert memory.verdict_of(raw).verdict.wiring == "shop"
    with pytest.raises(LockgrooveError, match="still read for a wiring that was renamed"):
        renamed("start", "shop", a='topic = "test.raw.start"')


def test_a_source_does_not_take_a_handlers_state():
    text = topology_text().replace("[wirings.start]", '[wirings.x]\nrenamed_from = "a"')
    with pytest.raises(LockgrooveError, match="a is a handler, and this is not"):
        Memory().apply(parse_topology(text.replace("[wirings.a]", "[wirings.y]")))


def test_what_if_sees_no_change_in_a_rename_before_or_after_it():
    memory = Memory()
    root = with_one_parked(memory)
    for _ in range(2):
        (result,) = what_if(MemoryRecording(memory), [renamed()], Range(), released_at=memory.now)
        assert (result.changes, [one.wiring for one in result.parked]) == ([], ["c"])
        memory.apply(renamed())
    memory.set_switch("c", stopped=False)
    memory.emit("c", root)
    assert what_if(MemoryRecording(memory), [renamed()], Range())[0].changes == []
