"""Three Kafka nodes in KRaft mode on loopback, with three replicas and two of them in sync.

Each worker reaches each node through a proxy of its own, which a listener of that node advertises.
"""

import logging
import os
import random
import socket
import subprocess
import sys
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from chaos.clock import Clock, GaveUpError
from chaos.processes import Service, Supervisor
from lockgroove.devbroker.jars import fetch_jars
from lockgroove.devbroker.java import find_java

NODES, ROUTES = 3, 4
# Below the ports that outgoing connections get, so that none takes a restarting broker's.
_PORTS = range(20_000, 32_000)
_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "DIRECT",
    "num.network.threads": 1,  # for each listener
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


class Route(NamedTuple):
    """One worker's way to the cluster."""

    bootstrap: str
    proxies: list[Service]


class Brokers:
    def __init__(self, folder: Path, supervisor: Supervisor, clock: Clock) -> None:
        self._folder, self._supervisor, self._clock = folder, supervisor, clock
        ports = iter(_free_ports(2 * NODES * (1 + ROUTES)))
        names = ["DIRECT", "CONTROLLER", *(f"ROUTE{route}" for route in range(ROUTES))]
        self._listeners = [{name: next(ports) for name in names} for _ in range(NODES)]
        self._advertised = [
            own | {name: next(ports) for name in names[2:]} for own in self._listeners
        ]
        self.bootstrap = self._addresses("DIRECT")
        self.routes = list(map(self._route, names[2:]))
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
        for route in self.routes:
            for proxy in route.proxies:
                proxy.start()
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        self._clock.wait_for("three brokers with every replica in sync", self._is_whole, 0.3)

    def _is_whole(self) -> bool:
        try:
            for listeners in self._listeners:
                socket.create_connection(("127.0.0.1", listeners["DIRECT"]), 1).close()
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

    def _addresses(self, listener: str) -> str:
        return ",".join(f"127.0.0.1:{ports[listener]}" for ports in self._advertised)

    def _route(self, name: str) -> Route:
        program = sys.executable, "-I", "-S", Path(__file__).with_name("proxy.py")
        proxies = [
            self._supervisor.add(
                f"proxy-{name.lower()}-{node}",
                [*program, self._advertised[node][name], self._listeners[node][name]],
            )
            for node in range(NODES)
        ]
        return Route(self._addresses(name), proxies)

    def _properties(self, node: int) -> str:
        def listed(ports: dict[str, int]) -> str:
            return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())

        voters = enumerate(self._addresses("CONTROLLER").split(","))
        settings = _SETTINGS | {
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{n}@{address}" for n, address in voters),
            "listeners": listed(self._listeners[node]),
            "advertised.listeners": listed(self._advertised[node]),
            "listener.security.protocol.map": ",".join(
                f"{name}:PLAINTEXT" for name in self._listeners[node]
            ),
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
