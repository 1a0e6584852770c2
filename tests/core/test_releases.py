"""Time after a release. Version 2 judges a parked event as of its release, 1 of its arrival."""

import pytest

from lockgroove.core.model.durations import DAY, HOUR, MINUTE, SECOND
from lockgroove.core.model.journal import EventId, Release, Tick
from tests.core.versioned import Versioned
from tests.support.memory import START, outcome

TWO_A_MINUTE = '[budget]\nrate = { events = 2, per = "1m", max_delay = "5m" }'
ONE_A_MINUTE_FOR_A_SUBJECT = 'subject_limit = { events = 1, per = "1m" }'
ECHO = 'echoes = [{ of = "out", type = "t", match = { "@subject" = "id" }, within = "1m" }]'
TOO_FAST, TOO_OFTEN = "budget-exhausted:rate", "budget-exhausted:subject-limit"

in_both_versions = pytest.mark.parametrize("version", [1, 2])


def park(memory, cause, count=1, *, apart="1m", wiring="a", **attributes):
    """Stops the wiring, sends its events with a pause after each, and resumes it."""
    memory.set_switch(wiring, stopped=True)
    parked = []
    for _ in range(count):
        parked.append(memory.emit(wiring, cause, **attributes))
        assert outcome(parked[-1]) == "suppressed-loop:kill-switch"
        if apart:
            memory.wait(apart)
    memory.set_switch(wiring, stopped=False)
    return parked


def minutes(judged, since):
    """How long each must wait, or else why it was refused."""
    return [
        ((one.verdict.not_before or since) - since) / MINUTE if one.token else outcome(one)
        for one in judged
    ]


def release_by_hand(memory, parked, time):
    event = EventId.parse(parked.verdict.event)
    stamp, record = memory.journal[0][event.offset]
    return memory.append(0, Release.of(parked.verdict.root, event, stamp, time), record)


def forty_parked_for_an_hour(version, apart):
    memory = Versioned(version, TWO_A_MINUTE)
    root = memory.emit("start")
    park(memory, root, 40, apart=apart)
    memory.advance(START + HOUR)
    return memory, root


