"""The Kafka store: a compacted topic of one partition, which each replica reads into RocksDB.

The one partition puts all writers' marks in one order, so they need no other lock. Each write has a
record key of its own, and a deletion names the writes that it has seen. So pruning can never undo
what another replica has just written, and compaction can never change who was first.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from os import PathLike
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any, cast

import msgspec
from confluent_kafka import Message
from rocksdict import Options, Rdict

from lockgroove.core.model.durations import DAY
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.jobs.records import KINDS, VERSION, Act, Part, StateChange
from lockgroove.jobs.stores import ACTS_KEPT, KEY_VARIABLE, HashKey, LoopStore
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.sender import Sender
from lockgroove.kafka.topics import TopicPlan, create_topics
from lockgroove.topology import find_topology
from lockgroove.wire.records import Output

_COMPACTED = {"cleanup.policy": "compact", "segment.ms": str(DAY)}
_KEPT = {"cleanup.policy": "delete", "retention.ms": str(ACTS_KEPT)}

_Writes = dict[str, bytes]
"""The values of one key that nobody has deleted, by nonce, oldest first."""


class Kafka:
    def __init__(
        self,
        topology: str | PathLike[str] | Topology | None = None,
        *,
        bootstrap: str | None = None,
        kafka: Mapping[str, Any] | None = None,
        role: str = "operator",
    ) -> None:
        """The topology gives the prefix of the topics. No worker need be running.

        `role` is its section of the client settings.
        """
        self._topology = find_topology(topology)
        self._names = Names(self._topology.name)
        self._cluster = Cluster(bootstrap, kafka, role=role)

    def names(self) -> list[str]:
        prefix = self._names.loop("")
        topics = self._cluster.partition_counts()
        return sorted(topic.removeprefix(prefix) for topic in topics if topic.startswith(prefix))

    @contextmanager
    def open(
        self, name: str, *, create: bool = False, read_only: bool = False, wait: int = 0
    ) -> Iterator[LoopStore]:
        cluster, names = self._cluster, self._names
        if not create and name not in self.names():
            raise LockgrooveError(f"there is no such loop: Kafka has no topic {names.loop(name)}")
        sender = Sender(cluster)
        with Reader(cluster, names.readers) as reader, TemporaryDirectory(prefix="loop-") as folder:
            key = self._found(name, reader, sender)
            db = Rdict(folder, Options(raw_mode=True))
            try:
                yield KafkaStore(cluster, names, name, key, reader, sender, db)
            finally:
                db.close()

    def _found(self, name: str, reader: Reader, sender: Sender) -> HashKey:
        """The loop's key. Its record is written last, and so shows that the loop has existed."""
        names, topic = self._names, self._names.loop(name)
        record, counts = self._key_record(name, reader), self._cluster.partition_counts()
        if record and topic not in counts:
            raise LockgrooveError(
                f"the topic {topic} is missing, and recreating it empty would make the loop "
                "repeat its actions. To start over, give the loop or its wiring a new name"
            )
        if counts.get(topic, 1) != 1:
            raise LockgrooveError(f"{topic} must have one partition")
        given = HashKey.given()
        if record is None:
            plans = {topic: _COMPACTED, names.loop_keys: _COMPACTED, names.loop_log: _KEPT}
            missing = (TopicPlan(one, 1, plans[one]) for one in plans.keys() - counts.keys())
            create_topics(self._cluster, list(missing), self._topology.topics)
            secret = given or HashKey.new_secret()
            value = msgspec.json.encode([VERSION, HashKey(secret).id, None if given else secret])
            key = f"{name}/{secrets.token_hex(8)}".encode()
            sender.write([Output(names.loop_keys, value, key, 0)])
            record = self._key_record(name, reader)
        assert record, "it has just been written"
        for found in map(HashKey, filter(None, (record[1], given))):
            if found.id == record[0]:
                return found
        raise LockgrooveError(
            f"{topic} contains hashes whose key is not in {KEY_VARIABLE}; set that variable to "
            "the original key"
        )

    def _key_record(self, name: str, reader: Reader) -> tuple[str, str | None] | None:
        prefix = f"{name}/".encode()
        ours = [
            one for one in reader.read_topic(self._names.loop_keys) if _key(one).startswith(prefix)
        ]
        return tuple(msgspec.json.decode(ours[0].value() or b"")[1:3]) if ours else None


