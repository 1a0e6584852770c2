"""Consumer groups that have offsets and no members."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition


def commit(cluster, groups, topic):
    for group in groups:
        offsets = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, 0)])
        answer = cluster.admin.alter_consumer_group_offsets([offsets])[group].result()
        assert answer.topic_partitions[0].error is None
