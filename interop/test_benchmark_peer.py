"""The guard on Kafka Streams does the work that it is measured on, and the benchmark runs."""

import os
import subprocess
import sys

from benchmarks import mix
from benchmarks.load import deployment
from benchmarks.peers.launch import peer
from lockgroove.core.model.enums import Ruling
from lockgroove.kafka.messages import produce
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import TOKEN_HEADER
from tests.support.programs import ROOT, eventually


def verdicts_of_a_story(load):
    producer, topics = load.cluster.producer(), [f"{load.name}.{ruling}" for ruling in Ruling]
    told = []
    with Reader(load.cluster, "test") as reader:
        reader.add(dict.fromkeys(load.cluster.partitions(*topics), 0))

        def send(output):
            produce(producer, output)
            producer.flush()
            (verdict,) = eventually(lambda: reader.poll(0.1))
            headers = dict(verdict.headers())
            reason = headers.get("ce_lineagereason", b"").decode()
            told.append(f"{verdict.topic().rpartition('.')[2]} {reason}".strip())
            return headers.get(TOKEN_HEADER)

        def lap(number, token):
            return mix.event(1, number, token).output(load.name)

        first = lap(1, send(lap(0, None)))
        token = send(first)
        send(first)
        send(lap(0, token))
        send(lap(2, token[:20] + token[20:].swapcase()))
        send(lap(2, token)._replace(value=b"{"))
        send(lap(3, send(lap(2, token))))
    return told


def test_the_peer_gives_the_workers_verdicts(bootstrap):
    with deployment(bootstrap, "budget.events = 3") as load, peer(load, "streams", 0):
        theirs = verdicts_of_a_story(load)
    with deployment(bootstrap, "budget.events = 3") as load, load.worker():
        assert theirs == verdicts_of_a_story(load)
    assert theirs == [
        *("delivered", "delivered", "rejected duplicate", "suppressed-loop loop"),
        *("rejected bad-token", "rejected bad-json", "delivered", "budget-exhausted events"),
    ]


def test_the_benchmark_runs_to_its_end(bootstrap):
    sizes = "--lineages 20 --rounds 1 --seconds 1 --rate 60 --hops 3"
    command = [sys.executable, "-m", "benchmarks.speed", *sizes.split()]
    done = subprocess.run(
        [*command, "--peers", "released", "streams", "bare"],
        cwd=ROOT,
        env=os.environ | {"LOCKGROOVE_BOOTSTRAP": bootstrap},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "If a stamp cost only its compiled calls" in done.stdout
