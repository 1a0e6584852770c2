"""How the stamp numbers the records of a stream."""

from typing import NamedTuple

from msgspec import Struct

SCATTERED = -1
"""In place of a journal partition: the records have gone to several, or to one not yet known."""


class Serial(Struct, frozen=True, array_like=True, gc=False):
    """A record's place in its stream."""

    stream: str
    number: int
    in_line: bool
    """Whether every record before it has kept its order without the resequencer."""


class Numbering(NamedTuple):
    """How far a stream has been numbered."""

    next: int = 0
    home: int = SCATTERED
    """The journal partition that all of its records have gone to."""

    def ends_line(self, home: int) -> bool:
        """Whether a record for `home` is the first to go elsewhere, and so needs a barrier."""
        return self.home not in (home, SCATTERED)

    def take(self, stream: str, home: int) -> tuple[Serial, "Numbering"]:
        """The serial of the next record, which goes to `home`, and the numbering after it."""
        if self.next and home != self.home:
            home = SCATTERED
        return Serial(stream, self.next, home != SCATTERED), Numbering(self.next + 1, home)
