import json
import time
from collections import Counter
from itertools import count

from lockgroove import App
from lockgroove.runtime.cooldowns import PATIENCE
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from tests.support.memory import event, topology_text
from tests.support.programs import eventually

TOPOLOGY = topology_text(
    "[types.page]\nmust_deliver = true",
    a='consumes = ["due", "page"]\ncooldown = "14d"\nmax_attempts = 2\ncharge.cost = 1',
)

HANDLER = """
import os
@app.handler("a")
def remind(event, call):
    print("called", event.subject, flush=True)
    if event.subject == "fatal":
        os._exit(9)
    call.emit("sent")
"""


def shared_by(site, wiring):
    group = site.names.handler_group(wiring)
    members = site.cluster.admin.describe_consumer_groups([group])[group].result().members
    return sum(bool(member.assignment and member.assignment.topic_partitions) for member in members)


def test_a_handler_skips_with_a_reason_and_never_skips_a_page():
    app = App(parse_topology(TOPOLOGY))
    app.handler("a")(lambda event, call: call.emit("sent", event.type))
    driver = Driver(app)
    for wait in ("1d", "14d", "14d", "1d"):
        driver.send("start", "due", subject="ann")
        driver.advance(wait)
    driver.send("start", "page", subject="ann")
    assert [one.data for one in driver.delivered if one.type == "sent"] == ["due", "due", "page"]
    assert [one.reason for one in driver.rejected] == ["cooldown", "max-attempts"]
    assert {alarm.severity for alarm in driver.alarms} == {"info"}


def test_replicas_share_cooldowns_and_keep_them_through_a_rebalance(deploy):
    site = deploy(TOPOLOGY)
    site.worker().ready()
    replicas = [site.handlers(HANDLER).ready() for _ in range(2)]

    def send(people, times):
        # Each subject is spread over the partitions, and so over both replicas.
        keys = ((person, n) for person in people for n in range(times))
        site.send_all("start", [event("due", n, subject=one, key=f"{one}{n}") for one, n in keys])

    def outcomes(total):
        judged = [one for one in site.verdicts(total) if one.verdict.wiring == "a"]
        return Counter(one.verdict.reason or "sent" for one in judged)

    people = [f"person{n}@example.com" for n in range(10)]
    eventually(lambda: shared_by(site, "a") == 2)
    send(people, 6)
    assert outcomes(120) == {"sent": 10, "cooldown": 50}
    assert sum(replica.log.count("called") for replica in replicas) == 10
    for replica in replicas:
        replica.stop()
    last = site.handlers(HANDLER).ready()
    send(people, 1)
    assert outcomes(140) == {"sent": 10, "cooldown": 60}
    stored = site.read("loop.a") + site.read("loop-log")
    assert not any(b"example" in one.key() + (one.value() or b"") for one in stored)

    send(["fatal"], 1)
    assert last.ended() == 9
    survivor = site.handlers(HANDLER)
    eventually(lambda: outcomes(0)["in-flight"], patience=90)
    assert "called fatal" not in survivor.log
    site.cli("loop", "resolve", "a", "fatal", "--done", "--kafka")
    assert site.json("loop", "show", "a", "fatal", "--kafka")[0]["key"]["cooldown_until"]


def test_a_scheduled_loop_emits_as_a_source(deploy):
    site = deploy(TOPOLOGY)
    site.worker().ready()
    item = {"id": "i1", "time": "2100-01-01", "entity": "acct/1"}
    for _ in range(3):
        options = ("--items", "-", "--emit", "start", "due")
        site.cli("loop", "run", "job", *options, stdin=json.dumps(item).encode())
    site.verdicts(1)
    ((verdict, token, record),) = site.final_verdicts()
    assert (verdict.wiring, record.subject, json.loads(record.value)) == ("start", "acct/1", item)
    assert token


def test_a_running_handler_sees_work_opened_and_closed_and_a_counter_cleared(deploy):
    site = deploy(topology_text(a='consumes = ["due"]\nmax_attempts = 1\ncharge.cost = 1'))
    site.worker().ready()
    site.handlers(HANDLER).ready()
    sent = count(1)

    def outcome(subject):
        number = next(sent)
        site.send_all("start", [event("due", number, subject=subject)])
        judged = [one.verdict for one in site.verdicts(2 * number) if one.verdict.wiring == "a"]
        return Counter(verdict.reason or "sent" for verdict in judged)

    def loop(command, *arguments):
        return site.json("loop", command, "a", *arguments, "--kafka")[0]

    outcome("ann")
    assert outcome("ann") == {"sent": 1, "max-attempts": 1}
    assert len(loop("report")["dropped"]) == 1
    loop("clear-counter", "ann")
    assert outcome("ann") == {"sent": 2, "max-attempts": 1}
    loop("open", "bob")
    started = time.monotonic()
    assert outcome("bob") == {"sent": 2, "max-attempts": 1, "in-flight": 1}
    assert time.monotonic() - started < PATIENCE / 1000
    loop("close", "bob")
    assert outcome("bob") == {"sent": 3, "max-attempts": 1, "in-flight": 1}
