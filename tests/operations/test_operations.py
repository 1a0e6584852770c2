import json
import time
from collections import Counter
from itertools import count
from threading import Event, Thread

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewTopic

from lockgroove.kafka.control import Controls
from lockgroove.kafka.topics import topic_settings
from lockgroove.operations.backfill import Backfill
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually


def test_a_backfill_needs_a_dry_run_and_copies_nothing_twice_even_after_a_crash(
    deploy, monkeypatch
):
    site = deploy(topology_text(start='topic = "$NAME-old"\ntype = "t"', partitions=2))
    topic, day = site.topology.raw_topic("start"), 86_400_000
    site.cluster.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    for age in (5, 3, 1):
        records = [(None, json.dumps([age, n]), []) for n in range(4)]
        site.send_all("start", records, timestamp=int(time.time() * 1000) - age * day)
    site.worker().ready()
    site.emit("start", data="live")

    assert "dry run" in site.cli("backfill", "start", "--since", "2d", status=1).stderr
    (dry,) = site.json("backfill", "start", "--since", "4d", "--dry-run")
    assert (dry["records"], dry["verdicts"], len(site.final_verdicts())) == (8, {"delivered": 8}, 1)
    assert "dry run" in site.cli("backfill", "start", "--since", "6d", status=1).stderr

    monkeypatch.setattr("lockgroove.operations.backfill._PER_TRANSACTION", 3)
    with Controls.of_deployment(site.cluster, site.names) as controls:
        job, commits = Backfill(controls, "start", int(time.time() * 1000) - 4 * day), count()
    commit = job._commit
    monkeypatch.setattr(job, "_commit", lambda *batch: 1 / 0 if next(commits) else commit(*batch))
    with pytest.raises(ZeroDivisionError):
        job.run()
    assert site.json("backfill", "start", "--since", "6d", "--dry-run")[0]["records"] == 9
    assert [site.json("backfill", "start", "--since", "6d")[0]["records"] for _ in range(2)] == [
        9,
        0,
    ]
    site.verdicts(13)
    assert Counter(Counter(one.record.value for one in site.final_verdicts()).values()) == {1: 13}


def test_the_doctor_names_each_fix_and_apply_sets_retention(deploy):
    site = deploy(topology_text(top="topics.min_insync_replicas = 1"))

    def troubles(status, **environment):
        site.environment |= environment
        findings = site.json("doctor", status=status)[0]["findings"]
        assert all(one["fix"] == one["mend"] for one in findings)
        return "\n".join(
            f"{one['message']} {one['fix']}" for one in findings if one["level"] != "ok"
        )

    assert "does not exist yet" in troubles(0)
    worker = site.worker().ready()
    site.write(topology_text(top='journal_retention = "2d"'))
    assert "apply --dry-run" in troubles(0)
    site.cli("apply")
    journal = site.names.journal
    eventually(
        lambda: topic_settings(site.cluster, [journal])[journal]["retention.ms"] == "172800000"
    )
    worker.stop()
    compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    for done in site.cluster.admin.incremental_alter_configs(
        [ConfigResource("topic", journal, incremental_configs=[compact])]
    ).values():
        done.result()
    said = troubles(1, LOCKGROOVE_SECRET="not-the-secret-of-this-deployment")
    for fix in (
        "set it to delete",
        "no worker is running",
        "is not the secret",
        "replication_factor",
    ):
        assert fix in said


def test_a_secret_rotates_under_load_with_no_bad_token(deploy):
    site, stop = deploy(topology_text("[budget]\ndepth = 100000")), Event()
    old, new = site.environment["LOCKGROOVE_SECRET"], "a-new-secret-of-a-good-length"
    workers = {disk: site.worker(disk).ready() for disk in ("one", "two")}
    site.send_all("start", [event(data=0, key=str(n)) for n in range(20)])

    def answer_every_event():
        answered = 0
        while not stop.wait(0.05):
            fresh = site.verdicts()[answered:]
            answered += len(fresh)
            site.send_all("a", [event(data=one.verdict.depth + 1, cause=one) for one in fresh])

    traffic = Thread(target=answer_every_event)
    traffic.start()
    try:
        for signing, other in ((old, new), (new, old)):
            for disk, worker in workers.items():
                worker.stop()
                workers[disk] = site.worker(
                    disk, LOCKGROOVE_SECRET=signing, LOCKGROOVE_OTHER_SECRETS=other
                ).ready()
                seen = len(site._verdicts)
                eventually(lambda seen=seen: len(site._verdicts) > seen + 60)
    finally:
        stop.set()
        traffic.join()
    verdicts = site.final_verdicts()
    assert set(map(outcome, verdicts)) == {"delivered"}
    assert len({one.token[2:6] for one in verdicts}) == 2  # the two keys' ids
