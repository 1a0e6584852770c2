"""A function as a wiring, and which events it gets."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from threading import Semaphore
from typing import Any

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.model.enums import CLAIM
from lockgroove.core.model.verdict import Verdict
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.runtime.call import Call
from lockgroove.runtime.event import Event
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.envelopes import NoticeRecord
from lockgroove.wire.outgoing import Outgoing, binary_event

Function = Callable[[Event, Call], Awaitable[None] | None]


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
    timeout: int | None = None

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


def claim_record(attempt: NoticeRecord, nonce: str) -> Outgoing:
    notice, token, _ = attempt
    attributes = {"id": nonce, "source": notice.to, "type": CLAIM, "lineagetoken": token}
    return binary_event(attributes, None, None, notice.grant)
