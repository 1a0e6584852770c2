"""`deliver_to` on a real broker."""

import json
import os
import time
from collections import defaultdict

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from lockgroove.kafka.topics import alter_topics, topic_settings
from tests.support.guarded import GUARDED, baggage, read, topics_of
from tests.support.memory import event
from tests.support.programs import eventually
from tests.support.topics import create_topic, delete_topic

LAST_YEAR = 1_700_000_000_000


@pytest.fixture
def guarded(deploy):
    def start(topology=GUARDED, partitions=3, config=None):
        site = deploy(topology)
        create_topic(site, topics_of(site)[0], partitions, config)
        return site

    return start


def delivered(site, count, topic=None):
    def enough():
        found = read(site, topic or topics_of(site)[1])
        return len(found) >= count and found

    return eventually(enough, f"{count} delivered records")


def roots(site, count):
    return site.ask_all("start", (event(data=n, key=f"k{n}") for n in range(count)))


def keyed_by_lineage(causes, numbers):
    return [(b"key", b"%d" % n, baggage(causes[n % len(causes)].token)) for n in numbers]


def test_a_record_arrives_as_its_producer_wrote_it_on_a_topic_like_its_source(guarded):
    settings = {
        "cleanup.policy": "compact",
        "min.compaction.lag.ms": str(LAST_YEAR),  # or the old record may be compacted away
        "retention.ms": "-1",
    }
    site = guarded(config=settings | {"compression.type": "lz4"})
    source, topic = topics_of(site)
    site.worker().ready()
    theirs = [("app", b"billing"), ("empty", None), ("app", b"\xff"), ("baggage", b"a=1;p")]
    site.send_all("sync", [(b"k", b'{"b": 1 }', theirs)], partition=2, timestamp=LAST_YEAR)
    site.send_all("sync", [(b"k", None, [])], partition=2, timestamp=LAST_YEAR + 1)

    record, tombstone = delivered(site, 2)
    assert [(one.partition(), one.key(), one.value()) for one in (record, tombstone)] == [
        (2, b"k", b'{"b": 1 }'),
        (2, b"k", None),
    ]
    assert [one.timestamp()[1] for one in (record, tombstone)] == [LAST_YEAR, LAST_YEAR + 1]
    token = dict(record.headers())["ce_lineagetoken"]
    assert [one for one in record.headers() if not one[0].startswith("ce_lineage")] == [
        *theirs[:3],
        ("baggage", b"lineagetoken=" + token + b",a=1;p"),
    ]
    made = topic_settings(site.cluster, [topic])[topic]
    assert made.items() >= (settings | {"compression.type": "gzip"}).items()
    assert len(site.cluster.partitions(topic)) == len(site.cluster.partitions(source))
    assert site.read("delivered") == []
    assert site.read("outbox") == [], "roots of one raw partition are in order already"

    for shown in ("delivered", topic):
        assert [one.get("data") for one in site.json("tail", shown)] == [{"b": 1}, None]
    event_id = dict(record.headers())["ce_lineageevent"].decode()
    site.cli("journal", "export", "export")
    for where in ([], ["--from", "export"]):
        assert site.json("why", event_id, *where)[0]["wiring"] == "sync"
        (replayed,) = site.json("replay", *where)
        assert (replayed["matched"], replayed["mismatches"]) == (2, 0)


def test_a_key_keeps_its_order_across_lineages_and_past_refusals(guarded):
    site = guarded()
    site.worker().ready()
    causes = roots(site, 20)
    assert len({one.verdict.event.split("-")[1] for one in causes}) > 1
    sent = [(b"key", b"-1", []), *keyed_by_lineage(causes, range(20))]
    sent.insert(7, (b"key", b"{broken", baggage(causes[3].token)))
    site.send_all("sync", sent, partition=1)
    assert [int(one.value()) for one in delivered(site, 21)] == list(range(-1, 20))
    (replayed,) = site.json("replay")
    assert (replayed["mismatches"], replayed["deliveries"]) == (0, {"matched": 21})


