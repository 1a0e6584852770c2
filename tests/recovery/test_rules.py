import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from lockgroove.core.grants.crash_states import CRASH_STATES
from lockgroove.core.model.durations import DAY, HOUR, MINUTE
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Submission, Tick
from lockgroove.core.model.phases import MEANINGS, Denial
from lockgroove.recovery import Allowance, Grant, Refusal, sign
from lockgroove.runtime.handler import claim_record
from lockgroove.wire.grants import revocation_record, submission_record
from lockgroove.wire.outgoing import Outgoing
from tests.support.grants import APPROVERS, KEY, SPENT_AT_TWO, TERMS, Exhausted
from tests.support.memory import START, outcome
from tests.support.programs import ROOT

RELEASE = {"release": True, "reason": "meant"}


def resigned(grant, **terms):
    terms = replace(grant.terms, **terms)
    return Grant(terms, KEY.sign(terms.signed_bytes()), grant.artifact)


def denial_of(memory, grant):
    return memory.submit(grant).notice.denial


def test_each_refusal_has_its_own_reason():
    memory = Exhausted()
    good = memory.grant()
    elsewhere = {name: getattr(good.terms, name).replace("sim", "x") for name in ("event", "root")}
    revoked = memory.grant()
    memory.revoke(revoked)
    for denial, grant in {
        "other-deployment": resigned(good, **elsewhere),
        "unknown-approver": memory.grant(key=Ed25519PrivateKey.generate()),
        "bad-signature": good._replace(terms=replace(good.terms, to="a")),
        "other-artifact": good._replace(artifact=b'"other"'),
        "no-evidence": resigned(good, event=memory.cause.verdict.event),
        "evidence-differs": resigned(good, evidence="0" * 64),
        "revoked": revoked,
        "expired": resigned(good, expires=memory.now - 1),
        "unreadable-artifact": resigned(good, type="a\nb"),
        "unknown-wiring": memory.grant(to="start"),
        "not-releasable": resigned(good, to=None),
    }.items():
        assert denial_of(memory, grant) == denial
    assert memory.request(Outgoing(None, b"junk", [("terms", b"{")])).notice.denial == "bad-grant"
    assert [denial_of(memory, one) for one in (good, good, memory.grant())] == [
        None,
        "already-used",
        "attempt-open",
    ]


def test_no_changed_byte_of_a_grant_or_an_exported_refusal_is_admitted():
    memory = Exhausted()
    grant, exported = memory.grant().to_json(), Refusal.of(memory.refused).to_json()

    def mangled(text):
        for at, character in enumerate(text):
            if not character.isspace():
                yield text[:at] + chr(ord(character) ^ 1) + text[at + 1 :]

    denials = set()
    for text in mangled(grant):
        try:
            denials.add(denial_of(memory, Grant.from_json(text)))
        except LockgrooveError:
            denials.add("unreadable")
    assert denials == {"unreadable", "bad-signature", "other-artifact", "unknown-approver"}
    for text in mangled(exported):
        with pytest.raises(LockgrooveError):
            Refusal.from_json(text)
    # Nor does it help to go round the command's own check.
    refusal = Refusal.from_json(exported)
    doctored = replace(refusal, evidence=replace(refusal.evidence, events=1))
    assert denial_of(memory, sign(doctored, KEY, **TERMS)) == "evidence-differs"
    assert denial_of(memory, Grant.from_json(grant.replace("\n", "\r\n"))) is None


def test_only_claimed_output_of_the_target_under_the_attempts_token_settles_it():
    memory = Exhausted()
    attempt = memory.submit(memory.grant())
    assert attempt.record.value == b'"mended"'
    assert outcome(memory.emit("b", attempt, type="ok")) == "budget-exhausted:not-claimed"
    assert memory.claim(attempt, wiring="a").denial == "not-the-target"
    assert memory.claim(attempt, "1" * 16).phase == "claimed"
    assert memory.claim(attempt, "2" * 16).denial == "already-claimed"
    assert outcome(memory.emit("b", memory.cause, type="ok")) == "budget-exhausted:events"
    assert outcome(memory.emit("a", attempt, type="ok")) == "budget-exhausted:not-granted"
    assert outcome(memory.emit("b", attempt, type="page")) == "delivered:not-accepted"
    assert memory.phase() == "claimed"
    assert outcome(memory.emit("b", attempt, type="ok")) == "delivered"
    assert outcome(memory.emit("b", attempt, type="ok")) == "budget-exhausted:attempt-closed"
    assert memory.phase() == "accepted"


