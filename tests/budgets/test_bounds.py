"""Accounts, a source's own budget, age, bytes, cancelling, and steps that are days apart."""

import pytest

from lockgroove import LockgrooveError
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from lockgroove.topology.checks import warnings
from tests.support.grants import Exhausted
from tests.support.memory import Memory, outcome, topology_text
from tests.support.research import RESERVE, reasons, research, research_topology

BY_CUSTOMER = 'account_from = "customer"'
CAP = "[account_budget]\ntokens = 10000\nper = '1h'"
PAUSES = {"consumes": ["task"]}  # A handler that takes pages would not.
OVER = "budget-exhausted:account"


def asks(driver, customer, times):
    """How many findings come of them."""
    before = len(driver.delivered)
    for _ in range(times):
        driver.send("start", "question", {"tasks": 1, "customer": customer})
    return sum(one.type == "finding" for one in driver.delivered[before:])


def test_an_account_stops_at_its_cap_until_its_window_has_moved_on():
    driver = Driver(research(CAP, b=RESERVE, start=BY_CUSTOMER))
    assert asks(driver, "acme", 1) == 1
    driver.advance("30m")
    assert (asks(driver, "acme", 5), asks(driver, "other", 5)) == (1, 2)
    assert set(reasons(driver.exhausted)) == {("lockgroove.skip", "account")}
    driver.advance("1799999ms")
    assert asks(driver, "acme", 1) == 0
    driver.advance("1ms")
    assert asks(driver, "acme", 5) == 1
    stored = repr([state.store.data for state in driver._deployment.states])
    assert "acme" not in stored


def test_without_reservations_an_account_halts_its_other_lineages_until_its_cap_is_raised():
    driver = Driver(research(CAP, start=BY_CUSTOMER, options=PAUSES))
    driver.stop("b")
    asks(driver, 7, 6)
    driver.resume("b")
    assert driver.spent().tokens == 12000
    assert reasons(driver.exhausted)[1:] == [("lockgroove.skip", "account")] * 3
    assert driver.send("start", "question", {"customer": "7"}).reason == "account"
    driver.apply(
        parse_topology(research_topology(CAP.replace("10000", "90000"), start=BY_CUSTOMER))
    )
    assert asks(driver, 7, 1) == 1


def test_an_account_counts_events_and_is_forgotten_once_idle():
    cap = "[account_budget]\nevents = 3\nper = '1h'"
    memory = Memory(cap, start='account = "shared"', a='cause = "optional"\naccount = "shared"')
    root = memory.emit("start", key="1")
    sent = [memory.emit("b", root), memory.emit("a", key="2"), memory.emit("start", key="3")]
    assert list(map(outcome, sent)) == ["delivered", "delivered", OVER]
    assert outcome(memory.emit("b", root)) == OVER
    memory.wait("1h")
    assert outcome(memory.emit("b", root)) == "delivered"
    memory.wait("3h")
    assert not [key for key in memory.stored() if key.startswith(b"a")]


def test_roots_that_name_no_account_share_one_and_raise_an_alarm():
    memory = Memory("[account_budget]\nevents = 1\nper = '1h'", start=BY_CUSTOMER)
    sent = [memory.emit("start", data=data) for data in ({}, {"customer": None}, {"customer": "a"})]
    assert list(map(outcome, sent)) == ["delivered", OVER, "delivered"]
    assert ("missing-account", 2) in [(one.reason, one.count) for one in memory.latest_alarms()]


def test_a_sources_budget_overrides_only_the_keys_that_it_sets():
    limits = "[budget]\ntokens = 10\ndepth = 1"
    memory = Memory(limits, start="budget.tokens = 50", b='cause = "optional"')
    child = memory.emit("a", memory.emit("start"), spenttokens=40)
    assert child.verdict.left.tokens == "10"
    assert outcome(memory.emit("a", child)) == "budget-exhausted:depth"
    assert outcome(memory.emit("a", memory.emit("b"), spenttokens=40)) == "budget-exhausted:tokens"


def test_age_counts_from_the_root_and_stays_spent():
    memory = Memory("[budget]\nage = '1h'")
    root = memory.emit("start")
    memory.wait("1h")
    child = memory.emit("a", root)
    assert outcome(child) == "delivered"
    memory.wait("1s")
    late = memory.emit("a", child)
    assert (late.verdict.evidence.used, late.verdict.evidence.limit) == ("3601", "3600")
    memory.change("[budget]\nage = '1d'")
    assert outcome(memory.emit("b", root)) == "budget-exhausted:age"


@pytest.mark.parametrize("wiring", ["reserve = {}", ""])
def test_no_call_starts_past_the_deadline_of_a_quiet_lineage(wiring):
    driver = Driver(research("[budget]\nage = '1m'", b=wiring, options=PAUSES))
    driver.stop("b")
    driver.send("start", "question", {"tasks": 2})
    driver.advance("2m")
    driver.resume("b")
    assert (driver.spent().tokens, reasons(driver.exhausted)) == (
        0,
        [("lockgroove.skip", "age")] * 2,
    )
    (alarm,) = [one for one in driver.alarms if one.kind == "exhaustion"]
    assert "(120 of 60 seconds)" in alarm.summary


