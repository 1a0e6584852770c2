from decimal import Decimal

import pytest
from msgspec.structs import replace

from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import FAILED_CALL, SILENT_CALL, SKIPPED_CALL
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import PolicyChange, SwitchChange, Tick
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire.outgoing import Outgoing
from tests.core.versioned import Versioned
from tests.support.memory import START, Memory, event, outcome

PAGES = "[types.page]\nmust_deliver = true\n"


def test_a_handler_needs_a_cause_that_it_consumes():
    memory = Memory(a='consumes = ["order.*"]')
    assert outcome(memory.emit("a")) == "rejected:missing-cause"
    assert outcome(memory.emit("a", memory.emit("start", type="order.placed"))) == "delivered"
    assert outcome(memory.emit("a", memory.emit("start"))) == "rejected:cause-not-consumed"


def test_a_source_joins_with_a_good_token_and_a_bad_one_is_alarmed():
    memory = Memory()
    assert memory.emit("start", memory.emit("start")).verdict.depth == 1
    assert outcome(ignored := memory.emit("start", "forged")) == "delivered"
    assert ignored.verdict.depth == 0
    assert [(one.kind, one.reason) for one in memory.latest_alarms()] == [("ignored", "bad-token")]


def test_a_resend_is_no_loop_no_charge_and_leaves_no_trace():
    memory = Memory(a="charge.cost = 1")
    root = memory.emit("start", data=0, id="r")
    first = memory.emit("a", root, 0, id="x")
    before = memory.stored()
    again = memory.emit("a", root, 0, id="x")
    assert (outcome(first), outcome(again)) == ("suppressed-loop:loop", "rejected:duplicate")
    assert again.verdict.repeats_event == first.verdict.event
    assert memory.emit("start", data=0, id="r").verdict.root == root.verdict.event
    assert memory.stored() == before


@pytest.mark.parametrize(
    "difference", [{"id": "y"}, {"id": None}, {"source": "s"}, {"data": 2}, {"wiring": "b"}, {}]
)
def test_a_resend_is_the_same_in_every_part(difference):
    memory = Memory()
    same = {"wiring": "a", "cause": memory.emit("start"), "data": 1, "id": "x"}
    memory.emit(**same)
    other = difference or {"cause": memory.emit("a", same["cause"])}
    assert outcome(memory.emit(**same | other)) == "delivered"


def test_the_handler_nearest_to_a_loop_is_responsible_and_never_a_source():
    memory = Memory(loops=1)
    *_, last = memory.chain("x", "y")
    echo = memory.emit("start", last, "x").verdict
    assert (echo.responsible, echo.responsible_owner, echo.cycle) == ("a", "team-a", ("a", "start"))
    assert memory.emit("start", memory.emit("start", data=1), 1).verdict.responsible == "start"
    assert list(memory.switches) == ["a"]


def test_a_long_lap_still_names_every_wiring():
    memory = Memory()
    tip = memory.emit("b", memory.emit("start", data="x"))
    for _ in range(100):
        tip = memory.emit("a", tip)
    assert memory.emit("a", tip, "x").verdict.cycle == ("b", "a")


def test_a_refusal_carries_its_evidence():
    memory = Memory("[budget]\ndepth = 40", a="charge = { tokens = 2, cost = 0.01 }")
    *path, refused = memory.chain(*range(42))
    found = refused.verdict.evidence
    assert (found.reason, found.limit, found.used) == ("depth", "40", "41")
    assert (found.events, found.tokens, found.cost) == (41, "82", "0.41")
    assert [hop.event for hop in found.path] == [one.verdict.event for one in path[-32:]]
    assert [(one.wiring, one.events) for one in found.spending] == [("start", 1), ("a", 40)]
    assert found.digest == found.computed_digest() != replace(found, events=1).computed_digest()
    assert bytes.fromhex(found.digest) in b"".join(memory.stored().values())


@pytest.mark.parametrize(
    ("reason", "tight"),
    [
        ("depth", {"extra": "[budget]\ndepth = 1"}),
        ("events", {"extra": "[budget]\nevents = 2"}),
        ("tokens", {"extra": "[budget]\ntokens = 1", "a": "charge.tokens = 1"}),
        ("rounds", {"a": "rounds = 1"}),
    ],
)
def test_a_raised_limit_and_expiry_reopen_nothing(reason, tight):
    memory = Memory(**tight)
    _, cause, refused = memory.chain(0, 1, 2)
    assert outcome(refused) == f"budget-exhausted:{reason}"
    memory.change()
    memory.wait("30d")
    assert outcome(memory.emit("a", cause)) == f"budget-exhausted:{reason}"
    for_the_branch_only = reason in ("depth", "rounds")
    assert (outcome(memory.emit("b", cause)) == "delivered") == for_the_branch_only


