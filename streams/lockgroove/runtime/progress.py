"""How far a wiring has got in one partition, when events finish out of order.

The committed offset is that of the oldest unfinished event. What is finished beyond it is kept in
the commit's metadata, so that one paced event does not make a restart repeat everything after it.
Format 1 is "1:" and then, in turn, the length of a run to do and of a run to skip. A crowd would
need too many runs, so each has a mark, ";ROOT@OFFSET": from there on, no event of it is skipped.
"""

from collections import deque
from itertools import accumulate, pairwise

_METADATA_LIMIT = 3900  # Brokers take 4096 bytes.


class Progress:
    def __init__(self, offset: int, metadata: str | None = None) -> None:
        self.next = offset
        self.pending: dict[int, int] = {}
        """The size of each unfinished event of no crowd, by offset and in order."""
        self.pending_bytes = 0
        self.crowds: dict[str, dict[int, None]] = {}
        """The offsets of each crowd's unfinished events, in order."""
        self.reads_ahead = False
        """While it is set, `next` stands still, and what begins is a page from beyond it."""
        self.ahead: dict[int, int | None] = {}
        """The size of each such page by offset, or None once it is finished."""
        self.ahead_bytes = 0
        self._finished, self._marks = _decode(offset, metadata or "")

    def is_finished(self, offset: int, root: str) -> bool:
        """Whether an earlier owner finished it, or it was begun ahead. Ask in order of offset."""
        if self.reads_ahead:
            return offset in self.ahead or any(a <= offset < b for a, b in self._finished)
        if offset in self.ahead:
            if (size := self.ahead.pop(offset)) is not None:
                self.ahead_bytes -= size
                self.begin(offset, size)
            return True
        while self._finished and self._finished[0][1] <= offset:
            self._finished.popleft()
        skipped = bool(self._finished) and self._finished[0][0] <= offset
        return skipped and offset < self._marks.get(root, offset + 1)

    def begin(self, offset: int, size: int, crowd: str | None = None) -> None:
        if self.reads_ahead:
            self.ahead[offset] = size
            self.ahead_bytes += size
        elif crowd:
            self.crowds.setdefault(crowd, {})[offset] = None
        else:
            self.pending[offset] = size
            self.pending_bytes += size

    def finish(self, offset: int, crowd: str | None = None) -> None:
        if offset in self.ahead:
            self.ahead_bytes -= self.ahead[offset] or 0
            self.ahead[offset] = None
        elif crowd:
            del self.crowds[crowd][offset]
            if not self.crowds[crowd]:
                del self.crowds[crowd]
        else:
            self.pending_bytes -= self.pending.pop(offset)

    def checkpoint(self) -> tuple[int, str]:
        inherited = [(max(a, self.next), b) for a, b in self._finished if b > self.next]
        marks = {root: max(at, self.next) for root, at in self._marks.items() if inherited}
        marks |= {root: next(iter(offsets)) for root, offsets in self.crowds.items()}
        done_ahead = (at for at, size in self.ahead.items() if size is None and at >= self.next)
        inherited = sorted([*inherited, *((at, at + 1) for at in done_ahead)])
        offsets = [*self.pending, self.next]
        oldest = position = min([offsets[0], *marks.values()])
        gaps = ((a + 1, b) for a, b in pairwise([oldest - 1, *offsets]) if b > a + 1)
        runs, ending = "1:", "".join(f";{root}@{at}" for root, at in marks.items())
        for start, end in (*gaps, *inherited):
            run = f"{start - position},{end - start},"
            if len(runs) + len(run) + len(ending) > _METADATA_LIMIT:
                break  # The rest would be handled again, and its outputs dropped as resends.
            runs, position = runs + run, end
        return oldest, runs + ending if position > oldest else runs


def _decode(offset: int, metadata: str) -> tuple[deque[tuple[int, int]], dict[str, int]]:
    version, _, body = metadata.partition(":")
    runs, *endings = body.split(";")
    lengths = runs.split(",")[:-1]
    marks = {root: at for root, _, at in (ending.rpartition("@") for ending in endings)}
    numbers = (*lengths, *marks.values())
    if version != "1" or not all(number.isdecimal() and len(number) < 20 for number in numbers):
        return deque(), {}
    edges = list(accumulate(map(int, lengths), initial=offset))[1:]
    finished = deque(zip(edges[::2], edges[1::2], strict=False))
    return finished, {root: int(at) for root, at in marks.items()}