def test_what_follows_is_held_to_the_grants_wirings_and_allowance():
    memory = Exhausted()
    before = memory.counters()
    attempt = memory.claimed(allowance=Allowance(events=2))
    accepted = memory.emit("b", attempt, "x", "ok")
    assert (accepted.verdict.grant, accepted.verdict.left.cost) == (attempt.notice.grant, "96")
    assert outcome(memory.emit("b", accepted)) == "budget-exhausted:not-granted"
    assert outcome(memory.emit("a", accepted, 0)) == "suppressed-loop:loop"
    onward = memory.emit("a", memory.emit("a", accepted))
    assert outcome(onward) == "delivered"
    assert outcome(memory.emit("a", onward)) == "budget-exhausted:events"
    assert memory.counters() == before


@pytest.mark.parametrize(
    ("type", "phase"),
    [("no", "not-accepted"), ("lockgroove.failure", "failed"), ("lockgroove.call", "failed")],
)
def test_the_first_outcome_is_final(type, phase):
    memory = Exhausted()
    before, attempt = memory.counters(), memory.claimed()
    page = memory.emit("b", attempt, type="page")
    memory.emit("b", attempt, type=type)
    for wiring, cause in (("b", attempt), ("a", page)):
        assert outcome(memory.emit(wiring, cause, type="ok")) == "budget-exhausted:attempt-closed"
    assert (memory.phase(), memory.counters()) == (phase, before)
    assert denial_of(memory, memory.grant()) is None


def test_deadlines_hold_with_or_without_a_tick_and_alarm_the_owner():
    memory = Exhausted()
    memory.submit(memory.grant(expires="1h"))
    memory.wait("61m")
    assert memory.phase() == "expired"
    attempt = memory.claimed(deadline="1m")
    memory.now += 60_001
    assert outcome(memory.emit("b", attempt, type="ok")) == "budget-exhausted:attempt-closed"
    alarms = [(one.reason, one.owner) for one in memory.latest_alarms() if one.kind == "recovery"]
    assert alarms == [("expired", "team-b"), ("abandoned", "team-b")]
    memory.wait("91d")
    assert set(memory.stored()) == {b"h", b"p"}


def test_revoking_closes_an_open_attempt_and_no_finished_one():
    memory = Exhausted()
    grant = memory.grant()
    attempt = memory.submit(grant)
    assert memory.revoke(grant).phase == "revoked"
    assert memory.claim(attempt).denial == memory.revoke(grant).denial == "attempt-closed"


def test_a_refused_root_can_be_attempted():
    memory = Exhausted(start='subject_limit = { events = 1, per = "1h" }')
    _, refused = (memory.emit("start", subject="s") for _ in range(2))
    attempt = memory.claimed(judged=refused)
    assert denial_of(memory, memory.grant(refused)) == "attempt-open"
    accepted = memory.emit("b", attempt, type="ok").verdict
    assert (accepted.verdict, accepted.root, accepted.depth) == (
        "delivered",
        refused.verdict.root,
        1,
    )


def test_a_loop_or_a_rejected_event_is_released_once_and_budgets_still_hold():
    memory = Exhausted()
    memory.change(APPROVERS)
    root, loop = memory.chain("same", "same")
    memory.set_switch("a", stopped=True)
    assert denial_of(memory, grant := memory.grant(loop, **RELEASE)) == "wiring-stopped"
    memory.set_switch("a", stopped=False)
    assert denial_of(memory, grant) is None
    released = memory.verdicts[-1]
    assert (outcome(released), released.record.value) == ("delivered", loop.record.value)
    assert (released.verdict.cause, released.verdict.released_from) == (
        root.verdict.event,
        loop.verdict.event,
    )
    assert outcome(memory.emit("a", released, "same")) == "suppressed-loop:loop"
    assert denial_of(memory, memory.grant(loop, **RELEASE)) == "already-used"

    broken = memory.send("a", Outgoing(b"k", b'{"cut', []))
    memory.submit(memory.grant(broken, artifact=b"{}", type="t", **RELEASE))
    assert (outcome(memory.verdicts[-1]), memory.verdicts[-1].record.key) == ("delivered", b"k")

    memory.submit(memory.grant(memory.emit("a", memory.cause, 0), **RELEASE))
    assert outcome(memory.verdicts[-1]) == "budget-exhausted:events"


def recovery_alarms(memory):
    return [one for one in memory.latest_alarms() if one.kind == "recovery"]


def test_an_answer_names_its_request_and_its_grant():
    memory = Exhausted()
    grant, refused = memory.grant(), memory.refused.verdict
    admitted, denied = (memory.submit(grant).notice for _ in range(2))
    for answer in (admitted, denied, revoked := memory.revoke(grant), memory.revoke(grant)):
        assert (answer.request, answer.by, answer.grant) == ("request", "operator", grant.id)
        assert (answer.event, answer.root, answer.to) == (refused.event, refused.root, "b")
    assert revoked.why == "no"


