"""Senders that stall, flood or have no credentials, against a gateway of the test's own."""

import asyncio
import http.client
import re
import resource
import select
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
import requests
from confluent_kafka import KafkaError
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from lockgroove.core.policy.topology import Gateway
from lockgroove.gateway import requests as mapping
from lockgroove.gateway.limits import Limits
from lockgroove.gateway.writer import Writer
from lockgroove.kafka.cluster import Cluster
from lockgroove.wire.records import Output
from tests.gateway.test_gateway import BEARER, SECRETS, signed
from tests.support.memory import Memory, outcome
from tests.support.programs import eventually, lacking
from tests.support.site import Site

TOPOLOGY = 'name = "test"\npartitions = 1\ntypes.page.must_deliver = true\n' + "".join(
    f"""[wirings.{auth}]
kind = "source"
owner = "platform"
type = "page"
gateway = {{ auth = "{auth}", secret_env = "SECRET_{n}" }}
"""
    for n, auth in enumerate(SECRETS)
)
GATEWAY = """
import asyncio, os, pathlib, resource
from lockgroove.gateway.limits import Limits
from lockgroove.gateway.server import Server
from lockgroove.kafka.cluster import Cluster
from lockgroove.process.logs import configure_logging
from lockgroove.topology import load_topology

resource.setrlimit(resource.RLIMIT_NOFILE, {files})
configure_logging(as_json=False)
topology = load_topology(pathlib.Path(os.environ["LOCKGROOVE_TOPOLOGY"]))
asyncio.run(Server(topology, Cluster(None), {limits}).run(("127.0.0.1", 0)))
"""
# With these, no timeout can be what lets a valid request in.
PATIENT = {"header_seconds": 3600, "body_seconds": 3600, "idle_seconds": 3600}
UNFINISHED = b"POST /github HTTP/1.1\r\nHost: gateway\r\nX-Slow: "


def head(wiring, headers, length=1_000_000):
    fields = {"Host": "gateway", "Content-Length": length} | headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST /{wiring} HTTP/1.1\r\n{lines}\r\n".encode()