class KafkaStore:
    exclusive = False

    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        name: str,
        key: HashKey,
        reader: Reader,
        sender: Sender,
        db: Rdict,
    ) -> None:
        self.hash = key
        self._cluster, self._names, self._name = cluster, names, name
        self._reader, self._sender, self._db = reader, sender, db
        self._partition = (names.loop(name), 0)
        self._flights: dict[str, _Writes] = {}  # These are few, and their order matters.
        self._lock = RLock()
        reader.add({self._partition: 0})
        self.refresh()

    def get(self, part: Part, key: str) -> Any:
        with self._lock:
            return self._latest(part, self._writes(part, key))

    def items(self, part: Part) -> list[tuple[str, Any]]:
        with self._lock:
            if part is Part.IN_FLIGHT:
                return [(key, self._latest(part, one)) for key, one in self._flights.items()]
            prefix = _local_key(part, "")
            stored = cast("Iterator[tuple[bytes, bytes]]", self._db.items(from_key=prefix))
            return [
                (key[len(prefix) :].decode(), self._latest(part, msgspec.msgpack.decode(value)))
                for key, value in takewhile(lambda pair: pair[0].startswith(prefix), stored)
            ]

    def write(self, changes: Iterable[StateChange], *, sync: bool = False) -> None:
        topic, outputs = self._partition[0], []
        with self._lock:
            for part, key, value in changes:
                stem = f"{part}/{key}/"
                if value is not None:
                    encoded = msgspec.json.encode((VERSION, value))
                    outputs.append(
                        Output(topic, encoded, (stem + secrets.token_hex(6)).encode(), 0)
                    )
                replaced = self._writes(part, key)
                outputs += [Output(topic, None, (stem + nonce).encode(), 0) for nonce in replaced]
        if outputs:
            self._sender.write(outputs)
            self.refresh()

    def refresh(self) -> None:
        ends = self._cluster.end_offsets([self._partition])
        with self._lock:
            for message in self._reader.catch_up(ends):
                self._take(message)

    def log(self, line: str) -> None:
        self._tell("run", line.encode())

    def log_lines(self) -> Iterator[str]:
        return (value.decode(errors="replace") for value in self._told("run"))

    def record(self, act: Act) -> None:
        self._tell("act", msgspec.json.encode((VERSION, act)))

    def acts(self) -> Iterator[Act]:
        return (msgspec.json.decode(one, type=tuple[int, Act])[1] for one in self._told("act"))

    def _take(self, message: Message) -> None:
        try:
            name, _, rest = _key(message).decode().partition("/")
            part, (key, _, nonce) = Part(name), rest.rpartition("/")
        except ValueError:
            raise self._damaged() from None
        writes = self._writes(part, key)
        if (value := message.value()) is None:
            writes.pop(nonce, None)
        else:
            writes[nonce] = value
        if part is Part.IN_FLIGHT:
            self._flights[key] = writes
            if not writes:
                del self._flights[key]
        elif writes:
            self._db[_local_key(part, key)] = msgspec.msgpack.encode(writes)
        else:
            self._db.delete(_local_key(part, key))

    def _writes(self, part: Part, key: str) -> _Writes:
        if part is Part.IN_FLIGHT:
            return self._flights.get(key, {})
        stored = self._db.get(_local_key(part, key))
        return msgspec.msgpack.decode(stored) if stored else {}

    def _latest(self, part: Part, writes: _Writes) -> Any:
        if not writes:
            return None
        try:
            version, value = msgspec.json.decode(next(reversed(writes.values())))
            if version <= VERSION:
                return msgspec.convert(value, KINDS[part])
        except (msgspec.DecodeError, ValueError, TypeError):
            pass
        raise self._damaged()

    def _damaged(self) -> LockgrooveError:
        return LockgrooveError(
            f"{self._partition[0]} holds a record that this release cannot read: either a newer "
            "release wrote it, or something other than Lockgroove did"
        )

    def _tell(self, kind: str, value: bytes) -> None:
        self._sender.write(
            [Output(self._names.loop_log, value, f"{self._name}/{kind}".encode(), 0)]
        )

    def _told(self, kind: str) -> Iterator[bytes]:
        wanted = f"{self._name}/{kind}".encode()
        with Reader(self._cluster, self._names.readers) as reader:
            for message in reader.read_topic(self._names.loop_log):
                if message.key() == wanted:
                    yield message.value() or b""


def _key(message: Message) -> bytes:
    return message.key() or b""


def _local_key(part: Part, key: str) -> bytes:
    return f"{part}/{key}".encode()
