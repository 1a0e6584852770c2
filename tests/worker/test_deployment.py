"""Founding a deployment, changing its policy, its secrets, and what it forgets."""

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from lockgroove import LockgrooveError
from lockgroove.kafka.control import Controls
from lockgroove.wire.entries import decode_entry
from lockgroove.worker.startup import join
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.topics import delete_topic


def create(site, suffix, partitions, **config):
    config = {name.replace("_", "."): value for name, value in config.items()}
    topic = NewTopic(site.names.of(suffix), partitions, config=config)
    site.cluster.admin.create_topics([topic])[topic.topic].result()
    eventually(lambda: topic.topic in site.cluster.partition_counts())


def refusal(worker):
    assert worker.ended() == 1
    assert "Traceback" not in worker.log
    return worker.log


def test_workers_that_start_together_found_one_deployment(deploy):
    site = deploy(topology_text())
    for worker in [site.worker(disk) for disk in ("one", "two", "three")]:
        worker.ready()
    assert [one.key() for one in site.read("control") if b"policy" in one.key()] == [b"policy/1"]
    assert outcome(site.emit("a", site.emit("start"), 1)) == "delivered"
    assert "another worker is using" in refusal(site.worker("one"))


def test_a_quicker_founder_is_not_taken_for_a_deleted_control_topic(deploy, monkeypatch):
    site, amend = deploy(topology_text()), Controls.amend
    arguments = site.cluster, site.topology, [site.environment["LOCKGROOVE_SECRET"]]
    rivals = [lambda: join(*arguments)]

    def overtaken(controls, decide):
        def decide_late():
            if rivals:
                rivals.pop()()
            return decide()

        return amend(controls, decide_late)

    monkeypatch.setattr(Controls, "amend", overtaken)
    join(*arguments)
    assert [one.key() for one in site.read("control") if b"policy" in one.key()] == [b"policy/1"]

    delete_topic(site, site.names.control)
    eventually(lambda: site.names.control not in site.cluster.partition_counts())
    with pytest.raises(LockgrooveError, match="the control topic was deleted"):
        join(*arguments)


def test_apply_changes_the_policy_and_an_old_file_rolls_nothing_back(deploy):
    site = deploy(old := topology_text("[budget]\nevents = 1"))
    worker = site.worker().ready()
    spent = site.emit("start", data=1)
    assert outcome(site.emit("a", spent, 2)) == "budget-exhausted:events"

    site.write(
        new := topology_text('[wirings.c]\nkind = "source"\nowner = "o"\n[budget]\nevents = 5')
    )
    assert "budget.events: 1 -> 5" in site.cli("apply", "--dry-run").stdout
    assert site.json("apply", "--reason", "more room")[0]["policy"] == 2
    assert site.json("apply")[0]["applied"] is False
    assert outcome(site.emit("c", data=3)) == "delivered"
    assert outcome(site.emit("a", spent, 4)) == "budget-exhausted:events"

    worker.stop()
    site.send_all("c", [event(data=5)])
    site.write(old)
    assert "no verdict yet" in site.cli("apply", status=1).stderr
    assert "not the policy in force" in site.worker().ready().log
    assert outcome(site.emit("a", site.verdicts(5)[-1], 6)) == "delivered"
    site.write(new.replace("partitions = 4", "partitions = 5"))
    assert "fixed at 4" in site.cli("apply", status=1).stderr


def test_an_existing_topic_is_read_from_its_end_and_may_grow(deploy):
    site = deploy(topology_text(start='topic = "$NAME.theirs"\ntype_from = "kind"'))
    site.environment["LOCKGROOVE_KAFKA_TOPIC_METADATA_REFRESH_INTERVAL_MS"] = "300"
    assert "has no topic" in refusal(site.worker())
    create(site, "theirs", 1)
    site.send_all("start", [(None, b'{"kind": "history"}', [])])
    worker = site.worker().ready()
    assert "from its end" in worker.log
    worker.kill()
    site.send_all("start", [(None, b'{"kind": "while-down"}', [])])
    site.worker().ready()
    topic = site.names.of("theirs")
    site.cluster.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(site.producer.list_topics(topic).topics[topic].partitions) == 2)
    site.send_all("start", [(None, b'{"kind": "new-partition"}', [])], partition=1)
    assert sorted(one.record.type for one in site.verdicts(2)) == ["new-partition", "while-down"]


def test_topics_that_would_lose_records_or_state_are_refused(deploy):
    site = deploy(topology_text())
    create(site, "delivered", 4, cleanup_policy="compact")
    assert "cleanup.policy=compact" in refusal(site.worker())

    site = deploy(topology_text())
    create(site, "journal", 3)
    assert "has 3 partitions and must have 4" in refusal(site.worker())

    site = deploy(topology_text())
    worker = site.worker().ready()
    site.emit("start")
    worker.stop()
    changelog = site.names.changelog("judge")
    delete_topic(site, changelog)
    assert "would reset counters" in refusal(site.worker())
    create(site, "judge-changelog", 4, cleanup_policy="compact")
    assert "changelog has lost data" in refusal(site.worker())


def test_a_record_that_a_tight_topic_cannot_take_is_too_large(deploy):
    site = deploy(topology_text())
    create(site, "delivered", 4, max_message_bytes="1048588")
    site.worker().ready()
    assert outcome(site.emit("start", data="x" * 1_048_300)) == "rejected:too-large"


def test_secrets_rotate_and_a_worker_without_one_in_use_refuses(deploy):
    site = deploy(topology_text())
    old, new = site.environment["LOCKGROOVE_SECRET"], "another secret, and long enough"
    assert "has no default" in refusal(site.worker(LOCKGROOVE_SECRET=""))
    stale = site.worker("stale").ready()
    root = site.emit("start", data="same")
    assert "is not the secret" in refusal(site.worker(LOCKGROOVE_SECRET=new))

    site.worker(LOCKGROOVE_SECRET=new, LOCKGROOVE_OTHER_SECRETS=old).ready()
    assert "lacks that secret" in refusal(stale)
    child = site.emit("a", root, "other")
    assert outcome(site.emit("b", child, "same")) == "suppressed-loop:loop"
    assert "lacks that secret" in refusal(site.worker("third", LOCKGROOVE_SECRET=new))


def test_ticks_expire_state_in_the_changelog(deploy):
    site = deploy(topology_text(top='retention = "1s"\ntoken_lifetime = "3s"'))
    site.worker().ready()
    root = site.emit("start", id="1")

    def live_keys():
        latest = {(one.partition(), one.key()): one.value() for one in site.read("judge-changelog")}
        return {key for (_, key), value in latest.items() if value is not None}

    assert len(live_keys()) > 3
    eventually(lambda: live_keys() == {b"h", b"p", b"\x00position"}, "expiry")
    kinds = [type(decode_entry(one.value())[0]).__name__ for one in site.read("journal")]
    assert 1 <= kinds.count("Tick") <= 10
    assert outcome(site.emit("a", root, 1)) == "rejected:expired-cause"


def test_the_default_data_folder_is_relative_to_where_the_worker_starts(deploy):
    site = deploy(topology_text())
    site.python("-m", "lockgroove", "worker", "--http", "0", cwd=site.folder).ready().stop()
    assert (site.folder / ".lockgroove" / "state" / site.names.prefix / "judge").is_dir()
