"""What is shown of the steps of a loop that never left one call."""

from collections.abc import Iterable
from typing import NamedTuple

LAP_SHOWN = 32
SUBJECT_SHOWN = 200
_TYPES_NAMED = 4


class Step(NamedTuple):
    type: str
    subject: str | None
    fingerprint: str


def name_types(lap: Iterable[Step]) -> str:
    """For logs and alarms, which may hold no subject."""
    types = list(dict.fromkeys(step.type for step in lap))
    return ", ".join(types[:_TYPES_NAMED]) + ", ..." * (len(types) > _TYPES_NAMED)