@pytest.mark.parametrize("revoking", [False, True])
def test_a_request_with_unreadable_terms_is_answered_too(revoking):
    memory = Exhausted()
    grant = memory.grant()
    request = (
        revocation_record(grant.terms, "request", "operator", "no")
        if revoking
        else submission_record(grant, "request", "operator")
    )
    headers = [(name, b"{" if name == "terms" else value) for name, value in request.headers]
    answer = memory.request(Outgoing(request.key, request.value, headers)).notice
    assert (answer.denial, answer.request, answer.by) == ("bad-grant", "request", "operator")


def test_a_submission_that_stands_for_no_event_is_a_bad_grant():
    memory = Exhausted(partitions=1)
    memory.submit(memory.grant())
    entry, record = memory.journal[0][-1]
    assert isinstance(entry, Submission)
    memory.append(0, replace(entry, stamp=None), record)
    assert memory.notices[-1].notice.denial == "bad-grant"


def test_each_revocation_that_changes_nothing_says_why():
    memory = Exhausted()
    grant = memory.grant()
    elsewhere = {name: getattr(grant.terms, name).replace("sim", "x") for name in ("event", "root")}
    assert memory.revoke(resigned(grant, **elsewhere)).denial == "other-deployment"
    assert memory.revoke(grant).phase == "revoked"
    assert memory.revoke(grant).denial == "revoked"
    memory.wait("91d")
    assert memory.revoke(grant).denial == "no-evidence"


def test_a_grant_may_name_every_wiring_and_is_good_at_the_moment_that_it_expires():
    memory = Exhausted()
    grant = memory.grant(then=["start", "a"], expires="1h")
    memory.wait("1h")
    assert denial_of(memory, grant) is None


def test_a_release_is_answered_with_its_approval_and_its_new_event_and_cannot_be_revoked():
    memory = Exhausted()
    grant = memory.grant(memory.emit("a"), **RELEASE)
    answer, released = memory.submit(grant).notice, memory.verdicts[-1].verdict
    assert (answer.phase, answer.output) == ("released", released.event)
    assert (answer.approval.approver, answer.approval.reason) == ("lead", "meant")
    assert (released.verdict, released.root, released.cause) == ("delivered", released.event, None)
    assert memory.revoke(grant).denial == "attempt-closed"


def test_a_resend_of_a_released_event_is_still_a_copy_of_the_first():
    memory = Exhausted()
    first = memory.emit("a", data=0, id="x")
    memory.submit(memory.grant(first, **RELEASE))
    assert memory.emit("a", data=0, id="x").verdict.repeats_event == first.verdict.event


@pytest.mark.parametrize(
    ("allowance", "left"),
    [(Allowance(), ("45", "98")), (Allowance(tokens="7", cost="3"), ("7", "3"))],
)
def test_the_allowance_is_what_was_granted_or_else_what_the_lineage_had_left(allowance, left):
    memory = Exhausted()
    memory.change(SPENT_AT_TWO.replace("cost = 100", "cost = 100\ntokens = 50"))
    memory.emit("a", memory.cause, spenttokens="5")
    attempt = memory.claimed(allowance=allowance)
    assert (attempt.notice.left.tokens, attempt.notice.left.cost) == left
    accepted = memory.emit("b", attempt, type="ok")
    within = memory.emit("a", accepted, spenttokens=left[0])
    assert outcome(within) == "delivered"
    assert outcome(memory.emit("a", within, spenttokens="1")) == "budget-exhausted:tokens"


def test_no_window_holds_back_what_follows_a_grant():
    memory = Exhausted()
    rate = 'cost = 100\nrate = { events = 1, per = "1m" }'
    limit = 'subject_limit = { events = 1, per = "1h" }'
    memory.change(SPENT_AT_TWO.replace("cost = 100", rate), a=limit)
    accepted = memory.emit("b", memory.claimed(), type="ok")
    onward = [memory.emit("a", accepted, subject="s") for _ in range(3)]
    assert {(outcome(one), one.verdict.not_before) for one in onward} == {("delivered", None)}


def test_observe_mode_does_not_waive_a_grants_terms():
    memory = Exhausted(b='mode = "observe"')
    assert outcome(memory.emit("b", memory.claimed(), type="no")) == "budget-exhausted:not-accepted"


def test_a_claim_that_loses_is_told_so_under_its_nonce():
    memory = Exhausted()
    lost = memory.claim(memory.claimed(), "2" * 16)
    assert (lost.request, lost.denial, lost.phase) == ("2" * 16, "already-claimed", None)


