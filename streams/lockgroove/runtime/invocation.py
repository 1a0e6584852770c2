"""One event's turn with one handler, over all its tries.

Kafka's runtime and the test driver both go through here, so a test sees what production does.
"""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

import structlog

from lockgroove.agents.prices import UnknownPriceError
from lockgroove.core.grants.terms import ANY
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts
from lockgroove.core.model.durations import MINUTE
from lockgroove.core.model.enums import (
    ENDS_A_CALL,
    EXPECTATION,
    FAILED_CALL,
    HALTS,
    LOOP_IN_CALL,
    SILENT_CALL,
    SKIPPED_CALL,
    SPENDING,
    Reason,
    Ruling,
)
from lockgroove.core.model.errors import BudgetExhausted, LockgrooveError, LoopDetected
from lockgroove.core.model.permits import Decision, TryEnding
from lockgroove.core.model.steps import Step
from lockgroove.core.model.verdict import BudgetLeft, Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.process.logs import where_raised
from lockgroove.runtime.call import Call, CallEffects, Draft, LineageCarrier, left_after
from lockgroove.runtime.call_steps import CallSteps
from lockgroove.runtime.event import Event
from lockgroove.runtime.failures import chain, found_in, message_of
from lockgroove.runtime.handler import Handler
from lockgroove.runtime.outputs import Outputs, note
from lockgroove.runtime.reporter import JudgeLine, Reporter
from lockgroove.runtime.timeouts import CallTimeoutError, Finish, run_to_its_end
from lockgroove.wire.envelopes import Judged, NoticeRecord, trace_headers
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import TRACE_HEADERS

_LONGEST_BACKOFF = 1 * MINUTE
_NEVER_RETRIED = (BudgetExhausted, LoopDetected, UnknownPriceError)

log = structlog.get_logger()


class CrashedError(Exception):
    """Stands for whatever ended a call's last try, in a process that did not live to say."""


