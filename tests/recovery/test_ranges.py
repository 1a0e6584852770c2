"""One grant for all that a wiring had suppressed in a range of time."""

from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from lockgroove import App, LockgrooveError
from lockgroove.audit.forecast import forecast
from lockgroove.audit.replay import Range, replay
from lockgroove.core.judge.state import RANGES_KEY, GrantedRanges
from lockgroove.core.model.durations import DAY, as_datetime
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.releases import Suppressed
from lockgroove.recovery import RangeGrant, sign_range
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from lockgroove.wire.grant_files import read_grant
from lockgroove.wire.grants import Original, revocation_record, submission_record
from tests.core.versioned import Versioned
from tests.support.grants import APPROVERS, KEY, grant_for
from tests.support.memory import START, Memory, event, outcome, topology_text
from tests.support.recordings import MemoryRecording


class Cut(Memory):
    def __init__(self, extra="", **settings):
        super().__init__(APPROVERS + extra, **settings)

    def loop(self, wiring="a", type="t"):
        root = self.emit("start", type=type, key=f"k{self.now}-{len(self.verdicts)}")
        cut = self.emit(wiring, root, root.record.value, type)
        assert cut.verdict.verdict == "suppressed-loop"
        return cut

    def emit(self, wiring, cause=None, data=..., type="t", **attributes):
        if isinstance(data, bytes):
            outgoing = event(type, {}, cause, **attributes)._replace(value=data)
            return self.send(wiring, outgoing)
        return super().emit(wiring, cause, data, type, **attributes)

    def grant(self, key=KEY, deployment="sim", wiring="a", **terms):
        terms = {"since": START, "until": self.now, "reason": "a retry"} | terms
        return sign_range(deployment, wiring, key, now=as_datetime(self.now), **terms)

    def submit(self, grant):
        return self.request(submission_record(grant, "request", "operator")).notice

    def ask(self, grant, *refused):
        """As an operator who asks for more than the grant covers."""
        events = [Suppressed.of(one.verdict, one.record.type) for one in refused]
        return [one.outcome for one in self.release_events(events, grant.id)]

    def admitted(self, **terms):
        grant = self.grant(**terms)
        assert self.submit(grant).phase == "released"
        return grant


def test_each_event_is_released_once_and_whole_in_every_partition():
    memory = Cut()
    cut = [memory.loop() for _ in range(20)]
    assert len({EventId.parse(one.verdict.event).partition for one in cut}) == 4
    memory.set_switch("a", stopped=True)
    cut.append(memory.loop())
    memory.set_switch("a", stopped=False)

    grant, before = memory.admitted(), len(memory.verdicts)
    assert memory.ask(grant, *cut) == ["delivered"] * 21
    again = {one.verdict.released_from: one for one in memory.verdicts[before:]}
    assert [again[one.verdict.event].record for one in cut] == [one.record for one in cut]
    assert {one.verdict.grant for one in again.values()} == {grant.id}
    memory.ask(memory.admitted(), *cut)
    assert len(memory.verdicts) == before + 21
    assert [one.notice.approval.approver for one in memory.notices] == ["lead", "lead"]
    assert replay(MemoryRecording(memory), Range()).mismatches == 0


def test_the_judge_keeps_to_the_wiring_the_times_and_the_types_that_were_signed():
    memory = Cut()
    early = memory.loop()
    memory.wait("1m")
    since, covered = memory.now, memory.loop()
    others = [early, memory.loop("b"), memory.loop(type="u")]
    grant = memory.admitted(since=since, until=since + DAY, types=["t*"])
    memory.wait("1s")
    others.append(memory.loop())  # Signed for, but it had not happened.
    assert memory.submit(grant).phase == "released"
    assert memory.ask(grant, *others, covered) == ["not-released"] * 4 + ["delivered"]


def test_a_spent_budget_is_never_released():
    memory = Cut("[budget]\nevents = 2")
    root = memory.emit("start", data=1)
    cut = memory.emit("a", root, 1)
    spent = [memory.emit("a", root) for _ in range(2)][-1]
    rejected = memory.emit("a")
    assert list(map(outcome, (spent, rejected))) == [
        "budget-exhausted:events",
        "rejected:missing-cause",
    ]
    (tried,) = forecast(MemoryRecording(memory), memory.suppressed("a"), START, is_granted=True)
    assert (tried.outcome, tried.reason) == ("budget-exhausted", "events")

    endings = memory.ask(memory.admitted(), spent, rejected, cut)
    assert endings == ["not-released", "not-released", "budget-exhausted"]
    assert memory.lineage(root).total.events == 2


