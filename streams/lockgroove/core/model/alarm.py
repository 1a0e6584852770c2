"""What an owner is told. An alarm holds ids, names, field paths and counts, and never a value."""

from msgspec import Struct

from lockgroove.core.model.enums import AlarmKind, Severity, Waiver
from lockgroove.core.model.verdict import Spending


class ChangedPath(Struct, frozen=True):
    path: str
    laps: int
    """On how many laps it differed from the lap before."""


SAMPLED = ChangedPath("(sampled)", 0)
"""Ends the paths of a report that compared only a sample. The alarm's schema can gain no field."""


class Convergence(Struct, frozen=True, kw_only=True):
    """How the latest events of one type differed from lap to lap."""

    type: str
    laps: int
    trend: str
    """`converging`, `steady`, `swinging`, `diverging` or `unchanged`."""
    changed: tuple[ChangedPath, ...]
    ignore: str | None
    """Where only timestamps and ids moved: the lines of topology that would catch the loop."""

    @property
    def sampled(self) -> bool:
        """Whether the payloads were too large to compare whole."""
        return SAMPLED in self.changed

    @property
    def paths(self) -> tuple[ChangedPath, ...]:
        """`changed`, without the mark of a sample."""
        return tuple(one for one in self.changed if one != SAMPLED)


class Alarm(Struct, frozen=True, kw_only=True):
    """A group of like signals. It is published again, under the same id, as its count grows."""

    id: str
    revision: int
    notify: bool
    """Whether this revision is news: the first, ten times the count, or an hour on."""
    deployment: str
    kind: AlarmKind
    severity: Severity
    wiring: str
    owner: str
    reason: str
    count: int
    first_time: int
    last_time: int
    event: str
    root: str
    type: str
    cycle: tuple[str, ...]
    waived_by: Waiver | None
    summary: str
    advice: str
    command: str
    link: str
    """The event's page in the console."""
    spending: tuple[Spending, ...]
    convergence: Convergence | None
