"""A function as a wiring: which events it gets, and what its call sends back.

Kafka's runtime and the test driver both go through here, so a test sees what production does.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from threading import Semaphore
from typing import Any, Self

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.model.amounts import format_amount
from lockgroove.core.model.durations import MINUTE
from lockgroove.core.model.enums import (
    CLAIM,
    EXPECTATION,
    FAILED_CALL,
    NOTES,
    SILENT_CALL,
    SKIPPED_CALL,
    Reason,
    Ruling,
)
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.verdict import BudgetLeft, Verdict
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.runtime.call import Call, CallEffects, Draft, LineageCarrier
from lockgroove.runtime.event import Event
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.embedded_tokens import has_baggage_token, with_baggage_token
from lockgroove.wire.envelopes import Judged, NoticeRecord, trace_headers
from lockgroove.wire.outgoing import Outgoing, binary_event, encode_data
from lockgroove.wire.records import TRACE_HEADERS
from lockgroove.wire.shared_topics import as_written_by

Function = Callable[[Event, Call], Awaitable[None] | None]
Finish = Callable[[Awaitable[Any]], Any]
"""Runs an async handler's coroutine to its end."""

_LONGEST_BACKOFF = 1 * MINUTE
_MESSAGE_KEPT = 2000
_LONGEST_KEY_OF_A_NOTE = 4096


def finish_on(loop: asyncio.AbstractEventLoop, call: Awaitable[Any]) -> Any:
    """A `Finish` for a loop on another thread. The coroutine sees this thread's context."""
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, None), loop).result()


@dataclass(frozen=True)
class Handler:
    wiring: str
    function: Function
    consumes: tuple[str, ...]
    """Empty to follow the policy's."""
    retries: int
    backoff: int
    concurrency: int

    @cached_property
    def slots(self) -> Semaphore:
        """Held for each call, so that recovery attempts keep within `concurrency` too."""
        return Semaphore(self.concurrency)

    def patterns(self, policy: Policy) -> tuple[str, ...]:
        return self.consumes or policy.wiring(self.wiring).consumes

    def takes(self, type: str, policy: Policy) -> bool:
        return any_matches(self.patterns(policy), type)

    def topics(self, policy: Policy) -> set[str]:
        """Those on which the policy says that its types are delivered."""
        return graph.topics_with(policy.topology, self.patterns(policy))

    def has_acted_on(self, verdict: Verdict) -> bool:
        """Whether this is a page that came back through this very wiring."""
        return verdict.coalesced and self.wiring in verdict.cycle

    def takes_pages(self, policy: Policy) -> bool:
        return any(map(policy.may_be_must_deliver, self.patterns(policy)))

    def pauses(self, policy: Policy) -> bool:
        """Whether a tripped switch stops its consumption. Pages must not wait."""
        return not self.takes_pages(policy)

    def is_paused(self, controls: ControlLog) -> bool:
        """Its wiring has been removed, or stopped."""
        policy = controls.handler_policy(self.wiring)
        is_stopped = controls.is_stopped(self.wiring) and self.pauses(policy)
        return is_stopped or self.wiring not in policy.topology.wirings


