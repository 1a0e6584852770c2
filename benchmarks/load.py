"""A deployment under a mix of roots, spirals and loops, with 1 KB JSON payloads."""

import os
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
import requests
from confluent_kafka import Message

from examples.rig import choose_broker
from lockgroove.core.words import Ruling
from lockgroove.devbroker.java import free_port
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import produce
from lockgroove.kafka.reader import Reader
from lockgroove.wire.outgoing import binary_event, encode_data
from lockgroove.wire.records import Output

TOPOLOGY = """
name = "{name}"
kill_switch.loops = 0
budget.tokens = 1000000
wirings.start = {{ kind = "source", owner = "bench" }}
wirings.step = {{ kind = "handler", owner = "bench", consumes = ["order.*"] }}
types."order.*".ignore = ["updated_at"]
"""


class Cost(NamedTuple):
    events: int
    seconds: float
    cpu_seconds: float


def payload(lineage: int, lap: int) -> dict[str, object]:
    items = [
        {"sku": f"sku-{lineage}-{n}", "quantity": n, "price": n + 0.25, "note": "leave at the door"}
        for n in range(12)
    ]
    return {"order": lineage, "lap": lap, "items": items, "updated_at": time.time()}


class Load:
    def __init__(self, bootstrap: str, folder: Path) -> None:
        self.name = f"bench-{secrets.token_hex(3)}"
        self.cluster = Cluster(bootstrap)
        self.folder = folder
        self.port = free_port()
        (folder / "topology.toml").write_text(TOPOLOGY.format(name=self.name))
        self.environment = os.environ | {
            "LOCKGROOVE_BOOTSTRAP": bootstrap,
            "LOCKGROOVE_SECRET": secrets.token_urlsafe(32),
            "LOCKGROOVE_TOPOLOGY": str(folder / "topology.toml"),
        }
        self.expected: Counter[str] = Counter()

    @contextmanager
    def worker(self) -> Iterator[psutil.Process]:
        """One worker, held to one core where the system allows it."""
        command = [sys.executable, "-m", "lockgroove", "worker", "--http", str(self.port)]
        log = self.folder / "worker.log"
        with log.open("wb") as output:
            process = psutil.Popen(command, env=self.environment, cwd=self.folder, stderr=output)
        if hasattr(process, "cpu_affinity"):
            process.cpu_affinity(process.cpu_affinity()[-1:])
        try:
            while "] ready" not in log.read_text():
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            process.wait()

    def lap(self, worker: psutil.Process, events: Iterable[tuple[int, int, str | None]]) -> Cost:
        """Time the worker on a backlog of (lineage, lap, token), sent while it is suspended."""
        producer = self.cluster.producer()
        outputs = [self._output(*event) for event in events]
        target = self._judged() + len(outputs)
        worker.suspend()
        for output in outputs:
            produce(producer, output)
        producer.flush()
        started, cpu = time.perf_counter(), sum(worker.cpu_times()[:2])
        worker.resume()
        while self._judged() < target:
            time.sleep(0.1)
        return Cost(len(outputs), time.perf_counter() - started, sum(worker.cpu_times()[:2]) - cpu)

    def run(self, worker: psutil.Process, lineages: int, laps: int) -> Cost:
        """Roots, then children. On each lap one lineage in ten also echoes its root."""
        tokens: dict[int, str | None] = dict.fromkeys(range(lineages))
        costs = []
        delivered = self.cluster.partitions(f"{self.name}.delivered")
        starts = self.cluster.end_offsets(delivered)
        for lap in range(laps):
            onward = [(lineage, lap, token) for lineage, token in tokens.items()]
            echoes = [(lineage, 0, token) for lineage, _, token in onward[::10] if lap]
            self.expected.update({Ruling.DELIVERED: len(onward), Ruling.SUPPRESSED: len(echoes)})
            costs.append(self.lap(worker, onward + echoes))
            for message in self._read(starts):
                headers = dict(message.headers())
                tokens[int(message.key())] = headers["ce_lineagetoken"].decode()
            starts = self.cluster.end_offsets(delivered)
        return Cost(*map(sum, zip(*costs, strict=True)))

    def check_verdicts(self) -> None:
        for ruling in Ruling:
            starts = dict.fromkeys(self.cluster.partitions(f"{self.name}.{ruling}"), 0)
            found = sum(1 for _ in self._read(starts))
            if found != self.expected[ruling]:
                sys.exit(f"{ruling} holds {found} records, and should hold {self.expected[ruling]}")

    def lockgroove(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "lockgroove", *arguments]
        return subprocess.check_output(command, env=self.environment, cwd=self.folder, text=True)

    def _output(self, lineage: int, lap: int, token: str | None) -> Output:
        attributes = {
            "id": secrets.token_hex(8),
            "source": "bench",
            "type": "order.updated",
            "subject": f"order/{lineage}",
            "lineagetoken": token,
        }
        event = binary_event(attributes, *encode_data(payload(lineage, lap)), str(lineage))
        topic = f"{self.name}.raw.{'step' if token else 'start'}"
        return Output(topic, event.value, event.key, headers=event.headers)

    def _read(self, starts: dict[tuple[str, int], int]) -> Iterator[Message]:
        with Reader(self.cluster, f"{self.name}.reader") as reader:
            yield from reader.read(starts)

    def _judged(self) -> int:
        lines = requests.get(f"http://127.0.0.1:{self.port}/metrics", timeout=60).text.splitlines()
        counts = (
            line.split()[-1] for line in lines if line.startswith("lockgroove_verdicts_total")
        )
        return int(sum(map(float, counts)))


@contextmanager
def deployment() -> Iterator[Load]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="lockgroove-bench-")))
        description, broker = choose_broker(folder / "kafka")
        print(f"On {description}.")
        load = Load(stack.enter_context(broker), folder)
        yield load
        ours = [name for name in load.cluster.partition_counts() if name.startswith(load.name)]
        for deleted in load.cluster.admin.delete_topics(ours).values():
            deleted.result()
