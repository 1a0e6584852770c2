"""An inbox reads on from where it is told to, with no gap."""

import time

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
