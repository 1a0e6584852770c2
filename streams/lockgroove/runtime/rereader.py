"""Reads again the events of a crowd that the backlog had no room for, a stretch at a time."""

from collections import OrderedDict
from threading import Lock

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import offset_of, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.runtime.backlog import Job
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.records import Partition

_STRETCH, _STRETCH_BYTES = 500, 256 << 10
_MOST_STRETCHES = 64


class Rereader:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster, self._group = cluster, group
        self._reader: Reader | None = None  # Most handlers never need its connections.
        self._stretches: OrderedDict[tuple[Partition, str], dict[int, Judged]] = OrderedDict()
        self._lock = Lock()

    def event_of(self, job: Job) -> Judged:
        with self._lock:
            stretch = self._stretches.pop((job.at, job.root), {})
            if job.offset not in stretch:
                stretch = self._read_from(job)
            judged = stretch.pop(job.offset)
            if stretch:
                self._stretches[job.at, job.root] = stretch
            if len(self._stretches) > _MOST_STRETCHES:
                self._stretches.popitem(last=False)
            return judged

    def close(self) -> None:
        with self._lock:
            if self._reader:
                self._reader.close()

    def _read_from(self, job: Job) -> dict[int, Judged]:
        self._reader = self._reader or Reader(self._cluster, self._group, seeks=True)
        end = min(job.offset + _STRETCH, max(job.offset + 1, job.progress.next))
        stretch, size = {}, 0
        for message in self._reader.read({job.at: job.offset}, {job.at: end}):
            if size < _STRETCH_BYTES and (judged := verdict_of(message)).verdict.root == job.root:
                stretch[offset_of(message)] = judged
                size += len(message)
        if job.offset not in stretch:
            raise LockgrooveError(
                f"{job.at[0]} partition {job.at[1]} no longer has offset {job.offset}: it was "
                "deleted before its handler was called. Give the topic a longer retention"
            )
        return stretch
