"""`call.step`: a loop inside a call is as loud as any other, and its steps are charged."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from lockgroove import BudgetExhausted, Guard, LoopDetected
from lockgroove.agents.prices import UnknownPriceError
from lockgroove.testing import Driver
from tests.support.research import reasons, research

NO_BUDGET = ""


def repeats_a_tool(event, call, tokens=100):
    for _ in range(50):
        call.step("tool.call", {"q": "secret"}, subject="search", tokens=tokens)
        call.step("tool.result", [], subject="search")
    call.emit("finding", "none")


def run(researcher, *extra, tasks=1, version=2, **settings):
    app = research(*extra, researcher=researcher, **settings)
    driver = Driver(app, raise_errors=False, version=version)
    driver.send("start", "question", {"tasks": tasks})
    driver.advance("5m")
    return driver


def findings(driver):
    return [one.data for one in driver.delivered if one.type == "finding"]


@pytest.mark.parametrize("wiring", ["", "reserve = { tokens = 250 }"])
def test_a_loop_is_recorded_once_alarmed_and_not_retried(wiring):
    driver = run(repeats_a_tool, b=f"{wiring}\ncharge = {{ tokens = 1 }}")
    assert reasons(driver.suppressed) == [("lockgroove.loop", "loop")]
    assert not driver.rejected
    assert driver.spent().tokens == 301
    lap = driver.suppressed[0].data["steps"]
    assert [(one["type"], one["subject"]) for one in lap] == [
        ("tool.result", "search"),
        ("tool.call", "search"),
    ]
    (alarm,) = driver.alarms
    assert (alarm.kind, alarm.wiring, alarm.event) == ("loop", "b", driver.suppressed[0].event_id)
    assert alarm.summary == (
        "b (owner: team-b) went round a loop inside one call, with the steps "
        "tool.result, tool.call."
    )


def test_loops_in_calls_trip_the_kill_switch():
    assert not run(repeats_a_tool, loops=3, tasks=2).is_stopped("b")
    assert run(repeats_a_tool, loops=3, tasks=3).is_stopped("b")


def test_a_loop_that_is_caught_or_wrapped_is_still_recorded():
    def researcher(event, call):
        try:
            repeats_a_tool(event, call)
        except LoopDetected as loop:
            if event.data == 1:
                raise ExceptionGroup("tasks", [RuntimeError(), loop]) from None
        if event.data == 2 and call.tries == 1:
            raise RuntimeError
        call.emit("finding", [event.data, call.tries])

    driver = run(researcher, tasks=3)
    assert len(driver.suppressed) == 3
    assert findings(driver) == [[0, 1], [2, 2]]


def test_observe_mode_records_the_loop_and_lets_the_call_finish():
    driver = run(repeats_a_tool, loops=1, b='mode = "observe"')
    assert findings(driver) == ["none"]
    assert reasons(driver.suppressed) == [("lockgroove.loop", "loop")]
    assert [one.waived_by for one in driver.alarms] == ["observe"]
    assert "The call went on" in driver.alarms[0].summary
    assert not driver.is_stopped("b")


def test_the_wiring_chooses_the_rule_and_the_topology_the_fingerprint():
    def researcher(event, call):
        for number in count():
            call.step("t", {"q": 1, "at": number}, tokens=1)

    ignoring = '[types.t]\nignore = ["at"]'
    for wiring, steps in (("", 4), ("stall_after = 5", 6), ('step_rule = "repeat"', 2)):
        assert run(researcher, ignoring, b=wiring).spent().tokens == steps


def spirals(event, call):
    for number in count():
        call.step("t", number, tokens=300)


async def spirals_on_a_loop(event, call):
    await asyncio.sleep(0)
    spirals(event, call)


@pytest.mark.parametrize("researcher", [spirals, spirals_on_a_loop])
@pytest.mark.parametrize("wiring", ["", "reserve = { tokens = 1000 }"])
def test_a_spiral_stops_at_the_step_that_passes_the_budget(researcher, wiring):
    driver = run(researcher, b=wiring)
    assert driver.spent().tokens == 10_200
    assert reasons(driver.exhausted) == [("lockgroove.failure", "tokens")]
    assert not driver.suppressed


def test_a_run_that_fits_exactly_finishes_with_few_requests_and_no_exhaustion():
    def researcher(event, call):
        for number in range(5000):
            call.step("t", number, tokens=2)
        call.emit("finding", "done")

    driver = run(researcher)
    assert (findings(driver), driver.spent().tokens) == (["done"], 10_000)
    assert "exhaustion" not in [one.kind for one in driver.alarms]
    assert len(driver._deployment.permits) < 100


def test_steps_with_no_budget_ask_for_no_permit():
    driver = run(repeats_a_tool, NO_BUDGET)
    assert (driver.spent().tokens, driver._deployment.permits) == (300, [])


def test_an_account_bounds_steps_too():
    seen = []

    def researcher(event, call):
        seen.append(call.has_cost_limit)
        for number in count():
            call.step("t", number, cost="0.3")

    driver = run(researcher, '[account_budget]\ncost = 1\nper = "1d"', start='account = "x"')
    assert (seen, str(driver.spent().cost)) == ([True], "1.2")
    assert reasons(driver.exhausted) == [("lockgroove.failure", "account")]


def test_a_cancelled_lineage_stops_at_its_next_step():
    def researcher(event, call):
        call.step("t", 1)
        driver._deployment.cancel(event.root, by="test", why="enough")
        call.step("t", 2)

    driver = Driver(research(researcher=researcher))
    driver.send("start", "question", {"tasks": 1})
    assert reasons(driver.exhausted) == [("lockgroove.failure", "cancelled")]


def test_a_limit_that_only_the_call_knows_still_raises_an_alarm():
    def polls(event, call):
        for _ in range(9):
            call.step("poll", "pending")

    for researcher, reason in (
        (polls, "repeats"),
        (lambda event, call: spirals(event, Guard(tokens=500)), "tokens"),
    ):
        driver = run(researcher, "[types.poll]\nrepeats = 5")
        assert reasons(driver.exhausted) == [("lockgroove.failure", reason)]
        assert [(one.kind, one.reason) for one in driver.alarms] == [("exhaustion", reason)]


def test_a_model_with_no_price_is_not_tried_again():
    def researcher(event, call):
        raise UnknownPriceError("in-house")

    assert [one.data["tries"] for one in run(researcher).rejected] == [1]


def test_a_grant_gives_the_handler_its_event_again():
    stuck = [True, True, False]

    def researcher(event, call):
        if stuck.pop(0):
            repeats_a_tool(event, call)
        with suppress(LoopDetected):
            repeats_a_tool(event, call)
        call.emit("finding", event.data)

    driver = run(researcher)
    (loop,) = driver.suppressed
    assert driver.recover(loop, to="b", accept=["*"]) == "failed"
    assert driver.recover(loop, to="b", accept=["finding"]) == "accepted"
    assert findings(driver) == [0]


def test_version_1_stops_the_call_and_records_a_failure():
    for researcher, error, spent in (
        (repeats_a_tool, LoopDetected, 300),
        (spirals, BudgetExhausted, 10_200),
    ):
        driver = run(researcher, version=1)
        assert [(one.data["error"], one.data["tries"]) for one in driver.rejected] == [
            (error.__name__, 1)
        ]
        assert driver.spent().tokens == spent
