"""Which of a lineage's refusals still stand for work to be done.

An attempt that fails leaves a refusal of its own, so several refusals may stand for one piece of
work. To grant them all would do that work several times.
"""

from collections.abc import Iterable

from lockgroove.core.model.enums import ABOUT_A_CALL, BUDGETS, Reason
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.phases import Phase
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.status import Status

_UNDER_WAY_OR_DONE = (Phase.ADMITTED, Phase.CLAIMED, Phase.ACCEPTED)

_Work = tuple[str, str]
"""A wiring, and the event that it emitted or was to be called for."""


def is_short_of_budget_or_failed(refusal: Refusal) -> bool:
    reason = refusal.evidence.reason
    return reason in BUDGETS or reason is Reason.HANDLER_FAILED


class RefusedWork:
    def __init__(self, refusals: Iterable[Refusal], grants: Iterable[Status]) -> None:
        """`refusals` are all those of one lineage."""
        self._refusals = sorted(refusals, key=lambda one: EventId.parse(one.event).offset)
        self._attempts = {one.admission.notice.attempt: one for one in grants if one.admission}
        self._work: dict[str | None, _Work] = {}
        for refusal in self._refusals:
            self._work[refusal.event] = self._work_of(refusal)

    def outstanding(self) -> list[Refusal]:
        """One refusal for each piece of work: the latest, which has any correction."""
        due = filter(is_short_of_budget_or_failed, self._refusals)
        taken = (one for one in self._attempts.values() if one.phase in _UNDER_WAY_OR_DONE)
        settled = {self._work.get(one.event) for one in taken}
        latest = {self._work[one.event]: one for one in due}
        return [one for work, one in latest.items() if work not in settled]

    def accepted(self, events: Iterable[str]) -> list[Status]:
        """The grants that have already done the work of any of these refusals."""
        wanted = {self._work[one] for one in events if one in self._work}
        done = (one for one in self._attempts.values() if one.phase is Phase.ACCEPTED)
        return [one for one in done if self._work.get(one.event) in wanted]

    def _work_of(self, refusal: Refusal) -> _Work:
        evidence = refusal.evidence
        if not (evidence.type in ABOUT_A_CALL and evidence.path):
            return evidence.wiring, refusal.event
        cause = evidence.path[-1].event
        grant = self._attempts.get(cause)
        return (grant and self._work.get(grant.event)) or (evidence.wiring, cause)
