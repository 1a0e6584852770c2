"""The handler runtime's rules, through the public test driver."""

import random
import uuid
from datetime import timedelta
from decimal import Decimal

import pytest

from lockgroove import App, LockgrooveError
from lockgroove.testing import Driver, Totals
from lockgroove.topology import parse_topology
from tests.support.memory import topology_text


def app_with(function, extra="", *, options=None, **settings):
    app = App(parse_topology(topology_text(extra, a='consumes = ["t"]', **settings)))
    app.handler("a", **options or {})(function)
    return app


def countdown(event, call):
    if event.data:
        call.emit("t", event.data - 1)


def test_pacing_follows_the_hand_turned_clock():
    driver = Driver(app_with(countdown, "[budget]\nrate = { events = 2, per = '1m' }"))
    driver.send("start", "t", 6)
    counts = [len(driver.delivered)]
    for step in ("59s", "1s", timedelta(minutes=2)):
        driver.advance(step)
        counts.append(len(driver.delivered))
    assert counts == [3, 3, 5, 7]


def test_a_handler_sees_what_is_left_and_cannot_set_provenance():
    seen = []

    def handler(event, call):
        call.spend(tokens=10, cost=0.1)
        seen.append((call.budget.tokens, call.budget.cost, call.budget.depth))
        for header in ("ce_lineagetoken", "CE_spentcost"):
            with pytest.raises(ValueError, match="the runtime sets"):
                call.emit("t", headers={header: "mine"})
        with pytest.raises(ValueError, match="lockgroove"):
            call.emit("lockgroove.call")
        assert "ce_lineagetoken" not in event.headers
        countdown(event, call)

    driver = Driver(app_with(handler, "[budget]\ncost = 0.3"))
    root = driver.send("start", "t", 1, subject="private", headers={"traceparent": "00-1"})
    assert seen == [(None, Decimal("0.2"), 1000), (None, Decimal("0.1"), 999)]
    child = driver.delivered[1]
    assert (child.id, child.subject) == (f"{root.event_id}/a/0", "private")
    assert child.headers["traceparent"] == b"00-1"
    assert "private" not in repr(child)


def test_retries_are_bounded_and_then_the_failure_is_recorded():
    def handler(event, call):
        call.emit("lost")
        if call.tries <= event.data:
            raise ConnectionError

    app = app_with(handler, options={"retries": 2, "backoff": "1s", "concurrency": 2})
    with pytest.raises(ConnectionError):
        Driver(app).send("start", "t", 1)
    driver = Driver(app, raise_errors=False)
    driver.send("start", "t", 2)
    driver.send("start", "t", 3)
    driver.advance("2999ms")
    assert len(driver.events) == 2
    driver.advance("1ms")
    assert [(one.type, one.reason) for one in driver.events[2:]] == [
        ("lost", None),
        ("lockgroove.failure", "handler-failed"),
    ]
    assert "ConnectionError" in driver.alarms[0].summary


def test_a_bad_report_alarms_and_loses_no_output():
    driver = Driver(app_with(lambda _, call: call.spend(tokens=-1) or call.emit("done")))
    driver.send("start", "t")
    assert [one.type for one in driver.delivered] == ["t", "done"]
    assert [one.reason for one in driver.alarms] == ["bad-report"]


def test_a_tripped_wiring_pauses_until_it_is_resumed():
    driver = Driver(app_with(lambda event, call: call.emit("t", event.data), loops=2))
    for data in range(3):
        driver.send("start", "t", data)
    assert driver.is_stopped("a")
    assert len(driver.suppressed) == 2
    driver.resume("a", release=True)
    assert len(driver.suppressed) == 3


def test_a_coalesced_page_is_not_handed_back_to_its_own_cycle():
    app, paged = App(parse_topology(topology_text("[types.page]\nmust_deliver = true"))), []
    app.handler("a", consumes="page")(lambda event, call: call.emit("page", event.data))
    app.handler("b", consumes="page")(lambda event, _: paged.append(event.coalesced))
    Driver(app).send("start", "page", "disk")
    assert paged == [False, True]