def test_a_true_loop_that_is_released_is_cut_on_its_next_lap():
    memory = Cut()
    memory.ask(memory.admitted(), cut := memory.loop())
    released = memory.verdicts[-1]
    assert outcome(memory.emit("a", released, cut.record.value)) == "suppressed-loop:loop"


@pytest.mark.parametrize(
    ("make", "denial"),
    [
        (lambda memory: memory.grant(Ed25519PrivateKey.generate()), "unknown-approver"),
        (lambda memory: memory.grant(deployment="other"), "other-deployment"),
        (lambda memory: memory.grant(wiring="nobody"), "unknown-wiring"),
        (lambda memory: widened(memory.grant()), "bad-signature"),
        (lambda memory: (memory.grant(), memory.wait("25h"))[0], "expired"),
        (
            lambda memory: (memory.grant(), memory.set_switch("a", stopped=True))[0],
            "wiring-stopped",
        ),
    ],
)
def test_a_grant_that_is_turned_down_releases_nothing(make, denial):
    memory = Cut()
    cut, grant = memory.loop(), make(memory)
    assert memory.submit(grant).denial == denial
    memory.set_switch("a", stopped=False)
    assert memory.ask(grant, cut) == ["not-released"]


def widened(grant):
    return grant._replace(terms=replace(grant.terms, since=0))


@pytest.mark.parametrize("is_admitted", [False, True])
def test_a_revoked_grant_releases_no_more(is_admitted):
    memory = Cut()
    cut = [memory.loop() for _ in range(8)]
    grant = memory.admitted() if is_admitted else memory.grant()
    revoked = memory.request(revocation_record(grant.terms, "request", "operator", "no"))
    assert (revoked.notice.phase, memory.submit(grant).denial) == ("revoked", "revoked")
    assert set(memory.ask(grant, *cut)) == {"not-released"}


def test_a_stop_or_the_expiry_ends_a_release_and_uses_up_no_event():
    memory = Cut()
    cut, grant = memory.loop(), memory.admitted()
    memory.set_switch("a", stopped=True)
    assert memory.ask(grant, cut) == ["not-released"]
    memory.set_switch("a", stopped=False)
    memory.wait("25h")
    assert memory.ask(grant, cut) == ["not-released"]
    assert memory.ask(memory.admitted(), cut) == ["delivered"]


def test_expired_grants_leave_the_state():
    memory = Cut()
    memory.admitted()
    memory.wait("2d")
    latest = memory.admitted()
    assert [list(one.read(RANGES_KEY, GrantedRanges).by_grant) for one in memory.states] == [
        [latest.id]
    ] * 4


def test_version_1_does_not_know_range_grants():
    memory = Versioned(1, APPROVERS)
    grant = sign_range("sim", "a", KEY, since=0, until=START, reason="a retry")
    assert memory.request(submission_record(grant, "r", "operator")).notice.denial == "bad-grant"


def test_a_range_grant_is_read_back_from_its_file():
    grant = Cut().grant(types=["t"])
    assert read_grant(grant.to_json(), "grant.json") == grant
    with pytest.raises(LockgrooveError, match="bad-grant"):
        RangeGrant.from_json(grant.to_json().replace('"since"', '"from"'))


def test_a_release_of_one_event_keeps_its_headers_but_not_its_report_of_spending():
    memory = Cut()
    root = memory.emit("start", data=1)
    retry = event("t", 1, root, id="r", time="2030-01-01T00:00:00Z", spenttokens=5)
    cut = memory.send("a", retry._replace(headers=[*retry.headers, ("x-retries", b"2")]))
    _, partition, offset = EventId.parse(cut.verdict.event)
    original = Original.of(memory.topics.read((memory.names.journal, partition))[offset])
    grant = grant_for(cut, release=True, reason="a retry", now=as_datetime(memory.now))
    memory.request(submission_record(grant, "request", "operator", original))
    headers = [(one.name, one.value) for one in memory.verdicts[-1].record.headers]
    assert outcome(memory.verdicts[-1]) == "delivered"
    assert headers[-2:] == [("ce_time", b"2030-01-01T00:00:00Z"), ("x-retries", b"2")]
    assert len(dict(headers)) == len(headers)
    assert memory.lineage(root).total.tokens == 5


def test_the_driver_releases_in_bulk():
    app, calls = App(parse_topology(topology_text())), []

    @app.handler("a", consumes=["t"])
    def retry(event, call):
        calls.append(event.data)
        if calls.count(event.data) == 1:
            call.emit("t", event.data)

    driver = Driver(app)
    for number in range(3):
        driver.send("start", "t", number)
        driver.advance("1m")
    released = driver.release("a", since=driver.now - timedelta(minutes=2))
    assert [(one.data, one.verdict) for one in released] == [(1, "delivered"), (2, "delivered")]
    assert sorted(calls) == [0, 1, 1, 2, 2]
