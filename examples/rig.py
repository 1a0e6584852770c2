"""Starts a broker, a worker and the examples as real processes, and clears them away after."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lockgroove import App, Event, LockgrooveError
from lockgroove.core.words import Ruling
from lockgroove.devbroker.docker import docker_answers, docker_broker
from lockgroove.devbroker.java import JavaBroker, find_java
from lockgroove.devbroker.mock import mock_broker
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.sender import Sender
from lockgroove.kafka.settings import given_settings, wiring_role
from lockgroove.kafka.topics import TopicPlan, create_topics
from lockgroove.recovery.signing import public_key
from lockgroove.topology import load_topology
from lockgroove.wire.records import Output

ROOT = Path(__file__).parents[1]
PATIENCE = 120


def demo_topology() -> str:
    parts = (Path(__file__).with_name(f"{name}.toml") for name in ("topology", "existing_service"))
    return "\n".join(part.read_text() for part in parts)


@contextmanager
def _java_broker(folder: Path) -> Iterator[str]:
    with JavaBroker(folder) as broker:
        yield broker.bootstrap


def choose_broker(folder: Path) -> tuple[str, AbstractContextManager[str]]:
    if bootstrap := os.environ.get("LOCKGROOVE_BOOTSTRAP"):
        return f"the Kafka at {bootstrap}", nullcontext(bootstrap)
    if find_java():
        return "Apache Kafka, from its jars", _java_broker(folder)
    if docker_answers():
        return "Apache Kafka, in Docker", docker_broker(ROOT / "docker-compose.kafka.yml")
    mock = "librdkafka's in-process cluster, as there is neither Java nor Docker (not real Kafka)"
    return mock, mock_broker()


class Rig:
    def __init__(self, stack: ExitStack, say: Callable[[str], None], name: str = "") -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(TemporaryDirectory(prefix="lockgroove-demo-")))
        description, broker = choose_broker(self.folder / "kafka")
        say(f"Starting a worker and the example handlers on {description}.")
        bootstrap = stack.enter_context(broker)

        # A name of its own, as the broker may have seen the demo before.
        name, topology = name or f"demo-{secrets.token_hex(3)}", self.folder / "topology.toml"
        approvers = f'\n[approvers]\nplanning-lead = "{self._make_key()}"\n'
        topology.write_text(demo_topology().replace('= "demo', f'= "{name}') + approvers)
        self.topology = load_topology(topology)
        self.environment = os.environ | {
            "DEPLOYMENT": name,
            "KAFKA_SETTINGS": json.dumps(given_settings(wiring_role("warehouse"))),
            "LOCKGROOVE_BOOTSTRAP": bootstrap,
            "LOCKGROOVE_TOPOLOGY": str(topology),
            "LOCKGROOVE_DATA_DIR": str(self.folder / "state"),
            "LOCKGROOVE_INDEX": str(self.folder / "index"),
            "LOCKGROOVE_SECRET": secrets.token_urlsafe(32),
        }
        self.bootstrap, cluster = bootstrap, Cluster(bootstrap)
        adopted = (wiring.topic for wiring in self.topology.wirings.values())
        existing = [TopicPlan(topic, 2, {}) for topic in adopted if topic]
        create_topics(cluster, existing, self.topology.topics)
        if cluster.is_mock:  # It answers a fetch only once the whole wait is over.
            self.environment["LOCKGROOVE_KAFKA_FETCH_WAIT_MAX_MS"] = "10"
        self._processes: dict[Path, subprocess.Popen[bytes]] = {}
        worker_log = self.start("lockgroove", "worker", "--http", "0")
        self.wait(lambda: "] ready" in worker_log.read_text())

        self.people = App(topology, bootstrap=bootstrap).source("people")
        self._events: list[Event] = []
        self._reader = stack.enter_context(Reader(cluster, f"{name}.reader"))
        topics = [*(f"{name}.{one}" for one in Ruling), *self.topology.destinations()]
        self._reader.add(dict.fromkeys(cluster.partitions(*topics), 0))

    def _make_key(self) -> str:
        """What `ssh-keygen -t ed25519` would write. Returns the public half."""
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        (self.folder / "id_ed25519").write_bytes(private)
        return public_key(key)

    def start(self, module: str, *arguments: str, **variables: str) -> Path:
        """Run a module in the background. Returns its log."""
        log = self.folder / f"{len(self._processes)}-{module}.log"
        with log.open("wb") as output:
            command = [sys.executable, "-m", module, *arguments]
            process = subprocess.Popen(
                command, env=self.environment | variables, cwd=ROOT, stdout=output, stderr=output
            )
        self._processes[log] = process
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        return log

    def start_existing_service(self, wiring: str, *, reads: str) -> None:
        """`reads` is the wiring whose events it consumes."""
        settings = given_settings(wiring_role(wiring)) | {"bootstrap.servers": self.bootstrap}
        self.start(
            "examples.existing_service",
            KAFKA_SETTINGS=json.dumps(settings),
            GROUP=f"{self.topology.name}.handler.{wiring}",
            INPUT_TOPIC=self.topology.wirings[reads].deliver_to,
            OUTPUT_TOPIC=self.topology.raw_topic(wiring),
        )

    def write_plainly(self, wiring: str, key: str, data: object) -> None:
        """A record with no headers, as an existing producer writes it."""
        record = Output(self.topology.raw_topic(wiring), json.dumps(data).encode(), key.encode())
        Sender(Cluster(self.bootstrap, role=wiring_role(wiring))).write([record])

    def lockgroove(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "lockgroove", *arguments]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True
        )
        if done.returncode:
            raise LockgrooveError(done.stderr)
        return done.stdout

    def events(self, subject: str) -> list[Event]:
        """The judged events of the lineages that began with this subject, by depth."""
        while messages := self._reader.poll(0):
            self._events += (Event.of(verdict_of(message)) for message in messages)
        roots = {event.root for event in self._events if event.subject == subject}
        return sorted((one for one in self._events if one.root in roots), key=lambda one: one.depth)

    def follow(self, subject: str, ended: Callable[[Event], bool]) -> list[Event]:
        """Wait until a lineage has come to an event that ends it, with all before it read."""

        def whole() -> bool:
            events = self.events(subject)
            return any(ended(one) and depth >= one.depth for depth, one in enumerate(events))

        self.wait(whole)
        return self.events(subject)

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for log, process in self._processes.items():
                if process.poll() is not None:
                    raise LockgrooveError(f"{log.stem} has stopped:\n{log.read_text()}")
            if time.monotonic() > deadline:
                raise LockgrooveError(f"nothing came within {PATIENCE} seconds")
            time.sleep(0.05)
