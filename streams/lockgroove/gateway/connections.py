"""Holds connections to the limits, between asyncio's sockets and aiohttp's parser.

At a limit the oldest connection goes, not the newest: a sender that stalls would otherwise keep
its place, and keep everyone else out.
"""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import cast

import structlog

from lockgroove.gateway.limits import Limits
from lockgroove.process.http_server import Address

LINGER_SECONDS = 2
"""A sender that is still writing would miss its refusal if the connection closed at once."""

# What is shed is freed a few turns of the event loop later, so each turn may add only a little.
_READ_BYTES = 32 << 10
_ACCEPTS_AT_ONCE = 8

_WARN_SECONDS = 60
_CLOSING = b"Content-Length: 0\r\nConnection: close\r\n\r\n"
_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\n" + _CLOSING
_NO_ROOM = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 5\r\n" + _CLOSING

log = structlog.get_logger()


class _Phase(Enum):
    HEADERS = auto()
    BODY = auto()
    WRITING = auto()
    IDLE = auto()
    ENDING = auto()
    CLOSED = auto()


class Connections:
    def __init__(self, limits: Limits, http: Callable[[], asyncio.Protocol]) -> None:
        self.limits = limits
        self.buffer = memoryview(bytearray(_READ_BYTES))
        self._http = http
        self._held: dict[Connection, int] = {}  # Bytes, with the oldest connection first.
        self._total = 0
        self._shed_count = 0
        self._next_warning = 0.0

    async def listen(self, address: Address) -> asyncio.Server:
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self, self._http()), *address, backlog=_ACCEPTS_AT_ONCE
        )
        # asyncio uses that one number for the kernel's queue too, which must take a burst.
        for listener in server.sockets:
            with listener.dup() as same:
                same.listen(self.limits.connections)
        return server

    def add(self, connection: "Connection") -> None:
        self._held[connection] = 0
        if len(self._held) > self.limits.connections:
            self._shed("connections", holding=0)

    def renew(self, connection: "Connection") -> None:
        self._held[connection] = self._held.pop(connection)

    def held_by(self, connection: "Connection") -> int:
        return self._held.get(connection, 0)

    def hold(self, connection: "Connection", size: int) -> None:
        self._held[connection] += size
        self._total += size
        # If all were within an even share there would be room, so small requests are spared.
        share = self.limits.arriving_bytes // self.limits.connections
        while self._total > self.limits.arriving_bytes and self._shed("bytes", holding=share):
            pass

    def release(self, connection: "Connection") -> None:
        self._total -= self._held[connection]
        self._held[connection] = 0

    def remove(self, connection: "Connection") -> None:
        self._total -= self._held.pop(connection, 0)

    def _shed(self, limit: str, holding: int) -> bool:
        oldest = next(
            (one for one, size in self._held.items() if size >= holding and not one.is_writing),
            None,
        )
        if oldest is None:
            return False
        oldest.drop(_NO_ROOM)
        self._shed_count += 1
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_SECONDS
            log.warning("closing the oldest connections", limit=limit, total=self._shed_count)
        return True


class Connection(asyncio.BufferedProtocol):
    """Counts bytes as they come off the socket, so headers and pipelined requests count too."""

    _transport: asyncio.Transport

    def __init__(self, connections: Connections, http: asyncio.Protocol) -> None:
        self._all = connections
        self._http = http
        self._phase = _Phase.HEADERS
        self._deadline: asyncio.TimerHandle | None = None

    @property
    def is_writing(self) -> bool:
        return self._phase is _Phase.WRITING

    @property
    def is_closed(self) -> bool:
        return self._phase is _Phase.CLOSED

    def has_headers(self) -> None:
        self._enter(_Phase.BODY)

    def has_authentic_body(self) -> None:
        """From here on, its bytes count as waiting for Kafka."""
        if self._enter(_Phase.WRITING):
            self._all.release(self)

    def await_next_request(self) -> None:
        if self._enter(_Phase.IDLE, self._all.limits.idle_seconds):
            self._all.renew(self)

    def end_after_answer(self) -> None:
        self._enter(_Phase.ENDING, 2 * LINGER_SECONDS)

    def drop(self, answer: bytes) -> None:
        if self._phase in (_Phase.HEADERS, _Phase.BODY) and self._all.held_by(self):
            self._transport.write(answer)
        self._forget()
        # close() would wait for a sender that never reads.
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self._enter(_Phase.HEADERS, self._all.limits.header_seconds)
        self._all.add(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._all.buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._phase in (_Phase.ENDING, _Phase.CLOSED):
            return
        if self._phase is _Phase.IDLE:
            self._enter(_Phase.HEADERS, self._all.limits.header_seconds)
            self._all.renew(self)
        self._all.hold(self, nbytes)
        if not self.is_closed:
            self._http.data_received(bytes(self._all.buffer[:nbytes]))

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._http.connection_lost(exc)

    def _forget(self) -> None:
        self._enter(_Phase.CLOSED)
        self._all.remove(self)

    def _enter(self, phase: _Phase, seconds: float | None = None) -> bool:
        if self.is_closed:
            return False
        self._phase = phase
        if self._deadline:
            self._deadline.cancel()
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(seconds, self.drop, _TOO_SLOW) if seconds else None
        return True