def test_a_replay_finds_a_record_that_is_in_its_topic_twice_or_altered(guarded):
    site = guarded()
    site.worker().ready()
    site.send_all("sync", [(b"k", b"1", []), (b"k", b"2", [])], partition=0)
    first, second = delivered(site, 2)
    delete_topic(site, first.topic())
    create_topic(site, first.topic())
    for one, value in ((first, b"1"), (first, b"1"), (second, b"two")):
        site.producer.produce(one.topic(), value, one.key(), headers=one.headers())
    site.producer.flush()
    (replayed,) = site.json("replay", status=1)
    assert [one["kind"] for one in replayed["findings"]] == ["doubled", "different"]


def test_100000_rekeyed_records_keep_their_order_through_kills_and_a_rebalance(guarded):
    site, each, rounds = guarded(partitions=4), 25_000, 4
    workers = {disk: site.worker(disk) for disk in ("one", "two")}
    for worker in workers.values():
        worker.ready()
    causes, outputs = roots(site, 500), site.cluster.partitions(topics_of(site)[1])

    def kill_and_restart(disk):
        workers[disk].kill()
        workers[disk] = site.worker(disk)

    faults = [
        lambda: workers.update(three=site.worker("three")),
        lambda: kill_and_restart("one"),
        lambda: kill_and_restart("two"),
        lambda: workers.pop("three").kill(),
    ]
    for number, fault in enumerate(faults):
        before = sum(site.cluster.end_offsets(outputs).values())
        numbers = range(number * each, (number + 1) * each)
        site.send_all(
            "sync",
            ((b"%d" % (n % 97), b"[%d]" % n, baggage(causes[n % 500].token)) for n in numbers),
        )
        eventually(
            lambda: sum(site.cluster.end_offsets(outputs).values()) > before + each // 5,  # noqa: B023
            patience=180,
        )
        fault()
    eventually(
        lambda: sum(site.cluster.end_offsets(outputs).values()) >= each * rounds, patience=300
    )

    def by_partition(messages):
        found = defaultdict(list)
        for one in messages:
            found[one.partition()].append((one.key(), one.value(), one.timestamp()))
        return found

    sent = by_partition(read(site, topics_of(site)[0]))
    assert by_partition(delivered(site, each * rounds)) == sent


@pytest.mark.parametrize(
    ("stage", "point"),
    [
        ("stamp", "offsets-sent"),
        ("judge", "committed"),
        ("deliver", "inside"),
        ("deliver", "committed"),
    ],
)
def test_a_crash_at_any_stage_neither_repeats_nor_reorders(guarded, stage, point):
    site = guarded()
    armed = site.folder / "armed"
    doomed = site.worker(
        "disk", "--batch-size", "20", fault=(stage, point, 3), FAULT_ARMED=str(armed)
    ).ready()
    causes = roots(site, 20)
    armed.touch()
    site.send_all("sync", keyed_by_lineage(causes, range(300)), partition=0)
    doomed.wait_for("struck").ended()
    site.worker("disk")
    assert [int(one.value()) for one in delivered(site, 300)] == list(range(300))


def test_numbering_outlasts_the_groups_offsets(guarded):
    site = guarded()
    worker = site.worker().ready()
    causes = roots(site, 8)
    site.send_all("sync", keyed_by_lineage(causes, range(30)), partition=0)
    delivered(site, 30)
    worker.stop()
    groups = [site.names.stamp, site.names.of("deliver")]
    for deleted in site.cluster.admin.delete_consumer_groups(groups).values():
        deleted.result()
    site.send_all("sync", keyed_by_lineage(causes, range(30, 200)), partition=0)
    site.worker("another-disk", "--batch-size", "20")
    assert [int(one.value()) for one in delivered(site, 200)] == list(range(200))


