"""How far a wiring has got in one partition, when events finish out of order.

The committed offset is that of the oldest unfinished event. What is finished beyond it rides in
the commit's metadata, so that one paced event does not make a restart repeat everything after it.
Format 1 is "1:" and then, in turn, the length of a run to do and of a run to skip.
"""

from collections import deque
from itertools import accumulate, pairwise

_METADATA_LIMIT = 3900  # Brokers take 4096 bytes.


class Progress:
    def __init__(self, offset: int, metadata: str | None = None) -> None:
        self.next = offset
        self.pending: dict[int, int] = {}
        """The size of each unfinished event, by offset and in order."""
        self.pending_bytes = 0
        self._finished = deque(_decode(offset, metadata or ""))

    def is_finished(self, offset: int) -> bool:
        """Whether an earlier owner finished it. Ask in order of offset."""
        while self._finished and self._finished[0][1] <= offset:
            self._finished.popleft()
        return bool(self._finished) and self._finished[0][0] <= offset

    def begin(self, offset: int, size: int) -> None:
        self.pending[offset] = size
        self.pending_bytes += size

    def finish(self, offset: int) -> None:
        self.pending_bytes -= self.pending.pop(offset)

    def checkpoint(self) -> tuple[int, str]:
        offsets = [*self.pending, self.next]
        gaps = ((a + 1, b) for a, b in pairwise(offsets) if b > a + 1)
        inherited = ((max(a, self.next), b) for a, b in self._finished if b > self.next)
        metadata, position = "1:", offsets[0]
        for start, end in (*gaps, *inherited):
            run = f"{start - position},{end - start},"
            if len(metadata) + len(run) > _METADATA_LIMIT:
                break  # The rest would be handled again, and its outputs dropped as resends.
            metadata, position = metadata + run, end
        return offsets[0], metadata


def _decode(offset: int, metadata: str) -> list[tuple[int, int]]:
    version, _, runs = metadata.partition(":")
    lengths = runs.split(",")[:-1]
    if version != "1" or not all(length.isdecimal() and len(length) < 20 for length in lengths):
        return []
    edges = list(accumulate(map(int, lengths), initial=offset))[1:]
    return list(zip(edges[::2], edges[1::2], strict=False))
