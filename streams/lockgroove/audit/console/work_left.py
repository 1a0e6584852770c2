"""What `recover grant --whole-lineage` would take, worked out from the index alone."""

from collections.abc import Hashable
from typing import NamedTuple

from lockgroove.audit.history import History
from lockgroove.audit.index import ATTEMPT, Row
from lockgroove.core.model.enums import Ruling
from lockgroove.recovery.outstanding import AttemptFacts, PiecesOfWork, RefusalFacts


class WorkLeft(NamedTuple):
    refusals: list[Row]
    """The latest for each piece of work that no attempt has taken."""
    taken: set[Row]
    """The refusals whose work an attempt is doing, or has done."""
    attempts: int


def work_left(history: History, row: Row) -> WorkLeft:
    attempts: dict[Hashable, AttemptFacts] = {}
    refused: dict[Hashable, Row] = {}
    for one in history.index.lineage(row.home, row.root):
        if one.verdict == ATTEMPT:
            grant = history.grant_of(one)
            attempts[one.offset] = AttemptFacts(one.cause, grant.phase if grant else None)
        elif one.verdict != Ruling.DELIVERED:
            refused[one.offset] = one
    facts = (RefusalFacts(r.offset, r.cause, r.wiring, r.type, r.reason) for r in refused.values())
    pieces = PiecesOfWork(facts, attempts)
    outstanding = [refused[offset] for offset in pieces.outstanding()]
    return WorkLeft(outstanding, {refused[offset] for offset in pieces.taken()}, len(attempts))
