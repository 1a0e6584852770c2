"""What a user gets: the demo, the wheel, the compose file, the ready topologies and the docs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lockgroove.topology import load_topology, parse_topology
from tests.support.memory import outcome, topology_text
from tests.support.programs import ROOT, program

DEMO_SHOWS = [
    "to-crm is responsible (owner: crm-team)",
    "budget-exhausted (tokens)",
    "page.raised       delivered (tokens)",
    "stock.held        delivered",
    "After 200 rounds",
    "5 calls spent 17,500 of 20,000 tokens",
    "Sorry: question/1 ran out of tokens",
    "budget-exhausted (not-accepted)",
    "work.started      delivered",
]
GUARD = """
import itertools, lockgroove
with lockgroove.Guard(state="guard") as guard:
    for number in itertools.count():
        try:
            guard.step("search", "the same again")
        except lockgroove.LoopDetected:
            print("stopped at step", number)
            break
"""


def demo(**environment):
    command = [sys.executable, "-m", "examples.demo"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in DEMO_SHOWS if line not in done.stdout] == []
    return done.stdout


def test_the_demo_on_real_kafka(bootstrap):
    demo(**os.environ | {"LOCKGROOVE_BOOTSTRAP": bootstrap})


def test_the_demo_with_neither_java_nor_docker(tmp_path):
    assert "in-process cluster" in demo(PATH=str(tmp_path))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_worker_scan_and_guard_run_when_installed_outside_the_checkout(
    deploy, tmp_path, origin
):
    def run(*command):
        return subprocess.check_output(list(map(str, command)), cwd=tmp_path, text=True)

    uv = Path(sys.executable).with_name("uv")
    if origin == "wheel":  # by way of the source archive
        run(uv, "build", "--quiet", ROOT, "--out-dir", "dist")
        (package,) = tmp_path.glob("dist/*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(uv, "venv", "--quiet", "--python", sys.executable, "venv")
    run(uv, "pip", "install", "--quiet", "--python", "venv", package)
    # This compiles them, or the worker would spend its deadline on that.
    run(tmp_path / "venv/bin/python", "-E", "-c", "import lockgroove.cli, lockgroove.worker.app")
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/lockgroove")
    assert (installed / "py.typed").exists()
    site = deploy(topology_text('[types."*"]\npreset = "common"'))
    options = ("--data-dir", tmp_path / "state", "--http", "0")
    site.spawn(tmp_path / "venv/bin/lockgroove", "worker", *options).ready()
    assert outcome(site.emit("a", site.emit("start"))) == "suppressed-loop:loop"

    raw, cluster = f"{site.names.prefix}.raw.*", ("--bootstrap", site.cluster.bootstrap)
    run(tmp_path / "venv/bin/lockgroove", "scan", raw, *cluster, "--out", "draft.toml")
    assert len(load_topology(tmp_path / "draft.toml").wirings) >= 2
    assert run(tmp_path / "venv/bin/python", "-E", "-c", GUARD) == "stopped at step 3\n"


def test_the_compose_file_is_valid_and_on_loopback():
    plugin = (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    compose = ["docker", "compose"] if plugin else [program("docker-compose")]
    command = [*compose, "--file", ROOT / "docker-compose.kafka.yml", "config"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "apache/kafka" in done.stdout
    assert re.search(r"host_ip: 127.0.0.1|- 127.0.0.1:\d+:9092", done.stdout)


@pytest.mark.parametrize("file", sorted(ROOT.glob("topology/*.toml")), ids=lambda file: file.name)
def test_each_ready_topology_loads(file):
    assert load_topology(file).wirings


def test_each_whole_topology_in_the_docs_loads():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    blocks = re.findall(r"(?s)```toml\n(name = .*?)```", pages)
    assert blocks
    for block in blocks:
        assert parse_topology(block).wirings


def test_each_benchmark_imports_only_what_exists():
    files = [*ROOT.glob("benchmarks/*.py"), ROOT / "benchmarks/scale/__main__.py"]
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
