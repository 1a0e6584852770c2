"""An app's handlers, fed from a deployment in memory as the runtime feeds them from Kafka."""

import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from threading import RLock

import structlog
from msgspec.structs import replace as replace_fields

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.verdict import Halt
from lockgroove.jobs.stores import MemoryLoopStore
from lockgroove.runtime.backlog import Backlog, Job
from lockgroove.runtime.caller import Caller, Outlet
from lockgroove.runtime.claims import Claims
from lockgroove.runtime.cooldowns import Cooldowns
from lockgroove.runtime.exhaustion import Exhaustion, Hook
from lockgroove.runtime.handler import Handler, claim_record
from lockgroove.runtime.invocation import Invocation
from lockgroove.runtime.progress import Progress
from lockgroove.runtime.scheduler import Scheduler, Turn
from lockgroove.simulation.deployment import Deployment
from lockgroove.testing.event_loops import finish, off_the_loop
from lockgroove.testing.line import MemoryLine
from lockgroove.wire.envelopes import NoticeRecord

log = structlog.get_logger()

_Work = Callable[[], None]


class _RaisingCaller(Caller):
    def on_error(self, invocation: Invocation, error: BaseException, *, is_final: bool) -> None:
        self._send(invocation)  # The failure is recorded, and what it spent is charged.
        self._cooldowns.settle(invocation)
        raise error


class _Feed:
    """One handler's share of what `Dispatcher` and `Claimant` hold."""

    def __init__(self, handler: Handler, caller: Caller) -> None:
        self.handler, self.caller = handler, caller
        self.scheduler = Scheduler[Job](handler.concurrency)
        self.backlog, self.progress = Backlog(), Progress(0)
        self.claims = Claims(handler.wiring)