def test_trouble_with_a_destination_stays_with_it_and_loses_nothing(guarded):
    site = guarded()
    _, topic = topics_of(site)
    worker = site.worker().ready()
    site.send_all("sync", [(b"key", b"-1", [])], partition=0)
    delivered(site, 1)

    # A compacted topic refuses a record with no key.
    alter_topics(site.cluster, "cleanup.policy", {topic: "compact"})
    eventually(lambda: topic_settings(site.cluster, [topic])[topic]["cleanup.policy"] == "compact")
    site.send_all("sync", [(None, b"0", []), (b"key", b"1", [])], partition=0)
    (alarm,) = eventually(lambda: site.alarms("input"))
    assert (alarm.reason, alarm.owner) == ("undeliverable", "billing-team")
    site.verdicts(3)
    assert site.emit("start", data=1).verdict.verdict == "delivered"
    assert "is compacted" in site.cli("doctor", status=1).stdout
    assert [one.value() for one in read(site, topic)] == [b"-1"]

    delete_topic(site, topic)
    site.send_all("sync", [(b"key", b"%d" % n, []) for n in range(2, 10)], partition=0)
    site.verdicts(12)
    worker.stop()
    assert "created again, empty" in site.cli("apply").stderr
    site.worker("another-disk")
    assert [int(one.value()) for one in delivered(site, 10)] == list(range(10))


def test_a_topic_that_exists_is_used_as_it_is(guarded):
    site = guarded(partitions=2, config={"message.timestamp.after.max.ms": str(10**12)})
    source, topic = topics_of(site)
    create_topic(site, topic, 5, {"max.message.bytes": "200000"})
    worker = site.worker().ready()
    assert "do not keep their partition numbers" in worker.log
    large = json.dumps(os.urandom(300_000).hex()).encode()
    packed = json.dumps("a" * 600_000).encode()
    sent = [(b"%d" % n, value, []) for n, value in enumerate([b"0", large, packed, b"3"])]
    tomorrow = int(time.time() + 86_400) * 1000
    verdicts = site.ask_all("sync", sent, partition=1, timestamp=tomorrow)
    assert {one.record.key: one.verdict.reason for one in verdicts} == {
        b"0": None,
        b"1": "too-large",
        b"2": None,
        b"3": None,
    }
    # Where Java's partitioner puts these keys.
    assert {one.key(): one.partition() for one in delivered(site, 3)} == {b"0": 1, b"2": 3, b"3": 3}

    site.cluster.admin.create_partitions([NewPartitions(source, 5)])[source].result()
    eventually(lambda: len(site.cluster.partitions(source)) == 5)
    del site.producer
    site.send_all("sync", [(b"0", b"4", [])], partition=4)
    assert [one.partition() for one in delivered(site, 4) if one.value() == b"4"] == [4]


HANDLER = """
@app.handler("mailer")
def mail(event, call):
    call.emit("mail.sent", {"saw": event.data, "type": event.type, "left": call.budget.depth})
"""
MAILER = """
[wirings.mailer]
kind = "handler"
owner = "mail-team"
consumes = ["customer.updated"]
emits = ["mail.sent"]
"""


def test_a_python_handler_follows_a_wiring_to_its_topic(guarded):
    site = guarded(GUARDED.replace("deliver_to", "# deliver_to") + MAILER)
    site.worker().ready()
    site.handlers(HANDLER).ready()

    def mailed(count):
        def enough():
            found = [one for one in site.final_verdicts() if one.verdict.wiring == "mailer"]
            return len(found) >= count and found

        return sorted((json.loads(one.record.value) for one in eventually(enough)), key=str)

    site.send_all("sync", [(b"k", b"1", [])])
    mailed(1)
    site.write(GUARDED + MAILER)
    site.cli("apply")
    site.send_all("sync", [(b"k", b"2", [])], timestamp=LAST_YEAR)
    site.producer.produce(topics_of(site)[1], b"written past the guard")
    site.send_all("sync", [(b"k", b"3", [])])
    assert mailed(3) == [{"saw": n, "type": "customer.updated", "left": 1000} for n in (1, 2, 3)]


