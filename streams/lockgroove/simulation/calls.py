"""Writes a trace's events as a runtime would: a wiring with `reserve` gets a permit first.

One wiring's events with one cause are one call. Calls run one after another, so none has to wait.
"""

from itertools import count

from lockgroove.core.model.amounts import format_amount
from lockgroove.core.model.enums import HALTS, RESERVATION, SKIPPED_CALL
from lockgroove.core.model.permits import Decision
from lockgroove.simulation.deployment import Deployment
from lockgroove.wire.outgoing import Outgoing, binary_event, encode_data
from lockgroove.wire.records import RawRecord


class Calls:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._skips: dict[tuple[str, str], RawRecord | None] = {}
        self._numbers = count()

    def post(
        self, wiring: str, event: Outgoing, token: str | None, cause_type: str, time: int
    ) -> RawRecord:
        """The event's raw record, or if its call is not made, the record that says so."""
        deployment, policy = self._deployment, self._deployment.policy
        reserve = policy.wiring(wiring).reserve
        if not (token and reserve) or policy.for_type(cause_type).rules.must_deliver:
            return deployment.post(wiring, [event], time)[0]
        if (wiring, token) in self._skips:
            return self._skips[wiring, token] or deployment.post(wiring, [event], time)[0]

        id = f"{next(self._numbers):016}"
        attributes = {"id": id, "lineagetoken": token, "tryid": id}
        tokens, cost = map(format_amount, reserve.amounts)
        asked = encode_data({"tokens": tokens, "cost": cost, "starts": True})
        deployment.post(wiring, [binary_event(attributes | {"type": RESERVATION}, *asked)], time)
        permit, skip = deployment.permits[-1], None
        if permit.decision is Decision.REFUSED and permit.reason in HALTS:
            said = encode_data({"reason": permit.reason})
            note = binary_event(attributes | {"type": SKIPPED_CALL}, *said)
            (skip,) = deployment.post(wiring, [note], time)
        self._skips[wiring, token] = skip
        event = event._replace(headers=[*event.headers, ("ce_tryid", id.encode())])
        return skip or deployment.post(wiring, [event], time)[0]
