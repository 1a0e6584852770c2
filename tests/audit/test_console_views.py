"""What the console's pages are given, with no browser."""

import shlex

import pytest

from lockgroove.audit.console.views import Views
from lockgroove.audit.exports import ExportedRecording
from lockgroove.audit.history import History
from lockgroove.recovery import Refusal
from lockgroove.recovery.outstanding import RefusedWork
from lockgroove.recovery.status import fold
from tests.recovery.test_ranges import Cut
from tests.support.grants import Exhausted
from tests.support.memory import Memory, event
from tests.support.recordings import MemoryRecording, exported
from tests.support.tries import WireTry

OLD = '[wirings.old]\nkind = "handler"\nowner = "o"'
RENAMED = '[wirings.new]\nkind = "handler"\nowner = "o"\nrenamed_from = "old"'
CAPPED = '[budget]\ntokens = 20000\n[account_budget]\ntokens = 30000\nper = "1d"'


@pytest.fixture
def ask():
    def ask(memory, route, **query):
        recording = memory if hasattr(memory, "extent") else MemoryRecording(memory)
        with History(recording) as history:
            return Views(history, payloads=False).answer(f"/api/{route}", query)

    return ask


def offers(ask, memory, judged):
    steps = ask(memory, "event", id=judged.verdict.event)["next"]
    return [shlex.split(one.command)[1:] for one in steps[1:]]


def test_a_range_grant_says_what_it_covers_and_how_its_events_ended(ask, tmp_path):
    memory = Cut("[budget]\nevents = 2")
    cut = [memory.loop() for _ in range(3)]
    root = next(one for one in memory.verdicts if one.verdict.event == cut[0].verdict.root)
    memory.emit("b", root)
    grant = memory.admitted()
    assert "No event has been released" in ask(memory, "recovery")[0]["said"]
    memory.ask(grant, *cut)
    for source in (memory, ExportedRecording(exported(memory, tmp_path / "out"))):
        (shown,) = ask(source, "recovery")
        assert shown["said"] == (
            "lead approved the release of the suppressed events of a from 2030-03-17T17:46:40.000Z "
            f"to 2030-03-17T17:46:40.000Z, in grant {grant.id}: a retry. "
            "It has released 3 events: 2 delivered, 1 budget-exhausted."
        )
        assert ask(source, "event", id=cut[1].verdict.event)["outcomes"][0]["said"] == shown["said"]


def test_no_two_grants_are_offered_the_same_file(ask):
    memory = Exhausted()
    other = memory.emit("b", memory.cause)
    offered = [offers(ask, memory, one) for one in (memory.refused, other, memory.root)]
    memory.submit(grant := memory.grant())
    memory.revoke(grant)
    offered += [offers(ask, memory, one) for one in (memory.refused, memory.root)]
    assert all(sign[-1] == submit[-1] for *_, sign, submit in offered)
    written = [words[-1] for some in offered for words in some if "--out" in words]
    assert len(set(written)) == len(written) == 8


@pytest.mark.parametrize("table", ["", 'recovery = { to = "b", accept = ["ok"] }'])
def test_a_whole_lineage_is_offered_with_what_it_needs_while_work_is_left(ask, table):
    memory = Exhausted(a=table)

    def offered():
        refusals = [Refusal.of(one) for one in memory.verdicts if one.verdict.evidence]
        is_left = RefusedWork(refusals, fold(memory.notices)).outstanding()
        found = [one for one in offers(ask, memory, memory.root) if "--whole-lineage" in one]
        assert len(found) == bool(is_left)
        return found

    assert ("--to" in offered()[0]) == (not table)
    failure = memory.emit("b", memory.claimed(), {"error": "E"}, "lockgroove.failure")
    assert memory.phase() == "failed"
    assert offered()
    memory.submit(memory.grant(failure, type="t"))
    assert not offered()
    assert offers(ask, memory, memory.refused) == []


