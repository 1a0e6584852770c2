"""Three Kafka nodes in KRaft mode on loopback, with three replicas and two of them in sync."""

import logging
import os
import random
import socket
import subprocess
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from chaos.clock import Clock, GaveUpError
from chaos.processes import Service, Supervisor
from lockgroove.devbroker.jars import fetch_jars
from lockgroove.devbroker.java import find_java

NODES = 3
# Below the ports that outgoing connections get, so that none takes a restarting broker's.
_PORTS = range(20_000, 32_000)
_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.state.log.num.partitions": 3,
    # Failures are noticed sooner than by default, so that a run has time for many.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "leader.imbalance.check.interval.seconds": 10,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.append.linger.ms": 0,
    "replica.fetch.backoff.ms": 100,
    "log.index.size.max.bytes": 1 << 20,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
}


class Brokers:
    def __init__(self, folder: Path, supervisor: Supervisor, clock: Clock) -> None:
        self._folder, self._supervisor, self._clock = folder, supervisor, clock
        ports = [f"127.0.0.1:{port}" for port in _free_ports(2 * NODES)]
        self._listeners, self._controllers = ports[:NODES], ports[NODES:]
        self.bootstrap = ",".join(self._listeners)
        self.nodes: list[Service] = []

    def start(self) -> None:
        java = find_java()
        if java is None:
            raise GaveUpError("Kafka needs Java 17 or later, and none is on the PATH")
        command = [
            *(java, "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            *("-cp", os.pathsep.join(map(str, fetch_jars()))),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]
        cluster_id = urlsafe_b64encode(b"\x10" + os.urandom(15)).decode().rstrip("=")

        def prepare(node: int) -> Path:
            file = self._folder / f"broker-{node}.properties"
            file.write_text(self._properties(node))
            formatting = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(file)]
            subprocess.run([*command, *formatting], capture_output=True, check=True, timeout=120)
            return file

        with ThreadPoolExecutor(NODES) as threads:
            for node, file in enumerate(list(threads.map(prepare, range(NODES)))):
                broker = self._supervisor.add(f"broker-{node}", [*command, "kafka.Kafka", file])
                broker.start()
                self.nodes.append(broker)
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        self._clock.wait_for("three brokers with every replica in sync", self._is_whole, 0.3)

    def _is_whole(self) -> bool:
        try:
            for listener in self._listeners:
                socket.create_connection(("127.0.0.1", int(listener.split(":")[1])), 1).close()
            metadata = self._admin.list_topics(timeout=2)
        except (OSError, KafkaException):
            return False
        partitions = (
            one for topic in metadata.topics.values() for one in topic.partitions.values()
        )
        return len(metadata.brokers) == NODES and all(len(one.isrs) == NODES for one in partitions)

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient(client_settings(self.bootstrap))

    def _properties(self, node: int) -> str:
        listener = f"PLAINTEXT://{self._listeners[node]}"
        voters = (f"{number}@{address}" for number, address in enumerate(self._controllers))
        settings = _SETTINGS | {
            "node.id": node,
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"{listener},CONTROLLER://{self._controllers[node]}",
            "advertised.listeners": listener,
            "log.dirs": self._folder / f"broker-{node}",
        }
        return "".join(f"{name}={value}\n" for name, value in settings.items())


def client_settings(bootstrap: str) -> dict[str, Any]:
    """For the run's own clients, which would otherwise report each broker that goes away."""
    silent = logging.Logger("librdkafka")
    silent.addHandler(logging.NullHandler())
    return {"bootstrap.servers": bootstrap, "logger": silent, "reconnect.backoff.max.ms": 1000}


def _free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        port = random.SystemRandom().choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)
