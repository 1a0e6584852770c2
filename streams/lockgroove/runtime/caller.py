"""Calls a handler for one event, with its retries, and sends what comes of it."""

from threading import Event as Flag

import structlog

from lockgroove.core.policy import Policy
from lockgroove.logs import where_raised
from lockgroove.runtime.handler import Finish, Handler, Invocation
from lockgroove.runtime.sender import OutputTooLargeError, Sender
from lockgroove.wire.envelopes import Judged

log = structlog.get_logger()


class Caller:
    def __init__(self, sender: Sender, finish: Finish, stopping: Flag) -> None:
        self.sender = sender
        self.stopping = stopping
        self._finish = finish

    def handle(self, handler: Handler, judged: Judged, policy: Policy) -> bool:
        """Returns False if the runtime stopped between tries, so that the event is still to do."""
        invocation = Invocation(handler, judged, policy)
        while True:
            wait = invocation.call(self._finish)
            if error := invocation.error:
                log.warning(
                    "handler failed" if wait is None else "handler failed, and will be tried again",
                    wiring=handler.wiring,
                    event_id=judged.verdict.event,
                    error=type(error).__name__,
                    at=where_raised(error),
                )
            if wait is None:
                break
            if self.stopping.wait(wait / 1000):
                return False
        topic = policy.topology.raw_topic(handler.wiring)
        try:
            self.sender.send(topic, invocation.outputs())
        except OutputTooLargeError as too_large:
            invocation.fail(too_large)
            self.sender.send(topic, invocation.outputs())
        return True
