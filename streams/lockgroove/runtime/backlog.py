"""The events that one handler has read and not finished, in bounded memory.

A lineage with many events waiting is a crowd. A crowd's events do not count toward their
partition's limit, so reading goes on past them; once they fill their own room, only their offsets
are kept.
"""

from collections import Counter
from typing import NamedTuple

from lockgroove.runtime.progress import Progress
from lockgroove.runtime.scheduler import PAGES
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.records import Partition

A_CROWD = 50
_MOST_CROWDS = 32  # so that their marks fit in a commit; any more wait as ordinary events do
_MOST_PENDING, _MOST_PENDING_BYTES = 10_000, 16 << 20  # for each partition
_MOST_CROWDED = 250_000  # for all crowds; over twice the default `events` budget


class Job(NamedTuple):
    at: Partition
    offset: int
    progress: Progress
    root: str
    key: int
    """A hash. Jobs with one key keep their order."""
    crowd: str | None
    judged: Judged | None
    """None if it must be read again."""
    size: int
    is_page: bool = False

    @property
    def queue(self) -> str | None:
        """What a `Scheduler` is given as its crowd."""
        return PAGES if self.is_page else self.crowd


class Backlog:
    def __init__(self) -> None:
        self._waiting: Counter[str] = Counter()
        self._crowds: dict[str, str] = {}  # so that a crowd's jobs share one string
        self._crowded = self._crowded_kept = self._crowded_bytes = 0

    def add(
        self,
        at: Partition,
        offset: int,
        progress: Progress,
        judged: Judged,
        size: int,
        *,
        is_page: bool = False,
    ) -> Job:
        root, record = judged.verdict.root, judged.record
        if self._waiting[root] >= A_CROWD and len(self._crowds) < _MOST_CROWDS:
            self._crowds.setdefault(root, root)
        self._waiting[root] += 1
        crowd = None if is_page else self._crowds.get(root)
        keep = not crowd or _share(self._crowded_kept, self._crowded_bytes) < 1
        key = hash(record.key or record.subject or root)
        job = Job(
            at, offset, progress, crowd or root, key, crowd, judged if keep else None, size, is_page
        )
        progress.begin(offset, size, crowd)
        self._count(job, 1)
        return job

    def finish(self, job: Job) -> None:
        job.progress.finish(job.offset, job.crowd)
        self.give_up(job)

    def give_up(self, job: Job) -> None:
        """Leave it unfinished, for its partition's next owner."""
        self._count(job, -1)
        self._waiting[job.root] -= 1
        if not self._waiting[job.root]:
            del self._waiting[job.root]
            self._crowds.pop(job.root, None)

    def load(self, progress: Progress) -> float:
        """At 1, no more may be read of that partition."""
        crowded = self._crowded / _MOST_CROWDED if progress.crowds else 0
        return max(_share(len(progress.pending), progress.pending_bytes), crowded)

    def may_read_ahead(self, progress: Progress) -> bool:
        """Whether there is room for more pages from beyond a partition that is full."""
        return _share(len(progress.ahead), progress.ahead_bytes) < 1

    def _count(self, job: Job, sign: int) -> None:
        if job.crowd:
            self._crowded += sign
            if job.judged:
                self._crowded_kept += sign
                self._crowded_bytes += sign * job.size


def _share(events: int, size: int) -> float:
    return max(events / _MOST_PENDING, size / _MOST_PENDING_BYTES)
