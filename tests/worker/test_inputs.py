"""Trouble with one raw partition stays there, reaches its owner, and loses nothing in silence."""

import signal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from lockgroove.kafka.cluster import Cluster
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.topics import create_topic, delete_topic

PAGES = "[types.page]\nmust_deliver = true\n"
OTHER = PAGES + '[wirings.other]\nkind = "source"\nowner = "others"\n'
ADOPTED = 'topic = "$NAME-own"'


def send(site, numbers, **options):
    """With a producer that knows nothing of an earlier topic of that name."""
    vars(site).pop("producer", None)
    site.send_all("start", (event(data=n) for n in numbers), **options)


def grow(site, topic, partitions):
    site.cluster.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
    eventually(lambda: len(site.cluster.partitions(topic)) == partitions)


def data_of(site, at_least):
    return [int(one.record.value) for one in site.verdicts(at_least) if one.record.type == "t"]


def alarm_of(site, reason):
    (alarm,) = eventually(lambda: [one for one in site.alarms() if one.reason == reason], reason)
    assert (alarm.kind, alarm.severity, alarm.owner) == ("input", "critical", "platform")
    return alarm


def paused(site):
    return [(one["partition"], one["trouble"]) for one in site.json("input", "list")[0]["paused"]]


def check_that_pages_arrive(site, wiring="other"):
    assert outcome(site.emit(wiring, type="page")) == "delivered"


def test_a_recreated_topic_is_read_from_its_start_whether_or_not_a_worker_saw_it_go(deploy):
    site = deploy(topology_text(OTHER, start=ADOPTED, partitions=1))
    topic = site.topology.raw_topic("start")
    create_topic(site, topic)
    worker, sent = site.worker().ready(), list(range(50))
    send(site, sent)
    # More records than the old position, then as many, then fewer, and then with the worker down.
    for count, is_running in [(80, True), (80, True), (10, True), (80, False)]:
        site.verdicts(len(sent))
        if not is_running:
            worker.stop()
        delete_topic(site, topic)
        create_topic(site, topic)
        new = range(len(sent), len(sent) + count)
        send(site, new)
        sent += new
    site.worker().ready()
    site.verdicts(len(sent))
    check_that_pages_arrive(site, "start")
    assert data_of(site, len(sent)) == sent
    assert topic in alarm_of(site, "topic-recreated").summary
    assert paused(site) == []


def test_a_topic_that_comes_back_with_fewer_partitions_holds_up_nothing(deploy):
    site = deploy(topology_text(OTHER, start=ADOPTED, partitions=1))
    topic = site.topology.raw_topic("start")
    create_topic(site, topic, partitions=3)
    worker = site.worker().ready()
    site.ask_all("start", [event(data=0)], partition=2)
    worker.popen.send_signal(signal.SIGSTOP)  # It must not see the topic go.
    delete_topic(site, topic)
    create_topic(site, topic)
    send(site, [1])
    worker.popen.send_signal(signal.SIGCONT)
    check_that_pages_arrive(site)
    assert data_of(site, 3) == [0, 1]
    alarm_of(site, "topic-recreated")
    assert "created again" not in site.cli("doctor").stdout

    grow(site, topic, 3)
    send(site, [2], partition=2)
    assert data_of(site, 4) == [0, 1, 2]
    assert worker.log.count("trouble=topic-recreated") == 1


def test_a_partition_that_lost_records_before_it_was_ever_read_pauses_until_it_is_gone(deploy):
    site = deploy(topology_text(OTHER, start=ADOPTED, partitions=1))
    topic = site.topology.raw_topic("start")
    create_topic(site, topic)
    site.worker().ready().stop()
    grow(site, topic, 2)
    send(site, [1, 2], partition=1)
    for deleted in site.cluster.admin.delete_records([TopicPartition(topic, 1, 1)]).values():
        deleted.result()
    worker = site.worker().ready()
    assert "offsets 0 to 0" in alarm_of(site, "records-lost").summary
    check_that_pages_arrive(site)
    accept = "input", "accept-loss", topic, 1, "--reason"
    assert "give a reason" in site.cli(*accept, " ", status=1).stderr

    worker.stop()
    delete_topic(site, topic)
    create_topic(site, topic)
    assert paused(site) == []
    assert "Kafka has no topic" in site.cli(*accept, "gone", status=1).stderr


def test_a_missing_topic_alarms_and_a_new_partition_is_read(deploy):
    site = deploy(topology_text(OTHER, start=ADOPTED, partitions=1))
    topic = site.topology.raw_topic("start")
    create_topic(site, topic)
    site.worker().ready()
    site.emit("start", data=0)
    delete_topic(site, topic)
    alarm_of(site, "topic-missing")
    check_that_pages_arrive(site)
    create_topic(site, topic, partitions=2)
    send(site, [1], partition=1)
    assert data_of(site, 3) == [0, 1]
    eventually(lambda: paused(site) == [])


