"""What an owner is told. An alarm holds ids, names, field paths and counts, and never a value."""

from enum import StrEnum

from msgspec import Struct

from lockgroove.core.model.enums import AlarmKind, Severity, Waiver
from lockgroove.core.model.verdict import Spending


class ChangedPath(Struct, frozen=True):
    path: str
    laps: int
    """On how many laps it differed from the lap before."""


class Mark(StrEnum):
    """A further fact in `changed`, as the alarm's schema can gain no field.

    Its entry has 0 laps, which no field's has, and a path that starts with the mark.
    """

    # Each of these is followed by a space and the path of a field.
    CLOCK = "(clock)"
    REQUEST_ID = "(request id)"
    FRESH_ID = "(fresh id)"
    """New on every lap. It may name the request, or the work itself."""
    TIME = "(time)"
    """The events' own times cannot show whether it is a clock."""
    COUNTER = "(counter)"
    # Followed by a type.
    PROGRESS_IN = "(progress in)"
    """The events of this type, between the laps, changed in more than clocks and ids."""
    # These stand alone.
    STUCK = "(stuck)"
    """On the latest laps only counters moved, beside any clocks and ids."""
    MORE = "(more)"
    """More fields changed than are listed."""
    SAMPLED = "(sampled)"

    def entry(self, about: str = "") -> ChangedPath:
        return ChangedPath(f"{self} {about}".rstrip(), 0)


SAMPLED = Mark.SAMPLED.entry()
"""Ends the paths of a report that compared only a sample."""


class Convergence(Struct, frozen=True, kw_only=True):
    """How the latest events of one type differed from lap to lap."""

    type: str
    laps: int
    trend: str
    """`converging`, `steady`, `swinging`, `diverging` or `unchanged`."""
    changed: tuple[ChangedPath, ...]
    ignore: str | None
    """Where only clocks and ids moved: the lines of topology that would catch the loop."""

    @property
    def sampled(self) -> bool:
        """Whether the payloads were too large to compare whole."""
        return SAMPLED in self.changed

    @property
    def paths(self) -> tuple[ChangedPath, ...]:
        """`changed`, without the marks."""
        return tuple(one for one in self.changed if one.laps)

    @property
    def unexplained(self) -> list[str]:
        """The listed paths that are not clocks or ids, and are not suspected of being clocks."""
        known = self.marked(Mark.CLOCK, Mark.REQUEST_ID, Mark.FRESH_ID, Mark.TIME)
        return [one.path for one in self.paths if one.path not in known]

    def has(self, mark: Mark) -> bool:
        return mark.entry() in self.changed

    def marked(self, *marks: Mark) -> list[str]:
        """What these marks are about."""
        return [
            one.path.removeprefix(f"{mark} ")
            for one in self.changed
            for mark in marks
            if one.path.startswith(f"{mark} ")
        ]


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
