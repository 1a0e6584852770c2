"""`subject_limit` and `rate`: records out of order, exact limits, and the evidence of a refusal."""

import pytest

from lockgroove.core.model.durations import MINUTE, SECOND
from lockgroove.core.model.enums import SILENT_CALL
from lockgroove.core.model.journal import Tick
from tests.support.memory import START, Memory, event, outcome

ONE_A_MINUTE = '[budget]\nrate = { events = 1, per = "1m", max_delay = "1m" }'
TOO_OFTEN = "budget-exhausted:subject-limit"


def a_minute(events):
    return f'subject_limit = {{ events = {events}, per = "1m" }}'


@pytest.mark.parametrize(
    ("seconds", "last"),
    [
        ([0, 100, 30], "delivered"),
        ([100, 0, 130], TOO_OFTEN),
        ([0, 100, 30, 160, 160], "delivered"),
    ],
)
def test_a_subjects_window_never_slides_backwards(seconds, last):
    memory = Memory(start=a_minute(2))
    judged = [memory.send("start", event(subject="s"), START + one * SECOND) for one in seconds]
    assert list(map(outcome, judged)) == ["delivered"] * (len(seconds) - 1) + [last]


def test_a_record_that_comes_behind_a_tick_enters_its_window_at_the_tick():
    memory = Memory(start=a_minute(1), partitions=1)
    memory.append(0, Tick(START + MINUTE))
    assert outcome(memory.send("start", event(subject="s"), START)) == "delivered"
    assert outcome(memory.send("start", event(subject="s"), START + 90 * SECOND)) == TOO_OFTEN


def test_a_tick_forgets_only_what_has_left_a_subjects_window():
    memory, outcomes = Memory(start=a_minute(2)), []
    for second in (0, 30, 59, 60, 89, 90):
        memory.advance(START + second * SECOND)
        outcomes.append(outcome(memory.emit("start", subject="s")))
    assert outcomes == ["delivered", "delivered", TOO_OFTEN, "delivered", TOO_OFTEN, "delivered"]


@pytest.mark.parametrize("limit", [2, 10])
def test_a_refusal_for_a_subject_lists_its_latest_eight_events(limit):
    memory = Memory(start=a_minute(limit))
    *delivered, refused = (memory.emit("start", subject="s").verdict for _ in range(limit + 1))
    assert (refused.evidence.limit, refused.evidence.used) == (f"{limit}", f"{limit + 1}")
    assert refused.evidence.window == tuple(one.event for one in delivered[-8:])


def test_a_refusal_for_the_rate_gives_the_limit_and_no_subjects_events():
    memory = Memory(ONE_A_MINUTE, a=a_minute(5))
    root = memory.emit("start")
    _, found = (memory.emit("a", root, subject="s").verdict.evidence for _ in range(2))
    assert (found.reason, found.limit, found.used, found.window) == ("rate", "1", "2", ())


def test_the_rate_and_max_delay_hold_to_the_millisecond():
    memory = Memory(ONE_A_MINUTE)
    root = memory.emit("start")
    memory.now += MINUTE - 1
    assert memory.emit("a", root).verdict.not_before == START + MINUTE
    assert outcome(memory.emit("a", root)) == "budget-exhausted:rate"
    memory.now += 1
    assert memory.emit("a", root).verdict.not_before == START + 2 * MINUTE


def test_a_page_takes_no_later_turn_in_the_rate():
    memory = Memory("[types.page]\nmust_deliver = true\n" + ONE_A_MINUTE)
    root = memory.emit("start")
    memory.emit("a", root, type="page")
    assert memory.emit("a", root).verdict.not_before == START + MINUTE


def test_a_call_that_emits_nothing_meets_no_window():
    memory = Memory(ONE_A_MINUTE)
    root = memory.emit("start")
    memory.emit("a", root)
    memory.emit("a", root, None, SILENT_CALL)
    assert [one.kind for one in memory.latest_alarms()] == ["pacing"]
