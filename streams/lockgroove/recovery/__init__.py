"""The recovery authority: sign one attempt at a refused event, submit it, and follow it.

The rules are in `core.judge.admission`, `core.judge.attempts` and `core.judge.releases`.
"""

from lockgroove.core.grants.terms import Allowance
from lockgroove.core.model.releases import ReleaseEnding
from lockgroove.recovery.client import Answer, Recovery
from lockgroove.recovery.keys import load_key, public_key
from lockgroove.recovery.ranges import sign_range
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.signing import sign, sign_joint
from lockgroove.recovery.status import Status
from lockgroove.wire.grant_files import Grant, JointGrant, RangeGrant

__all__ = [
    "Allowance",
    "Answer",
    "Grant",
    "JointGrant",
    "RangeGrant",
    "Recovery",
    "Refusal",
    "ReleaseEnding",
    "Status",
    "load_key",
    "public_key",
    "sign",
    "sign_joint",
    "sign_range",
]
