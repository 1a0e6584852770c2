"""Creating and deleting a topic, and waiting until the broker shows it."""

from confluent_kafka.admin import NewTopic

from tests.support.programs import eventually


def create_topic(site, topic, partitions=1, config=None):
    site.cluster.admin.create_topics([NewTopic(topic, partitions, config=config or {})])[
        topic
    ].result()
    eventually(lambda: len(site.cluster.partitions(topic)) == partitions)


def delete_topic(site, topic):
    site.cluster.admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in site.cluster.partition_counts())
