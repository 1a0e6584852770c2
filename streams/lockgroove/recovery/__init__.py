"""The recovery authority: sign one attempt at a refused event, submit it, and follow it.

The rules are in `core.judge.admission` and `core.judge.attempts`.
"""

from lockgroove.core.grants.terms import Allowance
from lockgroove.recovery.client import Answer, Recovery
from lockgroove.recovery.keys import load_key, public_key
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.signing import sign, sign_joint
from lockgroove.recovery.status import Status
from lockgroove.wire.grants import Grant, JointGrant

__all__ = [
    "Allowance",
    "Answer",
    "Grant",
    "JointGrant",
    "Recovery",
    "Refusal",
    "Status",
    "load_key",
    "public_key",
    "sign",
    "sign_joint",
]