@pytest.mark.parametrize("accepted_with", ["the command", "Kafka's tools"])
def test_records_deleted_unread_pause_one_partition_until_the_loss_is_accepted(
    deploy, accepted_with
):
    site = deploy(topology_text(OTHER, start='mode = "observe"'))
    topic, worker = site.topology.raw_topic("start"), site.worker().ready()
    site.ask_all("start", [event(data=0)], partition=0)
    worker.stop()
    send(site, [1, 2], partition=0)
    lost = TopicPartition(topic, 0, 2)
    for deleted in site.cluster.admin.delete_records([lost]).values():
        deleted.result()
    worker = site.worker().ready()

    assert "offsets 1 to 1" in alarm_of(site, "records-lost").summary
    check_that_pages_arrive(site)
    send(site, [3], partition=1)
    assert data_of(site, 3) == [0, 3]
    assert paused(site) == [(0, "records-lost")]
    metric = f'partition="0",reason="records-lost",topic="{topic}",wiring="start"}} 1.0'
    eventually(lambda: metric in worker.get("/metrics").text)
    assert f"accept-loss {topic} 0" in site.cli("doctor", status=1).stdout
    (found,) = site.json("status", status=4)
    assert [one["command"] for one in found["paused"]] == [
        f"lockgroove input accept-loss {topic} 0 --reason TEXT"
    ]
    assert found["lag"]["stages"][0]["topics"] == {topic: 1}
    refused = site.cli("input", "accept-loss", topic, 1, "--reason", "no", status=1)
    assert "nothing to accept" in refused.stderr

    if accepted_with == "the command":
        site.cli("input", "accept-loss", topic, 0, "--reason", "too old", "--by", "on-call")
        (loss,) = site.json("input", "list")[0]["accepted"]
        assert (loss["offset"], loss["resume_at"]) == (1, 2)
        assert (loss["accepted_by"], loss["why"]) == ("on-call", "too old")
    else:
        worker.stop()
        reset = ConsumerGroupTopicPartitions(site.names.stamp, [lost])
        site.cluster.admin.alter_consumer_group_offsets([reset])[site.names.stamp].result()
        worker = site.worker().ready()
    assert data_of(site, 4) == [0, 3, 2]
    eventually(lambda: paused(site) == [] and metric not in worker.get("/metrics").text)
    assert [one["ended"] for one in site.json("status")[0]["alarms"]] == [True]


def test_a_batch_that_cannot_be_opened_is_skipped_alone_once_that_is_accepted(deploy):
    site = deploy(topology_text(OTHER, partitions=1))
    topic = site.topology.raw_topic("start")
    site.worker().ready()
    one_batch = {"message_max_bytes": 1 << 29, "batch_size": 1 << 28, "linger_ms": 60_000}
    bomber = Cluster(site.cluster.bootstrap).producer(compression_type="zstd", **one_batch)
    bomber.list_topics(topic)
    for number in range(2):
        send(site, [number])
        for _ in range(120):
            bomber.produce(topic, bytes(900_000))
        assert bomber.flush(60) == 0
    site.send_all("start", [event("page")])

    alarm_of(site, "unreadable-batch")
    check_that_pages_arrive(site)
    for offset in (1, 122):
        eventually(
            lambda offset=offset: (
                [one["offset"] for one in site.json("input", "list")[0]["paused"]] == [offset]
            )
        )
        (loss,) = site.json("input", "accept-loss", topic, 0, "--reason", "a bomb")
        assert loss["resume_at"] == offset + 120
    assert [one.record.type for one in site.verdicts(4)] == ["t", "page", "t", "page"]


def test_an_open_transaction_holds_up_no_other_source_and_no_stop(deploy):
    site = deploy(topology_text(OTHER + 'join_id_from = "id"', partitions=1))
    impatient = "import lockgroove.cli, lockgroove.worker.raw_partitions as r; r.OPEN_TOO_LONG = 2"
    command = "-c", f"{impatient}; lockgroove.cli.main()", "worker", "--http", "0"
    worker = site.python(*command, "--data-dir", site.folder / "disk").ready()
    producer = site.cluster.producer(site.names.of("open"), transaction_timeout_ms=600_000)
    producer.begin_transaction()
    producer.produce(site.topology.raw_topic("start"), b"1", headers={"ce_type": "t"})
    producer.flush()
    send(site, [2])

    assert outcome(site.emit("other", data={"id": 1}, type="hook")) == "delivered"
    check_that_pages_arrive(site)
    alarm_of(site, "open-transaction")
    assert paused(site) == [(0, "open-transaction")]
    site.send_all("other", [event("hook", {"id": 2})])
    worker.stop()
    site.worker().ready()
    site.verdicts(3)
    assert paused(site) == [(0, "open-transaction")]
    producer.commit_transaction()
    assert data_of(site, 5) == [1, 2]
    eventually(lambda: paused(site) == [])