@pytest.mark.parametrize("apart", [None, "1m"])
def test_released_events_are_paced_from_their_release_however_long_that_takes(apart):
    memory, _ = forty_parked_for_an_hour(2, apart)
    assert minutes(memory.released("a"), memory.now) == [number // 2 for number in range(40)]


def test_version_1_does_not_pace_released_events_that_arrived_within_the_rate():
    memory, _ = forty_parked_for_an_hour(1, "1m")
    released = [(outcome(one), one.verdict.not_before) for one in memory.released("a")]
    assert released == [("delivered", None)] * 40


def test_version_1_paces_a_released_burst_from_its_arrival_and_refuses_it_past_max_delay():
    memory, _ = forty_parked_for_an_hour(1, None)
    waits = minutes(memory.released("a"), START)
    assert waits == [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5] + [TOO_FAST] * 29


def test_later_events_queue_behind_a_release_and_only_a_runaway_is_refused():
    memory, root = forty_parked_for_an_hour(2, "1m")
    memory.release("a")
    later = [memory.emit("b", root) for _ in range(12)]
    assert minutes(later, memory.now) == [20, 20, 21, 21, 22, 22, 23, 23, 24, 24, *[TOO_FAST] * 2]


def test_once_the_queue_of_a_release_is_empty_max_delay_holds_again():
    memory, root = forty_parked_for_an_hour(2, "1m")
    memory.release("a")
    memory.wait("1h")
    later = [memory.emit("b", root) for _ in range(13)]
    assert minutes(later, memory.now)[-3:] == [5, 5, TOO_FAST]


def test_a_release_excuses_no_other_lineage():
    memory, _ = forty_parked_for_an_hour(2, "1m")
    memory.release("a")
    other = memory.emit("start")
    children = [memory.emit("b", other) for _ in range(12)]
    assert minutes(children, memory.now)[-3:] == [5, 5, TOO_FAST]


def test_a_release_waits_behind_a_full_queue_and_is_not_refused():
    memory = Versioned(2, TWO_A_MINUTE)
    root = memory.emit("start")
    park(memory, root, 3, apart=None)
    assert [outcome(memory.emit("b", root)) for _ in range(12)][-1] == TOO_FAST
    assert minutes(memory.released("a"), START) == [6, 6, 7]


def test_a_shorter_release_does_not_take_back_what_a_longer_one_excused():
    memory, root = forty_parked_for_an_hour(2, "1m")
    memory.release("a")
    memory.wait("15m")
    park(memory, root, wiring="b", apart=None)
    assert minutes(memory.released("b"), memory.now) == [5]
    later = [memory.emit("b", root) for _ in range(12)]
    assert minutes(later, memory.now)[-1] == 11


@pytest.mark.parametrize(
    ("version", "expected"), [(1, ["delivered"] * 4), (2, ["delivered", *[TOO_OFTEN] * 3])]
)
def test_when_released_events_enter_a_subjects_window(version, expected):
    memory = Versioned(version, a=ONE_A_MINUTE_FOR_A_SUBJECT)
    root = memory.emit("start")
    park(memory, root, 3, subject="s")
    memory.wait("1h")
    judged = [*memory.released("a"), memory.emit("a", root, subject="s")]
    assert list(map(outcome, judged)) == expected
    memory.wait("1m")
    assert outcome(memory.emit("a", root, subject="s")) == "delivered"


@pytest.mark.parametrize(
    ("version", "after", "joins"), [(1, "1s", False), (2, "1m", True), (2, "61s", False)]
)
def test_when_the_echo_of_an_event_that_was_parked_ten_minutes_is_expected(version, after, joins):
    memory = Versioned(version, start=ECHO)
    root = memory.emit("start")
    park(memory, root, apart="10m", type="out", subject="7")
    (released,) = memory.released("a")
    memory.wait(after)
    echo = memory.emit("start", data={"id": 7}).verdict
    joined = released.verdict.event, root.verdict.event, "echo"
    assert (echo.cause, echo.root, echo.via) == (joined if joins else (None, echo.event, None))


@in_both_versions
def test_a_parked_event_expects_no_echo(version):
    memory = Versioned(version, start=ECHO)
    park(memory, memory.emit("start"), apart="1s", type="out", subject="7")
    assert memory.emit("start", data={"id": 7}).verdict.cause is None


@pytest.mark.parametrize(
    ("version", "issued", "child"),
    [(1, START, "rejected:expired-cause"), (2, START + 5 * DAY, "delivered")],
)
def test_when_the_token_of_a_released_event_is_issued(version, issued, child):
    memory = Versioned(version, top='token_lifetime = "10d"')
    park(memory, memory.emit("start"), apart="5d")
    (released,) = memory.released("a")
    assert memory.issued(released) == released.verdict.time == issued
    memory.wait("10d")
    assert outcome(memory.emit("b", released)) == child


@in_both_versions
def test_a_token_that_was_good_when_its_event_was_parked_still_counts(version):
    memory = Versioned(version, top='token_lifetime = "10d"')
    root = memory.emit("start")
    memory.wait("9d")
    park(memory, root, apart="2d")
    memory.append(0, Tick(memory.now))
    (released,) = memory.released("a")
    assert (outcome(released), released.verdict.cause) == ("delivered", root.verdict.event)
    assert outcome(memory.emit("a", root)) == "rejected:expired-cause"


@in_both_versions
def test_a_parked_event_is_forgotten_with_its_lineage(version):
    memory = Versioned(version)
    park(memory, memory.emit("start"), apart="91d")
    assert memory.released("a") == []


@in_both_versions
def test_a_parked_event_is_released_once_and_charged_once(version):
    memory = Versioned(version, a="charge.cost = 1")
    root = memory.emit("start")
    (parked,) = park(memory, root, id="x")
    (released,) = memory.released("a")
    assert (outcome(released), released.verdict.released_from) == (
        "delivered",
        parked.verdict.event,
    )
    assert memory.released("a") == []
    assert memory.lineage(root).total.cost == 1


@in_both_versions
def test_a_parked_root_starts_a_lineage_that_bears_its_charge(version):
    memory = Versioned(version, start="charge.cost = 1")
    park(memory, None, wiring="start")
    (released,) = memory.released("start")
    assert released.verdict.root == released.verdict.event
    assert memory.lineage(released).total.cost == 1


@in_both_versions
def test_only_a_parked_event_can_be_released_without_a_grant(version):
    memory = Versioned(version)
    for judged in memory.chain("same", "same"):
        assert release_by_hand(memory, judged, memory.now) is None


def test_an_event_that_is_parked_twice_is_judged_at_its_last_release():
    memory = Versioned(2)
    park(memory, memory.emit("start"), apart="1h")
    memory.set_switch("a", stopped=True)
    (again,) = memory.released("a")
    assert outcome(again) == "suppressed-loop:kill-switch"
    memory.wait("1h")
    memory.set_switch("a", stopped=False)
    (released,) = memory.released("a")
    assert released.verdict.released_from == again.verdict.event
    assert memory.issued(released) == START + 2 * HOUR


def test_events_parked_before_an_upgrade_are_judged_at_their_release_after_it():
    memory, _ = forty_parked_for_an_hour(1, "1m")
    memory.upgrade()
    released = memory.released("a")
    assert minutes(released, memory.now) == [number // 2 for number in range(40)]
    assert set(map(memory.issued, released)) == {START + HOUR}


def test_a_new_policy_alone_does_not_change_how_releases_are_timed():
    memory, _ = forty_parked_for_an_hour(1, "1m")
    memory.change(TWO_A_MINUTE + "\ndepth = 5", partitions=1)
    assert {one.verdict.not_before for one in memory.released("a")} == {None}


def test_a_release_with_no_time_is_judged_at_the_partitions_time():
    memory = Versioned(2, TWO_A_MINUTE)
    parked = park(memory, memory.emit("start"), 16)
    memory.advance(START + HOUR)
    memory.emit("start")
    memory.now += HOUR
    released = [release_by_hand(memory, one, None) for one in parked]
    assert minutes(released, START + HOUR) == [number // 2 for number in range(16)]
    assert set(map(memory.issued, released)) == {START + HOUR}


@pytest.mark.parametrize(("ticked", "judged_at"), [(0, 10 * MINUTE), (HOUR, HOUR)])
def test_a_release_keeps_its_own_time_in_a_backlog_but_not_behind_a_tick(ticked, judged_at):
    memory = Versioned(2, TWO_A_MINUTE)
    parked = park(memory, memory.emit("start"), 3, apart=None)
    memory.append(0, Tick(START + ticked))
    memory.now += 2 * HOUR + SECOND
    memory.emit("start")
    released = [release_by_hand(memory, one, START + 10 * MINUTE) for one in parked]
    assert minutes(released, START + judged_at) == [0, 0, 1]
    assert {one.verdict.time for one in released} == {memory.now}