def test_mistakes_in_declaring_a_handler_are_named():
    app = App(parse_topology(topology_text(a='consumes = ["t"]')))
    for declare, said in [
        (lambda: app.handler("aa"), "did you mean `a`"),
        (lambda: app.handler("start"), "is a source"),
        (lambda: app.handler("b"), "set `consumes`"),
        (lambda: app.handler("a")(lambda event: None), r"must take \(event, call\)"),
        (lambda: app.handler("a", backoff="soon")(lambda event, call: None), "`backoff`"),
        (lambda: app.handler("a")(lambda event, call: (yield)), "must not be a generator"),
    ]:
        with pytest.raises(LockgrooveError, match=said):
            declare()
    with pytest.raises(TypeError, match=r"call\.emit"):
        Driver(app_with(lambda event, call: {"type": "t"})).send("start", "t")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"subject": 7}, None),
        ({"key": uuid.UUID(int=7)}, None),
        ({"content_type": 1}, "handler-failed"),
        ({"subject": b"\xff"}, "handler-failed"),
        ({"headers": {"\ud800": "x"}}, "handler-failed"),
        ({"data": {"a": [float("nan")]}}, "handler-failed"),
    ],
    ids=ascii,
)
def test_an_odd_argument_to_emit_is_converted_or_fails_only_that_call(options, reason):
    app = App(parse_topology(topology_text(a='consumes = ["t"]')))
    app.handler("a", retries=0)(lambda event, call: call.emit("z", **options))
    driver = Driver(app, raise_errors=False)
    driver.send("start", "t")
    assert [event.reason for event in driver.events] == [None, reason]


def test_spending_is_shown_by_lineage_and_wiring_with_that_of_silent_and_failed_calls():
    def handler(event, call):
        call.spend(tokens=100, cost=0.1)
        if event.data == "fail":
            raise ConnectionError
        if event.data == "emit":
            call.emit("done")

    driver = Driver(app_with(handler, options={"retries": 1}), raise_errors=False)
    roots = [driver.send("start", "t", data) for data in ("emit", "silent", "fail")]
    driver.advance("1s")
    assert [driver.spent(root).tokens for root in roots] == [100, 100, 200]
    assert driver.spent() == Totals(4, Decimal(400), Decimal("0.4"))
    assert driver.spent(roots[0], wiring="start") == Totals(1, 0, 0)


def test_an_output_that_kafka_would_refuse_raises_unless_the_limit_is_raised():
    app = app_with(lambda _, call: call.emit("done", random.Random(0).randbytes(2_000_000)))
    with pytest.raises(LockgrooveError, match=r"max\.message\.bytes of test\.raw\.a"):
        Driver(app).send("start", "t")
    roomy = Driver(app, max_message_bytes=3_000_000)
    roomy.send("start", "t")
    assert len(roomy.delivered) == 2


HOOK = '[wirings.hook]\nkind = "source"\nowner = "o"\njoin_id_from = "id"'


@pytest.mark.parametrize("is_async", [False, True])
def test_a_webhook_that_beats_the_reply_waits_for_its_id(is_async):
    def handler(event, call):
        driver.post("hook", "created", {"id": 7})
        call.expect("hook", 7)

    async def coroutine(event, call):
        handler(event, call)

    driver = Driver(app_with(coroutine if is_async else handler, HOOK))
    assert driver.send("hook", "edited", {"id": 1}).cause is None  # Its wait is skipped.
    root = driver.send("start", "t")
    assert (driver.events[-1].cause, driver.events[-1].via) == (root.event_id, "id")
    assert driver.now == root.time


def test_a_webhook_that_nothing_expects_is_held_for_the_wait():
    driver = Driver(app_with(countdown, HOOK))
    driver.post("hook", "edited", {"id": 1})
    driver.advance("1999ms")
    assert driver.events == []
    driver.advance("1ms")
    assert [event.depth for event in driver.events] == [0]


