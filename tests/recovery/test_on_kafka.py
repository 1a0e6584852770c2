"""Recovery with real processes."""

import json
import shutil
import signal

import pytest
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from lockgroove.recovery import Recovery
from lockgroove.runtime.handler import claim_record
from tests.support.grants import KEY, SPENT_AT_TWO, grant_for
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually, lockgroove

REVIEWER = """
import os, signal, time
from lockgroove.runtime import claimant

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

if os.environ.get("FATE") == "die before claiming":
    claimant.claim_record = die

@app.handler("b", consumes=["never"])
def review(event, call):
    with open(os.environ["CALLS"], "a") as calls:
        print(event.grant, file=calls)
    while os.environ.get("FATE") == "wait" and not os.path.exists(os.environ["GO"]):
        time.sleep(0.02)
    if os.environ.get("FATE") == "die while working":
        die()
    if event.data == "fail":
        raise RuntimeError
    if os.environ.get("FATE") != "wait":  # There, the output must be the next record.
        call.spend(cost=7)
    call.emit("remark")
    call.emit("ok", event.data)
"""


class Scene:
    def __init__(self, deploy):
        self.site = site = deploy(topology_text(SPENT_AT_TWO, a="charge.cost = 1"))
        site.environment |= {
            name: str(site.folder / name) for name in ("CALLS", "GO", "FAULT_ARMED")
        }
        (site.folder / "CALLS").touch()
        self.worker = site.worker().ready()
        self.cause = site.emit("a", site.emit("start", data=0), 1)
        self.refused = site.emit("a", self.cause, {"cost": 900, "keep": 1.10})
        self.recovery = Recovery(site.file, bootstrap=site.cluster.bootstrap)

    def admit(self, **terms):
        grant = grant_for(self.refused, **terms)
        assert self.recovery.submit(grant).ok
        return grant

    def reviewer(self, fate=""):
        return self.site.handlers(REVIEWER, FATE=fate)

    def calls(self, grant):
        return (self.site.folder / "CALLS").read_text().split().count(grant.id)

    def row(self, grant):
        (finding,) = self.recovery.reconcile(grant.id, timeout=0)
        return finding.row.interrupted, finding.status.phase

    def reaches(self, grant, row, phase):
        eventually(lambda: self.row(grant) == (row, phase), f"{row}: {phase}")

    def check_the_lineage_is_still_spent(self):
        self.site.send_all("b", [event("probe", None, self.cause)])
        (child,) = eventually(
            lambda: [one for one in self.site.verdicts() if one.record.type == "probe"]
        )
        then, now = self.refused.verdict.evidence, child.verdict.evidence
        assert outcome(child) == "budget-exhausted:events"
        assert (now.events, now.cost, now.spending) == (then.events, then.cost, then.spending)


@pytest.fixture
def scene(deploy):
    scene = Scene(deploy)
    with scene.recovery:
        yield scene


def test_from_the_command_line_with_racing_submissions_and_replicas(scene):
    site, refused = scene.site, scene.refused.verdict.event
    stale = site.emit("b", scene.cause, "from before the grant", "ok")
    assert {one["event"] for one in site.json("recover", "list")[0]} == {
        refused,
        stale.verdict.event,
    }
    shown = site.cli("recover", "show", refused, "--out", "plan.json", "--export", "refusal.json")
    assert "events (3 of 2)" in shown.stdout
    plan = site.folder / "plan.json"
    plan.write_text(plan.read_text().replace("900", "450"), encoding="utf-8-sig", newline="\r\n")
    locked = KEY.private_bytes(
        Encoding.PEM, PrivateFormat.OpenSSH, BestAvailableEncryption(b"open")
    )
    (site.folder / "key").write_bytes(locked)

    terms = "--artifact plan.json --to b --accept ok --key key --reason cheaper --out grant.json"

    def sign_offline(**options):
        return lockgroove(
            "recover", "grant", "refusal.json", *terms.split(), cwd=site.folder, **options
        )

    assert "passphrase is missing or wrong" in sign_offline(stdin=b"shut\n", status=1).stderr
    changed = [
        line
        for line in sign_offline(stdin=b"open\n").stdout.splitlines()
        if line[:2] in ("- ", "+ ")
    ]
    assert changed == ['-  "cost": 900,', '+  "cost": 450,']

    grant = site.folder / "grant.json"
    (site.folder / "forged.json").write_text(grant.read_text().replace("cheaper", "cheapen"))
    assert "bad-signature" in site.cli("recover", "submit", "forged.json", status=1).stderr
    racers = [site.python("-m", "lockgroove", "recover", "submit", grant) for _ in range(8)]
    assert sorted(racer.ended() for racer in racers) == [0] + [1] * 7
    assert sum("already-used" in racer.log for racer in racers) == 7
    site.emit("b", scene.cause, "stale, and after the grant", "ok")
    assert site.json("recover", "status", grant)[0][0]["state"] == "admitted"

    scene.worker.stop()  # Both replicas claim before any claim is judged.
    for replica in [scene.reviewer(), scene.reviewer()]:
        replica.ready()
    eventually(
        lambda: (
            sum(b"lockgroove.claim" in repr(one.headers()).encode() for one in site.read("raw.b"))
            == 2
        )
    )
    shutil.rmtree(site.folder / "disk")
    site.worker().ready()
    (accepted,) = eventually(
        lambda: [one for one in site.verdicts() if one.verdict.grant and one.token]
    )
    assert json.loads(accepted.record.value) == {"cost": 450, "keep": 1.1}
    assert "already-used" in site.cli("recover", "submit", grant, status=1).stderr
    told = site.cli("recover", "status", refused).stdout
    assert "Approved by lead" in told
    assert "refused: already-claimed" in told
    assert len((site.folder / "CALLS").read_text().split()) == 1
    scene.check_the_lineage_is_still_spent()


