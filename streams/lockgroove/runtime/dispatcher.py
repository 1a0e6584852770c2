"""Feeds one handler from the delivered topic, at least once, holding back what is paced."""

import heapq
import time
from collections import deque
from itertools import count
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaException, Message, TopicPartition

from lockgroove.core.names import Names
from lockgroove.core.policy import compile_policy
from lockgroove.core.words import Ruling
from lockgroove.kafka.cluster import Cluster, Partition
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Inbox
from lockgroove.kafka.messages import headers_of, offset_of, partition_of, verdict_of, wall_clock
from lockgroove.runtime.caller import GRACE, Caller
from lockgroove.runtime.handler import Handler
from lockgroove.runtime.lanes import Lanes
from lockgroove.runtime.progress import Progress
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.routing import VERDICT_HEADER

_COMMIT_EVERY = 0.25
_MOST_PENDING, _MOST_PENDING_BYTES = 10_000, 16 << 20  # for each partition

log = structlog.get_logger()


class Job(NamedTuple):
    progress: Progress
    offset: int
    judged: Judged


class Dispatcher:
    def __init__(self, handler: Handler, cluster: Cluster, names: Names, caller: Caller) -> None:
        self._handler, self._cluster, self._caller = handler, cluster, caller
        self._controls = Controls.of_deployment(cluster, names)
        self._inbox = Inbox(cluster, names.handler_group(handler.wiring), self._hand_over)
        self._lanes = Lanes(handler.wiring, handler.concurrency, self._work)
        self._progress: dict[Partition, Progress] = {}
        self._committed: dict[Partition, tuple[int, str]] = {}
        self._full: set[Partition] = set()
        self._paced: list[tuple[int, int, Job]] = []
        self._order = count()
        self._done: deque[Job] = deque()
        self._paused = False

    @property
    def ready(self) -> bool:
        return self._inbox.joined and not self._inbox.waiting

    def run(self) -> None:
        inbox, last_commit = self._inbox, time.monotonic()
        try:
            self._obey()
            inbox.subscribe([self._controls.names.of(Ruling.DELIVERED)])
            while not self._caller.stopping.is_set():
                if self._lanes.failure:
                    raise self._lanes.failure
                batch = inbox.pull(500, 0.05)
                if self._controls.poll():
                    self._obey()
                for message in batch.messages:
                    self._admit(message)
                for at, position in batch.positions.items():
                    inbox.positions[at] = self._progress[at].next = position
                self._start(set(inbox.waiting))
                while self._paced and self._paced[0][0] <= wall_clock():
                    self._submit(heapq.heappop(self._paced)[2])
                self._collect()
                self._apply_back_pressure()
                if time.monotonic() - last_commit >= _COMMIT_EVERY:
                    self._commit()
                    last_commit = time.monotonic()
        finally:
            self._hand_over(set(self._progress))
            self._lanes.close()
            inbox.close()
            self._controls.close()

    def _obey(self) -> None:
        handler, controls = self._handler, self._controls
        self._policy = controls.policy
        removed = handler.wiring not in self._policy.topology.wirings
        paused = removed or (controls.is_stopped(handler.wiring) and handler.pauses(self._policy))
        if paused != self._paused:
            log.warning("paused" if paused else "resumed", wiring=handler.wiring)
        self._paused = paused
        self._lanes.pause(paused=paused)

    def _start(self, partitions: set[Partition]) -> None:
        if not partitions:
            return
        committed = self._inbox.committed(partitions)
        firsts = self._first_offsets(partitions - committed.keys())
        for at in partitions:
            found = committed.get(at)
            progress = Progress(found.offset, found.metadata) if found else Progress(firsts[at])
            self._progress[at] = progress
            self._inbox.start(at, progress.next)

    def _first_offsets(self, partitions: set[Partition]) -> dict[Partition, int]:
        """A wiring gets what was delivered since it joined the policy, and no history."""
        cluster, wiring = self._cluster, self._handler.wiring
        joined = next(
            change
            for change in self._controls.policies
            if wiring in compile_policy(change.document).topology.wirings
        )
        if joined.number == 1:
            return cluster.start_offsets(partitions)
        return cluster.offsets_since(partitions, joined.time)

    def _admit(self, message: Message) -> None:
        progress, offset = self._progress[partition_of(message)], offset_of(message)
        headers = dict(headers_of(message))
        if VERDICT_HEADER in headers:  # The other headers are the producer's own.
            type = verdict_of(message).record.type or ""
        else:
            type = (headers.get("ce_type") or b"").decode()
        if progress.is_finished(offset) or not self._handler.takes(type, self._policy):
            return
        job = Job(progress, offset, verdict_of(message))
        if self._handler.has_acted_on(job.judged.verdict):
            return
        progress.begin(offset, len(message))
        if not_before := job.judged.verdict.not_before:
            heapq.heappush(self._paced, (not_before, next(self._order), job))
        else:
            self._submit(job)

    def _submit(self, job: Job) -> None:
        verdict, _, record = job.judged
        self._lanes.submit(record.key or record.subject or verdict.root, job)

    def _work(self, job: Job) -> None:
        if self._caller.handle(self._handler, job.judged, self._policy):
            self._done.append(job)

    def _collect(self) -> None:
        while self._done:
            job = self._done.popleft()
            job.progress.finish(job.offset)

    def _apply_back_pressure(self) -> None:
        for at, progress in self._progress.items():
            load = max(
                len(progress.pending) / _MOST_PENDING, progress.pending_bytes / _MOST_PENDING_BYTES
            )
            if load >= 1 and at not in self._full:
                self._full.add(at)
                self._inbox.hold(at)
            elif load < 0.8 and at in self._full:
                self._full.remove(at)
                self._inbox.start(at, progress.next)

    def _commit(self) -> bool:
        now = {at: progress.checkpoint() for at, progress in self._progress.items()}
        offsets = [
            TopicPartition(*at, *to) for at, to in now.items() if to != self._committed.get(at)
        ]
        try:
            if offsets:
                self._inbox.consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException:
            return False
        self._committed = now
        return True

    def _hand_over(self, partitions: set[Partition]) -> None:
        leaving = {self._progress[at] for at in partitions if at in self._progress}
        self._lanes.withdraw(lambda job: job.progress in leaving, GRACE)
        self._paced = sorted(entry for entry in self._paced if entry[2].progress not in leaving)
        self._collect()
        # A group refuses commits at one stage of a rebalance. Giving up costs only a rerun.
        for _ in range(20):
            if self._commit():
                break
            time.sleep(0.1)
        self._full -= partitions
        for at in partitions:
            self._progress.pop(at, None)
            self._committed.pop(at, None)