def test_a_poll_that_has_run_out_stays_out_and_may_give_up():
    memory = Memory("[types.t]\nrepeats = 1")
    _, cause, refused = memory.chain("poll", "poll", "poll")
    memory.change("[types.t]\nrepeats = 9")
    assert (
        outcome(refused) == outcome(memory.emit("a", cause, "poll")) == "budget-exhausted:repeats"
    )
    assert outcome(memory.emit("a", cause, "gave up")) == "delivered"


def test_exhaustion_is_recorded_when_another_row_decides():
    memory = Memory("[budget]\ncost = 1")
    root = memory.emit("start", data=0)
    assert outcome(memory.emit("a", root, 0, spentcost="1.01")) == "suppressed-loop:loop"
    memory.change()
    assert outcome(memory.emit("a", root)) == "budget-exhausted:cost"


@pytest.mark.parametrize("report", ["-1", "NaN", "Infinity", "sNaN", "lots"])
def test_a_bad_report_counts_as_nothing_and_alarms(report):
    memory = Memory("[budget]\ntokens = 10")
    assert memory.emit("start", spenttokens=report).verdict.left.tokens == "10"
    assert [one.reason for one in memory.latest_alarms()] == ["bad-report"]


def test_extreme_reports_stay_exact_and_small():
    memory = Memory("[budget]\ncost = 1")
    root = memory.emit("start", spentcost="1")
    assert outcome(memory.emit("a", root, spentcost="1e-999999")) == "budget-exhausted:cost"
    assert len(memory.emit("start", spentcost="9e999999").verdict.evidence.cost) == 31


def test_a_call_that_emits_nothing_is_charged_and_is_no_event():
    memory = Memory("[budget]\ncost = 1\n[types.'*']\nmust_deliver = true", a="charge.cost = 0.25")
    root = memory.emit("start")
    assert memory.emit("a", root, None, SILENT_CALL, spentcost="0.5", id="1") is None
    assert outcome(memory.emit("a", root, None, SILENT_CALL, id="1")) == "rejected:duplicate"
    assert outcome(memory.emit("start", None, None, SILENT_CALL)) == "rejected:missing-cause"
    assert outcome(memory.emit("a", root, None, FAILED_CALL)) == "rejected:handler-failed"
    total = memory.lineage(root).total
    assert (total.events, total.cost) == (1, Decimal(1))


def test_a_resent_page_is_coalesced_and_not_charged_again():
    memory = Memory(PAGES, a="charge.cost = 1")
    root = memory.emit("start")
    first, again = (memory.emit("a", root, 1, "page", id="p") for _ in range(2))
    assert (outcome(again), again.verdict.coalesced) == ("delivered:duplicate", True)
    assert not first.verdict.coalesced
    assert memory.lineage(root).total.cost == 1


def test_the_subject_window_slides_over_masked_subjects():
    limit = 'subject_limit = { events = 2, per = "1m" }'
    memory = Memory("[types.t]\nsubject_masks = ['-copy\\d+$']", start=limit)

    def at(second, subject="s"):
        return outcome(
            memory.send("start", event(subject=subject, key=f"{second}"), START + second * 1000)
        )

    refused = "budget-exhausted:subject-limit"
    assert [at(0), at(30, "s-copy1"), at(59), at(59, "other")] == [
        "delivered",
        "delivered",
        refused,
        "delivered",
    ]
    assert [at(60), at(89), at(90)] == ["delivered", refused, "delivered"]


def test_a_backlog_does_not_look_like_a_burst():
    memory = Memory(start='subject_limit = { events = 1, per = "1m" }', partitions=1)
    ahead = memory.send("start", event(subject="ahead"), START + 10**7)
    behind = [memory.send("start", event(subject="s"), START + n * 60_000) for n in range(5)]
    assert set(map(outcome, behind)) == {"delivered"}
    assert {one.verdict.time for one in behind} == {ahead.verdict.time}


def test_events_over_the_rate_are_paced_and_refused_only_past_max_delay():
    memory = Memory(PAGES + '[budget]\nrate = { events = 2, per = "1m", max_delay = "2m" }')
    root = memory.emit("start")
    children = [memory.emit("a", root) for _ in range(6)]
    waits = [
        one.verdict.not_before and (one.verdict.not_before - START) // 1000 for one in children
    ]
    assert waits == [None, 60, 60, 120, 120, None]
    assert outcome(children[-1]) == "budget-exhausted:rate"
    assert memory.emit("a", root, type="page").verdict.not_before is None
    memory.wait("3m")
    assert outcome(memory.emit("a", root)) == "delivered"


