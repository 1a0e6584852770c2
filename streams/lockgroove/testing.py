"""Test a topology and its handlers with no broker, on a clock that you turn by hand.

The driver runs the worker's own stamp, judge and watch, and the runtime's own calling code.
"""

import asyncio
import heapq
from collections.abc import Awaitable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from os import PathLike
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.alarm import Alarm
from lockgroove.core.durations import as_datetime, from_datetime, parse_duration
from lockgroove.core.errors import LockgrooveError
from lockgroove.core.recovery.words import MEANINGS
from lockgroove.core.topology import Topology
from lockgroove.core.words import Ruling
from lockgroove.recovery import Allowance, Refusal, sign
from lockgroove.recovery.signing import public_key
from lockgroove.recovery.status import fold
from lockgroove.runtime.app import App
from lockgroove.runtime.call import draft
from lockgroove.runtime.event import Event
from lockgroove.runtime.handler import Handler, Invocation, claim_record
from lockgroove.runtime.loops.stores import MemoryStore
from lockgroove.runtime.memory import Memory
from lockgroove.runtime.source import require_wiring, root_event
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import find_topology
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.grants import submission_record
from lockgroove.wire.outgoing import encode_data

__all__ = ["Driver"]

_START = datetime(2030, 1, 1, tzinfo=UTC)


class _Turn(NamedTuple):
    due: int
    order: int
    handler: Handler
    invocation: Invocation
    judged: Judged | None = None
    """None for a recovery attempt, which no cooldown holds back."""