def test_a_sent_webhook_waits_for_a_retry_that_is_due_within_the_wait():
    def handler(event, call):
        if call.tries == 1:
            raise ConnectionError
        call.expect("hook", 7)

    driver = Driver(app_with(handler, HOOK), raise_errors=False)
    root = driver.send("start", "t")
    assert driver.send("hook", "created", {"id": 7}).cause == root.event_id


def test_the_loops_of_one_call_are_judged_before_they_trip_the_switch():
    def handler(event, call):
        for _ in range(3):
            call.emit("t", event.data)

    driver = Driver(app_with(handler, loops=1))
    driver.send("start", "t", 1)
    assert [event.reason for event in driver.suppressed] == ["loop"] * 3
    assert [(alarm.kind, alarm.count) for alarm in driver.alarms] == [("loop", 3), ("trip", 1)]


@pytest.mark.parametrize("emits", [True, False])
def test_a_bad_report_pays_the_fixed_charge_once_and_keeps_the_good_reports(emits):
    def handler(event, call):
        call.spend(tokens=5, cost=float("nan"))
        if emits:
            call.emit("done")

    app = App(parse_topology(topology_text(a='consumes = ["t"]\ncharge.cost = 1')))
    app.handler("a")(handler)
    driver = Driver(app)
    driver.send("start", "t")
    assert (driver.spent().tokens, driver.spent().cost) == (5, 1)
    assert [one.reason for one in driver.alarms] == ["bad-report"]


def test_a_call_with_an_output_that_is_too_large_sends_none_and_is_charged_once():
    def handler(event, call):
        call.spend(cost=1)
        call.emit("small")
        call.emit("large", random.Random(0).randbytes(2_000_000))

    driver = Driver(app_with(handler), raise_errors=False)
    driver.send("start", "t")
    assert [event.reason for event in driver.events] == [None, "handler-failed"]
    assert driver.spent().cost == 1


@pytest.mark.parametrize(("rounds", "alarms"), [(1, []), (2, ["near-budget"])])
def test_the_only_round_that_a_wiring_has_is_not_near_its_budget(rounds, alarms):
    app = App(parse_topology(topology_text(a=f'consumes = ["t"]\nrounds = {rounds}')))
    app.handler("a")(countdown)
    driver = Driver(app)
    driver.send("start", "t", rounds)
    assert [alarm.kind for alarm in driver.alarms] == alarms


def test_a_call_whose_error_is_raised_in_the_test_is_charged_too():
    driver = Driver(app_with(lambda _, call: call.spend(tokens=7) or 1 / 0))
    with pytest.raises(ZeroDivisionError):
        driver.send("start", "t")
    assert driver.spent().tokens == 7


@pytest.mark.parametrize("size", [4_100_000, 5_000_000])
def test_outputs_that_only_compression_would_fit_go_all_or_none(size):
    def handler(event, call):
        call.emit("small")
        call.emit("large", b"a" * size)

    driver = Driver(app_with(handler), raise_errors=False)
    driver.send("start", "t")
    assert [one.reason for one in driver.events] == [None, "handler-failed"]
    assert "had a handler call that failed" in driver.alarms[0].summary
    with pytest.raises(LockgrooveError, match="3,997,696 bytes before compression"):
        Driver(app_with(handler)).send("start", "t")


@pytest.mark.parametrize(("parked_for", "released"), [("29d", 1), ("31d", 0)])
def test_a_release_reaches_back_only_as_far_as_the_journal(parked_for, released):
    driver = Driver(app_with(countdown))
    driver.stop("start")
    driver.send("start", "t", 0)
    driver.advance(parked_for)
    driver.resume("start", release=True)
    assert len(driver.delivered) == released


def test_a_wrong_argument_is_named():
    app = app_with(countdown)
    with pytest.raises(LockgrooveError, match="typo"):
        Driver(app).is_stopped("typo")
    with pytest.raises(LockgrooveError, match="start must be a datetime"):
        Driver(app, start="2030-01-01")
    with pytest.raises(LockgrooveError, match="spent takes an Event"):
        Driver(app).spent("an-id")