class Invocation:
    def __init__(
        self, handler: Handler, judged: Judged, policy: Policy, line: JudgeLine | None = None
    ) -> None:
        self.handler = handler
        self.event_id = judged.verdict.event
        self.topic = policy.topology.raw_topic(handler.wiring)
        self.judged = judged
        self.policy = policy
        self.tries = 0
        self.error: BaseException | None = None
        self.skipped: Reason | None = None
        self.is_admitted = False
        """By the wiring's cooldown."""
        self.waiting_since: int | None = None
        """When it first found another call about its subject under way."""
        self._wiring = policy.wiring(handler.wiring)
        self._line = line if policy.version.stops_calls else None
        self._is_page = policy.for_type(judged.record.type or "").rules.must_deliver
        self._outputs = Outputs(handler.wiring, judged, policy)
        self._left = judged.verdict.left or BudgetLeft(0, 0, None, None)
        self._accept: tuple[str, ...] | None = None
        self._is_done_elsewhere = False
        self._loop: tuple[Step, ...] = ()
        self._effects = self._new_try()

    @classmethod
    def of_attempt(
        cls, handler: Handler, attempt: NoticeRecord, policy: Policy, line: JudgeLine | None = None
    ) -> Self:
        notice, token, record = attempt
        assert notice.approval, "an admission has its approval"
        assert record, "an admission has its correction"
        verdict = Verdict(
            event=notice.attempt or "",
            verdict=Ruling.DELIVERED,
            reason=None,
            detail="",
            wiring=notice.approval.wiring,
            owner=policy.wiring(notice.approval.wiring).owner,
            root=notice.root or "",
            cause=notice.event,
            depth=notice.depth,
            time=notice.time,
            fingerprint="",
            grant=notice.grant,
            left=notice.left,
        )
        invocation = cls(handler, Judged(verdict, token, record), policy, line)
        invocation._accept = notice.approval.accept
        return invocation

    @property
    def is_decided(self) -> bool:
        """Whether it is clear that the handler will not be called, or called again."""
        return bool(self.skipped or self._is_done_elsewhere or isinstance(self.error, CrashedError))

    @property
    def exhausted(self) -> Reason | None:
        """The budget that ended the call."""
        found = found_in(self.error, BudgetExhausted) if self._line else None
        return Reason(found.reason) if found and found.reason in ENDS_A_CALL else None

    @property
    def looped(self) -> bool:
        """Whether a loop among its steps ended the call."""
        return bool(self._line and self._loop and found_in(self.error, LoopDetected))

    def heed_halts(self) -> None:
        self.skipped = self._halt() or self.skipped

    def ask_to_start(self) -> int | None:
        """Get the permit for the next try. Returns how long to wait, if it must be asked again."""
        reserve, reporter = self._wiring.reserve, self._effects.reporter
        if reserve is None or self._is_page or not self._line:
            return None
        permit = reporter.ask(reserve.amounts, starts=True)
        if permit is None or permit.decision is Decision.WAIT:
            return reporter.next_wait() if permit else 1
        if permit.decision is Decision.GRANTED:
            if permit.tries > self.tries + 1:
                said = "an earlier try did not end here; one that crashed is charged in full"
                log.warning(said, wiring=self.handler.wiring, event_id=self.event_id)
            self.tries, self._left = permit.tries - 1, permit.left or self._left
            if self.tries > self.handler.retries:
                self.fail(CrashedError(f"none of its {self.tries} tries was seen to end well"))
        elif permit.reason in HALTS:
            self.skipped = permit.reason
        else:
            self._is_done_elsewhere = True
        return None

    def call(self, finish: Finish, send: Callable[[Outgoing], object]) -> int | None:
        """Try once. Returns how long to wait if it should be tried again."""
        handler, effects = self.handler, self._effects
        self.tries += 1
        self.error = None
        steps = self._new_steps()
        try:
            call = Call(effects, self._left, self.tries, self._carrier(send), steps)
            function = partial(handler.function, Event.of(self.judged), call)
            result = run_to_its_end(function, finish, handler.timeout)
        except (Exception, asyncio.CancelledError) as error:
            loop = found_in(error, LoopDetected)  # It may be that of a `Guard`.
            self._loop = (loop and loop.steps) or steps.loop or self._loop
            effects.reporter.charge_unfinished_work(has_failed=True)
            return self._after_failure(error)
        except BaseException as error:  # As after any crash, the lease runs out.
            log.error(
                "a handler ended the process",
                wiring=handler.wiring,
                event_id=self.event_id,
                error=type(error).__name__,
                at=where_raised(error),
            )
            effects.reporter.finish()
            raise
        effects.reporter.charge_unfinished_work(has_failed=False)
        self._loop = steps.loop or self._loop
        # Each would otherwise pass in silence, and a retry cannot help.
        if result is not None:
            self.fail(TypeError("a handler must not return a value; send events with call.emit()"))
        elif effects.has_unawaited_request():
            self.fail(TypeError("in async code, write `await call.reserve(...)`"))
        return None

    def fail(self, error: BaseException) -> None:
        self.error = error
        self._effects.drafts.clear()

    def abandon(self) -> None:
        """It may have been given a permit that it will now never use."""
        self._effects.reporter.end(TryEnding.UNUSED)

    def finish(self) -> None:
        """Call it once the outputs are sent. Until then, the try's lease is renewed."""
        self._effects.reporter.finish()

    def outputs(self) -> list[Outgoing]:
        """The raw records of the call. Their ids are the same on a rerun."""
        drafts = list(self._drafts())
        if self._line and self._loop:
            # An attempt's first outcome is final, so a loop goes first only if it ended the call.
            said = note(LOOP_IN_CALL, {"steps": [step._asdict() for step in self._loop]})
            drafts.insert(0 if self.looped else len(drafts), ("loop", said))
        return self._with_report(drafts)

    def bare_outputs(self) -> list[Outgoing]:
        """A failure with only what the judge needs, for a topic that refused it in full."""
        failure = note(FAILED_CALL, self._failure())
        (record,) = self._with_report([("failure", failure)])
        kept = [one for one in record.headers if one[0] not in (*TRACE_HEADERS, "ce_subject")]
        return [Outgoing(None, record.value, kept)]

    def _new_try(self, spent: Amounts = NO_AMOUNTS) -> CallEffects:
        reporter = Reporter(self._line, self.topic, self._outputs.try_note, spent)
        is_enforced = self._wiring.mode == "enforce"
        return CallEffects(reporter, needs_permits=not self._is_page, is_enforced=is_enforced)

    def _new_steps(self) -> CallSteps:
        verdict, reporter = self.judged.verdict, self._effects.reporter
        account = self.policy.topology.account_budget if verdict.account else None
        return CallSteps(
            self.policy,
            self._wiring,
            reporter,
            self._left,
            account,
            self._halt,
            is_page=self._is_page,
        )

    def _halt(self) -> Reason | None:
        if self._is_page or not self._line:
            return None
        reason = self._line.halts.reason_against(self.judged.verdict, self._line.now())
        return reason if self._wiring.mode == "enforce" or reason is Reason.CANCELLED else None

    def _after_failure(self, error: BaseException) -> int | None:
        self.fail(error)
        handler, reporter = self.handler, self._effects.reporter
        timeout = error if isinstance(error, CallTimeoutError) else None
        is_final = (
            self.tries > handler.retries
            or self._accept is not None
            or any(found_in(error, kind) for kind in _NEVER_RETRIED)
            or (timeout and timeout.is_still_running)
        )
        # A request that timed out may have been billed, whoever's timeout it was.
        is_lost = any(isinstance(one, TimeoutError) for one in chain(error, implicit=True))
        if is_lost or not is_final:
            reporter.end(TryEnding.LOST if is_lost else TryEnding.RETRY)
        if is_final:
            return None
        if self._line:
            self._left, self._effects = left_after(self._left, reporter.spent), self._new_try()
        else:  # Only the call's outputs can report what its tries have spent.
            self._effects = self._new_try(reporter.spent)
            self._effects.reporter.has_bad_report = reporter.has_bad_report
        return int(min(handler.backoff * 2 ** (self.tries - 1), _LONGEST_BACKOFF))

    def _carrier(self, send: Callable[[Outgoing], object]) -> LineageCarrier:
        def expect(wiring: str, id: str) -> None:
            if not self.policy.wiring(wiring).join_id_from:
                raise LockgrooveError(f"the policy has no source {wiring} with `join_id_from`")
            # The id is in the payload, which tells the notes of one call apart.
            send(
                self._outputs.record("expect", note(EXPECTATION, {"wiring": wiring, "id": id}), {})
            )

        _, token, record = self.judged
        baggage = dict(trace_headers(record)).get("baggage")
        return LineageCarrier(
            token or "", baggage.decode(errors="replace") if baggage else None, expect
        )

    def _drafts(self) -> Iterator[tuple[str, Draft]]:
        effects, reporter = self._effects, self._effects.reporter
        if self.skipped:
            yield "skip", note(SKIPPED_CALL, {"reason": self.skipped})
        elif self._is_done_elsewhere or not self.tries:
            return
        elif self.looped:
            yield "call", note(SILENT_CALL)
        elif self.error is not None:
            yield "failure", note(FAILED_CALL, self._failure(message=message_of(self.error)))
        elif (accept := self._accept) is not None:
            # The first outcome is final, so an accepted output goes first. A page does not count,
            # so with nothing else a note closes the attempt.
            drafts = sorted(effects.drafts, key=lambda draft: draft.type not in accept)
            # An attempt's output must answer the attempt, whatever is deeper.
            yield from ((str(index), one._replace(causes=())) for index, one in enumerate(drafts))
            is_page = self.policy.may_be_must_deliver
            is_open = all(is_page(draft.type) and draft.type not in accept for draft in drafts)
            if is_open and not (drafts and ANY in accept):
                yield "call", note(SILENT_CALL)
        elif effects.drafts:
            yield from ((str(index), draft) for index, draft in enumerate(effects.drafts))
        elif reporter.is_known or self._report() or any(self._wiring.charge.amounts):
            yield "call", note(SILENT_CALL)

    def _failure(self, **facts: str) -> dict[str, object]:
        said = {"error": type(self.error).__name__, **facts, "tries": self.tries}
        return said | ({"reason": self.exhausted} if self.exhausted else {})

    def _report(self) -> dict[str, str]:
        reporter = self._effects.reporter
        # The judge alarms the owner. A note of its own would pay the wiring's `charge` again.
        return reporter.attributes() | ({"badreport": "true"} if reporter.has_bad_report else {})

    def _with_report(self, drafts: list[tuple[str, Draft]]) -> list[Outgoing]:
        """The first record reports the spending. A known try ends once all have been judged."""
        reporter, record, report = self._effects.reporter, self._outputs.record, self._report()
        if not (reporter.is_known and drafts):
            return [record(*one, {} if index else report) for index, one in enumerate(drafts)]
        # An event with other causes may join another lineage, whose judge knows nothing of the try.
        if all(draft.causes for _, draft in drafts):
            drafts = [("spend", note(SPENDING)), *drafts]
        own = [name for name, draft in drafts if not draft.causes]
        ending = {"tryid": reporter.id, "tryrecords": str(len(own))}
        reports = dict.fromkeys(own, ending) | {own[0]: ending | report}
        return [record(name, draft, reports.get(name, {})) for name, draft in drafts]
