"""An inbox reads on from where it is told to, with no gap."""

import time

import pytest
from confluent_kafka.admin import NewTopic

from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.inbox import Inbox
from tests.support.memory import topology_text
from tests.support.programs import eventually


def test_a_broker_that_is_slow_to_answer_a_new_owner_costs_no_records(deploy, bootstrap):
    site = deploy(topology_text())
    idle, *busy = (site.names.of(name) for name in ("idle", "one", "two", "three"))
    topics = [NewTopic(name, 1) for name in (idle, *busy)]
    for created in site.cluster.admin.create_topics(topics).values():
        created.result()
    # A broker answers in order, so the idle topic's fetch holds back whatever is asked after it.
    inbox = Inbox(Cluster(bootstrap, {"fetch.wait.max.ms": 1500}), site.names.stamp, lambda _: None)
    sent, read = dict.fromkeys(busy, 0), {topic: [] for topic in busy}

    def pull(sending=None):
        if sending:
            site.producer.produce(sending, b"")
            sent[sending] += 1
        batch = inbox.pull(1000, 0.02)
        inbox.positions.update(batch.positions)
        for message in batch.messages:
            read[message.topic()].append(message.offset())
        for at in list(inbox.waiting):
            inbox.start(at, 0)

    def take_up(topic):
        inbox.subscribe([idle, topic])
        eventually(lambda: pull() or (topic, 0) in inbox.positions)
        until = time.monotonic() + 4
        while time.monotonic() < until:
            pull(topic)
        assert site.producer.flush(30) == 0
        end = sent[topic]
        eventually(lambda: pull() or inbox.positions[topic, 0] == end)
        assert read[topic] == list(range(end))

    try:
        inbox.subscribe([idle])
        eventually(lambda: pull() or inbox.positions)
        for topic in busy:
            take_up(topic)
    finally:
        inbox.close()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_stopped_partition_can_be_started_in_the_middle_of_a_rebalance(
    deploy, bootstrap, protocol
):
    site = deploy(topology_text())
    admin, kept, doomed = site.cluster.admin, site.names.of("kept"), site.names.of("doomed")
    for created in admin.create_topics([NewTopic(kept, 1), NewTopic(doomed, 1)]).values():
        created.result()
    site.producer.produce(kept, b"behind the fault")
    assert site.producer.flush(30) == 0
    held, read = [], []

    def hold(fault):
        inbox.hold(fault.partition)
        held.append(fault.partition)

    cluster = Cluster(bootstrap, {"group.protocol": protocol})
    inbox = Inbox(cluster, site.names.stamp, lambda _: None, on_fault=hold)

    def pull(start_of_kept):
        batch = inbox.pull(1000, 0.02)
        inbox.positions.update(batch.positions)
        read.extend(message.value() for message in batch.messages)
        for at in list(inbox.waiting):
            inbox.start(at, start_of_kept if at == (kept, 0) else 0)

    try:
        inbox.subscribe([kept, doomed])
        eventually(lambda: pull(start_of_kept=99) or (held and (doomed, 0) in inbox.positions))
        # The client begins to give up the deleted topic, and cannot finish until the next pull.
        admin.delete_topics([doomed])[doomed].result()
        time.sleep(6)
        inbox.start((kept, 0), 0)
        eventually(lambda: pull(start_of_kept=0) or read)
        assert read == [b"behind the fault"]
        assert inbox.joined
    finally:
        inbox.close()
