"""A process that can do no work does not say that it is healthy, and errors name their cause."""

import sys

import pytest

from lockgroove.devbroker.java import free_port
from lockgroove.kafka.topics import alter_topics
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually

HANDLER = '@app.handler("a", consumes=["t"])\ndef handle(event, call): pass'
OWNERS = '[owners."*"]\nwebhook = "http://127.0.0.1:$PORT/"\nformat = "slack"'


def test_a_worker_a_handler_and_a_notifier_each_stop_when_they_are_fenced(deploy):
    site = deploy(topology_text(OWNERS.replace("$PORT", str(free_port()))))
    same = {"LOCKGROOVE_KAFKA_GROUP_INSTANCE_ID": "the-same"}
    disks = iter("ab")

    def has_members(prefix):
        admin = site.cluster.admin
        groups = admin.list_consumer_groups().result().valid
        return any(one.group_id.startswith(prefix) and one.state.name == "STABLE" for one in groups)

    for group, start in {
        "stamp": lambda: site.worker(next(disks), **same),
        "handler": lambda: site.handlers(HANDLER, **same),
        "notify": lambda: site.python("-m", "lockgroove", "notify", **same),
    }.items():
        first = start().ready()
        eventually(lambda group=group: has_members(site.names.of(group)))
        start().ready()
        assert first.ended() == 1
        assert "fenced" in first.log.splitlines()[-1].lower(), group
        assert "Traceback" not in first.log
    assert outcome(site.emit("start")) == "delivered"


def test_a_stage_that_aborts_every_transaction_is_unhealthy_until_it_commits(deploy):
    site = deploy(topology_text(partitions=1))
    impatient = "import lockgroove.cli, lockgroove.worker.app as app; app._STUCK_AFTER = 5"
    command = "-c", f"{impatient}; lockgroove.cli.main()", "worker", "--http", "0"
    worker = site.python(*command, "--data-dir", site.folder / "disk").ready()
    alter_topics(site.cluster, "max.message.bytes", {site.names.journal: "100"})
    site.send_all("start", [event()])
    worker.wait_for("aborting a transaction")
    eventually(lambda: worker.get("/healthz").status_code == 503)
    alter_topics(site.cluster, "max.message.bytes", {site.names.journal: "4194304"})
    assert outcome(site.verdicts(1)[0]) == "delivered"
    eventually(lambda: worker.get("/healthz").status_code == 200)


@pytest.mark.parametrize("limit", ["-S", ""])
def test_a_low_limit_on_open_files_is_raised_or_named(deploy, limit):
    site = deploy(topology_text(partitions=24))
    command = sys.executable, "-m", "lockgroove", "worker", "--http", "0", "--data-dir", "disk"
    worker = site.spawn(
        "sh", "-c", f'ulimit {limit} -n 300; exec "$@"', "-", *command, cwd=site.folder
    )
    if limit:
        worker.ready()
        assert len(site.ask_all("start", (event(key=f"{n}") for n in range(50)))) == 50
    else:
        assert worker.ended() == 1
        assert "ulimit -n" in worker.log.splitlines()[-1]
        assert "damaged state" not in worker.log


def test_a_control_that_kafka_refuses_says_why_and_blocks_nothing(deploy):
    site = deploy(topology_text())
    site.worker().ready()
    alter_topics(site.cluster, "max.message.bytes", {site.names.control: "100"})
    refused = site.cli("wiring", "stop", "start", status=1).stderr
    assert "too large" in refused
    assert site.names.control in refused
    assert outcome(site.emit("start")) == "delivered"
