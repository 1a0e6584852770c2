"""Failures that nobody foresaw: which of them may be put down to one record."""

from collections.abc import Iterator
from contextlib import contextmanager

from lockgroove.core.model.enums import Reason
from lockgroove.core.model.journal import Stamp
from lockgroove.wire.registry_payloads import RegistryDownError

NOT_THE_RECORDS_FAULT = (MemoryError, OSError, RegistryDownError)
"""The same record may well be read a moment later, so these never become a verdict."""


@contextmanager
def if_possible() -> Iterator[None]:
    """Gives up on the block if a record makes it fail."""
    try:
        yield
    except NOT_THE_RECORDS_FAULT:
        raise
    except Exception:
        return


def class_of(error: BaseException) -> str:
    """All that may be said of an error, as its message can quote the payload."""
    return type(error).__name__[:80]


def is_unforeseen(stamp: Stamp) -> bool:
    """Version 1 borrows another reason, whose own details are sentences."""
    return stamp.fault is Reason.UNREADABLE or (
        stamp.fault is Reason.BAD_ATTRIBUTE and stamp.detail.isidentifier()
    )
