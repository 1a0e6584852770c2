"""Runs what is measured on one core, and reads what it has used."""

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_GLANCE = 0.1
_IDLE_SHARE = 0.15
_MOST_GLANCES = 100


def hold_to_core(process: psutil.Process, core: int = 0) -> None:
    """Where the system allows it. Cores count back from the last."""
    if hasattr(process, "cpu_affinity"):
        cores = process.cpu_affinity()
        process.cpu_affinity([cores[-1 - core % len(cores)]])


@contextmanager
def pinned(
    command: list[str], environment: Mapping[str, str], log: Path, core: int = 0
) -> Iterator[psutil.Process]:
    """A process held to one core."""
    with log.open("wb") as output:
        process = psutil.Popen(
            command,
            env=environment,
            cwd=log.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Before it starts, as a thread keeps the cores that it was born with.
            preexec_fn=lambda: hold_to_core(psutil.Process(), core),
        )
    try:
        yield process
    except BaseException:
        print(f"{log.name} ends:", *log.read_text().splitlines()[-30:], sep="\n", file=sys.stderr)
        raise
    finally:
        if process.poll() is None:
            process.terminate()
            try:
                process.wait(60)
            except psutil.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def suspended(processes: Sequence[psutil.Process]) -> Iterator[None]:
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def require_running(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            sys.exit("the process under test has ended")


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    """User and system time of every thread, librdkafka's and RocksDB's included."""
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def cpu_seconds_once_idle(processes: Sequence[psutil.Process]) -> float:
    """Work goes on after the last verdict, such as storing state, and it must be counted."""
    used = cpu_seconds(processes)
    for _ in range(_MOST_GLANCES):
        time.sleep(_GLANCE)
        before, used = used, cpu_seconds(processes)
        if used - before < _IDLE_SHARE * _GLANCE * len(processes):
            break
    return used


def peak_memory(process: psutil.Process) -> int:
    """The most bytes that were ever resident. Only Linux keeps that; elsewhere, those of now."""
    if not psutil.LINUX:
        return process.memory_info().rss
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def disk_use(folder: Path) -> int:
    used = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # Compaction deletes files as we look.
            used += file.stat().st_size
    return used
