"""The command itself, on three brokers of its own."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from chaos.plots import script
from lockgroove.devbroker.java import find_java
from tests.support.programs import ROOT, eventually, lacking


@contextmanager
def chaos(folder, *arguments):
    if not find_java():
        lacking("Java 17")
    command = [sys.executable, "-u", "-m", "chaos", "--dir", folder, *arguments]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            yield run
        finally:
            run.terminate()


def left_behind(folder):
    processes = [one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == str(folder)]
    return processes + [one for one in folder.iterdir() if Path.is_mount(one)]


@pytest.mark.broker
@pytest.mark.timeout(900)
def test_a_short_run_passes(tmp_path, monkeypatch):
    # Every consumer asks all three brokers, whose time would go mostly on empty fetches.
    monkeypatch.setenv("LOCKGROOVE_KAFKA_FETCH_WAIT_MAX_MS", "400")
    kinds = [
        "kill-worker",
        "freeze-worker",
        "wipe-state",
        "overwrite-sst",
        "kill-broker",
        "cut-network",
    ]
    size = ["--events", "6000", "--faults", "6", "--time-limit", "600"]
    with chaos(tmp_path, *size, "--only", *kinds) as run:
        output, _ = run.communicate()
    assert run.returncode == 0, output
    assert all(f"'{kind}': 1" in output for kind in kinds), output
    assert not left_behind(tmp_path)


@pytest.mark.broker
def test_a_run_that_is_interrupted_fails_and_leaves_nothing_behind(tmp_path):
    with chaos(tmp_path) as run:
        eventually((tmp_path / "worker-2.log").exists, "the workers", patience=240)
        assert len(left_behind(tmp_path)) >= 6
        run.send_signal(signal.SIGTERM)
        output, _ = run.communicate()
    assert run.returncode == 1, output
    assert not left_behind(tmp_path)


def test_the_seed_decides_the_traffic():
    def roots(seed):
        return [plot.opening() for plot in script(seed, 2000)]

    assert roots(1) == roots(1) != roots(2)
    assert sum(plot.size for plot in script(1, 2000)) >= 2000
