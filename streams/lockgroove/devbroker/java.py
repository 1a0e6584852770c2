"""One Kafka node in KRaft mode, on the machine's Java."""

import os
import re
import shutil
import socket
import subprocess
import time
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.devbroker.jars import fetch_jars
from lockgroove.kafka.cluster import Cluster

_OLDEST_JAVA = 17
_START_TIMEOUT = 120


def find_java() -> str | None:
    """A Java that is new enough for Kafka 4, from JAVA_HOME or the PATH."""
    home = os.environ.get("JAVA_HOME")
    for java in (home and shutil.which("java", path=Path(home) / "bin"), shutil.which("java")):
        if java:
            said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
            version = re.search(r'version "(\d+)', said.stderr)
            if version and int(version[1]) >= _OLDEST_JAVA:
                return java
    return None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class JavaBroker:
    """Starts on entry and stops on exit. Its data stays in `folder` from one run to the next."""

    def __init__(
        self, folder: Path, port: int | None = None, settings: Mapping[str, object] | None = None
    ) -> None:
        self.folder = folder.resolve()
        self.port = port or free_port()
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.log = self.folder / "kafka.log"
        self._extra_settings = settings or {}

    def __enter__(self) -> Self:
        java = find_java()
        if java is None:
            raise LockgrooveError(
                f"Kafka needs Java {_OLDEST_JAVA} or later, and none is on the PATH or in "
                "JAVA_HOME; install one, or run: docker compose -f docker-compose.kafka.yml up"
            )
        self._check_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        classpath = os.pathsep.join(map(str, fetch_jars()))
        options = ["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath]
        command = [java, *options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        (self.folder / "server.properties").write_text(self._properties())
        with self.log.open("ab") as log:

            def start(*arguments: str) -> subprocess.Popen[bytes]:
                return subprocess.Popen(
                    [*command, *arguments, "server.properties"],
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

            if not (self.folder / "data" / "meta.properties").exists():
                cluster_id = urlsafe_b64encode(b"\x10" + os.urandom(15)).decode().rstrip("=")
                if start("kafka.tools.StorageTool", "format", "-t", cluster_id, "-c").wait():
                    raise LockgrooveError(f"Kafka could not format its folder; see {self.log}")
            self.process = start("kafka.Kafka")
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _check_port(self) -> None:
        try:
            socket.create_server(("127.0.0.1", self.port)).close()
        except OSError as error:
            raise LockgrooveError(
                f"cannot listen on {self.bootstrap}: {os.strerror(error.errno or 0)}; "
                "choose another --port"
            ) from None

    def _properties(self) -> str:
        controller = f"127.0.0.1:{free_port()}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.bootstrap}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            # One node, and a quick start.
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.coordinator.append.linger.ms": 0,
            "log.index.size.max.bytes": 1 << 20,
            "metadata.max.idle.interval.ms": 0,  # halves what an idle node costs
            **self._extra_settings,
        }
        return "".join(f"{name}={value}\n" for name, value in settings.items())

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
                if Cluster(self.bootstrap).admin.list_topics(timeout=2).brokers:
                    return
            except (OSError, KafkaException):
                time.sleep(0.1)
        raise LockgrooveError(f"Kafka did not start; see {self.log}")
