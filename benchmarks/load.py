"""A deployment of its own for one measurement, and the two ways to load it: backlog and pace."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import mix
from benchmarks.processes import (
    cpu_seconds,
    cpu_seconds_once_idle,
    pinned,
    require_running,
    suspended,
)
from benchmarks.tap import Arrival, Tap, tokens_of
from examples.rig import choose_broker
from lockgroove.core.model.names import Names
from lockgroove.devbroker.java import free_port
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import produce
from lockgroove.topology import parse_topology

_TOPOLOGY = """
name = "{name}"
{settings}
kill_switch.loops = 0
budget.tokens = 1000000
wirings.start = {{ kind = "source", owner = "bench" }}
wirings.step = {{ kind = "handler", owner = "bench", consumes = ["order.*"]{step} }}
types."order.*".ignore = ["updated_at"]
"""


def topology_text(name: str, settings: str = "", step: str = "") -> str:
    """`settings` are more lines of the topology, and `step` more keys of its handler."""
    step = step and f", {step.format(name=name)}"
    return _TOPOLOGY.format(name=name, settings=settings, step=step)


class Cost(NamedTuple):
    events: int
    seconds: float
    cpu_seconds: float

    @classmethod
    def total(cls, costs: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*costs, strict=True)))

    @property
    def microseconds_each(self) -> float:
        return self.cpu_seconds / self.events * 1e6

    @property
    def rate(self) -> float:
        return self.events / self.seconds


class Load:
    def __init__(
        self, bootstrap: str, folder: Path, settings: str, *, copies: bool, step: str = ""
    ) -> None:
        self.name = f"bench-{secrets.token_hex(3)}"
        self.cluster = Cluster(bootstrap)
        self.folder = folder
        text = topology_text(self.name, settings, step)
        (folder / "topology.toml").write_text(text)
        self.topology = parse_topology(text)
        self.environment = os.environ | {
            "LOCKGROOVE_BOOTSTRAP": bootstrap,
            "LOCKGROOVE_SECRET": secrets.token_urlsafe(32),
            "LOCKGROOVE_TOPOLOGY": str(folder / "topology.toml"),
        }
        self.tap = Tap(self.cluster, Names(self.name), self.topology.destinations(), copies=copies)
        # What the sender lingers is added to every latency, and would flatter a ratio.
        self._producer = self.cluster.producer(linger_ms=1)
        self._ports: dict[int, int] = {}

    @contextmanager
    def worker(self, number: int = 0, *options: str) -> Iterator[psutil.Process]:
        """A worker that is ready, on one core. Each number has its own state folder."""
        port = self._ports[number] = free_port()
        command = [sys.executable, "-m", "lockgroove", "worker", "--http", str(port), *options]
        command += ["--data-dir", str(self.state_folder(number))]
        log = self.folder / f"worker-{number}.log"
        with pinned(command, self.environment, log, core=number) as process:
            while "] ready" not in log.read_text():
                require_running([process])
                time.sleep(0.05)
            yield process

    def state_folder(self, number: int = 0) -> Path:
        return self.folder / f"state-{number}"

    def metric(self, name: str, number: int = 0) -> float:
        """One of a worker's metrics, summed over its labels."""
        text = requests.get(f"http://127.0.0.1:{self._ports[number]}/metrics", timeout=60).text
        families = text_string_to_metric_families(text)
        return sum(one.value for family in families for one in family.samples if one.name == name)

    def lockgroove(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "lockgroove", *arguments]
        return subprocess.check_output(command, env=self.environment, cwd=self.folder, text=True)

    def pile_up(self, workers: Sequence[psutil.Process], events: Sequence[mix.Event]) -> None:
        """Send a backlog while the workers are suspended, so that the sender sets no pace."""
        self.tap.skip_to_end()
        outputs = [event.output(self.name) for event in events]
        self.tap.expect(events, time.perf_counter())
        with suspended(workers):
            for output in outputs:
                produce(self._producer, output)
            self._producer.flush()

    def drain(
        self, workers: Sequence[psutil.Process], events: Sequence[mix.Event]
    ) -> tuple[Cost, list[Arrival]]:
        """Time the workers on a backlog, up to its last committed verdict."""
        cpu = cpu_seconds(workers)
        self.pile_up(workers, events)
        started = time.perf_counter()
        self.tap.wait(workers)
        seconds = time.perf_counter() - started
        return Cost(len(events), seconds, cpu_seconds_once_idle(workers) - cpu), self.tap.check()

    def pace(
        self, workers: Sequence[psutil.Process], events: Iterable[mix.Event], rate: float
    ) -> list[Arrival]:
        """Send on a fixed schedule, however slow the verdicts are, and wait for them all."""
        self.tap.skip_to_end()
        started = time.perf_counter()
        for number, event in enumerate(events):
            due = started + number / rate
            self.tap.poll(0)
            while (early := due - time.perf_counter()) > 0:
                time.sleep(min(early, 0.001))  # The client would round a shorter wait down to none.
                self.tap.poll(0)
            self.tap.expect([event], due)
            produce(self._producer, event.output(self.name))
        self.tap.wait(workers)
        self._producer.flush()
        return self.tap.check()

    def run(self, worker: psutil.Process, lineages: int, laps: int) -> Cost:
        return self.run_shared([worker], lineages, laps)

    def run_shared(self, workers: Sequence[psutil.Process], lineages: int, laps: int) -> Cost:
        """Roots, then their descendants, each lap as a backlog."""
        costs, events = [], mix.roots(range(lineages))
        for lap in range(1, laps + 1):
            cost, arrivals = self.drain(workers, events)
            costs.append(cost)
            events = mix.children(tokens_of(arrivals), lap)
        return Cost.total(costs)

    def run_paced(
        self, workers: Sequence[psutil.Process], lineages: int, laps: int, rate: float
    ) -> Iterator[list[Arrival]]:
        """The same mix at `rate` events a second. Yields each lap's verdicts."""
        events = mix.roots(range(lineages))
        for lap in range(1, laps + 1):
            arrivals = self.pace(workers, events, rate)
            yield arrivals
            events = mix.children(tokens_of(arrivals), lap)

    def quiet_hops(self, worker: psutil.Process, hops: int) -> Iterator[float]:
        """Milliseconds from sending each event to reading it, with nothing else under way."""
        _, roots = self.drain([worker], mix.roots(range(hops)))
        for lineage, token in tokens_of(roots).items():
            time.sleep(0.05)
            (arrival,) = self.pace([worker], [mix.event(lineage, 1, token)], 1)
            yield arrival.latency * 1000

    def check_verdicts(self) -> None:
        """Each verdict was checked as it came. This looks for any that came late and twice."""
        self.tap.check_nothing_more()

    def close(self) -> None:
        self.tap.close()
        # Quix puts the name in the middle of its changelog's.
        ours = [name for name in self.cluster.partition_counts() if self.name in name]
        if ours and not self.cluster.is_mock:
            for deleted in self.cluster.admin.delete_topics(ours).values():
                deleted.result()


@contextmanager
def broker() -> Iterator[str]:
    with TemporaryDirectory(prefix="lockgroove-bench-") as folder:
        description, chosen = choose_broker(Path(folder))
        print(f"On {description}.", flush=True)
        with chosen as bootstrap:
            yield bootstrap


@contextmanager
def deployment(
    bootstrap: str | None = None, settings: str = "", *, copies: bool = False, step: str = ""
) -> Iterator[Load]:
    """Its topics are deleted afterwards."""
    with ExitStack() as stack:
        bootstrap = bootstrap or stack.enter_context(broker())
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="lockgroove-bench-")))
        load = Load(bootstrap, folder, settings, copies=copies, step=step)
        stack.callback(load.close)
        yield load
