"""`destroy` on real Kafka, among topics and groups that only look like the deployment's."""

import os
import pty
import sys
from contextlib import closing

import msgspec
import pytest
from confluent_kafka import TopicPartition

from lockgroove import Loop
from lockgroove.core.model.names import Names
from lockgroove.jobs.replicated import Kafka
from lockgroove.operations import destroy
from tests.support.endpoint import Endpoint
from tests.support.forked import start
from tests.support.memory import event, topology_text
from tests.support.programs import eventually
from tests.support.topics import create_topic

HANDLER = """
@app.handler("a", consumes=["ask"])
def answer(event, call):
    call.emit("answer", event.data)

@app.on_exhausted("a")
def tell(stop):
    pass
"""


def held(site):
    """The topics and the groups whose names start like the deployment's."""
    groups = site.cluster.admin.list_consumer_groups().result().valid
    found = site.cluster.partition_counts(), [one.group_id for one in groups]
    return [{name for name in some if name.startswith(site.names.prefix)} for some in found]


def commit(site, group, topic):
    with closing(site.cluster.consumer(group)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False)


def at_a_terminal(site, answer):
    keyboard, terminal = pty.openpty()
    command, log = [sys.executable, "-m", "lockgroove", "destroy"], site.folder / "terminal.log"
    with (
        os.fdopen(keyboard, "wb", 0) as keys,
        os.fdopen(terminal, "rb") as stdin,
        log.open("wb") as output,
    ):
        process = start(command, stdin=stdin, stdout=output, stderr=output, env=site.environment)
        keys.write(f"{answer}{os.linesep}".encode())
        return process.wait(120), log.read_text()


def test_it_deletes_what_is_its_own_and_nothing_else(deploy, monkeypatch):
    # The first policy adopts a topic whose name is that of a later wiring's raw topic.
    first = """
        [wirings.gone]
        kind = "source"
        owner = "o"
        [wirings.old]
        kind = "source"
        owner = "o"
        topic = "$NAME.raw.later"
        deliver_to = "$NAME.guarded"
    """
    with Endpoint() as endpoint:
        second = f"""
            [wirings.later]
            kind = "source"
            owner = "o"
            [owners."*"]
            webhook = "{endpoint.url}"
            format = "slack"
        """
        shared = {"a": 'cooldown = "1h"', "start": 'deliver_to = "$NAME.out"', "partitions": 1}
        site = deploy(topology_text(first, b='topic = "$NAME.orders"', **shared))
        name = site.names.of
        for topic in ("raw.later", "orders", "raw.stranger", "loop.stranger"):
            create_topic(site, name(topic))
        worker = site.worker().ready()
        site.write(topology_text(second, b='topic = "$NAME.orders"', **shared))
        site.cli("apply")
        programs = [
            worker,
            site.handlers(HANDLER).ready(),
            site.python("-m", "lockgroove", "notify"),
        ]

        # Its groups look like a notifier's, and it reads a raw topic of the first.
        nested = deploy(topology_text(partitions=1))
        nested.names = Names(name("notify"))
        nested.write(topology_text(partitions=1, start=f'topic = "{name("raw.start")}"'))
        its_worker = nested.worker()
        root, _ = site.emit_answered("start", 1, "ask", subject="s")
        site.cli("wiring", "stop", "b")
        site.emit("b", root, 2)
        site.cli("wiring", "resume", "b", "--release")
        site.emit("a", root, 1, "ask", subject="s")
        eventually(lambda: endpoint.taken, "an alarm")
    with Loop("nightly", store=Kafka(site.file, bootstrap=site.cluster.bootstrap)).run():
        pass
    theirs = {name("billing"), name("handler.b"), nested.names.of("notify.ops-0123abcd")}
    for group in theirs:
        commit(site, group, name("out"))
    its_worker.ready().stop()

    before, (its_topics, its_groups) = held(site), held(nested)
    its_groups = {one for one in its_groups if not one.startswith(name("notify.--"))}  # Of "*".
    refused = site.cli("destroy", "--yes", status=1)
    assert "is in use" in refused.stderr
    assert f"{site.names.judge}  (in use from " in refused.stdout
    kept_part, _, doomed_part = refused.stdout.partition("To delete")
    assert "To keep" not in doomed_part
    assert kept_part.count(f"(the deployment {nested.names.prefix} owns it)") == 2
    for program in programs:
        program.stop()
    site.send_all("later", [event()])
    site.send_all("a", [event()])
    (plan,) = site.json("destroy", "--dry-run")
    assert "records that no worker has finished with would be lost" in plan["warnings"][-2]
    assert plan["kept_topics"][name("raw.later")] == "adopted"
    assert "add --yes" in site.cli("destroy", status=1).stderr
    assert site.json("destroy", status=1)[0]["destroyed"] is False
    status, said = at_a_terminal(site, "y")
    assert (status, "not the deployment's name" in said) == (1, True)
    assert held(site) == before
    (sparing,) = site.json("destroy", "--dry-run", "--keep-loops")
    spared = {"loop.a", "loop.nightly", "loop-keys", "loop-log"}
    assert {*plan["topics"]} - {*sparing["topics"]} == set(map(name, spared))

    # It is cut short once most topics are gone. A worker must not take up what is left.
    monkeypatch.setattr(site.cluster.admin, "delete_consumer_groups", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        destroy.demolish(site.cluster, msgspec.convert(plan, destroy.Demolition))
    assert site.names.journal not in held(site)[0]
    assert site.json("status", status=4)[0]["problems"][0]["about"] == "unavailable"
    assert site.worker().ended() == 1
    status, said = at_a_terminal(site, site.names.prefix)
    assert (status, "Deleted 2 topics" in said) == (0, True), said

    kept = ("raw.later", "guarded", "orders", "out", "raw.stranger", "loop.stranger", "raw.start")
    assert held(site) == [its_topics | set(map(name, kept)), its_groups | theirs]
    again = site.cli("destroy", "--yes").stdout
    assert "nothing to delete" in again
    assert f"more  (the deployment {nested.names.prefix} owns it)" in again
    assert nested.json("destroy", "--yes")[0]["destroyed"]
    assert held(site) == [set(map(name, kept)), {name("billing"), name("handler.b")}]
