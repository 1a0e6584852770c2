"""Takes one event through one handler, a try at a time, and sends what comes of it.

It waits only briefly, for a permit. Otherwise it says how long to wait, and a `Scheduler` brings
the event back.
"""

from collections.abc import Callable, Hashable, Iterable
from contextvars import Context, copy_context
from typing import Protocol

import structlog

from lockgroove.core.policy.compiled import Policy
from lockgroove.kafka.sizes import OutputTooLargeError
from lockgroove.process.logs import where_raised
from lockgroove.runtime.cooldowns import ASK_AGAIN_AFTER, Admission, Cooldowns
from lockgroove.runtime.handler import Handler
from lockgroove.runtime.invocation import Invocation
from lockgroove.runtime.reporter import JudgeLine
from lockgroove.runtime.timeouts import Finish
from lockgroove.wire.envelopes import NoticeRecord
from lockgroove.wire.outgoing import Outgoing

GRACE = 30.0
"""Seconds that a stop waits for work that has begun, by default."""

log = structlog.get_logger()


class Outlet(Protocol):
    def send(self, topic: str, events: Iterable[Outgoing]) -> None:
        """Returns once the topic has them. If one is too large, it sends none and raises."""


class Caller:
    def __init__(
        self,
        sender: Outlet,
        finish: Finish,
        cooldowns: Cooldowns,
        context: Callable[[], Context] = copy_context,
        line: JudgeLine | None = None,
    ) -> None:
        """`context` gives each call the context variables that it starts with."""
        self.sender = sender
        self.line = line
        self._finish = finish
        self._cooldowns = cooldowns
        self._context = context
        self._unfinished: dict[Hashable, Invocation] = {}

    def step(self, job: Hashable, begin: Callable[[], Invocation]) -> int | None:
        """Returns how long to wait before the job's next step, or None if it is done."""
        invocation = self._unfinished.pop(job, None) or begin()
        wait = self._advance(invocation)
        if wait is None:
            self._send(invocation)
            self._cooldowns.settle(invocation)
        else:
            self._unfinished[job] = invocation
        return wait

    def abandon(self, job: Hashable) -> None:
        """The job will get no further step here. It is still to do, for whoever reads it next."""
        if invocation := self._unfinished.pop(job, None):
            invocation.abandon()
            self._cooldowns.settle(invocation, attempted=False)

    def attempt(self, handler: Handler, attempt: NoticeRecord, policy: Policy) -> None:
        """The one call of a recovery attempt. The caller holds a slot, and has won the claim."""
        invocation = Invocation.of_attempt(handler, attempt, policy, self.line)
        while (wait := invocation.ask_to_start()) and self.line:
            self.line.pause(wait)
        if not invocation.is_decided:
            self._try(invocation)
        self._send(invocation)

    def on_error(self, invocation: Invocation, error: BaseException, *, is_final: bool) -> None:
        log.warning(
            "handler failed" if is_final else "handler failed and will be retried",
            wiring=invocation.handler.wiring,
            event_id=invocation.event_id,
            error=type(error).__name__,
            at=where_raised(error),
        )

    def _advance(self, invocation: Invocation) -> int | None:
        invocation.heed_halts()
        if invocation.is_decided:
            return None
        if not invocation.is_admitted:
            admission = self._cooldowns.admit(invocation)
            if admission is not Admission.CALL:
                return ASK_AGAIN_AFTER if admission is Admission.WAIT else None
            invocation.is_admitted = True
        with invocation.handler.slots:
            wait = invocation.ask_to_start()
            return wait if wait or invocation.is_decided else self._try(invocation)

    def _try(self, invocation: Invocation) -> int | None:
        wait = self._context().run(
            invocation.call, self._finish, lambda note: self.sender.send(invocation.topic, [note])
        )
        if invocation.error is not None and not (invocation.exhausted or invocation.looped):
            self.on_error(invocation, invocation.error, is_final=wait is None)
        return wait

    def _send(self, invocation: Invocation) -> None:
        try:
            self.sender.send(invocation.topic, invocation.outputs())
        except OutputTooLargeError as too_large:
            if invocation.error is None:
                invocation.fail(too_large)
                self.on_error(invocation, too_large, is_final=True)
                self._send(invocation)
            else:
                self.sender.send(invocation.topic, invocation.bare_outputs())
        finally:
            invocation.finish()
