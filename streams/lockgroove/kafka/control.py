"""Controls: what concerns every partition, such as the policy and the kill switches.

A control goes to every journal partition and to the control topic in one transaction. The judge
obeys the journal; everything else follows the control topic, which is small and kept for good.
"""

import getpass
import random
import time
from collections.abc import Callable, Iterable
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Message

from lockgroove.core.errors import LockgrooveError
from lockgroove.core.journal import Control, PolicyChange, SwitchChange
from lockgroove.core.names import Names
from lockgroove.core.policy import Policy, compile_policy
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.messages import produce
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import KEYS, KeyRecord, decode_entry, encode_entry
from lockgroove.wire.records import Output
from lockgroove.wire.routing import framed

_TRIES = 12


class NoDeploymentError(LockgrooveError):
    def __init__(self, cluster: Cluster, names: Names) -> None:
        super().__init__(
            f"Kafka at {cluster.bootstrap} has no deployment named {names.prefix} yet; "
            "`lockgroove worker` creates it"
        )


class Controls:
    """The control topic, as far as it has been read. Not for sharing between threads."""

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self.cluster = cluster
        self.names = names
        self.policies: list[PolicyChange] = []
        self.switches: dict[str, SwitchChange] = {}
        self.switch_history: list[SwitchChange] = []
        self.keys: dict[bytes, KeyRecord] = {}
        self._partition = (names.control, 0)
        self._reader = Reader(cluster, names.readers)
        self._reader.add({self._partition: 0})

    @classmethod
    def of_deployment(cls, cluster: Cluster, names: Names) -> Self:
        """The controls of a deployment that must exist, read to their end."""
        if names.control not in cluster.partition_counts():
            raise NoDeploymentError(cluster, names)
        controls = cls(cluster, names)
        controls.sync()
        if not controls.policies:
            controls.close()
            raise NoDeploymentError(cluster, names)
        return controls

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    @property
    def latest(self) -> PolicyChange:
        return self.policies[-1]

    @property
    def policy(self) -> Policy:
        return compile_policy(self.latest.document)

    def is_stopped(self, wiring: str) -> bool:
        return wiring in self.switches and self.switches[wiring].stopped

    def poll(self) -> bool:
        """Take in what has arrived, without waiting. Returns whether there was anything."""
        return self._take(self._reader.poll(0))

    def sync(self) -> bool:
        return self._take(self._reader.catch_up(self.cluster.end_offsets([self._partition])))

    def broadcast(self, control: Control) -> list[Output]:
        if isinstance(control, PolicyChange):
            key, policy = f"policy/{control.number}", compile_policy(control.document)
        else:
            key, policy = f"switch/{control.wiring}/{control.number}", self.policy
        value = encode_entry(control)
        homes = range(policy.topology.partitions)
        outputs = [Output(self.names.journal, value, partition=home) for home in homes]
        in_force = control if isinstance(control, PolicyChange) else self.latest
        outputs.append(Output(self.names.control, value, key.encode(), 0))
        return framed(outputs, in_force.schema_ids)

    def amend(self, decide: Callable[[], Iterable[Output]]) -> bool:
        """Write what `decide` makes of the latest controls, with no other writer in between.

        All writers share one transactional id, so each fences the one before, which tries again.
        Returns whether there was anything to write.
        """
        for attempt in range(_TRIES):
            try:
                producer = self.cluster.producer(self.names.control)
                self.sync()
                outputs = list(decide())
                if outputs:
                    producer.begin_transaction()
                    for output in outputs:
                        produce(producer, output)
                    producer.commit_transaction(2 * TIMEOUT)
                    self.sync()
            except KafkaException as failure:
                if not _lost_the_race(failure.args[0]):
                    raise
                time.sleep(random.uniform(0.1, 0.5) * (attempt + 1))
            else:
                return bool(outputs)
        raise LockgrooveError("others keep changing this deployment at the same time; try again")

    def _take(self, messages: Iterable[Message]) -> bool:
        taken = False
        for message in messages:
            taken, value = True, message.value()
            if KEYS.family.wrote(value):
                key = KEYS.decode(value)
                self.keys[key.id] = key
                continue
            match decode_entry(value)[0]:
                case PolicyChange() as change:
                    self.policies.append(change)
                case SwitchChange() as switch:
                    known = self.switches.get(switch.wiring)
                    if known is None or switch.number > known.number:
                        self.switches[switch.wiring] = switch
                        self.switch_history.append(switch)
        return taken


def current_user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container's user may have no name.
        return "unknown"


def _lost_the_race(error: KafkaError) -> bool:
    fenced = (KafkaError._FENCED, KafkaError._FATAL, KafkaError.INVALID_TXN_STATE)
    return error.code() in fenced or error.txn_requires_abort()
