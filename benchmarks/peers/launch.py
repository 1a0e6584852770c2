"""Starts a peer on a deployment's topics, in the worker's place."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import psutil

from benchmarks.load import Load
from benchmarks.peers import kafka_streams
from benchmarks.peers.environments import ROOT, python_for
from benchmarks.peers.job import Job
from benchmarks.processes import pinned
from lockgroove.kafka.topics import ensure_topics
from lockgroove.kafka.tuning import CLASSIC_GROUP_DEFAULTS, CONSUMER_DEFAULTS, PRODUCER_DEFAULTS

FRAMEWORKS = ("faust", "quix")


@contextmanager
def peer(load: Load, name: str, batch_size: int) -> Iterator[psutil.Process]:
    ensure_topics(load.cluster, load.topology, founded=False)
    command = (
        kafka_streams.command_for(load) if name == "streams" else _command(load, name, batch_size)
    )
    checkout = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "streams")])}
    with pinned(command, load.environment | checkout, load.folder / f"{name}.log") as process:
        yield process
        process.kill()  # Its state is thrown away, and Faust can hang as it stops.
        process.wait()


def _command(load: Load, name: str, batch_size: int) -> list[str]:
    document = load.topology.document()
    consumer = CONSUMER_DEFAULTS | CLASSIC_GROUP_DEFAULTS
    job = Job(load.cluster.bootstrap, document, batch_size, consumer, PRODUCER_DEFAULTS)
    python, module = (
        (str(python_for(name)), f"on_{name}") if name in FRAMEWORKS else (sys.executable, name)
    )
    return [python, "-m", f"benchmarks.peers.{module}", msgspec.json.encode(job).decode()]
