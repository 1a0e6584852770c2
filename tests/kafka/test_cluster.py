"""What takes more than one broker to show."""

import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from chaos.clock import Clock
from chaos.cluster import Brokers
from chaos.processes import Supervisor
from lockgroove.devbroker.java import find_java
from lockgroove.kafka.cluster import Cluster
from tests.support.programs import eventually, lacking

GROUPS = ["a", "b", "c"]  # one for each partition of the offsets topic


pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    if not find_java():
        lacking("Java 17")
    folder = tmp_path_factory.mktemp("brokers")
    with Supervisor(folder) as supervisor:
        brokers = Brokers(folder, supervisor, Clock(300))
        brokers.start()
        setup = Cluster(brokers.bootstrap)
        setup.admin.create_topics([NewTopic("t", 1)])["t"].result()
        yield brokers


def test_a_connection_that_breaks_during_the_question_gives_no_false_offset(brokers):
    route = brokers.routes[0]
    asker, partition = Cluster(route.bootstrap), ("t", 0)
    assert asker.end_offsets([partition]) == {partition: 0}
    leader = route.proxies[asker.metadata().topics["t"].partitions[0].leader]
    with ThreadPoolExecutor(1) as thread:
        leader.send(signal.SIGSTOP)
        answer = thread.submit(asker.end_offsets, [partition])
        assert not wait([answer], timeout=1).done
        leader.kill()
        leader.start()
        assert answer.result() == {partition: 0}


def test_groups_are_asked_after_their_coordinator_has_moved(brokers):
    setup = Cluster(brokers.bootstrap)
    for group in GROUPS:
        consumer = setup.consumer(group)

        def committed(consumer=consumer):
            with suppress(KafkaException):
                return consumer.commit(offsets=[TopicPartition("t", 0, 7)], asynchronous=False)

        eventually(committed)
        consumer.close()

    def leaders():
        offsets = setup.metadata().topics["__consumer_offsets"]
        return {partition.leader for partition in offsets.partitions.values()}

    asker = Cluster(brokers.bootstrap, {"group.protocol": "consumer"})

    def has_offsets():
        with suppress(KafkaException):
            return all(asker.committed(one, [("t", 0)]) == {("t", 0): 7} for one in GROUPS)

    def keep_asking_until(condition):
        """Without a pause, so that some question reaches a broker that has just handed over."""
        while not condition():
            for _ in range(20):
                has_offsets()
        assert eventually(has_offsets)

    def finds_spare_members():
        for group in GROUPS:
            with closing(asker.consumer(group)) as member:
                member.subscribe(["no-such-topic"])

                def is_spare(member=member, group=group):
                    member.poll(0.05)
                    return asker.is_spare(member, group)

                eventually(is_spare, patience=60)

    brokers.wait_until_whole()
    keep_asking_until(lambda: 0 in leaders())
    finds_spare_members()
    brokers.nodes[0].ask_to_stop()
    keep_asking_until(lambda: not brokers.nodes[0].alive and 0 not in leaders())
    brokers.nodes[0].start()
    keep_asking_until(lambda: 0 in leaders())
    finds_spare_members()
