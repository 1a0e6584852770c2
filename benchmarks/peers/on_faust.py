"""The core on stock Faust: its aiokafka consumer and producer, and its table on RocksDB.

`exactly_once` is on, but Faust cannot keep it here: it sends verdicts outside the transaction, as
the app does not consume their topics, and it writes RocksDB before the commit.
"""

import asyncio

import faust
import uvloop
from aiokafka import TopicPartition

from benchmarks.peers.hops import Hops
from benchmarks.peers.job import Job, read_job
from lockgroove.wire.records import ANY_PARTITION, Output, RawRecord

COMMIT_INTERVAL = 2.8
"""Faust's default. It commits a transaction for each partition in turn, so less costs it CPU."""
STUCK_AFTER = 0.5


class TableStore:
    """Faust picks the partition by the current event."""

    def __init__(self, table: faust.Table) -> None:
        self._table = table

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._table.data[key]  # The table's own `get` would read RocksDB twice.
        except KeyError:
            return None

    def put(self, key: bytes, value: bytes) -> None:
        self._table[key] = value

    def delete(self, key: bytes) -> None:
        del self._table[key]

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        raise NotImplementedError("only ticks list keys, and a peer gets none")


class Stragglers:
    """Commits the journal records that Faust would leave in an open transaction.

    Faust has a transaction for each partition number, and commits one only when input of that
    number was read. So the last records of a backlog can wait for ever.
    """

    def __init__(self, app: faust.App, job: Job) -> None:
        self._app = app
        partitions = range(job.policy.topology.partitions)
        self.positions = {
            TopicPartition(job.names.journal, partition): 0 for partition in partitions
        }
        self.stamped = self.judged = 0
        self._last_seen = (0, 0)

    async def commit_if_stuck(self) -> None:
        seen = self.stamped, self.judged
        if seen == self._last_seen and self.stamped > self.judged:
            await self._app.consumer.transactions.commit(dict(self.positions))
        self._last_seen = seen


def tuned_app(job: Job) -> faust.App:
    return faust.App(
        job.names.prefix,
        broker=[f"kafka://{address}" for address in job.bootstrap.split(",")],
        store="rocksdb://",
        datadir="state",
        processing_guarantee="exactly_once",
        key_serializer="raw",
        value_serializer="raw",
        topic_partitions=job.policy.topology.partitions,
        topic_disable_leader=True,
        table_standby_replicas=0,
        web_enabled=False,
        broker_check_crcs=False,  # as in librdkafka
        broker_commit_interval=COMMIT_INTERVAL,
        broker_max_poll_records=job.batch_size,
        stream_buffer_maxsize=4 * job.batch_size,
        stream_recovery_delay=0,
        producer_compression_type=job.producer["compression.type"],
        producer_linger=job.producer["linger.ms"] / 1000,
        producer_max_batch_size=job.producer["batch.size"],
    )


def add_agents(app: faust.App, job: Job) -> None:
    store = TableStore(app.Table("lineages", key_type=bytes, value_type=bytes))
    hops = Hops(job, lambda _: store)
    stragglers = Stragglers(app, job)

    async def send(output: Output) -> None:
        topic, value, key, partition, headers, _ = output
        chosen = None if partition == ANY_PARTITION else partition
        # This is what `Topic.send` comes to, less a future and its callbacks for each record.
        await app.consumer.transactions.send(topic, key, value, chosen, None, headers)

    @app.agent(app.topic(*hops.wirings, value_type=bytes))
    async def stamp(stream: faust.Stream) -> None:
        async for value in stream:
            raw = stream.current_event.message
            place, time = (raw.topic, raw.partition, raw.offset), int(raw.timestamp * 1000)
            await send(hops.stamp(RawRecord(*place, time, raw.key, value, list(raw.headers))))
            stragglers.stamped += 1

    @app.agent(app.topic(job.names.journal, value_type=bytes))
    async def judge(stream: faust.Stream) -> None:
        async for value in stream:
            at = stream.current_event.message
            for output in hops.judge(at.partition, at.offset, at.key, value, list(at.headers)):
                await send(output)
            stragglers.positions[at.tp] = at.offset + 1
            stragglers.judged += 1

    @app.timer(STUCK_AFTER)
    async def commit_stragglers() -> None:
        await stragglers.commit_if_stuck()

    @app.task
    async def drop_monitor() -> None:
        """It keeps statistics on every record, read and write, which nothing here looks at."""
        app.sensors.remove(app.monitor)


def main() -> None:
    asyncio.set_event_loop(uvloop.new_event_loop())
    job = read_job()
    app = tuned_app(job)
    add_agents(app, job)
    app.finalize()
    # By default, Faust stops reading and logs a warning at 100 unsent changelog records.
    app.producer.buffer.max_messages = 10 * job.batch_size
    faust.Worker(app, loglevel="WARNING", quiet=True).execute_from_commandline()


if __name__ == "__main__":
    main()