def test_in_version_1_observe_mode_waives_the_wirings_own_rules_and_not_the_lineages():
    memory = Versioned(1, "[budget]\ndepth = 3", a='mode = "observe"\nrounds = 1', loops=1)
    _, *seen = memory.chain(0, 0, 1, 2, 3)
    expected = ["delivered:loop", "delivered:rounds", "delivered:rounds", "budget-exhausted:depth"]
    assert list(map(outcome, seen)) == expected
    assert seen[0].verdict.waived_by == "observe"
    assert outcome(memory.emit("a")) == "delivered:missing-cause"
    assert not memory.switches
    memory.change(partitions=1)
    assert outcome(memory.emit("a", seen[0])) == "delivered"


def test_a_stale_control_is_ignored():
    memory = Memory(partitions=1)
    first = memory.journal[0][0][0]
    assert isinstance(first, PolicyChange)
    memory.change("[budget]\ndepth = 0", partitions=1)
    memory.set_switch("b", stopped=False)
    memory.append(0, first)
    memory.append(0, SwitchChange(wiring="b", number=1, stopped=True, time=0, by="", why=""))
    assert outcome(memory.emit("b", memory.emit("start"))) == "budget-exhausted:depth"


def test_an_event_of_a_wiring_that_was_just_removed_is_rejected():
    memory = Memory('[wirings.c]\nkind = "source"\nowner = "o"')
    stamped = memory.stamper.stamp(memory.raw("c", event()), "c")
    memory.change()
    assert outcome(memory.take(stamped)) == "rejected:unknown-wiring"


def test_of_two_controls_with_one_number_the_first_stands():
    memory, other = Memory(partitions=1), Memory("[budget]\ndepth = 0", partitions=1)
    memory.append(0, other.journal[0][0][0])
    memory.set_switch("a", stopped=False)
    memory.append(0, replace(memory.switches["a"], stopped=True))
    assert outcome(memory.emit("a", memory.emit("start"))) == "delivered"


def test_the_state_keeps_the_schema_ids_of_its_policy():
    memory = Memory(partitions=1)
    memory.append(0, replace(memory.journal[0][0][0], number=2, schema_ids={"test.delivered": 7}))
    assert memory.states[0].schema_ids == {"test.delivered": 7}


def test_a_partition_that_has_lost_its_policy_is_not_judged():
    with pytest.raises(LockgrooveError, match=r"partition 3 has no policy before offset 9: its st"):
        judge(Tick(START), 9, State(MemoryStore(), 3))


def test_in_version_1_observe_mode_waives_neither_a_fault_nor_a_stop():
    memory = Versioned(1, a='mode = "observe"')
    assert outcome(memory.send("a", Outgoing(None, b"{}", []))) == "rejected:missing-type"
    memory.set_switch("a", stopped=True)
    assert outcome(memory.emit("a", memory.emit("start"))) == "suppressed-loop:kill-switch"


@pytest.mark.parametrize(
    ("payloads", "cut"),
    [
        ("ABABAB", True),
        ("ABABA", False),
        ("ATBTCTDTET", False),
        ("ABABCABAB", False),
        ("AAAA", True),
    ],
)
def test_stall_cuts_the_third_time_of_one_step_with_no_new_key_between(payloads, cut):
    *before, last = map(outcome, Memory(a='rule = "stall"').chain(*payloads))
    assert set(before) == {"delivered"}
    assert last == ("suppressed-loop:loop" if cut else "delivered")


def test_only_a_page_whose_key_is_on_its_path_is_coalesced():
    memory = Memory(PAGES, a='mode = "observe"')
    first = memory.emit("start", data=0, type="page")
    again, other = (memory.emit("b", first, data, "page") for data in (0, 1))
    observed = memory.chain(0, 0)[-1]
    coalesced = [one.verdict.coalesced for one in (first, again, other, observed)]
    assert coalesced == [False, True, False, False]


def test_a_skipped_call_is_on_record_with_no_charge_and_no_refusal():
    memory = Memory(a="charge.cost = 1")
    root = memory.emit("start", data=0)
    skipped = memory.emit("a", root, {"reason": "cooldown"}, SKIPPED_CALL)
    assert (outcome(skipped), skipped.verdict.evidence) == ("rejected:cooldown", None)
    assert memory.lineage(root).total.cost == 0


def test_a_verdict_has_the_detail_of_a_fault_only_if_that_is_its_reason():
    memory = Memory()
    root = memory.emit("start")
    first, again = (memory.emit("a", root, {"error": "Oops"}, FAILED_CALL, id="1") for _ in "12")
    assert (outcome(first), first.verdict.detail) == ("rejected:handler-failed", "Oops")
    assert (outcome(again), again.verdict.detail) == ("rejected:duplicate", "")


def test_a_handler_that_only_consumes_an_event_is_not_blamed_for_its_echo():
    memory = Memory(a='consumes = ["t"]', b='consumes = ["out"]')
    out = memory.emit("a", memory.emit("start", data=0), type="out")
    assert memory.emit("start", out, 0).verdict.responsible == "a"
