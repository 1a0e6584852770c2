"""Which of a lineage's refusals still stand for work to be done.

An attempt that fails leaves a refusal of its own, so several refusals may stand for one piece of
work. To grant them all would do that work several times.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from lockgroove.core.model.enums import ABOUT_A_CALL, BUDGETS, Reason
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.phases import Phase
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.status import Status

_UNDER_WAY_OR_DONE = (Phase.ADMITTED, Phase.CLAIMED, Phase.ACCEPTED)
_DUE = (*BUDGETS, Reason.HANDLER_FAILED)


class RefusalFacts(NamedTuple):
    """Events may be named in any one way, such as by their ids or their offsets."""

    event: Hashable
    cause: Hashable
    wiring: str
    type: str | None
    reason: str | None


class AttemptFacts(NamedTuple):
    refused: Hashable
    phase: Phase | None


class PiecesOfWork:
    """A piece of work is a wiring, and the event that it emitted or was to be called for."""

    def __init__(
        self, refusals: Iterable[RefusalFacts], attempts: Mapping[Hashable, AttemptFacts]
    ) -> None:
        """`refusals` are all those of one lineage, in the journal's order."""
        self._refusals, self._attempts = list(refusals), attempts
        self.of: dict[Hashable, tuple[str, Hashable]] = {}
        for event, cause, wiring, type, _ in self._refusals:
            if type in ABOUT_A_CALL and cause is not None:
                attempt = attempts.get(cause)
                self.of[event] = (attempt and self.of.get(attempt.refused)) or (wiring, cause)
            else:
                self.of[event] = wiring, event

    def taken(self) -> set[Hashable]:
        """The refusals whose work an attempt is doing, or has done."""
        attempts = (one for one in self._attempts.values() if one.phase in _UNDER_WAY_OR_DONE)
        settled = {self.of.get(one.refused) for one in attempts}
        return {event for event, work in self.of.items() if work in settled}

    def outstanding(self) -> Collection[Hashable]:
        """One refusal for each piece that is not taken: the latest, which has any correction."""
        taken = self.taken()
        due = (one.event for one in self._refusals if one.reason in _DUE)
        return {self.of[event]: event for event in due if event not in taken}.values()


def is_short_of_budget_or_failed(refusal: Refusal) -> bool:
    return refusal.evidence.reason in _DUE


class RefusedWork:
    def __init__(self, refusals: Iterable[Refusal], grants: Iterable[Status]) -> None:
        """`refusals` are all those of one lineage."""
        in_order = sorted(refusals, key=lambda one: EventId.parse(one.event).offset)
        self._refusals: dict[Hashable, Refusal] = {one.event: one for one in in_order}
        self._attempts = {one.admission.notice.attempt: one for one in grants if one.admission}
        self._pieces = PiecesOfWork(
            map(_facts, in_order),
            {id: AttemptFacts(one.event, one.phase) for id, one in self._attempts.items()},
        )

    def outstanding(self) -> list[Refusal]:
        return [self._refusals[event] for event in self._pieces.outstanding()]

    def accepted(self, events: Iterable[str]) -> list[Status]:
        """The grants that have already done the work of any of these refusals."""
        work = self._pieces.of
        wanted = {work[one] for one in events if one in work}
        done = (one for one in self._attempts.values() if one.phase is Phase.ACCEPTED)
        return [one for one in done if work.get(one.event) in wanted]


def _facts(refusal: Refusal) -> RefusalFacts:
    found = refusal.evidence
    cause = found.path[-1].event if found.path else None
    return RefusalFacts(refusal.event, cause, found.wiring, found.type, found.reason)
