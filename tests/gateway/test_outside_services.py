"""A two-way sync through two HTTP services that drop every header."""

import re
import signal
from collections import Counter
from contextlib import ExitStack
from itertools import count

import msgspec
import pytest
import requests

from lockgroove.process.http_server import QuietHandler, serving
from tests.support.memory import outcome
from tests.support.programs import eventually

SECRET = {"HOOK_SECRET": "hook-secret"}
TOPOLOGY = """
name = "test"
partitions = 4
kill_switch.loops = 0
types."*".ignore = ["request"]
"""
SIDE = """
[wirings.{side}]
kind = "source"
owner = "platform"
type = "{side}.changed"
subject_from = "id"
id_from = "request"
gateway = {{ auth = "bearer", secret_env = "HOOK_SECRET" }}
{way}
[wirings.to-{side}]
kind = "handler"
owner = "team-{side}"
consumes = ["{other}.changed"]
"""
WAYS = {
    "field": 'token_from = "metadata.lineage"',
    "id": 'join_id_from = "request"\njoin_wait = "4s"',
    "echo": 'join_wait = "1s"\nechoes = [{{ of = "{other}.changed", type = "{side}.changed", '
    'match = {{ id = "id", on = "on" }} }}]',
}
HANDLERS = """
import os, requests
for side in ("crm", "billing"):
    @app.handler(f"to-{side}")
    def copy(event, call, side=side):
        write = {"id": event.data["id"], "on": event.data["on"]}
        if os.environ["WAY"] == "field":
            write["metadata"] = {"lineage": call.token}
        reply = requests.post(os.environ[side], json=write).text
        if os.environ["WAY"] == "id":
            call.expect(side, reply)
"""


def service(hook, writes):
    """It keeps what it is given, and tells of each write before it answers, changed or not."""
    objects, numbers = {}, count()

    class Handler(QuietHandler):
        def do_POST(self):
            write = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
            kept = objects[write["id"]] = objects.get(write["id"], {}) | write
            request = f"req-{next(numbers)}"
            writes.append((write["id"], write["on"]))
            headers = {"Authorization": f"Bearer {SECRET['HOOK_SECRET']}"}
            requests.post(
                hook, json=kept | {"request": request}, headers=headers
            ).raise_for_status()
            self.reply(200, request.encode())

    return serving(("127.0.0.1", 0), Handler)


@pytest.mark.parametrize("way", WAYS)
def test_the_echo_is_cut_and_a_persons_on_off_on_is_not(deploy, way):
    sides = [{"side": "crm", "other": "billing"}, {"side": "billing", "other": "crm"}]
    site = deploy(
        TOPOLOGY + "".join(SIDE.format(way=WAYS[way].format(**one), **one) for one in sides)
    )
    workers = [site.worker("one").ready(), site.worker("two").ready()]
    gateway = site.python("-m", "lockgroove", "gateway", "--http", "0", **SECRET).ready()
    door, billing_writes = re.search(r"http://[\d.:]+", gateway.log)[0], []
    with ExitStack() as stack:
        crm = stack.enter_context(service(f"{door}/crm", []))
        billing = stack.enter_context(service(f"{door}/billing", billing_writes))
        site.handlers(HANDLERS, WAY=way, crm=crm, billing=billing).ready()
        for edit, on in enumerate((True, False, True), 1):
            for id in range(4):
                requests.post(crm, json={"id": id, "on": on}).raise_for_status()
            if edit == 2:  # While those edits wait to be joined, every disk is lost.
                for worker in workers:
                    worker.popen.send_signal(signal.SIGTERM)
                assert [worker.ended() for worker in workers] == [0, 0]
                site.worker("empty")
            site.verdicts(12 * edit)
        eventually(lambda: site.alarms("loop"))

    verdicts = site.final_verdicts()
    assert Counter((outcome(one), one.verdict.depth, one.verdict.via) for one in verdicts) == {
        ("delivered", 0, None): 12,
        ("delivered", 1, way): 12,
        ("suppressed-loop:loop", 2, way): 12,
    }
    assert [on for id, on in billing_writes if id == 0] == [True, False, True]
    assert {alarm.owner for alarm in site.alarms("loop")} == {"team-crm"}
    (replayed,) = site.json("replay")
    assert (replayed["matched"], replayed["mismatches"]) == (36, 0)
