"""Carries each owner's alarms from Kafka to its endpoint. Each has a consumer group, so a dead
endpoint holds up nobody else, and its alarms wait in Kafka until it is back.
"""

import math
import shlex
import time
from collections.abc import Collection
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Event

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Fault, Inbox
from lockgroove.kafka.messages import offset_of, partition_of, wall_clock
from lockgroove.kafka.reader import raise_if_lasting, unreadable_batch
from lockgroove.notifier import stored
from lockgroove.notifier.answers import LONGEST_RETRY_AFTER, PostFailure
from lockgroove.notifier.audience import EVERYONE_ELSE, Audience, audiences
from lockgroove.notifier.bookmark import Bookmark, EndpointTrouble
from lockgroove.notifier.places import mark_first_places
from lockgroove.notifier.schedule import Backoff, Letter, PostSchedule
from lockgroove.notifier.webhook import Posting, Webhook
from lockgroove.wire.envelopes import ALARMS
from lockgroove.wire.records import Partition

_POLL = 0.2
_GRACE = 2.0
"""How long a post that is under way may delay a shutdown. After that it is posted again."""
_COMMIT_RETRY = 5.0
_REMINDER = 3600.0

log = structlog.get_logger()


class Courier:
    def __init__(self, cluster: Cluster, audience: Audience, *, enable: bool = False) -> None:
        """With `enable`, it forgets that the endpoint was gone, or had asked it to wait."""
        self._cluster, self._audience, self._enable = cluster, audience, enable
        self._webhook = Webhook(audience.owner, audience.contact)
        self._log = log.bind(owner=audience.owner)
        self._backoff = Backoff()
        self._trouble: EndpointTrouble | None = None
        self._schedules: dict[Partition, PostSchedule] = {}
        self._held: dict[Partition, int] = {}
        """Where each partition whose schedule is full has been read to."""
        self._committed: dict[Partition, tuple[int, Bookmark]] = {}
        self._under_way: tuple[PostSchedule, Letter, Posting] | None = None
        self._next_commit = self._next_reminder = 0.0

    def run(self, stopping: Event) -> None:
        self._inbox = Inbox(
            self._cluster, self._audience.group, self._forget, on_fault=self._on_fault
        )
        self._inbox.subscribe([self._audience.names.alarms])
        try:
            while not stopping.is_set():
                self._begin_post()
                self._fetch(0 if self._under_way else _POLL)  # Polling keeps it in its group.
                self._end_post(_POLL)
                self._commit()
                self._remind()
            self._end_post(_GRACE)
            self._commit()
        finally:
            self._inbox.close()

    def _fetch(self, timeout: float) -> None:
        inbox = self._inbox
        batch = inbox.pull(100, timeout)
        inbox.positions.update(batch.positions)
        for message in batch.messages:
            if self._audience.gets(alarm := ALARMS.decode(message.value())):
                self._schedules[partition_of(message)].add(Letter(offset_of(message), alarm))
        for at, schedule in self._schedules.items():
            if schedule.is_full and at in inbox.positions:
                self._held[at] = inbox.hold(at)
            elif not schedule.is_full and at in self._held:
                inbox.start(at, self._held.pop(at))
        if inbox.waiting:
            commits = inbox.committed(inbox.waiting)
            for at, start in self._cluster.start_offsets(inbox.waiting).items():
                self._take_over(at, commits.get(at) or TopicPartition(*at, start), start)

    def _take_over(self, at: Partition, commit: TopicPartition, start: int) -> None:
        bookmark = Bookmark.decode(commit.metadata)
        trouble, schedule = bookmark.trouble, PostSchedule(self._backoff)
        if trouble and trouble.address_hash == self._webhook.address_hash and not self._enable:
            self._trouble = trouble
            left = min((trouble.not_before - wall_clock()) / SECOND, LONGEST_RETRY_AFTER)
            self._backoff.any_post_at = math.inf if trouble.is_gone else time.monotonic() + left
            self._backoff.failures = trouble.failures
            schedule = PostSchedule(self._backoff, trouble.last_tried, trouble.was_set_aside)
        self._schedules[at] = schedule
        if bookmark.set_aside and bookmark.set_aside[0][0] < start:
            self._log.error("Kafka has deleted alarms that were set aside and never accepted")
        for letter in stored.set_aside(self._cluster, self._audience, at, bookmark):
            schedule.set_aside(letter)
        self._inbox.start(at, commit.offset)

    def _on_fault(self, fault: Fault) -> None:
        """One owner's long outage must not stop the process that serves the others."""
        at, error = fault
        position = self._inbox.positions[at]
        if error.code() != KafkaError._AUTO_OFFSET_RESET:
            raise_if_lasting(error)
            raise unreadable_batch(at, position, error)
        start = self._cluster.start_offsets([at])[at]
        self._log.error(
            "Kafka has deleted alarms that the notifier had not read; going on from the oldest",
            missing_offset=position,
        )
        if start < position:  # The topic is a new one, so the offsets that we hold mean nothing.
            self._schedules[at] = PostSchedule(self._backoff)
        self._inbox.start(at, start)

    def _begin_post(self) -> None:
        for schedule in self._schedules.values():
            if not self._under_way and (letter := schedule.next(time.monotonic())):
                self._under_way = schedule, letter, Posting(self._webhook, letter.alarm)

    def _end_post(self, within: float) -> None:
        if not self._under_way:
            return
        schedule, letter, posting = self._under_way
        if not posting.has_ended(within):
            return
        self._under_way = None
        if failure := posting.failure:
            schedule.failed(letter, failure, time.monotonic())
            self._note(letter, failure)
        else:
            schedule.accepted(letter)
            self._trouble = None
            self._log.info("posted", alarm=letter.alarm.id, count=letter.alarm.count)

    def _note(self, letter: Letter, failure: PostFailure) -> None:
        about = self._log.bind(alarm=letter.alarm.id, why=failure.why)
        if failure.retry_after:
            about = about.bind(retry_after=math.ceil(failure.retry_after))
        if letter.due is None:
            about.warning("post failed")
        else:
            then = "no tries are left" if letter.due == math.inf else "it will be tried again"
            about.error(f"an alarm is set aside; {then}", see="lockgroove notify list")
        if letter.due is None or failure.is_gone or failure.retry_after:
            now, asked = wall_clock(), math.ceil(failure.retry_after * SECOND)
            failing = self._trouble if self._trouble and not self._trouble.only_waits else None
            earlier = failing.last_tried if failing else -1
            self._trouble = EndpointTrouble(
                address_hash=self._webhook.address_hash,
                why=failure.why,
                since=failing.since if failing else now,
                not_before=now + asked if asked else 0,
                is_gone=failure.is_gone,
                only_waits=not (failing or letter.due is None or failure.is_gone),
                failures=self._backoff.failures,
                last_tried=letter.offset if letter.due is None else earlier,
                was_set_aside=letter.due is not None,
            )

    def _remind(self) -> None:
        if self._trouble and self._trouble.is_gone and time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER
            self._log.error(
                "the endpoint is gone (HTTP 410), so its alarms wait in Kafka",
                fix=how_to_enable(self._audience.owner),
            )

    def _commit(self) -> None:
        for at, read_to in (self._held | self._inbox.positions).items():
            schedule = self._schedules[at]
            offset = read_to if schedule.oldest_waiting is None else schedule.oldest_waiting
            bookmark = Bookmark(trouble=self._trouble, set_aside=schedule.runs_set_aside())
            if self._committed.get(at) == (offset, bookmark):
                continue
            if time.monotonic() < self._next_commit:
                return
            try:
                commit = TopicPartition(*at, offset, bookmark.encode())
                (done,) = self._inbox.consumer.commit(offsets=[commit], asynchronous=False)
                if done.error:
                    raise KafkaException(done.error)
            except KafkaException as failure:  # At worst it is posted again, under the same id.
                self._log.warning("cannot record what was posted", why=failure.args[0].str())
                self._next_commit = time.monotonic() + _COMMIT_RETRY
            else:
                self._committed[at] = offset, bookmark

    def _forget(self, partitions: set[Partition]) -> None:
        for at in partitions:
            for facts in (self._schedules, self._held, self._committed):
                facts.pop(at, None)
        if not self._schedules:  # The next owner's commit will say how the endpoint is.
            self._backoff, self._trouble, self._under_way = Backoff(), None, None


def how_to_enable(owner: str, options: Collection[str] = ()) -> str:
    command = shlex.join(["lockgroove", "notify", "--enable", owner, *options])
    return f"restart the notifier with a new address for it, or as: {command}"


def notify(
    cluster: Cluster, topology: Topology, stopping: Event, enable: Collection[str] = ()
) -> None:
    contacts = topology.owners
    enabled = {Audience(topology, owner).owner for owner in enable}
    couriers = [Courier(cluster, one, enable=one.owner in enabled) for one in audiences(topology)]
    with Controls.of_deployment(cluster, Names(topology.name)) as controls:
        owners = {
            wiring.owner for wiring in controls.handler_policy(None).topology.wirings.values()
        }
    if EVERYONE_ELSE not in contacts and (unheard := owners - contacts.keys()):
        log.warning("these owners have no webhook", owners=sorted(unheard))
    mark_first_places(cluster, audiences(topology))
    with ThreadPoolExecutor(len(couriers)) as threads:
        running = [threads.submit(courier.run, stopping) for courier in couriers]
        log.info("ready", owners=list(contacts))
        wait(running, return_when=FIRST_EXCEPTION)
        stopping.set()
    for one in running:
        one.result()
