"""Feeds one handler from its topics on Kafka, at least once, and commits its progress."""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cache
from math import inf
from threading import Event as Flag

import structlog
from confluent_kafka import KafkaException, Message, TopicPartition

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Inbox
from lockgroove.kafka.messages import offset_of, partition_of, raw_headers_of, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.registry import RETRY_AFTER, Registry
from lockgroove.runtime.backlog import Backlog, Job
from lockgroove.runtime.caller import GRACE, Caller
from lockgroove.runtime.handler import Handler
from lockgroove.runtime.invocation import Invocation
from lockgroove.runtime.lanes import Lanes
from lockgroove.runtime.listener import Listener
from lockgroove.runtime.progress import Progress
from lockgroove.runtime.rereader import Rereader
from lockgroove.runtime.subscription import Subscription
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.forwarding import BRIEF_VERDICT_HEADER, VERDICT_HEADER
from lockgroove.wire.own_records import unpacked_again, with_decoded
from lockgroove.wire.producer_schemas import for_version
from lockgroove.wire.records import DECODED_HEADER, ELEMENT_HEADER, Partition
from lockgroove.wire.registry_payloads import RegistryDownError

_COMMIT_EVERY = 0.25
_LONG_HANDOVER = 1.0

log = structlog.get_logger()


class Dispatcher:
    def __init__(
        self,
        handler: Handler,
        cluster: Cluster,
        names: Names,
        caller: Caller,
        stopping: Flag,
        grace: float = GRACE,
        *,
        listener: Listener,
    ) -> None:
        self._handler, self._cluster, self._caller = handler, cluster, caller
        self._stopping, self._grace, self._listener = stopping, grace, listener
        self._controls = Controls.of_deployment(cluster, names)
        topology = self._controls.handler_policy(handler.wiring).topology
        group = names.handler_group(topology.first_name(handler.wiring))
        self._inbox = Inbox(cluster, group, self._hand_over, lets_go_slowly=True)
        self._delivered = names.of(Ruling.DELIVERED)
        self._subscription = Subscription(handler, self._controls)
        self._with_unjudged: set[str] = set()
        self._registry = cache(Registry)
        self._lanes = Lanes(handler.wiring, handler.concurrency, self._work)
        self._backlog = Backlog()
        self._rereader = Rereader(cluster, names.readers)
        self._progress: dict[Partition, Progress] = {}
        self._committed: dict[Partition, tuple[int, str]] = {}
        self._full: set[Partition] = set()
        self._searched_to: dict[Partition, int] = {}
        """How far beyond its waiting events a full partition has been searched for pages."""
        self._done: deque[Job] = deque()
        self._paused = False
        self._next_commit = 0.0

    @property
    def ready(self) -> bool:
        return self._inbox.joined and not self._inbox.waiting

    def run(self) -> None:
        inbox = self._inbox
        try:
            self._obey()
            while not self._stopping.is_set():
                if failure := self._lanes.failure or self._listener.failure:
                    raise failure
                if self._subscription.follow():
                    inbox.subscribe(self._subscription.topics)
                batch = inbox.pull(500, 0.05)
                self._take(batch.messages, batch.positions)
                self._start(set(inbox.waiting))
                self._apply_back_pressure()
        finally:
            self._stopping.set()
            self._hand_over(set(self._progress))
            self.close()

    def close(self) -> None:
        self._lanes.close()
        self._rereader.close()
        self._inbox.close()
        self._controls.close()

    def _take(self, messages: Iterable[Message], positions: Mapping[Partition, int]) -> None:
        if self._controls.poll():
            self._obey()
        for message in messages:
            self._admit(message)
        for at, position in positions.items():
            self._inbox.positions[at] = position
            if self._progress[at].reads_ahead:
                self._searched_to[at] = position
            else:
                self._progress[at].next = position
        self._collect()
        if time.monotonic() >= self._next_commit:
            self._commit()
            self._next_commit = time.monotonic() + _COMMIT_EVERY

    def _obey(self) -> None:
        handler, controls = self._handler, self._controls
        self._policy = controls.handler_policy(handler.wiring)
        if renamed := self._policy.renames.get(handler.wiring):
            # Paused, it would keep partitions from its successor, which has the same group.
            raise LockgrooveError(f"the wiring {handler.wiring} is now {renamed}; use that name")
        if self._policy.version.stops_calls:
            reserves = self._policy.wiring(handler.wiring).reserve is not None
            self._listener.open(with_permits=reserves)
        paused = handler.is_paused(controls)
        if paused != self._paused:
            log.warning("paused" if paused else "resumed", wiring=handler.wiring)
        self._paused = paused
        self._lanes.pause(paused=paused)

    def _start(self, partitions: set[Partition]) -> None:
        if not partitions:
            return
        committed = self._inbox.committed(partitions)
        firsts = self._subscription.first_offsets(partitions - committed.keys())
        for at in partitions:
            found = committed.get(at)
            progress = Progress(found.offset, found.metadata) if found else Progress(firsts[at])
            self._progress[at] = progress
            self._inbox.start(at, progress.next)

    def _admit(self, message: Message) -> None:
        at, offset = partition_of(message), offset_of(message)
        headers, judged = dict(raw_headers_of(message) or ()), None
        if VERDICT_HEADER in headers or BRIEF_VERDICT_HEADER in headers:
            judged = verdict_of(message)  # The other headers are the producer's own.
            type = judged.record.type or ""
            # A `deliver_to` topic outlasts its deployment, whose own handlers had those events.
            is_ours = judged.verdict.event.startswith(f"{self._controls.latest.deployment}-")
            if not is_ours or judged.verdict.time < self._subscription.since(type):
                return
        elif at[0] == self._delivered:
            type = (headers.get("ce_type") or b"").decode()
        else:
            self._pass_over_unjudged(at, offset)
            return
        progress, is_page = self._progress[at], self._policy.for_type(type).rules.must_deliver
        if not self._handler.takes(type, self._policy) or (progress.reads_ahead and not is_page):
            return
        judged = judged or verdict_of(message)
        verdict = judged.verdict
        if progress.is_finished(offset, verdict.root) or self._handler.has_acted_on(verdict):
            return
        job = self._backlog.add(at, offset, progress, judged, len(message), is_page=is_page)
        self._lanes.submit(job.key, job.queue, job, verdict.not_before)

    def _pass_over_unjudged(self, at: Partition, offset: int) -> None:
        if at[0] not in self._with_unjudged:
            self._with_unjudged.add(at[0])
            said = "skipping records that did not come through a worker; this is the first"
            log.warning(said, wiring=self._handler.wiring, topic=at[0], at=(at[1], offset))

    def _work(self, job: Job) -> int | None:
        def begin() -> Invocation:
            judged = job.judged or self._rereader.event_of(job)
            return Invocation(self._handler, self._decoded(judged), self._policy, self._listener)

        try:
            wait = self._caller.step((job.at, job.offset), begin)
        except RegistryDownError:
            return int(RETRY_AFTER * 1000)
        if wait is None:
            self._done.append(job)
        return wait

    def _decoded(self, judged: Judged) -> Judged:
        url, record = self._policy.topology.schema_registry, judged.record
        if record.decoded != b"":
            return judged
        schemas = for_version(self._registry(url).decoder, self._policy.version) if url else None
        if record.header(DECODED_HEADER) or record.header(ELEMENT_HEADER):
            wiring = self._policy.wiring(judged.verdict.wiring)
            record = unpacked_again(record, wiring, schemas)
            if record.decoded is None:
                said = "the wiring's decode no longer fits; the handler gets the payload as sent"
                log.warning(said, event_id=judged.verdict.event, wiring=judged.verdict.wiring)
            return judged._replace(record=record)
        return judged._replace(record=with_decoded(record, schemas)) if schemas else judged

    def _collect(self) -> None:
        while self._done:
            self._backlog.finish(self._done.popleft())

    def _apply_back_pressure(self) -> None:
        """A full partition is not read, except to look for pages, which must not wait behind it."""
        inbox = self._inbox
        for at, progress in self._progress.items():
            load = self._backlog.load(progress)
            if load >= 1 and at not in self._full:
                self._full.add(at)
                progress.reads_ahead = self._handler.takes_pages(self._policy)
                if progress.reads_ahead:
                    inbox.start(at, max(self._searched_to.get(at, 0), progress.next))
                else:
                    inbox.hold(at)
            elif load < 0.8 and at in self._full:
                self._full.remove(at)
                progress.reads_ahead = False
                inbox.start(at, progress.next)
            elif progress.reads_ahead and not self._backlog.may_read_ahead(progress):
                progress.reads_ahead = False
                inbox.hold(at)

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
        for job in self._wait_for_calls(partitions):
            self._caller.abandon((job.at, job.offset))
            self._backlog.give_up(job)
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
            self._searched_to.pop(at, None)

    def _wait_for_calls(self, partitions: set[Partition]) -> list[Job]:
        """Returns the jobs that are left for the next owner.

        A call that is running would run there too, so only a stop limits the wait for it.
        """
        lanes, began, deadline = self._lanes, time.monotonic(), inf
        leaving = {self._progress[at] for at in partitions if at in self._progress}

        def is_leaving(job: Job) -> bool:
            return job.progress in leaving

        withdrawn, reader = lanes.withdraw(is_leaving), None
        with ExitStack() as stack:
            while lanes.has_started(is_leaving) and (now := time.monotonic()) < deadline:
                if self._stopping.is_set() or lanes.failure:
                    deadline = min(deadline, now + self._grace)
                if deadline < inf or now - began >= GRACE:
                    withdrawn += lanes.withdraw(is_leaving, deferred=True)
                if deadline < inf or now - began < _LONG_HANDOVER:
                    time.sleep(0.02)
                    continue
                reader = reader or stack.enter_context(self._reader_for_handover(partitions))
                self._read_during_handover(reader)
        return withdrawn + lanes.withdraw(is_leaving) + lanes.withdraw(is_leaving, deferred=True)

    def _reader_for_handover(self, leaving: set[Partition]) -> Reader:
        """The group's client cannot be polled meanwhile. What is leaving is read only for pages."""
        log.info("waiting for calls to end before a rebalance", wiring=self._handler.wiring)
        starts = dict(self._inbox.positions)
        for at in leaving & starts.keys():
            self._progress[at].reads_ahead = True
            if not self._handler.takes_pages(self._policy):
                del starts[at]
        reader = Reader(self._cluster, self._controls.names.readers)
        reader.add(starts)
        return reader

    def _read_during_handover(self, reader: Reader) -> None:
        self._take(reader.poll(0.05, 500), reader.positions)
        reader.remove(at for at in reader.positions if not self._has_room(self._progress[at]))

    def _has_room(self, progress: Progress) -> bool:
        backlog = self._backlog
        return (
            backlog.may_read_ahead(progress) if progress.reads_ahead else backlog.load(progress) < 1
        )
