"""The limit: two transactional hops on confluent-kafka that only copy, a thread for each."""

import os
import threading
import traceback

from confluent_kafka import KafkaException, TopicPartition

from benchmarks.peers.job import Job, read_job
from lockgroove.core.model.enums import Ruling
from lockgroove.kafka.cluster import Cluster


def copy(job: Job, group: str, sources: list[str], target: str) -> None:
    cluster = Cluster(job.bootstrap)
    consumer, producer = cluster.consumer(group), cluster.producer(group)
    consumer.subscribe(sources)
    while True:
        if (first := consumer.poll(0.1)) is None:
            continue
        latest = {}
        producer.begin_transaction()
        for message in [first, *consumer.consume(job.batch_size - 1, 0)]:
            if message.error():
                raise KafkaException(message.error())
            partition = message.partition()
            producer.produce(
                target, message.value(), message.key(), partition, headers=message.headers()
            )
            latest[message.topic(), partition] = message
        offsets = [TopicPartition(*at, message.offset() + 1) for at, message in latest.items()]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


def end_the_process(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    job = read_job()
    names, raw = job.names, list(job.policy.topology.inputs())
    threading.excepthook = end_the_process
    first_hop = (job, names.stamp, raw, names.journal)
    threading.Thread(target=copy, args=first_hop, daemon=True).start()
    copy(job, names.judge, [names.journal], names.of(Ruling.DELIVERED))


if __name__ == "__main__":
    main()