def status(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def has_heard(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


class Door:
    def __init__(self, site, stack, files=(1024, 1024), **limits):
        self.site, self.stack = site, stack
        self.process = site.python("-c", GATEWAY.format(files=files, limits=Limits(**limits)))
        stack.callback(self.process.kill)
        self.port = int(re.search(r"http://[\d.]+:(\d+)", self.process.ready().log)[1])

    def send(self, data):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        self.stack.enter_context(connection)
        with suppress(ConnectionError):
            connection.sendall(data)
        return connection

    def memory(self):
        return psutil.Process(self.process.popen.pid).memory_info().rss

    def delivers_a_page(self, size=10):
        before, body = len(self.site.verdicts()), b'"%b"' % (b"p" * size)
        assert status(self.send(head("github", signed("github", body), len(body)) + body)) == 202
        assert outcome(self.site.verdicts(before + 1)[-1]).startswith("delivered")
        assert self.process.get("/healthz").status_code == 200
        assert "Traceback" not in self.process.log


@pytest.fixture(scope="module")
def site(bootstrap, tmp_path_factory):
    with Site(bootstrap, tmp_path_factory.mktemp("limits"), TOPOLOGY) as site:
        site.worker().ready()
        site.environment |= {f"SECRET_{n}": secret for n, secret in enumerate(SECRETS.values())}
        yield site


@pytest.fixture
def start(site):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < 2048:
        lacking("2,048 open files")
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield lambda **options: Door(site, stack, **options)


@pytest.mark.parametrize(
    ("files", "cap"), [((1024, 1024), 896), ((256, 256), 128), ((256, 2048), 1024)]
)
def test_unfinished_requests_give_way_to_a_page(start, files, cap):
    door = start(files=files, **PATIENT)
    assert f"connections={cap}" in door.process.log
    stalled = [door.send(UNFINISHED if n % 2 else b"") for n in range(1050)]
    door.delivers_a_page()
    assert has_heard(stalled[0])
    assert not has_heard(stalled[-1])
    assert sum(not has_heard(one) for one in stalled) <= cap
    assert door.process.log.count("closing the oldest connections") == 1
    door.process.stop()


def test_idle_connections_give_way_to_a_page(start, site):
    door, before = start(files=(192, 192), **PATIENT), len(site.verdicts())
    idle = []
    for _ in range(70):
        idle.append(door.send(head("bearer", BEARER, 2) + b"{}"))
        assert status(idle[-1]) == 202
    site.verdicts(before + 70)
    door.delivers_a_page()
    assert idle[0].recv(1) == b""
    assert not has_heard(idle[-1])


def test_uploads_with_no_credentials_are_not_kept(start):
    door = start(**PATIENT)
    before = door.memory()
    uploads = [door.send(head("github", {}) + b"x" * 500_000) for _ in range(800)]
    door.delivers_a_page()
    assert door.memory() - before < 64 << 20
    assert all(map(has_heard, uploads))


@pytest.mark.parametrize("part", ["body", "headers"])
def test_uploads_with_false_signatures_give_way_to_pages_of_any_size(start, site, part):
    door = start(**PATIENT)
    before, judged = door.memory(), len(site.verdicts())
    small = door.send(head("github", signed("github", b"{}"), 2) + b"{")
    upload = {
        "body": head("github", signed("github", b"other")) + b"x" * 500_000,
        "headers": UNFINISHED + b"\r\nX-Slow: ".join([b"x" * 5000] * 100),
    }[part]
    uploads = [door.send(upload) for _ in range(800)]
    eventually(lambda: sum(not has_heard(one) for one in uploads) * 500_000 <= 64 << 20)
    assert uploads[0].recv(100).startswith(b"HTTP/1.1 503")
    small.sendall(b"}")
    assert status(small) == 202
    site.verdicts(judged + 1)
    door.delivers_a_page(900_000)
    assert door.memory() - before < 200 << 20


def test_credentials_that_cannot_be_right_are_refused_before_the_body(start):
    door = start(**PATIENT)
    for auth in SECRETS:
        right = signed(auth, b"{}")
        wrong = [{}, *(right | {name: ""} for name in right), dict.fromkeys(right, "nan")]
        wrong += [signed(auth, b"{}", age=400)] * (auth in ("stripe", "standard-webhooks"))
        wrong += [signed(auth, b"{}", "whsec_b3RoZXI=")] * (auth == "bearer")
        for headers in wrong:
            for extra in ({}, {"Expect": "100-continue"}):
                assert door.send(head(auth, headers | extra)).recv(12) == b"HTTP/1.1 401"
        invited = door.send(head(auth, right | {"Expect": "100-continue"}))
        assert invited.recv(12) == b"HTTP/1.1 100"


def test_a_stranger_gets_one_answer_on_a_connection(start):
    door = start(**PATIENT)
    for request in (b"GET /healthz", b"GET /github", b"POST /github", b"POST /nowhere"):
        connection = door.send((request + b" HTTP/1.1\r\nHost: gateway\r\n\r\n") * 3)
        assert connection.makefile("rb").read().count(b"HTTP/1.1 ") == 1


@pytest.mark.parametrize("limit", PATIENT)
def test_each_wait_has_an_end(start, site, limit):
    door, before = start(**PATIENT | {limit: 2}), len(site.verdicts())
    used = door.send(head("bearer", BEARER, 2) + b"{}")
    assert status(used) == 202
    if limit == "header_seconds":
        silent, trickling = door.send(b""), door.send(UNFINISHED)
        used.sendall(UNFINISHED)
        with suppress(ConnectionError):
            eventually(lambda: has_heard(trickling) or trickling.sendall(b"x"))
        assert status(used) == 408
        assert silent.recv(1) == b""
    elif limit == "body_seconds":
        used.sendall(head("bearer", BEARER) + b"{")
        assert status(used) == 408
    assert used.recv(1) == b""
    site.verdicts(before + 1)


def test_too_few_files_are_named(site):
    gateway = site.python("-c", GATEWAY.format(files=(100, 100), limits=None))
    assert gateway.ended() == 1
    assert "ulimit -n" in gateway.log


# With this setting, which a user cannot give, any record that the broker refuses is fatal.
GAPLESS = """
from functools import partialmethod
from lockgroove.cli import main
from lockgroove.kafka.cluster import Cluster
Cluster.producer = partialmethod(Cluster.producer, enable_gapless_guarantee=True)
main()
"""


def test_a_fatal_producer_error_ends_the_gateway(site):
    gateway = site.python(
        *("-c", GAPLESS, "gateway", "--http", "0"),
        LOCKGROOVE_KAFKA_COMPRESSION_TYPE="none",
    ).ready()
    small = ConfigEntry("max.message.bytes", "1000", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", site.topology.raw_topic("stripe"), incremental_configs=[small])
    admin = site.cluster.admin
    admin.incremental_alter_configs([topic])[topic].result()
    eventually(lambda: admin.describe_configs([topic])[topic].result()[small.name].value == "1000")
    assert gateway.get("/healthz").status_code == 200
    door, body = re.search(r"http://[\d.:]+", gateway.log)[0], b"private " * 1000
    answer = requests.post(f"{door}/stripe", body, headers=signed("stripe", body))
    assert answer.status_code in (413, 503)
    assert gateway.ended() == 1
    assert "failed for good" in gateway.log
    assert "Traceback" not in gateway.log
    assert "private" not in gateway.log


@pytest.mark.asyncio
@pytest.mark.parametrize(("size", "admitted"), [(1, 4), (400, 2), (5000, 1)])
async def test_what_waits_for_a_silent_kafka_is_bounded(size, admitted):
    limits = Limits(connections=8, waiting_bytes=1000, kafka_seconds=0.2)
    record = Output("topic", b"x" * size, None, 0, [])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        writer = Writer(Cluster(f"127.0.0.1:{silent.getsockname()[1]}"), limits)
        with writer.running(on_failure=lambda: None):
            errors = await asyncio.gather(*(writer.write(record) for _ in range(6)))
            assert [error.code() == KafkaError._QUEUE_FULL for error in errors] == [
                n >= admitted for n in range(6)
            ]
            # There is room again once the client has given those up.
            while (await writer.write(record)).code() == KafkaError._QUEUE_FULL:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    assert writer.failure is None


def test_a_body_that_breaks_the_parser_still_becomes_a_record(monkeypatch):
    monkeypatch.setattr(mapping, "ParsedRecord", lambda *_, **__: 1 / 0)
    gateway = Gateway(auth="bearer", secret_env="UNUSED")
    record = mapping.as_record(Memory().policy, "start", gateway, [], b"body")
    assert (record.value, record.key) == (b"body", None)
