"""Makes every Kafka client, so that the settings which our promises rest on are in one place."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

import structlog
from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.kafka import tuning
from lockgroove.kafka.oauth import TokenSource
from lockgroove.kafka.settings import FILE_VARIABLE, given_settings, without_aliases
from lockgroove.wire.records import Partition

TIMEOUT = 30.0
"""Seconds to wait for an answer from the cluster."""

Client = TypeVar("Client")
log = structlog.get_logger()


class UnreachableError(LockgrooveError):
    """No broker answered."""


class _ClientLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Each client remarks on the settings that are meant for the other kind.
        if not record.getMessage().startswith("CONFWARN"):
            log.warning("kafka client", detail=record.getMessage())


def client_id(newest: Version) -> str:
    """The default of a release that can run up to this version. An upgrade's plan goes by it."""
    return "lockgroove" if newest.number == 1 else f"lockgroove-v{newest.number}"


class Cluster:
    """A way to one cluster, as one role of `lockgroove acls`."""

    def __init__(
        self,
        bootstrap: str | None,
        settings: Mapping[str, Any] | None = None,
        *,
        role: str = "operator",
        verbose: bool = False,
    ) -> None:
        given = given_settings(role)
        self.bootstrap = bootstrap or os.environ.get("LOCKGROOVE_BOOTSTRAP") or DEFAULT_BOOTSTRAP
        if self.bootstrap == DEFAULT_BOOTSTRAP:
            self.bootstrap = given.get("bootstrap.servers", self.bootstrap)
        given |= without_aliases(settings or {})
        self.protocol = given.get("security.protocol", "plaintext").lower()
        self.message_limit = tuning.message_limit(given)
        """The largest record that the user's `message.max.bytes` allows."""
        self.compresses = given.get("compression.type", "lz4") != "none"
        self.notes: dict[str, str] = {}
        """Each setting of the user's that has had to give way so far, and why."""
        self._verbose = verbose
        self._troubles: deque[KafkaError] = deque(maxlen=20)
        logger = logging.Logger("librdkafka", logging.WARNING)
        logger.addHandler(_ClientLog() if verbose else logging.NullHandler())
        self._settings: dict[str, Any] = {
            "client.id": client_id(NEWEST),
            **given,
            "bootstrap.servers": self.bootstrap,
            "logger": logger,
        }
        self._onlookers: dict[str, Consumer] = {}

    @cached_property
    def admin(self) -> AdminClient:
        return self._new_admin()

    def drop_admin(self) -> None:
        """An admin client that has seen its broker restart never reaches a group's coordinator."""
        vars(self).pop("admin", None)

    @cached_property
    def is_mock(self) -> bool:
        """Whether this is librdkafka's in-process cluster, which has no admin calls."""
        return str(self.metadata().cluster_id).startswith("mockCluster")

    def metadata(self) -> Any:
        try:
            return self.admin.list_topics(timeout=10)
        except KafkaException as error:
            self.admin.poll(0)
            # A refused login or handshake shows in the request only as a timeout.
            for trouble in self._troubles:
                if trouble.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
                    raise LockgrooveError(
                        f"the TLS handshake or authentication with Kafka at {self.bootstrap} "
                        f"failed: {trouble.str()}. Check security.protocol, ssl.ca.location and "
                        "the sasl settings"
                    ) from None
            raise UnreachableError(
                f"cannot reach Kafka at {self.bootstrap}: {error.args[0].str()}. Check the "
                "address and security.protocol, or start a broker with `lockgroove broker`"
            ) from None

    def partition_counts(self) -> dict[str, int]:
        return {name: len(topic.partitions) for name, topic in self.metadata().topics.items()}

    def partitions(self, *topics: str) -> list[Partition]:
        counts = self.partition_counts() if topics else {}
        return [(topic, index) for topic in topics for index in range(counts.get(topic, 0))]

    def with_leaders(self, partitions: Collection[Partition]) -> list[Partition]:
        """Asking for the offsets of any other partition would wait, and then fail for all."""
        topics = self.metadata().topics if partitions else {}
        return [
            (topic, number)
            for topic, number in partitions
            if topic in topics
            and number in topics[topic].partitions
            and topics[topic].partitions[number].leader >= 0
        ]

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offsets that a group has, of these partitions."""
        wanted = [TopicPartition(*partition) for partition in partitions]
        if not wanted:
            return {}
        # The admin client's call for this crashes the process if the group's coordinator has
        # moved. This consumer never joins, and does not wait for offsets that are still pending.
        if group not in self._onlookers:
            self._onlookers[group] = self.consumer(group, isolation_level="read_uncommitted")
        found = self._onlookers[group].committed(wanted, timeout=TIMEOUT)
        return {(one.topic, one.partition): one.offset for one in found if one.offset >= 0}

    def consumer(self, group: str, **fixed: Any) -> Consumer:
        return self._build(Consumer, tuning.for_consumer(self._settings, group, fixed))

    def quiet_consumer(self, group: str, **fixed: Any) -> Consumer:
        """For partitions that it keeps, as a new one would wait for the fetch that is under way."""
        settings = tuning.QUIET_TOPIC_DEFAULTS | self._settings
        return self._build(Consumer, tuning.for_consumer(settings, group, fixed))

    def is_spare(self, consumer: Consumer, group: str) -> bool:
        """Whether the consumer has joined its group, and the group has no partition for it.

        With `group.protocol=consumer`, no callback says so. This asks the broker.
        """
        if str(self._settings.get("group.protocol")).lower() != "consumer":
            return False
        admin = self._new_admin()  # See `drop_admin`. Other stages may be using ours.
        answer = admin.describe_consumer_groups([group], request_timeout=5)[group]
        if answer.exception():
            return False
        me = consumer.memberid()
        return any(
            member.member_id == me
            and not (member.target_assignment and member.target_assignment.topic_partitions)
            for member in answer.result().members
        )

    def producer(self, transactional_id: str | None = None, **fixed: Any) -> Producer:
        fitted = tuning.for_producer(self._settings, transactional_id, fixed)
        producer = self._build(Producer, fitted)
        if transactional_id:
            # Without cached metadata, the client looks for its coordinator only twice a second.
            producer.list_topics(timeout=TIMEOUT)
            try:
                producer.init_transactions(2 * TIMEOUT)
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.INVALID_TRANSACTION_TIMEOUT:
                    raise
                timeout = fitted.settings["transaction.timeout.ms"]
                raise LockgrooveError(
                    f"the broker refuses transaction.timeout.ms={timeout}. Lower it to the "
                    "broker's transaction.max.timeout.ms or less"
                ) from None
        return producer

    def rehearse(self, name: str) -> dict[str, Any]:
        """Build every kind of client, and return the settings that a broker could refuse.

        No group is joined and no transaction is started, so a running program is not disturbed.
        """
        self.admin.poll(0)
        consumer = tuning.for_consumer(self._settings, name, {})
        transactional = tuning.for_producer(self._settings, name, {})
        self._build(Consumer, consumer).close()
        self._build(Producer, transactional)
        self.producer()
        return {
            "session.timeout.ms": consumer.settings.get("session.timeout.ms"),
            "group.remote.assignor": consumer.settings.get("group.remote.assignor"),
            "transaction.timeout.ms": transactional.settings["transaction.timeout.ms"],
        }

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The true high watermarks, past any transaction that is still open."""
        return self._offsets(partitions, OffsetSpec.latest())

    def stable_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """How far a reader of committed records can get now: up to the oldest open transaction."""
        return self._offsets(partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def offsets_since(self, partitions: Collection[Partition], since: int) -> dict[Partition, int]:
        ends = self.end_offsets(partitions)
        found = self._offsets(partitions, OffsetSpec.for_timestamp(since))
        return {
            at: min(offset, ends[at]) if offset >= 0 else ends[at] for at, offset in found.items()
        }

    @cached_property
    def _tokens(self) -> TokenSource:
        if str(self._settings.get("sasl.mechanism")).upper() != "OAUTHBEARER" or (
            "sasl" not in self.protocol
        ):
            raise LockgrooveError(
                "oauth_cb is set, but would not be used. Set security.protocol=SASL_SSL and "
                "sasl.mechanism=OAUTHBEARER, or set oauth_cb to nothing"
            )
        return TokenSource(self._settings["oauth_cb"])

    def _new_admin(self) -> AdminClient:
        settings = self._settings | {"error_cb": self._troubles.append}
        return self._build(AdminClient, tuning.for_admin(settings))

    def _build(self, kind: Callable[[dict[str, Any]], Client], fitted: tuning.Tuning) -> Client:
        for name, note in fitted.notes.items():
            # Several threads may be here at once, and only one of them stores its note.
            if self.notes.setdefault(name, note) is note and self._verbose:
                log.warning("a client setting was overridden", detail=note)
        settings = dict(fitted.settings)
        if settings.pop("oauth_cb", None):
            # The client would wait ten seconds for its first token, and not say what went wrong.
            self._tokens.token(settings.get("sasl.oauthbearer.config"))
            settings["oauth_cb"] = self._tokens.callback
        try:
            return kind(settings)
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError._INVALID_ARG:
                raise
            said = failure.args[0].str()
        except (TypeError, ValueError) as failure:
            said = str(failure)
        raise LockgrooveError(
            f"librdkafka refuses the client settings: {said.rstrip('.')}. Correct or remove that "
            f"setting, in the file named by {FILE_VARIABLE} or in the LOCKGROOVE_KAFKA_* variables"
        )

    def _offsets(
        self,
        partitions: Iterable[Partition],
        spec: Any,
        isolation: Any = IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        if not wanted:
            return {}
        deadline = time.monotonic() + TIMEOUT
        while True:
            answers = self.admin.list_offsets(
                wanted, isolation_level=isolation, request_timeout=TIMEOUT
            )
            try:
                return {(at.topic, at.partition): _offset_in(one) for at, one in answers.items()}
            except KafkaException:
                # A new partition, or one whose broker has restarted, has no leader for a moment.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
                self.metadata()


def _offset_in(answer: Future[Any]) -> int:
    """If the connection breaks during the request, the client gives no offset and no error."""
    offset: int = answer.result().offset
    if offset == OFFSET_INVALID:
        raise KafkaException(KafkaError(KafkaError._TRANSPORT, "the broker gave no offset"))
    return offset
