"""The gateway's HTTP server. It answers 202 only once Kafka has the record."""

import asyncio
import logging
import signal
from contextlib import suppress
from functools import partial
from threading import Event, Thread

import structlog
from aiohttp import web
from confluent_kafka import KafkaError, KafkaException

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Gateway, Topology
from lockgroove.gateway.requests import as_record
from lockgroove.gateway.signatures import Check, checker
from lockgroove.kafka.cluster import Cluster
from lockgroove.process.http_server import Address, url_of
from lockgroove.wire.records import Output

_KAFKA_PATIENCE = 8_000  # Senders give up after about ten seconds.
_BODY_PATIENCE = 10.0

_SILENT = logging.Logger("aiohttp", logging.CRITICAL)

log = structlog.get_logger()


class Server:
    def __init__(self, topology: Topology, cluster: Cluster) -> None:
        self._policy = Policy(topology)
        self._doors: dict[str, tuple[Gateway, Check]] = {
            name: (wiring.gateway, checker(name, wiring.gateway))
            for name, wiring in topology.wirings.items()
            if wiring.gateway
        }
        if not self._doors:
            raise LockgrooveError(
                'no wiring has a `gateway`; add one, such as gateway = { auth = "bearer", '
                'secret_env = "CRM_SECRET" }'
            )
        if missing := set(map(topology.raw_topic, self._doors)) - cluster.partition_counts().keys():
            raise LockgrooveError(
                f"Kafka has no topic {min(missing)} yet; start a worker, or run `lockgroove apply`"
            )
        self._producer = cluster.producer(linger_ms=1, message_timeout_ms=_KAFKA_PATIENCE)

    async def run(self, address: Address) -> None:
        """Until SIGTERM or Ctrl-C. Requests in progress are answered first."""
        app = web.Application()
        app.router.add_get("/healthz", _healthy)
        for name in self._doors:
            app.router.add_post(
                f"/{name}", partial(self._take, name), expect_handler=partial(self._invite, name)
            )
        # aiohttp's own log would quote a malformed request, and so perhaps a payload.
        runner = web.AppRunner(
            app, logger=_SILENT, access_log=None, auto_decompress=False, lingering_time=2
        )
        await runner.setup()
        stop, stopped = asyncio.Event(), Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        reporter = Thread(target=self._report_deliveries, args=(stopped,))
        reporter.start()
        try:
            await web.TCPSite(runner, *address).start()
            log.info(
                "ready", http=url_of(address[0], runner.addresses[0][1]), wirings=list(self._doors)
            )
            await stop.wait()
        except OSError as error:
            raise LockgrooveError(
                f"cannot listen on {address[0]}:{address[1]}: {error.strerror}"
            ) from None
        finally:
            await runner.cleanup()
            stopped.set()
            reporter.join()

    async def _invite(self, wiring: str, request: web.Request) -> None:
        """A client that asks first is refused before it sends its body."""
        self._refuse_early(wiring, request)
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _take(self, wiring: str, request: web.Request) -> web.Response:
        gateway, is_authentic = self._doors[wiring]
        self._refuse_early(wiring, request)
        body = await _read_body(request, gateway.max_bytes)
        if not is_authentic({name.lower(): value for name, value in request.headers.items()}, body):
            raise web.HTTPUnauthorized(text=f"the {gateway.auth} check failed\n")
        error = await self._write(
            as_record(self._policy, wiring, gateway, request.raw_headers, body)
        )
        if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            raise _too_large(len(body) - 1, "the topic's max.message.bytes")
        if error:
            log.warning("cannot write to Kafka", wiring=wiring, error=error.str())
            raise web.HTTPServiceUnavailable(
                text="the event could not be written to Kafka; send it again\n",
                headers={"Retry-After": "5"},
            )
        return web.Response(status=202)

    def _refuse_early(self, wiring: str, request: web.Request) -> None:
        limit = self._doors[wiring][0].max_bytes
        if (request.content_length or 0) > limit:
            raise _too_large(limit, f"{limit:,} bytes")
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise web.HTTPUnsupportedMediaType(text="send the body uncompressed\n")
        if request.content_type.startswith("application/cloudevents-batch"):
            raise web.HTTPUnsupportedMediaType(text="send one event in each request\n")

    async def _write(self, output: Output) -> KafkaError | None:
        loop = asyncio.get_running_loop()
        written: asyncio.Future[KafkaError | None] = loop.create_future()

        def settle(error: KafkaError | None) -> None:
            with suppress(asyncio.InvalidStateError):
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
        return await written

    def _report_deliveries(self, stopped: Event) -> None:
        while not stopped.is_set():
            self._producer.poll(0.1)


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _read_body(request: web.Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_PATIENCE):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > limit:
                    raise _too_large(limit, f"{limit:,} bytes")
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout from None
    return bytes(body)


def _too_large(limit: int, named: str) -> web.HTTPException:
    return web.HTTPRequestEntityTooLarge(
        limit, limit + 1, text=f"the body is larger than {named}\n"
    )
