"""The official Kafka image, by a compose file, where a Docker engine answers."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.devbroker.java import free_port
from lockgroove.kafka.cluster import Cluster

PORT_VARIABLE = "LOCKGROOVE_BROKER_PORT"


def docker_answers() -> bool:
    try:
        return all(
            subprocess.run(["docker", *words], capture_output=True, timeout=10).returncode == 0
            for words in (["compose", "version"], ["info"])
        )
    except (OSError, subprocess.TimeoutExpired):
        return False


def kafka_answers(bootstrap: str) -> bool:
    with suppress(LockgrooveError):
        return bool(Cluster(bootstrap).metadata().brokers)
    return False


@contextmanager
def docker_broker(compose_file: Path) -> Iterator[str]:
    """Yields the bootstrap address, and removes the container afterwards."""
    port = free_port()
    compose = ["docker", "compose", "--file", str(compose_file), "-p", f"lockgroove-{port}"]
    environment = os.environ | {PORT_VARIABLE: str(port)}
    try:
        subprocess.run([*compose, "up", "--detach"], env=environment, check=True)
        deadline = time.monotonic() + 120
        while not kafka_answers(f"127.0.0.1:{port}"):
            if time.monotonic() > deadline:
                raise LockgrooveError("Kafka did not start in Docker")
        yield f"127.0.0.1:{port}"
    finally:
        subprocess.run([*compose, "down", "--volumes"], env=environment, check=False)
