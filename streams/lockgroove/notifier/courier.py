"""Carries each owner's alarms in order. Each has a consumer group, so a dead endpoint holds up
nobody else, and its alarms wait in Kafka until it is back.
"""

import random
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Event

import structlog
from confluent_kafka import KafkaException, TopicPartition
from xxhash import xxh32_hexdigest

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.enums import Severity
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Contact, Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Inbox
from lockgroove.kafka.messages import offset_of, partition_of
from lockgroove.notifier.webhook import Webhook
from lockgroove.wire.envelopes import ALARMS
from lockgroove.wire.records import Partition

EVERYONE_ELSE = "*"
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 300.0
_RANK = {severity: rank for rank, severity in enumerate(Severity)}

log = structlog.get_logger()


class Courier:
    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        owner: str,
        contact: Contact,
        is_mine: Callable[[str], bool],
    ) -> None:
        self._cluster, self._owner, self._is_mine = cluster, owner, is_mine
        self._webhook, self._least = Webhook(owner, contact), _RANK[contact.min_severity]
        label = re.sub(r"[^\w.-]", "-", owner, flags=re.ASCII)[:60]
        self._topic = names.alarms
        self._group = names.of(f"notify.{label}-{xxh32_hexdigest(owner.encode())}")
        self._queue: deque[tuple[Partition, int, Alarm]] = deque()
        self._held: dict[Partition, int] = {}
        self._failures, self._next_try = 0, 0.0

    def run(self, stopping: Event) -> None:
        inbox = Inbox(self._cluster, self._group, self._forget)
        inbox.subscribe([self._topic])
        try:
            while not stopping.is_set():
                self._fetch(inbox)
                if self._queue and time.monotonic() >= self._next_try:
                    self._deliver(inbox)
        finally:
            inbox.close()

    def _fetch(self, inbox: Inbox) -> None:
        """Keep polling, so as to stay in the group, and take more only when the queue is empty."""
        busy = bool(self._queue) and time.monotonic() >= self._next_try
        batch = inbox.pull(100, 0 if busy else 0.2)
        inbox.positions.update(batch.positions)
        for message in batch.messages:
            alarm = ALARMS.decode(message.value())
            self._queue.append((partition_of(message), offset_of(message), alarm))
        if self._queue:
            for at in list(inbox.positions):
                self._held[at] = inbox.hold(at)
            return
        if inbox.waiting:
            self._held |= self._cluster.start_offsets(inbox.waiting)
            self._held |= {at: one.offset for at, one in inbox.committed(inbox.waiting).items()}
        while self._held:
            inbox.start(*self._held.popitem())

    def _deliver(self, inbox: Inbox) -> None:
        at, offset, alarm = self._queue[0]
        if alarm.notify and self._is_mine(alarm.owner) and _RANK[alarm.severity] >= self._least:
            if failure := self._webhook.post(alarm):
                pause = min(_FIRST_WAIT * 2 ** min(self._failures, 16), _LONGEST_WAIT)
                self._failures += 1
                self._next_try = time.monotonic() + pause * random.uniform(0.8, 1)
                log.warning("post failed", owner=self._owner, alarm=alarm.id, why=failure)
                return
            self._failures = 0
            log.info("posted", owner=self._owner, alarm=alarm.id, count=alarm.count)
        self._queue.popleft()
        with suppress(KafkaException):  # At worst it is posted again, under the same id.
            inbox.consumer.commit(offsets=[TopicPartition(*at, offset + 1)], asynchronous=False)

    def _forget(self, partitions: set[Partition]) -> None:
        self._queue = deque(entry for entry in self._queue if entry[0] not in partitions)
        self._held = {at: offset for at, offset in self._held.items() if at not in partitions}


def notify(cluster: Cluster, topology: Topology, stopping: Event) -> None:
    names, contacts = Names(topology.name), topology.owners
    if not contacts:
        raise LockgrooveError(
            "the topology has no [owners.NAME] table, so there is nowhere to send alarms; add "
            "one with a webhook"
        )

    def audience(contact: str) -> Callable[[str], bool]:
        return lambda owner: contact == (owner if owner in contacts else EVERYONE_ELSE)

    couriers = [Courier(cluster, names, who, how, audience(who)) for who, how in contacts.items()]
    with Controls.of_deployment(cluster, names) as controls:
        owners = {
            wiring.owner for wiring in controls.handler_policy(None).topology.wirings.values()
        }
    if EVERYONE_ELSE not in contacts and (unheard := owners - contacts.keys()):
        log.warning("these owners have no webhook", owners=sorted(unheard))
    with ThreadPoolExecutor(len(couriers)) as threads:
        running = [threads.submit(courier.run, stopping) for courier in couriers]
        log.info("ready", owners=list(contacts))
        wait(running, return_when=FIRST_EXCEPTION)
        stopping.set()
    for one in running:
        one.result()
