"""An approver, and a lineage that has spent its budget."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.model.durations import as_datetime
from lockgroove.recovery import Refusal, sign
from lockgroove.recovery.signing import public_key
from lockgroove.runtime.handler import claim_record
from lockgroove.wire.grants import revocation_record, submission_record
from tests.support.memory import Memory

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
APPROVERS = f'[approvers]\nlead = "{public_key(KEY)} a comment"\n'
SPENT_AT_TWO = APPROVERS + "[budget]\nevents = 2\ncost = 100\n[types.page]\nmust_deliver = true\n"
TERMS = {"to": "b", "accept": ["ok"], "then": ["a"], "reason": "corrected", "artifact": b'"mended"'}


def grant_for(judged, key=KEY, **terms):
    return sign(Refusal.of(judged), key, **(terms if terms.get("release") else TERMS | terms))


class Exhausted(Memory):
    def __init__(self, **settings):
        super().__init__(
            SPENT_AT_TWO, **{"a": "charge.cost = 1", "b": "charge.cost = 2"} | settings
        )
        self.root, self.cause, self.refused = self.chain(0, 1, 2)

    def grant(self, judged=None, **terms):
        return grant_for(judged or self.refused, now=as_datetime(self.now), **terms)

    def submit(self, grant):
        return self.request(submission_record(grant, "request", "operator"))

    def revoke(self, grant):
        return self.request(revocation_record(grant.terms, "request", "operator", "no")).notice

    def claim(self, attempt, nonce="n" * 16, wiring="b"):
        self.send(wiring, claim_record(attempt, nonce))
        return self.notices[-1].notice

    def claimed(self, **terms):
        attempt = self.submit(self.grant(**terms))
        assert self.claim(attempt).phase == "claimed"
        return attempt

    def phase(self):
        return [one.notice.phase for one in self.notices if one.notice.phase][-1]

    def counters(self):
        lineage = self.lineage(self.root)
        return lineage.total, lineage.shares, lineage.spent
