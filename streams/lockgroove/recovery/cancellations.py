"""What a request to cancel needs, and what its answer means."""

from lockgroove.core.grants.terms import read_terms
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Entry, EventId, Submission, stamp_of
from lockgroove.core.model.verdict import Halt, HaltKind
from lockgroove.core.policy.versions import Version
from lockgroove.wire.grants import LONGEST_REASON


def require_cancelling(version: Version, reason: str) -> None:
    if not version.stops_calls:
        raise LockgrooveError(
            "cancelling needs deployment version 2; see `lockgroove apply --upgrade --dry-run`"
        )
    if not 0 < len(reason.strip().encode(errors="replace")) <= LONGEST_REASON:
        raise LockgrooveError(f"give a --reason of up to {LONGEST_REASON:,} bytes")


def root_of(event: EventId, entry: Entry | None) -> str:
    """`entry` is the event's own. If the journal has deleted it, the event can only be the root."""
    if isinstance(entry, Submission) and (terms := read_terms(entry.terms)):
        return terms.root
    stamp = entry and stamp_of(entry)
    return str(event._replace(offset=stamp.cause.root) if stamp and stamp.cause else event)


def require_cancelled(answer: Halt) -> Halt:
    if answer.kind is HaltKind.NOT_FOUND:
        raise LockgrooveError(
            f"the judge has no lineage {answer.root}: that is not an event of this deployment, or "
            "its lineage has been idle for longer than `token_lifetime`"
        )
    return answer
