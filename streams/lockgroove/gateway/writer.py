"""The gateway's producer, with a bound on what waits for Kafka."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from confluent_kafka import KafkaError, KafkaException

from lockgroove.gateway.limits import Limits
from lockgroove.kafka.cluster import Cluster
from lockgroove.wire.records import Output


class Writer:
    def __init__(self, cluster: Cluster, limits: Limits) -> None:
        self.failure: str | None = None
        """Why the producer will never write again."""
        self._limits = limits
        self._records = self._bytes = 0
        self._producer = cluster.producer(
            linger_ms=1, message_timeout_ms=int(limits.kafka_seconds * 1000)
        )

    @contextmanager
    def running(self, on_failure: Callable[[], object]) -> Iterator[None]:
        loop, stopped = asyncio.get_running_loop(), Event()

        def report_deliveries() -> None:
            while not stopped.is_set():
                try:
                    self._producer.poll(0.1)
                except Exception as error:
                    # The client raises a fatal error here. Polling goes on, to answer those who
                    # wait.
                    self.failure = self.failure or _described(error)
                    loop.call_soon_threadsafe(on_failure)
                    stopped.wait(0.1)

        reporter = Thread(target=report_deliveries)
        reporter.start()
        try:
            yield
        finally:
            stopped.set()
            reporter.join()

    async def write(self, output: Output) -> KafkaError | None:
        size = _size(output)
        # A record that is alone may be of any size, or it could never be written.
        if self._records and (
            self._records >= self._limits.waiting_records
            or self._bytes + size > self._limits.waiting_bytes
        ):
            return KafkaError(KafkaError._QUEUE_FULL)
        loop = asyncio.get_running_loop()
        written: asyncio.Future[KafkaError | None] = loop.create_future()

        def settle(error: KafkaError | None) -> None:
            # Not before: the client holds the record even if its sender has left.
            self._records -= 1
            self._bytes -= size
            if not written.done():
                written.set_result(error)

        try:
            self._producer.produce(
                output.topic,
                output.value,
                output.key,
                output.partition,
                lambda error, _: loop.call_soon_threadsafe(settle, error),  # type: ignore[arg-type]
                headers=output.headers,  # type: ignore[arg-type]
            )
        except BufferError:
            return KafkaError(KafkaError._QUEUE_FULL)
        except KafkaException as failure:
            return failure.args[0]  # type: ignore[no-any-return]
        self._records += 1
        self._bytes += size
        try:
            # The client looks for overdue records only once a second.
            return await asyncio.wait_for(written, self._limits.kafka_seconds + 1)
        except TimeoutError:
            return KafkaError(KafkaError._MSG_TIMED_OUT)


def _size(output: Output) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in output.headers or ())
    return len(output.value or b"") + len(output.key or b"") + headers


def _described(error: Exception) -> str:
    return str(error.args[0].str()) if isinstance(error, KafkaException) else type(error).__name__