class Invocation:
    """One event's turn with one handler, over all its tries."""

    def __init__(self, handler: Handler, judged: Judged, policy: Policy) -> None:
        self.handler = handler
        self.event_id = judged.verdict.event
        self.topic = policy.topology.raw_topic(handler.wiring)
        self._accept: tuple[str, ...] | None = None
        self.judged = judged
        self._charge = policy.wiring(handler.wiring).charge
        self.policy = policy
        self._effects = CallEffects()
        self.tries = 0
        self.error: BaseException | None = None
        self.skipped: Reason | None = None
        self.waiting_since: int | None = None
        """When it first found another call about its subject under way."""

    @classmethod
    def of_attempt(cls, handler: Handler, attempt: NoticeRecord, policy: Policy) -> Self:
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
        invocation = cls(handler, Judged(verdict, token, record), policy)
        invocation._accept = notice.approval.accept
        return invocation

    def call(self, finish: Finish, send: Callable[[Outgoing], object]) -> int | None:
        """Try once. Returns how long to wait if it should be tried again."""
        handler, left = self.handler, self.judged.verdict.left or BudgetLeft(0, 0, None, None)
        self.tries += 1
        self.error = None
        try:
            call = Call(self._effects, left, self.tries, self._carrier(send))
            result = handler.function(Event.of(self.judged), call)
            if inspect.isawaitable(result):
                result = finish(result)
        except (Exception, asyncio.CancelledError) as error:
            self.fail(error)
            if self.tries <= handler.retries and self._accept is None:
                return int(min(handler.backoff * 2 ** (self.tries - 1), _LONGEST_BACKOFF))
        else:
            if result is not None:  # It would be dropped in silence, and a retry cannot help.
                self.fail(
                    TypeError("a handler must not return a value; send events with call.emit()")
                )
        return None

    def fail(self, error: BaseException) -> None:
        self.error = error
        self._effects.drafts.clear()

    def outputs(self) -> list[Outgoing]:
        """The raw records of the call. Their ids are the same on a rerun."""
        return [
            self._record(name, draft, {} if index else self._report())
            for index, (name, draft) in enumerate(self._drafts())
        ]

    def bare_outputs(self) -> list[Outgoing]:
        """A failure with only what the judge needs, for a topic that refused it in full."""
        failure = _note(FAILED_CALL, {"error": type(self.error).__name__, "tries": self.tries})
        record = self._record("failure", failure, self._report())
        kept = [one for one in record.headers if one[0] not in (*TRACE_HEADERS, "ce_subject")]
        return [Outgoing(None, record.value, kept)]

    def _carrier(self, send: Callable[[Outgoing], object]) -> LineageCarrier:
        def expect(wiring: str, id: str) -> None:
            if not self.policy.wiring(wiring).join_id_from:
                raise LockgrooveError(f"the policy has no source {wiring} with `join_id_from`")
            # The id is in the payload, which tells the notes of one call apart.
            send(self._record("expect", _note(EXPECTATION, {"wiring": wiring, "id": id}), {}))

        _, token, record = self.judged
        baggage = dict(trace_headers(record)).get("baggage")
        return LineageCarrier(
            token or "", baggage.decode(errors="replace") if baggage else None, expect
        )

    def _drafts(self) -> Iterator[tuple[str, Draft]]:
        effects, error = self._effects, self.error
        if self.skipped:
            yield "skip", _note(SKIPPED_CALL, {"reason": self.skipped})
        elif not self.tries:  # An earlier call has done it all.
            return
        elif error is not None:
            failure = {
                "error": type(error).__name__,
                "message": _message_of(error),
                "tries": self.tries,
            }
            yield "failure", _note(FAILED_CALL, failure)
        elif (accept := self._accept) is not None:
            # The first outcome is final, so an accepted output goes first. A page does not count,
            # so with nothing else a note closes the attempt.
            drafts = sorted(effects.drafts, key=lambda draft: draft.type not in accept)
            yield from ((str(index), draft) for index, draft in enumerate(drafts))
            is_page = self.policy.may_be_must_deliver
            if all(is_page(draft.type) and draft.type not in accept for draft in drafts):
                yield "call", _note(SILENT_CALL)
        elif effects.drafts:
            yield from ((str(index), draft) for index, draft in enumerate(effects.drafts))
        elif self._report() or self._charge.tokens or self._charge.cost:
            yield "call", _note(SILENT_CALL)

    def _report(self) -> dict[str, str]:
        spent = {"spenttokens": self._effects.tokens, "spentcost": self._effects.cost}
        report = {name: format_amount(amount) for name, amount in spent.items() if amount}
        # The judge alarms the owner. A note of its own would pay the wiring's `charge` again.
        return report | ({"badreport": "true"} if self._effects.has_bad_report else {})

    def _record(self, name: str, draft: Draft, report: dict[str, str]) -> Outgoing:
        verdict, token, cause = self.judged
        subject = (cause.subject if draft.subject is None else draft.subject) or None
        # An attempt's output must answer the attempt, whatever is deeper.
        others = draft.causes if self._accept is None else ()
        attributes = {
            "id": f"{verdict.event}/{self.handler.wiring}/{name}",
            "source": self.handler.wiring,
            "type": draft.type,
            "subject": subject,
            "lineagetoken": token and ",".join((token, *others)),
            **report,
        }
        # Some key there must be, or the outputs of one call could overtake each other.
        key = draft.key or cause.key or subject or verdict.root
        if draft.type in NOTES and len(key) > _LONGEST_KEY_OF_A_NOTE:
            key = verdict.root
        event = binary_event(attributes, draft.value, draft.content_type, key)
        traces = trace_headers(cause)
        if token and has_baggage_token(traces):  # It may still hold the token of the cause's cause.
            traces = with_baggage_token(traces, token)
        headers = [*event.headers, *(dict(traces) | dict(draft.headers)).items()]
        return event._replace(
            headers=as_written_by(self.policy.wiring(self.handler.wiring), headers)
        )


def claim_record(attempt: NoticeRecord, nonce: str) -> Outgoing:
    notice, token, _ = attempt
    attributes = {"id": nonce, "source": notice.to, "type": CLAIM, "lineagetoken": token}
    return binary_event(attributes, None, None, notice.grant)


def _message_of(error: BaseException) -> str:
    try:
        return str(error)[:_MESSAGE_KEPT]
    except Exception:  # It is the handler's own class.
        return ""


def _note(type: str, data: Any = None) -> Draft:
    return Draft(type, *encode_data(data), None, None, [])