class MemoryHandlers:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        hooks: Mapping[str, Hook],
        deployment: Deployment,
        sender: Outlet,
        lock: RLock,
        *,
        raise_errors: bool,
    ) -> None:
        """`lock` guards the deployment. It is free during a call, which may itself send events."""
        self._handlers, self._deployment, self._lock = handlers, deployment, lock
        self._hooks, self._raises_errors = hooks, raise_errors
        self._line = MemoryLine(deployment, lock)
        cooldowns = Cooldowns(_shared_store, lambda: deployment.now)
        self._new_caller = partial(
            _RaisingCaller if raise_errors else Caller, sender, finish, cooldowns, line=self._line
        )
        self._feeds: dict[str, _Feed] = {}
        self._woken: deque[_Feed] = deque()
        """A feed for each event given out, so that handlers take turns in the order delivered."""
        self._hook_calls: deque[_Work] = deque()
        self._deliveries_read = self._notices_read = self._halts_read = 0
        self._is_running = False

    def run(self, until: int) -> None:
        """Make every call that falls due by then, one at a time, and leave the clock there."""
        with self._lock:
            if self._is_running:  # The run that is under way will make the calls.
                self._line.advance(until)
                return
            self._is_running = True
        off_the_loop(partial(self._work_until, until))

    def run_out_a_wait(self) -> None:
        """A call that is due while the join holds a record may be the cause that it waits for."""
        deployment = self._deployment
        with self._lock:
            end, calls = deployment.end_of_wait(), [] if self._is_running else self._calls_due()
            until = min((due for due in calls if end is not None and due < end), default=None)
            if self._is_running:
                log.warning(
                    "`send` within a handler cannot wait for an id that the call has yet to record",
                    fix="send a fake service's webhooks with `post`",
                )
            if until is None:
                deployment.skip_wait()
        self.run(deployment.now if until is None else until)

    def _calls_due(self) -> list[int]:
        due = (feed.scheduler.next_due() for feed in self._feeds.values())
        return [time for time in due if time is not None]

    def _work_until(self, until: int) -> None:
        try:
            while work := self._next_work(until):
                work()
        except BaseException:
            self._is_running = False
            raise

    def _next_work(self, until: int) -> _Work | None:
        deployment = self._deployment
        with self._lock:
            while True:
                self._read_outputs()
                if work := self._work_due_now():
                    return work
                times = self._calls_due()
                if (due := deployment.next_due()) is not None:
                    times.append(due)
                if not times or min(times) > max(until, deployment.now):
                    deployment.advance(until)
                    self._is_running = False
                    return None
                deployment.advance(min(times))

    def _work_due_now(self) -> _Work | None:
        while self._woken:
            if work := self._take(self._woken.popleft()):
                return work
        work = next(filter(None, map(self._take, self._feeds.values())), None)
        return work or (self._hook_calls.popleft() if self._hook_calls else None)

    def _take(self, feed: _Feed) -> _Work | None:
        controls = self._deployment.controls
        if attempt := feed.claims.next_to_claim(controls):
            return partial(self._attempt, feed, attempt)
        feed.scheduler.paused = feed.handler.is_paused(controls)
        turn = feed.scheduler.take(self._deployment.now)
        return partial(self._step, feed, turn) if turn else None

    def _read_outputs(self) -> None:
        deployment = self._deployment
        for wiring in (one for one in self._handlers if one not in self._feeds):
            self._feeds[wiring] = _Feed(self._handlers[wiring], self._new_caller())
        for feed in self._feeds.values():  # As if it had been restarted under its new name.
            if renamed := deployment.policy.renames.get(feed.handler.wiring):
                feed.handler = replace(feed.handler, wiring=renamed)
                feed.claims.rename(renamed)
        for offset in range(self._deliveries_read, len(deployment.deliveries)):
            self._give_out(offset)
        for notice in deployment.notices[self._notices_read :]:
            for feed in self._feeds.values():
                feed.claims.note(notice)
        for halt in deployment.halts[self._halts_read :]:
            named = deployment.policy.topology.names_of
            told = replace_fields(halt, wirings=tuple(n for w in halt.wirings for n in named(w)))
            hooks = (one for one in self._hooks.values() if one.takes(told))
            self._hook_calls += (partial(self._tell, hook, halt) for hook in hooks)
        self._halts_read = len(deployment.halts)
        self._deliveries_read = len(deployment.deliveries)
        self._notices_read = len(deployment.notices)

    def _give_out(self, offset: int) -> None:
        deployment = self._deployment
        topic, judged = deployment.deliveries[offset]
        (verdict, _, record), at = judged, (deployment.names.of(Ruling.DELIVERED), 0)
        is_page = deployment.policy.for_type(record.type or "").rules.must_deliver
        for feed in self._feeds.values():
            handler = feed.handler
            if topic != at[0] and topic not in handler.topics(deployment.policy):
                continue
            if handler.takes(record.type or "", deployment.policy) and not handler.has_acted_on(
                verdict
            ):
                job = feed.backlog.add(at, offset, feed.progress, judged, 0, is_page=is_page)
                feed.scheduler.submit(job.key, job.queue, job, verdict.not_before)
                self._woken.append(feed)

    def _step(self, feed: _Feed, turn: Turn[Job]) -> None:
        deployment, job, wait = self._deployment, turn.job, None
        _, judged = deployment.deliveries[job.offset]
        try:
            wait = feed.caller.step(
                job.offset, lambda: Invocation(feed.handler, judged, deployment.policy, self._line)
            )
        finally:
            if wait is None:
                feed.scheduler.finish(turn)
                feed.backlog.finish(job)
            else:
                feed.scheduler.defer(turn, deployment.now + wait)

    def _tell(self, hook: Hook, halt: Halt) -> None:
        """Its retries follow at once."""
        exhaustion = Exhaustion.of(halt, self._deployment.names, self._deployment.topics.fetch)
        for _ in range(hook.retries + 1):
            try:
                hook.call(exhaustion, finish)
            except Exception as error:
                if self._raises_errors:
                    raise
                log.warning("on_exhausted failed", wiring=hook.wiring, error=type(error).__name__)
            else:
                return

    def _attempt(self, feed: _Feed, attempt: NoticeRecord) -> None:
        policy, nonce = self._deployment.policy, secrets.token_hex(16)
        topic = policy.topology.raw_topic(feed.handler.wiring)
        feed.caller.sender.send(topic, [claim_record(attempt, nonce)])
        with self._lock:
            self._read_outputs()
        assert feed.claims.is_answered(attempt.notice.grant), "the judge answers every claim"
        if feed.claims.is_won(attempt.notice.grant, nonce):
            feed.caller.attempt(feed.handler, attempt, policy)


def _shared_store(_wiring: str) -> MemoryLoopStore:
    store = MemoryLoopStore()
    store.exclusive = False  # As on Kafka, a call that is under way is waited for.
    return store