class Driver:
    def __init__(
        self,
        app: App | Topology | str | PathLike[str],
        *,
        start: datetime = _START,
        raise_errors: bool = True,
    ) -> None:
        """With `raise_errors` off, a handler's error is retried and recorded as in production."""
        self._app = app if isinstance(app, App) else App(app)
        self._deployment = Deployment(self._app.topology, from_datetime(start))
        self._raise_errors = raise_errors
        self._order = count()
        self._turns: list[_Turn] = []
        self._paused: list[_Turn] = []
        self._dispatched = 0
        self._memory = Memory(lambda _: MemoryStore(), lambda: self._deployment.now)

    @property
    def now(self) -> datetime:
        return as_datetime(self._deployment.now)

    def send(
        self,
        wiring: str,
        type: str,
        data: Any = None,
        *,
        subject: str | None = None,
        id: str | None = None,
        key: str | bytes | None = None,
        content_type: str | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> Event:
        """Send an event as a source, and run all that follows from it at this instant."""
        require_wiring(self._topology, wiring, "source")
        event = draft(type, data, subject, key, content_type, headers)
        raw = root_event(wiring, id or f"sent-{next(self._order)}", event)
        judged = self._deployment.send(wiring, raw)
        assert judged, "every event has a verdict"
        self._run(self._deployment.now)
        return Event.of(judged)

    def advance(self, duration: str | timedelta) -> None:
        """Turn the clock. Paced events, retries and expiry each happen at their own moment."""
        if isinstance(duration, timedelta):
            self._run(from_datetime(self.now + duration))
        else:
            self._run(self._deployment.now + parse_duration(duration))

    def apply(self, topology: Topology | str | PathLike[str]) -> None:
        new = find_topology(topology)
        if new.partitions != self._topology.partitions:
            raise LockgrooveError(f"partitions: it is fixed at {self._topology.partitions}")
        self._deployment.apply(new)

    def stop(self, wiring: str) -> None:
        self._set_switch(wiring, stopped=True)

    def resume(self, wiring: str, *, release: bool = False) -> None:
        self._set_switch(wiring, stopped=False)
        if release:
            self._deployment.release(wiring)
        self._turns, self._paused = sorted(self._turns + self._paused), []
        self._run(self._deployment.now)

    def recover(
        self,
        refused: Event,
        data: Any,
        *,
        to: str,
        accept: Iterable[str],
        then: Iterable[str] = (),
        allowance: Allowance | None = None,
    ) -> str:
        """Grant `to` one attempt at corrected `data`, as an approver. Returns where it ends up."""
        deployment, key = self._deployment, Ed25519PrivateKey.generate()
        approvers = {"driver": public_key(key)}
        deployment.apply(self._topology.model_copy(update={"approvers": approvers}))
        judged = next(one for one in deployment.verdicts if one.verdict.event == refused.event_id)
        artifact, content_type = encode_data(data)
        grant = sign(
            Refusal.of(judged),
            key,
            reason="a test",
            artifact=artifact,
            content_type=content_type,
            to=to,
            accept=accept,
            then=then,
            allowance=allowance,
            now=self.now,
        )
        admitted = deployment.request(submission_record(grant, grant.id, "driver"))
        if denial := admitted.notice.denial:
            raise LockgrooveError(f"refused: {denial}: {MEANINGS[denial]}")
        if handler := self._app.handlers.get(to):
            deployment.send(to, claim_record(admitted, grant.id))
            invocation = Invocation.of_attempt(handler, admitted, deployment.policy)
            self._take(_Turn(deployment.now, next(self._order), handler, invocation))
            self._run(deployment.now)
        return next(str(one.phase) for one in fold(deployment.notices) if one.grant == grant.id)

    def is_stopped(self, wiring: str) -> bool:
        switch = self._deployment.switches.get(wiring)
        return switch is not None and switch.stopped

    @property
    def events(self) -> list[Event]:
        """Every event that has a verdict, in the order judged."""
        return [Event.of(judged) for judged in self._deployment.verdicts]

    @property
    def delivered(self) -> list[Event]:
        return self._ruled(Ruling.DELIVERED)

    @property
    def suppressed(self) -> list[Event]:
        return self._ruled(Ruling.SUPPRESSED)

    @property
    def exhausted(self) -> list[Event]:
        return self._ruled(Ruling.EXHAUSTED)

    @property
    def rejected(self) -> list[Event]:
        return self._ruled(Ruling.REJECTED)

    @property
    def alarms(self) -> list[Alarm]:
        """Each alarm with its count so far. Unlike the worker, this does not wait for more."""
        return self._deployment.latest_alarms()

    @property
    def _topology(self) -> Topology:
        return self._deployment.policy.topology

    def _set_switch(self, wiring: str, *, stopped: bool) -> None:
        require_wiring(self._topology, wiring, self._deployment.policy.wiring(wiring).kind)
        if self.is_stopped(wiring) != stopped:
            self._deployment.set_switch(wiring, stopped=stopped)

    def _ruled(self, ruling: Ruling) -> list[Event]:
        return [Event.of(one) for one in self._deployment.verdicts if one.verdict.verdict is ruling]

    def _run(self, until: int) -> None:
        deployment = self._deployment
        while True:
            for judged in deployment.verdicts[self._dispatched :]:
                self._dispatch(judged)
            self._dispatched = len(deployment.verdicts)
            if not self._turns or self._turns[0].due > until:
                break
            turn = heapq.heappop(self._turns)
            if turn.due > deployment.now:
                deployment.advance(turn.due)
            self._take(turn)
        deployment.advance(until)

    def _dispatch(self, judged: Judged) -> None:
        verdict, policy = judged.verdict, self._deployment.policy
        if verdict.verdict is not Ruling.DELIVERED:
            return
        for handler in self._app.handlers.values():
            if handler.takes(judged.record.type or "", policy) and not handler.has_acted_on(
                verdict
            ):
                invocation = Invocation(handler, judged, policy)
                due = verdict.not_before or self._deployment.now
                heapq.heappush(
                    self._turns, _Turn(due, next(self._order), handler, invocation, judged)
                )

    def _take(self, turn: _Turn) -> None:
        deployment, handler, invocation = self._deployment, turn.handler, turn.invocation
        if self.is_stopped(handler.wiring) and handler.pauses(deployment.policy):
            self._paused.append(turn)
            return
        admitted = (
            invocation.tries
            or turn.judged is None
            or self._memory.admit(invocation, turn.judged, deployment.policy)
        )
        wait = (
            invocation.call(_finish, partial(deployment.send, handler.wiring)) if admitted else None
        )
        if invocation.error and self._raise_errors:
            raise invocation.error
        if wait is not None:
            heapq.heappush(self._turns, turn._replace(due=deployment.now + wait))
            return
        for output in invocation.outputs():
            deployment.send(handler.wiring, output)
        self._memory.settle(invocation)


def _finish(call: Awaitable[Any]) -> Any:
    async def wait() -> Any:
        return await call

    # On a thread of its own, as the test may be inside an event loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, wait()).result()
