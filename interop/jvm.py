"""Compiles Java programs against pinned jars of Kafka's clients and of Kafka Streams."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from lockgroove.devbroker.jars import Jar, fetch_jars, pinned_jars

_SHARED_WITH_THE_BROKER = ("kafka-clients", "jackson", "slf4j", "lz4", "snappy", "zstd")
_AGENT = "opentelemetry-javaagent"


def compile_java(javac: str | Path, sources: Iterable[Path], classes: Path) -> str:
    """Returns the class path to run them with."""
    shared = [jar for jar in pinned_jars() if any(n in jar.path for n in _SHARED_WITH_THE_BROKER)]
    jars = fetch_jars([jar for jar in _own_jars() if _AGENT not in jar.path] + shared)
    classpath = os.pathsep.join(map(str, [classes, *jars]))
    subprocess.run(
        [javac, "--release", "17", "-cp", classpath, "-d", classes, *sources], check=True
    )
    return classpath


def telemetry_agent() -> Path:
    (agent,) = fetch_jars([jar for jar in _own_jars() if _AGENT in jar.path])
    return agent


def _own_jars() -> list[Jar]:
    return pinned_jars(Path(__file__).with_name("jars.txt"))
