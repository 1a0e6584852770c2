"""The core on Quix Streams: one application, exactly once, with RocksDB state and a changelog.

`to_topic` cannot name a partition and `State` is scoped to a record's key, so this uses the
producer and the store transaction that lie under them. That is also less work for Quix.
"""

from typing import Any

from quixstreams import Application, message_context
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.state.base import PartitionTransaction

from benchmarks.peers.hops import Hops
from benchmarks.peers.job import read_job
from lockgroove.wire.records import ANY_PARTITION, Headers, Output, RawRecord

# Long enough that a backlog is committed by count, and only its tail by time.
COMMIT_INTERVAL = 1.0


class CheckpointStore:
    """The store of the current journal partition, within the current checkpoint."""

    transaction: PartitionTransaction

    def get(self, key: bytes) -> bytes | None:
        return self.transaction.get_bytes(key, b"")

    def put(self, key: bytes, value: bytes) -> None:
        self.transaction.set_bytes(key, value, b"")

    def delete(self, key: bytes) -> None:
        self.transaction.delete(key, b"")

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        raise NotImplementedError("only ticks list keys, and a peer gets none")


def main() -> None:
    job, store = read_job(), CheckpointStore()
    hops = Hops(job, lambda _: store)
    app = Application(
        job.bootstrap,
        consumer_group=job.names.prefix,
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        commit_every=2 * job.batch_size,  # Both hops share a transaction.
        commit_interval=COMMIT_INTERVAL,
        consumer_poll_timeout=0.1,
        consumer_extra_config=job.consumer,
        producer_extra_config=job.producer,
        state_dir="state",
        loglevel="WARNING",
    )

    def frame(topic: str) -> StreamingDataFrame:
        return app.dataframe(app.topic(topic, value_deserializer="bytes"))

    journal = frame(job.names.journal)
    journal.register_store()
    processing, stream = journal.processing_context, journal.stream_id
    produce = processing.producer.produce

    def send(output: Output) -> None:
        topic, value, key, partition, headers, _ = output
        produce(topic, value, key, headers, None if partition == ANY_PARTITION else partition)

    def stamp(value: bytes, key: Any, time: int, headers: Headers) -> None:
        at = message_context()
        send(hops.stamp(RawRecord(at.topic, at.partition, at.offset, time, key, value, headers)))

    def judge(value: bytes, key: Any, _: int, headers: Headers) -> None:
        at = message_context()
        store.transaction = processing.checkpoint.get_store_transaction(stream, at.partition)
        for output in hops.judge(at.partition, at.offset, key, value, headers):
            send(output)

    journal.update(judge, metadata=True)
    for topic in hops.wirings:
        frame(topic).update(stamp, metadata=True)
    app.run()


if __name__ == "__main__":
    main()
