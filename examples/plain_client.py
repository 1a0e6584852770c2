"""A service that joins a lineage with a plain Kafka client. It imports nothing of Lockgroove.

All that it must do is copy one header, `ce_lineagetoken`, from what it reads to what it writes.
"""

import json
import os

from confluent_kafka import Consumer, Producer

NAME = os.environ.get("DEPLOYMENT", "demo")
KAFKA = {"bootstrap.servers": os.environ.get("LOCKGROOVE_BOOTSTRAP", "127.0.0.1:9092")}
KAFKA |= json.loads(os.environ.get("KAFKA_SETTINGS", "{}"))  # such as TLS and credentials


def main() -> None:
    producer = Producer(KAFKA)
    consumer = Consumer(
        KAFKA
        | {
            "group.id": f"{NAME}.handler.warehouse",
            "isolation.level": "read_committed",  # Java's default would show aborted verdicts.
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([f"{NAME}.delivered"])
    while True:
        message = consumer.poll(1)
        if message is None or message.error():
            continue
        cause = dict(message.headers())
        if cause["ce_type"] == b"order.placed":
            headers = {
                "ce_lineagetoken": cause["ce_lineagetoken"],
                "ce_type": "stock.held",
                "ce_id": cause["ce_lineageevent"],  # the same on a rerun, so a resend is dropped
            }
            producer.produce(f"{NAME}.raw.warehouse", json.dumps({"held": True}), headers=headers)
            producer.flush()
            consumer.commit(message)


if __name__ == "__main__":
    main()
