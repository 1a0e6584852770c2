import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from lockgroove.core.grants.crash_states import CRASH_STATES
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.phases import MEANINGS, Denial
from lockgroove.recovery import Allowance, Grant, Refusal, sign
from lockgroove.wire.outgoing import Outgoing
from tests.support.grants import APPROVERS, KEY, TERMS, Exhausted
from tests.support.memory import outcome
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
