"""Calls a handler for one event, with its retries, and sends what comes of it."""

import time
from collections.abc import Iterator
from threading import Event as Flag

import structlog

from lockgroove.core.policy import Policy
from lockgroove.kafka.sender import OutputTooLargeError, Sender
from lockgroove.logs import where_raised
from lockgroove.runtime.handler import Finish, Handler, Invocation
from lockgroove.runtime.memory import Memory
from lockgroove.wire.envelopes import Judged, Posted

GRACE = 30.0
"""How long a stop or a rebalance waits for work that has begun."""

log = structlog.get_logger()


class Caller:
    def __init__(self, sender: Sender, finish: Finish, stopping: Flag, memory: Memory) -> None:
        self.sender = sender
        self.stopping = stopping
        self._finish = finish
        self._memory = memory

    def handle(self, handler: Handler, judged: Judged, policy: Policy) -> bool:
        """Returns False if the runtime stopped between tries, so that the event is still to do."""
        invocation = Invocation(handler, judged, policy)
        admitted = self._memory.admit(invocation, judged, policy)
        while admitted:
            with handler.slots:
                wait = self._try(invocation)
            if wait is None:
                break
            if self.stopping.wait(wait / 1000):
                self._memory.settle(invocation, attempted=False)
                return False
        self._send(invocation)
        self._memory.settle(invocation)
        return True

    def attempt(self, handler: Handler, attempt: Posted, policy: Policy) -> None:
        """The one call of a recovery attempt. The caller holds a slot, and has won the claim."""
        invocation = Invocation.of_attempt(handler, attempt, policy)
        self._try(invocation)
        self._send(invocation)

    def patience(self) -> Iterator[None]:
        """Goes on until the runtime has been stopping for the period of grace."""
        deadline = time.monotonic() + GRACE
        while time.monotonic() < deadline:
            yield
            if not self.stopping.is_set():
                deadline = time.monotonic() + GRACE

    def _try(self, invocation: Invocation) -> int | None:
        wait = invocation.call(
            self._finish, lambda note: self.sender.send(invocation.topic, [note])
        )
        if error := invocation.error:
            log.warning(
                "handler failed" if wait is None else "handler failed, and will be tried again",
                wiring=invocation.handler.wiring,
                event_id=invocation.event_id,
                error=type(error).__name__,
                at=where_raised(error),
            )
        return wait

    def _send(self, invocation: Invocation) -> None:
        try:
            self.sender.send(invocation.topic, invocation.outputs())
        except OutputTooLargeError as too_large:
            invocation.fail(too_large)
            self.sender.send(invocation.topic, invocation.outputs())