def test_an_attempt_is_no_edge_of_the_graph(ask):
    memory = Exhausted()
    before = ask(memory, "wirings")["edges"]
    memory.emit("b", memory.claimed(), type="ok")
    assert ask(memory, "wirings")["edges"] == before


def test_a_renamed_wiring_keeps_its_refusals_its_counts_and_its_share(ask):
    memory = Memory(OLD)
    root, first = memory.chain(1, 1, wiring="old")
    memory.emit("old", root, spenttokens=5)
    memory.wait("1m")
    memory.change(RENAMED)
    second = memory.emit("new", root, 1, spenttokens=7)
    for name in ("old", "new"):
        rows = ask(memory, "refusals", wiring=name)
        assert [(one["wiring"], one["renamed_to"]) for one in rows] == [
            ("new", None),
            ("old", "new"),
        ]
    for one in (first, second):
        assert offers(ask, memory, one)[-1][2:5] == ["new", "--since", "2030-03-17T17:46:40Z"]
    (edge,) = (one for one in ask(memory, "wirings")["edges"] if one["events"])
    assert (edge["consumer"], edge["events"]) == ("new", 3)
    hour = {
        one["wiring"]: one["verdicts"] for one in ask(memory, "overview")["last_hour"]["wirings"]
    }
    assert "old" not in hour
    assert hour["new"]["suppressed-loop"] == 2
    shares = ask(memory, "event", id=root.verdict.event)["lineage_spending"].shares
    assert [(one.wiring, one.tokens) for one in shares] == [("start", "0"), ("new", "12")]


@pytest.mark.parametrize(
    ("how", "charged"), [("lost", 8001), ("lease", 8001), ("next", 8001), ("retry", 0), ("open", 0)]
)
def test_a_try_that_was_given_up_is_charged_as_the_judge_charges_it(ask, how, charged):
    memory = Memory(CAPPED, start='account = "acme"', a="charge.tokens = 1")
    root = memory.emit("start")
    memory.wait("1s")
    first = WireTry(memory, root)
    first.ask(8000)
    if how in ("lost", "retry"):
        first.report(0, ending=how)
    if how in ("next", "retry"):
        WireTry(memory, root).ask(8000)
    memory.wait("1m" if how == "lease" else "1s")
    assert memory.lineage(root).total.tokens == charged
    shown = ask(memory, "event", id=root.verdict.event)
    assert shown["tries"][0].charged == ({"tokens": "8001", "cost": "0"} if charged else None)
    assert (
        shown["lineage_spending"].tokens == shown["account_use"]["used"]["tokens"] == str(charged)
    )


def test_a_call_whose_event_has_other_causes_is_not_silent(ask):
    memory = Memory(CAPPED)
    root, other = memory.emit("start"), memory.emit("start")
    WireTry(memory, other).finish(1000)
    WireTry(memory, root).finish(1000, "lockgroove.spend")
    memory.send("a", event("joined", 1, f"{root.token},{other.token}"))
    pages = [ask(memory, "event", id=one.verdict.event) for one in (root, other)]
    assert [one["tries"][0].silent for one in pages] == [False, True]
    assert [one["lineage_spending"].tokens for one in pages] == ["1000", "1000"]


def test_a_reservation_that_did_not_fit_is_told_from_overspending(ask):
    memory = Memory(CAPPED)
    root = memory.emit("start")
    WireTry(memory, root, "b").finish(17500)
    call = WireTry(memory, root)
    call.ask(4000)
    call.finish(0, "lockgroove.skip", {"reason": "tokens"})
    shown = ask(memory, "event", id=root.verdict.event)
    assert shown["stop_exceeded"]["by_reservation"]
    assert shown["lineage_spending"].over == {}


def test_a_search_ignores_spaces_around_it_unless_a_subject_has_them(ask):
    memory = Memory()
    plain, padded = (memory.emit("start", subject=one).verdict.event for one in ("x", "x "))
    for text, wanted in [(" x\t", plain), ("x ", padded)]:
        assert [one["event"] for one in ask(memory, "find", q=text)["events"]] == [wanted]
