import socket
import subprocess
import sys
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil
import pytest

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.devbroker.jars import Jar, fetch_jars
from lockgroove.devbroker.java import find_java, free_port
from lockgroove.kafka.cluster import Cluster
from tests.support.programs import lacking, lockgroove


@pytest.mark.broker
def test_the_command_runs_kafka_on_loopback_until_sigterm(tmp_path):
    if not find_java():
        lacking("Java 17")
    port = free_port()
    command = [sys.executable, "-m", "lockgroove", "broker", "--port", str(port), "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            assert "ready" in broker.stdout.readline()
            assert Cluster(f"127.0.0.1:{port}").metadata().brokers
            (java,) = psutil.Process(broker.pid).children()
            listening = [one.laddr.ip for one in java.net_connections() if one.status == "LISTEN"]
            assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
        finally:
            broker.terminate()
    assert broker.returncode == 0
    assert not java.is_running()


def test_no_java_and_a_busy_port_are_named(tmp_path):
    assert "needs Java 17" in lockgroove("broker", env={"PATH": str(tmp_path)}, status=1).stderr
    if find_java():
        with socket.create_server(("127.0.0.1", 0)) as busy:
            said = lockgroove("broker", "--port", busy.getsockname()[1], status=1).stderr
        assert "choose another --port" in said


def test_a_jar_is_kept_only_with_its_pinned_digest(tmp_path, monkeypatch):
    (tmp_path / "a.jar").write_bytes(b"jar")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    monkeypatch.setenv("LOCKGROOVE_MAVEN_REPOSITORY", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("LOCKGROOVE_CACHE", str(tmp_path / "cache"))
    with pytest.raises(LockgrooveError, match="pinned SHA-256"):
        fetch_jars([Jar("0" * 64, 3, "a.jar")])
    assert list(tmp_path.glob("cache/*/*")) == []
    pinned = [Jar(sha256(b"jar").hexdigest(), 3, "a.jar")]
    fetch_jars(pinned)[0].write_bytes(b"damaged")
    assert fetch_jars(pinned)[0].read_bytes() == b"jar"
    server.shutdown()
    server.server_close()