def test_a_claim_needs_the_token_of_an_attempt():
    memory = Exhausted()
    claim = claim_record(memory.submit(memory.grant())._replace(token=memory.cause.token), "n" * 16)
    assert outcome(memory.send("b", claim)) == "rejected:bad-claim"


def test_what_descends_from_a_page_does_not_settle_the_attempt():
    memory = Exhausted()
    page = memory.emit("b", memory.claimed(), type="page")
    assert outcome(memory.emit("b", page, type="ok")) == "budget-exhausted:attempt-closed"
    assert memory.phase() == "claimed"


def test_a_call_with_no_output_names_none_and_alarms_the_owner():
    memory = Exhausted()
    attempt = memory.claimed()
    memory.emit("b", attempt, type="lockgroove.call")
    assert memory.notices[-1].notice.output is None
    (alarm,) = recovery_alarms(memory)
    assert (alarm.reason, alarm.event) == ("failed", attempt.notice.attempt)
    assert alarm.root == memory.root.verdict.event
    assert attempt.notice.grant in alarm.summary + alarm.command


@pytest.mark.parametrize(("type", "waived_by"), [("t", None), ("page", "must-deliver")])
def test_an_accepted_attempt_alarms_only_of_a_wiring_that_was_left_out(type, waived_by):
    memory = Exhausted()
    attempt = memory.claimed()
    accepted = memory.emit("b", attempt, type="ok")
    assert recovery_alarms(memory) == []
    memory.emit("b", accepted, type=type)
    (alarm,) = recovery_alarms(memory)
    assert (alarm.reason, alarm.wiring, alarm.waived_by) == ("not-granted", "b", waived_by)
    assert attempt.notice.grant in alarm.summary + alarm.command


def test_output_at_the_very_deadline_is_in_time():
    memory = Exhausted()
    attempt = memory.claimed(deadline="1m")
    memory.wait("1m")
    assert outcome(memory.emit("b", attempt, type="ok")) == "delivered"


def test_an_attempt_is_abandoned_as_soon_as_its_deadline_has_passed():
    memory = Exhausted()
    memory.claimed(deadline="1m")
    memory.advance(START + MINUTE + 1)
    assert memory.phase() == "abandoned"


def test_one_tick_closes_every_overdue_attempt():
    memory = Exhausted(partitions=1)
    grants = [memory.grant(), memory.grant(memory.chain(0, 1, 2)[-1])]
    for grant in grants:
        memory.submit(grant)
    memory.append(0, Tick(START + 25 * HOUR))
    closed = [(one.notice.grant, one.notice.phase) for one in memory.notices[2:]]
    assert closed == [(grant.id, "expired") for grant in grants]


@pytest.mark.parametrize(("claim", "phase"), [(False, "expired"), (True, "abandoned")])
def test_an_attempt_ends_with_an_alarm_before_its_token_would_expire(claim, phase):
    memory = Exhausted(top='retention = "1h"\ntoken_lifetime = "1h"')
    attempt = memory.submit(memory.grant(expires="24h", deadline="24h"))
    if claim:
        memory.claim(attempt)
    due = memory.notices[-1].notice.due
    memory.wait("2d")
    assert memory.phase() == phase
    assert [one.reason for one in recovery_alarms(memory)] == [phase]
    assert due == START + HOUR - 1


def test_a_deadline_that_outlives_its_lineage_is_forgotten_with_it():
    memory = Exhausted(partitions=1)
    memory.submit(memory.grant(expires="30d"))
    memory.change(SPENT_AT_TWO, top='token_lifetime = "7d"', partitions=1)
    memory.append(0, Tick(START + 31 * DAY))
    assert set(memory.stored()) == {b"h", b"p"}


def test_an_attempt_stands_where_the_refused_event_did_however_late_it_is_judged():
    memory = Exhausted(partitions=1)
    memory.append(0, Tick(START + 80 * DAY))
    memory.emit("a", memory.cause)
    memory.append(0, Tick(START + 91 * DAY))
    assert memory.submit(memory.grant()).notice.depth == memory.refused.verdict.depth == 2


def test_the_docs_hold_the_crash_state_table_and_every_reason():
    page = (ROOT / "docs" / "recovery.md").read_text()
    rows = [
        f"| {row.interrupted} | `{'`, `'.join(row.phases)}` | {row.reconciliation} |"
        for row in CRASH_STATES
    ]
    assert "|---|---|---|\n" + "\n".join(rows) + "\n\n" in page
    of_claims = {Denial.ALREADY_CLAIMED, Denial.NOT_THE_TARGET}
    assert MEANINGS.keys() == set(Denial)
    assert [one for one in set(Denial) - of_claims if f"| `{one}` |" not in page] == []
