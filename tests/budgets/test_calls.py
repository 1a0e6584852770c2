"""Budgets as a handler meets them, through the test driver."""

import asyncio
import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pydantic
import pytest
import requests

from lockgroove import BudgetExhausted, LockgrooveError
from lockgroove.recovery import Allowance
from lockgroove.testing import Driver
from lockgroove.wire.outgoing import binary_event, encode_data
from tests.support.programs import lockgroove
from tests.support.research import RESERVE, reasons, research, research_topology, spends_4000

SKIPPED = ("lockgroove.skip", "tokens")


def ask(app, tasks=20, **options):
    driver = Driver(app, **options)
    return driver, driver.send("start", "question", {"tasks": tasks}, subject="user/7")


def test_with_reservations_a_fan_out_stops_inside_its_budget():
    driver, root = ask(research(b=RESERVE))
    assert driver.spent(root).tokens == 8000
    assert [one.data for one in driver.delivered if one.type == "finding"] == [0, 1]
    assert reasons(driver.exhausted) == [SKIPPED] * 18
    tasks = [one.event_id for one in driver.delivered if one.type == "task"]
    assert [one.cause for one in driver.exhausted] == tasks[2:]


def test_without_reservations_no_call_starts_once_the_budget_is_spent():
    driver, root = ask(research())
    assert driver.spent(root).tokens == 12000
    assert reasons(driver.exhausted) == [("finding", "tokens"), *[SKIPPED] * 17]
    (alarm,) = [one for one in driver.alarms if one.kind == "exhaustion"]
    assert alarm.event == driver.exhausted[0].event_id


def test_a_deployment_of_version_1_goes_on_as_it_did():
    driver, root = ask(research(), version=1)
    assert driver.spent(root).tokens == 80000
    assert {one.type for one in driver.exhausted} == {"finding"}
    with pytest.raises(LockgrooveError, match="version 2"):
        ask(research(researcher=lambda _, call: call.reserve(tokens=1)), version=1)


@pytest.mark.parametrize("reserve", ["", RESERVE])
def test_a_page_is_handled_in_a_lineage_that_is_spent(reserve):
    handled = []

    def researcher(event, call):
        handled.append(event.type)
        if event.type == "task":
            call.spend(tokens=20000)
            call.emit("page")
        else:
            call.reserve(tokens=5)

    ask(research(b=reserve, researcher=researcher), 3)
    assert handled == ["task", "page"]


def plain_steps(event, call):
    while True:
        call.reserve(tokens=3000)
        call.spend(tokens=3000)


async def async_steps(event, call):
    while True:
        await call.reserve(tokens=3000)
        call.spend(tokens=3000)


async def steps_in_a_task_group(event, call):
    async with asyncio.TaskGroup() as group:
        group.create_task(async_steps(event, call))


async def steps_with_no_await(event, call):
    while True:
        call.reserve(tokens=3000)
        call.spend(tokens=3000)


async def steps_in_a_plain_helper(event, call):
    plain_steps(event, call)


@pytest.mark.parametrize(
    "researcher",
    [plain_steps, async_steps, steps_in_a_task_group, steps_with_no_await, steps_in_a_plain_helper],
)
def test_a_call_that_reserves_step_by_step_is_stopped_and_not_retried(researcher):
    driver, root = ask(research(researcher=researcher), 1)
    driver.advance("1h")
    assert driver.spent(root).tokens == 9000
    assert reasons(driver.exhausted) == [("lockgroove.failure", "tokens")]
    assert (driver.exhausted[0].data["tries"], driver.rejected) == (1, [])


def test_a_handler_may_catch_the_refusal_and_emit_what_it_has():
    def researcher(event, call):
        try:
            plain_steps(event, call)
        except BudgetExhausted as error:
            call.emit("partial", error.reason)

    driver, _ = ask(research(researcher=researcher), 1)
    assert (driver.delivered[-1].data, driver.exhausted) == ("tokens", [])
    (alarm,) = [one for one in driver.alarms if one.kind == "exhaustion"]
    assert "(9000 of 10000 spent, and 12000 with the reservation)" in alarm.summary
    assert "Unless the handler caught" in alarm.advice


@pytest.mark.parametrize(("top_up", "spent"), [(False, 300), (True, 8100)])
def test_a_top_up_reuses_what_the_try_has_not_spent(top_up, spent):
    def researcher(event, call):
        while True:
            call.reserve(tokens=2000, top_up=top_up)
            call.spend(tokens=100)

    driver, root = ask(research(b=RESERVE, researcher=researcher), 1)
    assert driver.spent(root).tokens == spent


def test_a_cause_that_is_not_a_whole_token_starts_no_lineage():
    tokens = []
    driver, root = ask(research(researcher=lambda _, call: tokens.append(call.token)), 1)
    for cause in (tokens[0][:-1], root, 7):
        with pytest.raises(ValueError, match="whole lineage tokens"):
            driver.send("start", "approval", cause=cause)
    assert driver.send("start", "approval", cause=tokens[0]).root == root.root


