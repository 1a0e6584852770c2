"""The deployment under test: its topology, workers, handlers and traffic."""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import tomlkit
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from chaos import topologies
from chaos.approver import Approver
from chaos.clock import Clock, GaveUpError
from chaos.disks import Disk
from chaos.first_release import check_out
from chaos.operations import Operator
from chaos.plots import script
from chaos.processes import Exit, Service, Supervisor
from chaos.traffic import Traffic
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from lockgroove.recovery.signing import public_key
from lockgroove.topology import load_topology

SESSION_TIMEOUT, TRANSACTION_TIMEOUT = 4, 8
"""In seconds. They are shorter than the defaults, so that a run has time for many faults."""

_ROOT = Path(__file__).parents[1]
T = TypeVar("T")


class Worker(NamedTuple):
    number: int
    service: Service
    disk: Disk


class Deployment:
    """It starts on the first release, and its operator upgrades it."""

    def __init__(
        self,
        bootstrap: str,
        folder: Path,
        clock: Clock,
        *,
        routes: Sequence[str] = (),
        workers: int = 3,
        try_mounting: bool = False,
        worker_module: str = "lockgroove",
    ) -> None:
        """`routes` has each worker's own address for the cluster, and then the spare's."""
        self.bootstrap, self.clock = bootstrap, clock
        self.name = f"chaos-{secrets.token_hex(4)}"
        self.file, self.deeds = folder / "topology.toml", folder / "deeds"
        self._folder, self._routes = folder, routes or [bootstrap] * (workers + 1)
        self._try_mounting, self._worker_module = try_mounting, worker_module
        self._key = Ed25519PrivateKey.generate()
        self.settings = topologies.first(self.name, public_key(self._key))
        self.file.write_text(tomlkit.dumps(self.settings))
        self.deeds.mkdir()
        self.failed_commands: list[Exit] = []
        self.this_release = {"PYTHONPATH": os.pathsep.join([str(_ROOT / "streams"), str(_ROOT)])}
        first = check_out(folder / "first-release")["PYTHONPATH"]
        self._environment = {
            "PYTHONPATH": os.pathsep.join([first, str(_ROOT)]),
            "PYTHONFAULTHANDLER": "1",
            "CHAOS_DEEDS": str(self.deeds),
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
                for n in range(len(self._routes))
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
        approver = Approver(self.bootstrap, load_topology(self.file), self._key, self.clock)
        traffic = Traffic(self.bootstrap, self.settings, script(seed, events), approver.grant)
        operator = Operator(self, traffic)
        with approver, self._in_the_background(traffic.run, self.clock):
            with self._in_the_background(operator.run, events):
                meanwhile(traffic)
                traffic.allowed = inf
            approver.wait_for_outcomes()
            self.stop(*self.handlers)
            # The others would hide a worker that can no longer start.
            self.wait_until_ready(*workers)
            self._drain()
            operator.release_all()
            operator.wake_sleepers()
            traffic.stop()
        self._drain()
        self.stop(*workers)

    def apply(self, settings: topologies.Settings, *options: str) -> None:
        """The processes' own file changes only once the policy has."""
        draft = self.file.with_name("draft.toml")
        draft.write_text(tomlkit.dumps(settings))
        self.command("apply", "--topology", str(draft), *options)
        draft.replace(self.file)
        self.settings = settings

    def command(self, *arguments: str) -> str:
        """Runs it on this release until it succeeds, as an operator would. Returns its output."""
        command = [sys.executable, "-m", "lockgroove", *arguments]
        environment = {**os.environ, **self._environment, **self.this_release}
        while self.clock.running:
            done = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            if not done.returncode:
                return done.stdout
            with (self._folder / "commands.log").open("a") as log:
                print("$", *arguments, f"\n{done.stderr}", file=log)
            last_words = done.stderr.strip().rpartition("\n")[2]
            self.failed_commands.append(
                Exit(arguments[0], done.returncode, last_words, environment)
            )
            self.clock.sleep(1)
        raise GaveUpError(f"gave up on `lockgroove {arguments[0]}`")

    def ran_this_release(self, ended: Exit) -> bool:
        return self.this_release.items() <= ended.environment.items()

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

    @contextmanager
    def _in_the_background(self, work: Callable[[T], None], argument: T) -> Iterator[None]:
        """The block's end waits for it. A failure of either ends every wait of the other."""
        with ThreadPoolExecutor(1) as thread:
            working = thread.submit(work, argument)
            working.add_done_callback(lambda done: self.clock.stop() if done.exception() else None)
            try:
                yield
                working.result()
            except BaseException:
                failure = working.exception() if working.done() else None
                self.clock.stop()
                if failure and not isinstance(failure, GaveUpError):
                    raise failure from None
                raise

    def _worker(self, number: int, disk: Disk) -> Worker:
        command = [sys.executable, "-m", self._worker_module, "worker"]
        options = ["--data-dir", str(disk.folder), "--http", "0"]
        environment = self._environment | {"LOCKGROOVE_BOOTSTRAP": self._routes[number]}
        service = self.supervisor.add(f"worker-{number}", command + options, environment)
        return Worker(number, service, disk)

    def _drain(self) -> None:
        self.clock.wait_for("the last verdicts", self._is_drained, 0.3)

    def _is_drained(self) -> bool:
        cluster, names = Cluster(self.bootstrap), Names(self.name)
        stages = {
            names.stamp: [*load_topology(self.file).inputs(), names.grants],
            names.of("join"): [names.joins],
            names.judge: [names.journal],
        }
        with Reader(cluster, names.readers) as reader:
            return not any(
                list(reader.read_unconsumed(group, cluster.partitions(*topics)))
                for group, topics in stages.items()
            )
