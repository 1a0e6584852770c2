"""The deployment under test: its topology, workers, handlers and traffic."""

import secrets
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from chaos.approver import Approver
from chaos.clock import Clock
from chaos.disks import Disk
from chaos.plots import script
from chaos.processes import Service, Supervisor
from chaos.traffic import Traffic
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from lockgroove.recovery.signing import public_key
from lockgroove.topology import load_topology

SESSION_TIMEOUT, TRANSACTION_TIMEOUT = 4, 8
"""In seconds. They are shorter than the defaults, so that a run has time for many faults."""

_HERE = Path(__file__).parent


class Worker(NamedTuple):
    service: Service
    disk: Disk


class Deployment:
    def __init__(
        self,
        bootstrap: str,
        folder: Path,
        clock: Clock,
        *,
        workers: int = 3,
        try_mounting: bool = False,
        worker_module: str = "lockgroove",
    ) -> None:
        self.bootstrap, self.clock = bootstrap, clock
        self.file, self.calls = folder / "topology.toml", folder / "recovery-calls"
        self._folder, self._worker_count = folder, workers
        self._try_mounting, self._worker_module = try_mounting, worker_module
        self._key = Ed25519PrivateKey.generate()
        self.file.write_text(
            f'name = "chaos-{secrets.token_hex(4)}"\n{(_HERE / "topology.toml").read_text()}\n'
            f'[approvers]\nlead = "{public_key(self._key)}"\n'
        )
        self.calls.touch()
        self.topology = load_topology(self.file)
        self._environment = {
            "PYTHONPATH": str(_HERE.parent),
            "PYTHONFAULTHANDLER": "1",
            "CHAOS_CALLS": str(self.calls),
            "LOCKGROOVE_BOOTSTRAP": bootstrap,
            "LOCKGROOVE_TOPOLOGY": str(self.file),
            "LOCKGROOVE_SECRET": secrets.token_urlsafe(32),
            "LOCKGROOVE_KAFKA_SESSION_TIMEOUT_MS": str(SESSION_TIMEOUT * 1000),
            "LOCKGROOVE_KAFKA_TRANSACTION_TIMEOUT_MS": str(TRANSACTION_TIMEOUT * 1000),
        }

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            disks = [
                stack.enter_context(
                    Disk(self._folder / f"disk-{n}", try_mounting=self._try_mounting)
                )
                for n in range(self._worker_count + 1)
            ]
            self.supervisor = stack.enter_context(Supervisor(self._folder))
            *self.workers, self.spare = (self._worker(*one) for one in enumerate(disks))
            replica = [sys.executable, "-m", "chaos.handlers"]
            self.handlers = [
                self.supervisor.add(f"handlers-{n}", replica, self._environment) for n in range(2)
            ]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def play(self, seed: int, events: int, meanwhile: Callable[[Traffic], None]) -> None:
        """Start, send the traffic, wait until all of it is judged, and stop."""
        workers = [worker.service for worker in self.workers]
        for service in (*workers, *self.handlers):
            service.start()
        self.wait_until_ready(*workers, *self.handlers)
        approver = Approver(self.bootstrap, self.topology, self._key, self.clock)
        with approver, ThreadPoolExecutor(1) as thread:
            traffic = Traffic(self.bootstrap, self.topology, script(seed, events), approver.grant)
            playing = thread.submit(traffic.run, self.clock)
            playing.add_done_callback(lambda done: self.clock.stop() if done.exception() else None)
            try:
                meanwhile(traffic)
                traffic.allowed = inf
                playing.result()
                approver.wait_for_outcomes()
            except BaseException:
                failure = playing.exception() if playing.done() else None
                self.clock.stop()
                if failure:
                    raise failure from None
                raise
        self.stop(*self.handlers)
        # The others would hide a worker that can no longer start.
        self.wait_until_ready(*workers)
        self.clock.wait_for("the last verdicts", self._is_drained, 0.3)
        self.stop(*workers)

    def wait_until_ready(self, *services: Service) -> None:
        for service in services:
            self.clock.wait_for(f"{service.name} to be ready", partial(getattr, service, "ready"))

    def stop(self, *services: Service, clean_status: int = 0) -> None:
        for service in services:
            service.ask_to_stop(clean_status)
        names = ", ".join(service.name for service in services)
        self.clock.wait_for(f"{names} to stop", lambda: not any(one.alive for one in services))

    def dump_stacks(self) -> None:
        """End every worker and handler, with its threads' stacks in its log."""
        for service in self.supervisor.services:
            service.kill(signal.SIGABRT)

    def _worker(self, number: int, disk: Disk) -> Worker:
        command = [sys.executable, "-m", self._worker_module, "worker"]
        options = ["--data-dir", str(disk.folder), "--http", "0"]
        name = f"worker-{number}"
        return Worker(self.supervisor.add(name, command + options, self._environment), disk)

    def _is_drained(self) -> bool:
        cluster, names = Cluster(self.bootstrap), Names(self.topology.name)
        stages = {
            names.stamp: [*self.topology.inputs(), names.grants],
            names.of("join"): [names.joins],
            names.judge: [names.journal],
        }
        with Reader(cluster, names.readers) as reader:
            return not any(
                list(reader.read_unconsumed(group, cluster.partitions(*topics)))
                for group, topics in stages.items()
            )