def test_a_reservation_with_no_await_raises_rather_than_wait_or_go_ahead():
    async def researcher(event, call):
        ids = {"id": "1" * 16, "tryid": "1" * 16, "lineagetoken": call.token}
        attributes = {"type": "lockgroove.reserve", "source": "another replica"} | ids
        note = binary_event(attributes, *encode_data({"tokens": 6000, "starts": True}))
        driver._deployment.post_to(app.topology.raw_topic("b"), [note])
        call.reserve(tokens=6000)
        call.spend(tokens=6000)

    driver = Driver(app := research(researcher=researcher))
    with pytest.raises(LockgrooveError, match=r"await call\.reserve"):
        driver.send("start", "question", {"tasks": 1})
    assert driver.spent().tokens == 0


def test_a_reservation_that_is_not_awaited_fails_the_call():
    async def researcher(event, call):
        _ = call.reserve(tokens=1)

    with pytest.raises(TypeError, match=r"await call\.reserve"):
        ask(research(researcher=researcher), 1)


def test_each_retry_needs_a_permit_and_pays_only_what_it_reported():
    tries = []

    def researcher(event, call):
        tries.append((call.tries, call.budget.tokens))
        call.spend(tokens=2500)
        raise OSError

    driver, root = ask(research(b=RESERVE, researcher=researcher), 1, raise_errors=False)
    driver.advance("1h")
    assert tries == [(1, 10000), (2, 7500), (3, 5000)]
    assert (driver.spent(root).tokens, reasons(driver.exhausted)) == (7500, [SKIPPED])


def test_a_long_call_keeps_its_reservation_and_streams_few_notes():
    def researcher(event, call):
        for _ in range(1000):
            call.spend(tokens=1)
        driver.advance("5m")
        assert driver.spent().tokens == 1000

    driver = Driver(research(b=RESERVE, researcher=researcher))
    driver.send("start", "question", {"tasks": 1})
    assert driver.spent().tokens == 1000
    assert sum(map(len, driver._deployment.journal)) < 100


def test_a_call_with_other_causes_is_charged_to_the_lineage_that_permitted_it():
    tokens = []

    def researcher(event, call):
        call.spend(tokens=100)
        call.emit("finding", len(tokens), causes=tokens)
        tokens.append(call.token)

    driver, first = ask(research(b=RESERVE, researcher=researcher), 1)
    second = driver.send("start", "question", {"tasks": 1})
    driver.advance("1h")
    assert [driver.spent(one).tokens for one in (first, second)] == [100, 100]


async def hang():
    await asyncio.Event().wait()


async def hang_and_ignore_the_cancellation():
    with suppress(asyncio.CancelledError):
        await hang()


async def time_out_in_an_http_client():
    with socket.create_server(("127.0.0.1", 0)) as silent, requests.Session() as client:
        client.trust_env = False
        client.get(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.01)


@pytest.mark.parametrize(
    "first_try", [hang, hang_and_ignore_the_cancellation, time_out_in_an_http_client]
)
def test_an_async_try_that_times_out_is_charged_in_full_and_retried(first_try):
    async def researcher(event, call):
        if call.tries == 1:
            await first_try()
        call.spend(tokens=5)

    app = research(b=RESERVE, researcher=researcher, options={"timeout": "200ms"})
    driver, root = ask(app, 1, raise_errors=False)
    driver.advance("1m")
    assert (driver.spent(root).tokens, driver.rejected) == (4005, [])


def test_a_plain_try_that_times_out_is_not_retried_and_what_it_does_later_only_costs():
    go_on, ended = threading.Event(), threading.Event()

    def researcher(event, call):
        go_on.wait()
        call.spend(tokens=4500)
        call.emit("finding")
        ended.set()

    app = research(b=RESERVE, researcher=researcher, options={"timeout": 0.05})
    driver, root = ask(app, 1, raise_errors=False)
    assert [one.data["error"] for one in driver.rejected] == ["CallTimeoutError"]
    assert driver.spent(root).tokens == 4000
    go_on.set()
    ended.wait()
    driver.advance("1h")
    assert (driver.spent(root).tokens, driver.delivered[-1].type) == (4500, "task")


@pytest.mark.parametrize("timeout", ["soon", 0, -1, [5]])
def test_a_timeout_that_is_no_duration_is_refused(timeout):
    with pytest.raises(LockgrooveError, match="timeout"):
        research(options={"timeout": timeout})


class Source(pydantic.BaseModel):
    seen: date
    score: float = 1


@dataclass
class Finding:
    sources: list[Source]


def test_emit_takes_models_and_dataclasses():
    def researcher(event, call):
        call.emit("finding", Finding([Source(seen=date(2030, 1, 2))]))
        with pytest.raises(ValueError, match="NaN"):
            call.emit("finding", Finding([Source(seen=date.min, score=float("nan"))]))

    driver, _ = ask(research(researcher=researcher), 1)
    assert driver.delivered[-1].data == {"sources": [{"seen": "2030-01-02", "score": 1}]}