def test_a_handler_killed_before_its_claim_or_after_it(scene):
    waiting = scene.admit(deadline="5s")
    assert scene.reviewer("die before claiming").ended() == -signal.SIGKILL
    assert scene.row(waiting) == ("before dispatch", "admitted")

    assert scene.reviewer("die while working").ended() == -signal.SIGKILL
    scene.worker.kill()
    assert scene.row(waiting) == ("dispatch claimed, no outcome", "claimed")
    scene.reviewer().ready()
    scene.site.worker().ready()
    scene.reaches(waiting, "completion written", "abandoned")
    assert scene.calls(waiting) == 1
    (alarm,) = eventually(lambda: scene.site.alarms("recovery"))
    assert (alarm.reason, alarm.owner) == ("abandoned", "team-b")

    revoked = grant_for(scene.refused)
    assert scene.recovery.revoke(revoked, reason="second thoughts").ok
    assert scene.recovery.submit(revoked).notice.denial == "revoked"


def test_work_that_failed_stays_failed_through_kills(scene):
    grant, reviewer = scene.admit(artifact=b'"fail"'), scene.reviewer()
    scene.reaches(grant, "work failed", "failed")
    reviewer.kill()
    scene.worker.kill()
    scene.site.worker().ready()
    scene.reviewer().ready()
    scene.check_the_lineage_is_still_spent()
    assert (scene.row(grant), scene.calls(grant)) == (("work failed", "failed"), 1)
    assert scene.recovery.status(grant.id)[0].admission.record.value == b'"fail"'


@pytest.mark.parametrize(
    ("fault", "row", "phase"),
    [
        (("stamp", "before"), "output written", "claimed"),
        (("judge", "inside"), "transition failed", "claimed"),
        (("judge", "committed"), "completion written", "accepted"),
    ],
)
def test_a_worker_killed_as_the_output_passes(scene, fault, row, phase):
    site = scene.site
    scene.worker.stop()
    victim = site.worker(fault=(*fault, 1))
    grant, reviewer = scene.admit(), scene.reviewer("wait")
    eventually(lambda: scene.calls(grant))
    for signal_file in ("FAULT_ARMED", "GO"):
        (site.folder / signal_file).touch()
    assert victim.ended() == -signal.SIGKILL
    reviewer.kill()
    assert scene.row(grant) == (row, phase)
    said = site.cli("recover", "reconcile", "--timeout", "0", status=int(phase == "claimed"))
    assert row in said.stdout

    scene.reviewer()
    site.worker()
    assert site.json("recover", "reconcile")[0][0]["state"] == "accepted"
    scene.check_the_lineage_is_still_spent()
    assert [outcome(one) for one in site.final_verdicts() if one.record.type == "ok"] == [
        "delivered"
    ]
    assert scene.calls(grant) == 1


def test_an_output_is_found_after_its_handler_was_renamed(scene):
    site, grant = scene.site, scene.admit()
    attempt = scene.recovery.status(grant.id)[0].admission
    site.send_all("b", [claim_record(attempt, "n" * 16)])
    scene.reaches(grant, "dispatch claimed, no outcome", "claimed")
    scene.worker.stop()
    site.send_all("b", [event("ok", None, attempt)])
    site.write(site.file.read_text().replace("[wirings.b]", '[wirings.c]\nrenamed_from = "b"'))
    site.cli("apply")
    assert "output written" in site.cli("recover", "reconcile", "--timeout", "0", status=1).stdout
