"""What becomes of an attempt that is interrupted at each point.

The judge's deadlines and `recover reconcile` both follow this table, and the docs are checked
against it.
"""

from enum import Enum
from typing import NamedTuple

from lockgroove.core.model.phases import Phase


class OutputProgress(Enum):
    """How far an attempt's output has got, where it has no verdict yet."""

    NONE = "none"
    RAW = "in the raw topic"
    JOURNALLED = "in the journal"


class CrashState(NamedTuple):
    interrupted: str
    reconciliation: str
    phases: tuple[Phase, ...]
    output: OutputProgress = OutputProgress.NONE
    when_overdue: Phase | None = None


CRASH_STATES = (
    CrashState(
        "before dispatch",
        "The attempt waits for one claim until the grant expires.",
        (Phase.ADMITTED,),
        when_overdue=Phase.EXPIRED,
    ),
    CrashState(
        "dispatch claimed, no outcome",
        "Never dispatched again. Past its deadline it is abandoned, and the owner is alarmed.",
        (Phase.CLAIMED,),
        when_overdue=Phase.ABANDONED,
    ),
    CrashState(
        "work failed",
        "Failed, and final. The lineage stays exhausted and the correction is kept.",
        (Phase.FAILED,),
    ),
    CrashState(
        "output written",
        "Judged once from the journal; the work does not run again.",
        (Phase.CLAIMED,),
        OutputProgress.RAW,
    ),
    CrashState(
        "transition failed",
        "The transaction aborted whole; it is redone from the recorded output.",
        (Phase.CLAIMED,),
        OutputProgress.JOURNALLED,
    ),
    CrashState(
        "completion written",
        "Nothing to do; a repeat reports the same outcome.",
        tuple(phase for phase in Phase if not phase.is_open and phase is not Phase.FAILED),
    ),
)


def crash_state(phase: Phase, output: OutputProgress = OutputProgress.NONE) -> CrashState:
    # Only a claimed attempt can have output that still matters.
    output = output if phase is Phase.CLAIMED else OutputProgress.NONE
    return next(row for row in CRASH_STATES if phase in row.phases and row.output is output)
