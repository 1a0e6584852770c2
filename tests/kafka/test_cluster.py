"""What takes more than one broker to show."""

from contextlib import suppress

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


@pytest.mark.broker
def test_offsets_are_read_after_the_coordinator_has_moved(tmp_path):
    if not find_java():
        lacking("Java 17")
    with Supervisor(tmp_path) as supervisor:
        brokers = Brokers(tmp_path, supervisor, Clock(240))
        brokers.start()
        setup = Cluster(brokers.bootstrap)
        setup.admin.create_topics([NewTopic("t", 1)])["t"].result()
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

        asker = Cluster(brokers.bootstrap)

        def has_offsets():
            with suppress(KafkaException):
                return all(asker.committed(one, [("t", 0)]) == {("t", 0): 7} for one in GROUPS)

        def keep_asking_until(condition):
            """Without a pause, so that some question reaches a broker that has just handed over."""
            while not condition():
                for _ in range(20):
                    has_offsets()
            assert eventually(has_offsets)

        brokers.wait_until_whole()
        keep_asking_until(lambda: 0 in leaders())
        brokers.nodes[0].ask_to_stop()
        keep_asking_until(lambda: not brokers.nodes[0].alive and 0 not in leaders())
        brokers.nodes[0].start()
        keep_asking_until(lambda: 0 in leaders())
