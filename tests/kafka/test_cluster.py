"""What takes more than one broker to show."""

from contextlib import suppress

import pytest
from confluent_kafka import ElectionType, KafkaException, TopicPartition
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

        def has_offsets(cluster):
            with suppress(KafkaException):
                return all(cluster.committed(one, [("t", 0)]) == {("t", 0): 7} for one in GROUPS)

        brokers.wait_until_whole()
        brokers.nodes[0].ask_to_stop()
        eventually(lambda: not brokers.nodes[0].alive and 0 not in leaders())
        asker = Cluster(brokers.bootstrap)
        eventually(lambda: has_offsets(asker))

        # The broker that stood in is still there, and now says that it is not the coordinator.
        brokers.nodes[0].start()
        brokers.wait_until_whole()
        setup.admin.elect_leaders(ElectionType.PREFERRED).result()
        eventually(lambda: 0 in leaders())
        assert eventually(lambda: has_offsets(asker))