def test_a_handler_that_takes_up_a_type_gets_none_of_its_history(guarded):
    site = guarded(GUARDED + MAILER.replace("customer.updated", "t"))
    site.worker().ready()
    site.handlers(HANDLER).ready()
    site.ask_all("sync", [(b"k", b"1", [])], partition=0)
    site.write(GUARDED + MAILER)
    site.cli("apply")
    site.send_all("sync", [(b"k", b"2", [])], partition=0, timestamp=LAST_YEAR)
    mailed = (one for one in site.verdicts(3) if one.verdict.wiring == "mailer")
    assert [json.loads(one.record.value)["saw"] for one in mailed] == [2]


def test_a_backfill_keeps_partitions_and_timestamps(guarded):
    site = guarded()
    site.send_all("sync", [(b"k", b"1", [("a", b"b")])], partition=2, timestamp=LAST_YEAR)
    site.worker().ready()
    for dry_run in (["--dry-run"], []):
        site.cli("backfill", "sync", "--since", "2020-01-01T00:00:00Z", *dry_run)
    (record,) = delivered(site, 1)
    assert (record.partition(), record.timestamp()[1]) == (2, LAST_YEAR)
    assert [name for name, _ in record.headers() if "lineage" not in name] == ["a", "baggage"]


def test_a_topic_read_from_its_start_has_its_history_before_anything_new(guarded):
    site = guarded(GUARDED.replace("deliver_to =", 'read_from = "start"\ndeliver_to ='), 1)
    source = topics_of(site)[0]
    site.send_all("sync", [(b"k", b"%d" % n, []) for n in range(3000)])
    (deleted,) = site.cluster.admin.delete_records([TopicPartition(source, 0, 10)]).values()
    deleted.result()
    site.worker().ready()
    site.send_all("sync", [(b"k", b"3000", [])])
    assert [int(one.value()) for one in delivered(site, 2991)] == list(range(10, 3001))
    assert site.json("input", "list")[0]["paused"] == []


def test_a_topic_that_is_adopted_again_starts_where_its_wiring_says(guarded):
    site = guarded(partitions=1)
    worker, guarded_topic = site.worker().ready(), topics_of(site)[1]
    site.send_all("sync", [(b"k", b"0", [])])
    delivered(site, 1)
    site.write(GUARDED.replace("deliver_to =", 'read_from = "start"\ndeliver_to ='))
    assert "is being read already" in site.cli("apply", status=1).stderr

    def apply(topology):
        site.write(topology)
        worker.wait_for(f"following policy number={site.json('apply')[0]['policy']} ")

    for side, sent, expected in (("end", (1, 2), [2]), ("start", (3, 4), [0, 1, 2, 3, 4])):
        again = GUARDED.replace('.guarded"', f'.guarded-{side}"\nread_from = "{side}"')
        apply(GUARDED.partition("[wirings.sync]")[0])
        site.write(again)
        site.send_all("sync", [(b"k", b"%d" % sent[0], [])])
        apply(again)
        site.send_all("sync", [(b"k", b"%d" % sent[1], [])])
        found = delivered(site, len(expected), f"{guarded_topic}-{side}")
        assert [int(one.value()) for one in found] == expected


def test_passthrough_keeps_timestamps_and_an_ordered_wiring_its_order(guarded):
    topology = GUARDED.replace("deliver_to =", "ordered = true #").replace(
        "partitions = 4", 'partitions = 4\ndelivered_format = "passthrough"'
    )
    site = guarded(topology)
    site.worker().ready()
    causes = roots(site, 20)
    site.send_all(
        "sync", keyed_by_lineage(causes, range(100, 120)), partition=1, timestamp=LAST_YEAR
    )
    found = [one for one in delivered(site, 40, site.names.of("delivered")) if one.key() == b"key"]
    assert [(int(one.value()), one.timestamp()[1]) for one in found] == [
        (n, LAST_YEAR) for n in range(100, 120)
    ]
    (replayed,) = site.json("replay", "--since", "1h")
    assert (replayed["matched"], replayed["mismatches"]) == (40, 0)
