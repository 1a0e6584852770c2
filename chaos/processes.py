"""Every long-lived process of a run, and the supervisor that restarts those which exit."""

import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock, Thread
from typing import NamedTuple, Self

_RESTART_AFTER = 0.5
# Where it exists, this takes the children down even if the run itself is killed.
_DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []


class Exit(NamedTuple):
    """A process ended, and not as it was told to."""

    service: str
    status: int
    last_words: str
    environment: Mapping[str, str]


@dataclass
class _Life:
    process: subprocess.Popen[bytes]
    environment: Mapping[str, str]
    expected_status: int | None = None
    ready: bool = False
    last_words: str = ""
    over: Event = field(default_factory=Event)


class Service:
    def __init__(
        self, name: str, command: Sequence[object], folder: Path, environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self.exits: list[Exit] = []
        self.under_fault = Lock()
        """Held by a fault until it has healed."""
        self._command = [*_DIE_WITH_PARENT, *map(str, command)]
        self._folder = folder
        self.environment = {**os.environ, **environment}
        """For its next start."""
        self._life: _Life | None = None
        self._wanted = False
        self._not_before = 0.0
        self._largest_file = resource.RLIM_INFINITY
        self._lock = Lock()

    @property
    def alive(self) -> bool:
        return self._life is not None and not self._life.over.is_set()

    @property
    def ready(self) -> bool:
        return self._life is not None and self._life.ready and self.alive

    def start(self) -> None:
        """The supervisor keeps it running from now on."""
        self._wanted = True

    def kill(self, number: signal.Signals = signal.SIGKILL) -> None:
        """It stays down until `start`."""
        self._end(number, -number)
        self.send(signal.SIGCONT)
        if self._life:
            self._life.over.wait()

    def ask_to_stop(self, clean_status: int = 0) -> None:
        self._end(signal.SIGTERM, clean_status)

    def restart(self, number: signal.Signals) -> Event:
        """It starts again if it is wanted. Returns what is set once this process has ended."""
        with self._lock:
            life = self._life
            if life is None:
                (never_started := Event()).set()
                return never_started
            if life.process.poll() is None:
                life.expected_status = 0 if number is signal.SIGTERM else -number
                self.send(number)
            return life.over

    def send(self, number: signal.Signals) -> None:
        if self._life:
            self._life.process.send_signal(number)

    def limit_files(self, size: int = resource.RLIM_INFINITY) -> None:
        """Applies to this process, and to those that follow it."""
        self._largest_file = size
        if self._life and self._life.process.poll() is None:
            with suppress(ProcessLookupError):
                limits = size, resource.RLIM_INFINITY
                resource.prlimit(self._life.process.pid, resource.RLIMIT_FSIZE, limits)

    def tend(self) -> None:
        with self._lock:
            if not self._wanted or self.alive or time.monotonic() < self._not_before:
                return
            environment = self.environment
            # Output goes through a pipe, so that a limit on its files spares the log.
            process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Out of reach of Ctrl-C. A new session would be too, but Linux may give each
                # session an equal share of the CPU, which starves whatever runs beside them.
                process_group=0,
            )
            self._life = _Life(process, environment)
            if self._largest_file != resource.RLIM_INFINITY:
                self.limit_files(self._largest_file)
            Thread(target=self._follow, args=[self._life], daemon=True).start()

    def _end(self, number: signal.Signals, status: int) -> None:
        with self._lock:
            self._wanted = False
            if self._life and self._life.process.poll() is None:
                self._life.expected_status = status
                self.send(number)

    def _follow(self, life: _Life) -> None:
        try:
            with life.process as process, self.log.open("ab", buffering=0) as log:
                log.write(f"--- process {process.pid}\n".encode())
                for line in process.stdout or ():
                    log.write(line)
                    life.ready |= b"] ready" in line
                    if line.strip() and not life.last_words.startswith("error:"):
                        life.last_words = line.decode(errors="replace").strip()
            # A process that is told to stop before it has set its handlers ends by the signal.
            told = life.expected_status is not None and process.returncode == -signal.SIGTERM
            if process.returncode != life.expected_status and not told:
                self.exits.append(
                    Exit(self.name, process.returncode, life.last_words, life.environment)
                )
                self._not_before = time.monotonic() + _RESTART_AFTER
        finally:
            life.over.set()


class Supervisor:
    """Starts every process from one thread, and kills them all on exit."""

    def __init__(self, folder: Path) -> None:
        self.services: list[Service] = []
        self._folder = folder
        self._closing = Event()
        self._thread = Thread(target=self._run, name="supervisor")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def add(
        self, name: str, command: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> Service:
        self.services.append(Service(name, command, self._folder, environment or {}))
        return self.services[-1]

    def _run(self) -> None:
        try:
            while not self._closing.wait(0.05):
                for service in self.services:
                    service.tend()
        finally:
            for service in self.services:
                service.kill()