def test_bytes_stop_a_record_that_grows_on_every_lap():
    memory = Memory("[budget]\nbytes = 42")
    laps = memory.chain("x" * 4, "x" * 10, "x" * 22, "y")
    assert list(map(outcome, laps)) == ["delivered"] * 3 + ["budget-exhausted:bytes"]
    assert laps[-1].verdict.evidence.used == "45"


def test_a_cancelled_lineage_ends_for_good_and_only_its_pages_get_through():
    memory = Exhausted(b='mode = "observe"')
    attempt, other = memory.submit(memory.grant()), memory.emit("start")
    root = memory.root.verdict.root
    assert memory.cancel(root, by="sre", why="a runaway").kind == "no-calls"
    again = memory.cancel(root, by="another", why="too")
    assert (again.kind, again.by) == ("already-cancelled", "sre")
    for wiring in ("start", "a", "b"):
        refused = memory.emit(wiring, memory.root)
        assert outcome(refused) == "budget-exhausted:cancelled"
        assert refused.verdict.detail == "by sre: a runaway"
    assert outcome(memory.emit("a", memory.root, type="page")) == "delivered:cancelled"
    assert memory.claim(attempt).phase == "revoked"
    assert memory.submit(memory.grant(refused)).notice.denial == "cancelled"
    assert outcome(memory.emit("a", other)) == "delivered"
    assert memory.cancel("sim-0-999", by="sre", why="a slip").kind == "not-found"


def test_cancelling_skips_the_calls_that_are_waiting():
    driver = Driver(research(options=PAUSES))
    driver.stop("b")
    driver.cancel(driver.send("start", "question", {"tasks": 2}))
    driver.resume("b")
    assert reasons(driver.exhausted) == [("lockgroove.skip", "cancelled")] * 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"a": "rounds = 3"}, "rounds"), ({"top": "types.t.repeats = 3"}, "repeats")],
)
def test_rounds_and_repeats_outlast_retention(settings, reason):
    memory = Memory(**settings)
    laps = [memory.emit("start", data=0)]
    for lap in range(4):
        memory.wait("8d")
        laps.append(memory.emit("a", laps[-1], lap + 1 if reason == "rounds" else 0))
    assert list(map(outcome, laps)) == ["delivered"] * 4 + [f"budget-exhausted:{reason}"]
    memory.wait("91d")
    assert set(memory.stored()) == {b"h", b"p"}


def test_a_token_that_comes_back_late_raises_an_alarm_and_one_that_was_used_does_not():
    memory = Memory(start='token_from = "ref"')
    used, late = (memory.emit("a", memory.emit("start")) for _ in range(2))
    assert memory.emit("start", data={"ref": used.token}).verdict.depth == 2
    memory.wait("3d")
    assert memory.emit("start", data={"ref": used.token}).verdict.depth == 0
    assert memory.latest_alarms() == []
    for _ in range(2):
        assert memory.emit("start", data={"ref": late.token}).verdict.depth == 0
    assert [(one.reason, one.count) for one in memory.latest_alarms()] == [("late-cause", 1)]


def test_a_source_can_name_its_cause_days_later():
    tokens = []
    driver = Driver(research(researcher=lambda _, call: tokens.append(call.token)))
    root = driver.send("start", "question", {"tasks": 1})
    driver.advance("30d")
    approval = driver.send("start", "approved", cause=tokens[0])
    assert (approval.root, approval.depth) == (root.root, 2)
    with pytest.raises(ValueError, match="lineage tokens"):
        driver.send("start", "approved", cause=root.event_id)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"start": RESERVE}, "only to handlers"),
        ({"a": BY_CUSTOMER}, "starts none"),
        ({"a": "budget.tokens = 5"}, "starts none"),
        ({"start": f"{BY_CUSTOMER}\naccount = 'x'"}, "keep one"),
        ({"extra": "[account_budget]\nper = '1h'"}, "limits nothing"),
        ({"a": "recovery.to = 'start'"}, "no handler start"),
        ({"a": "recovery.then = ['c']"}, "no wiring c"),
    ],
)
def test_a_setting_that_cannot_work_is_an_error(settings, said):
    with pytest.raises(LockgrooveError, match=said):
        parse_topology(topology_text(**settings))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"extra": CAP}, "applies to nothing"),
        ({"start": BY_CUSTOMER}, "nothing caps"),
        ({"extra": "[budget]\ntokens = 10", "a": RESERVE}, "no call will be permitted"),
        ({"extra": "[budget]\ncost = 10", "a": RESERVE}, "no `cost`"),
    ],
)
def test_a_limit_that_would_not_apply_is_warned_of(settings, said):
    found = warnings(parse_topology(topology_text(**settings)))
    assert [one for one in found if said in one.message]


@pytest.mark.parametrize(
    ("tokens", "emitted", "is_warned"),
    [(3999, "task", True), (4000, "task", False), (3999, "other", False)],
)
def test_a_sources_budget_is_compared_with_the_reservations_that_it_leads_to(
    tokens, emitted, is_warned
):
    start = f"emits = ['question']\nbudget.tokens = {tokens}"
    text = research_topology(start=start, a=f"emits = ['{emitted}']", b=RESERVE)
    keys = [one.key for one in warnings(parse_topology(text))]
    assert ("wirings.start.budget.tokens" in keys) == is_warned
