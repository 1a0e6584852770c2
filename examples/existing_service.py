"""A service that was there before Lockgroove, and has no line about it.

It copies each product that it reads to its own topic, headers and all, as Kafka Streams would. Two
of them feed each other. To be guarded, each is only given another INPUT_TOPIC.
"""

import json
import os

from confluent_kafka import Consumer, Producer

KAFKA = json.loads(os.environ["KAFKA_SETTINGS"])


def main() -> None:
    producer = Producer(KAFKA)
    consumer = Consumer(KAFKA | {"group.id": os.environ["GROUP"], "auto.offset.reset": "earliest"})
    consumer.subscribe([os.environ["INPUT_TOPIC"]])
    while True:
        message = consumer.poll(1)
        if message is not None and not message.error():
            topic = os.environ["OUTPUT_TOPIC"]
            producer.produce(topic, message.value(), message.key(), headers=message.headers())
            producer.flush()


if __name__ == "__main__":
    main()