def with_hooks(app, *wirings):
    heard = {wiring: [] for wiring in wirings}
    for wiring in wirings:
        app.on_exhausted(wiring)(heard[wiring].append)
    return heard


def test_each_wiring_of_a_lineage_hears_once_that_it_has_stopped():
    app = research()
    heard = with_hooks(app, "start", "b")
    driver, root = ask(app)
    driver.send("start", "question", {"tasks": 1})
    driver.advance("1d")
    assert heard["start"] == heard["b"]
    (stop,) = heard["start"]
    assert (stop.root, stop.reason, stop.root_event.subject) == (root.root, "tokens", "user/7")
    assert (stop.evidence.used, stop.evidence.limit) == ("12000", "10000")
    assert [(one.event_id, one.data) for one in stop.withheld] == [
        (driver.exhausted[0].event_id, 2)
    ]


def test_the_hook_hears_of_a_silent_overrun_and_of_a_cancellation():
    app = research(researcher=lambda _, call: call.spend(tokens=20000))
    heard = with_hooks(app, "start")["start"]
    driver, _ = ask(app, 1)
    driver.cancel(driver.send("start", "question", {"tasks": 0}), "a runaway", by="sre")
    assert [(one.reason, one.withheld, one.cancelled_by) for one in heard] == [
        ("tokens", (), None),
        ("cancelled", (), "sre"),
    ]


def test_a_failed_call_gets_one_more_attempt_with_its_own_event():
    seen = []

    def researcher(event, call):
        seen.append((event.type, event.data, event.subject))
        if not event.grant:
            raise OSError
        call.emit("finding", 1)
        call.emit("question", {"tasks": 0})

    app = research(researcher=researcher, options={"retries": 0})
    driver, root = ask(app, 1, raise_errors=False)
    assert driver.recover(driver.rejected[0]) == "accepted"
    assert seen == [("task", 0, "user/7")] * 2
    assert [(one.type, one.root) for one in driver.delivered[-2:]] == [
        ("finding", root.root),
        ("question", root.root),
    ]


def test_a_recovered_call_that_emits_nothing_is_accepted_and_one_that_fails_is_not():
    def researcher(event, call):
        if not event.grant or event.data:
            raise OSError

    driver, _ = ask(research(researcher=researcher, options={"retries": 0}), 2, raise_errors=False)
    assert [driver.recover(one) for one in driver.rejected] == ["accepted", "failed"]


@pytest.mark.parametrize(("reserve", "made"), [(RESERVE, 2), ("", 3)])
def test_one_grant_covers_a_fan_out_on_one_bounded_allowance(reserve, made):
    driver, root = ask(research(b=reserve), 10)
    skipped = [one for one in driver.exhausted if one.type == "lockgroove.skip"]
    before = driver.spent(root)
    assert driver.recover(skipped) == "failed"
    assert len([one for one in driver.delivered if one.grant]) == made
    assert driver.recover(skipped[made:], allowance=Allowance(tokens="24000")) == "accepted"
    assert sorted(one.data for one in driver.delivered if one.grant) == list(range(made, 10))
    assert driver.spent(root) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_default_allowance_is_bounded_and_a_wiring_may_hold_the_other_terms(version):
    def researcher(event, call):
        call.spend(tokens=6000)
        call.emit("task", event.data + 1)

    table = 'recovery = { to = "b", accept = ["task"], then = ["b"] }' * (version > 1)
    terms = {} if table else {"to": "b", "accept": ["task"], "then": ["b"]}
    driver, _ = ask(research(b=table, researcher=researcher), 1, version=version)
    assert driver.recover(driver.exhausted[0], **terms) == "accepted"
    granted = [(one.verdict, one.reason) for one in driver.events if one.grant]
    assert granted == [("delivered", None), ("budget-exhausted", "tokens")]


def test_simulate_gives_permits_as_the_driver_does(tmp_path):
    lines = [{"id": "q", "wiring": "start", "type": "question"}]
    for n in range(4):
        lines.append({"id": f"t{n}", "cause": "q", "wiring": "a", "type": "task", "data": n})
        finding = {"id": f"f{n}", "cause": f"t{n}", "wiring": "b", "type": "finding"}
        lines.append(finding | {"spenttokens": 3000 if n < 3 else 1})
    (tmp_path / "trace").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "topology.toml").write_text(research_topology(b=RESERVE))
    said = lockgroove("simulate", "trace", "--topology", "topology.toml", "--json", cwd=tmp_path)
    verdicts = [json.loads(line) for line in said.stdout.splitlines()]
    assert [one["id"] for one in verdicts if one["reason"] == "tokens"] == ["f3"]


def test_an_observed_wiring_is_still_called():
    driver, root = ask(research(b='mode = "observe"', researcher=spends_4000), 5)
    assert (driver.spent(root).tokens, driver.exhausted) == (20000, [])
