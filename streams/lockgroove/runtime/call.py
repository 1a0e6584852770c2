"""What a handler can do in one call: emit, take steps, reserve, spend, and see what is left."""

import inspect
import re
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from lockgroove.agents.steps import Amount, read_amounts
from lockgroove.core.model.amounts import ZERO, Amounts, parse_amount, subtract
from lockgroove.core.model.tokens import TOKEN_LENGTH
from lockgroove.core.model.verdict import BudgetLeft
from lockgroove.runtime.awaiting import discards_result, is_on_a_loop, on_its_own_thread
from lockgroove.runtime.call_steps import CallSteps
from lockgroove.runtime.reporter import Reporter
from lockgroove.wire import embedded_tokens
from lockgroove.wire.causes import MOST_CAUSES
from lockgroove.wire.outgoing import encode_data
from lockgroove.wire.records import Headers

_TOKEN = re.compile(rf"[\w-]{{{TOKEN_LENGTH},127}}", re.ASCII)


@dataclass(frozen=True)
class Budget:
    """What the lineage had left at the event's delivery or permit, less what this call has spent.

    Other branches spend too, so it is an upper bound. None means that there is no limit.
    """

    depth: int
    events: int
    tokens: Decimal | None
    cost: Decimal | None


class Draft(NamedTuple):
    """An event before the runtime gives it an id and a cause."""

    type: str
    value: bytes | None
    content_type: str | None
    subject: str | None
    key: str | bytes | None
    headers: Headers
    causes: tuple[str, ...] = ()
    """The tokens of its other causes."""


def draft(
    type: str,
    data: Any,
    subject: str | None,
    key: str | bytes | None,
    content_type: str | None,
    headers: Mapping[str, str | bytes] | None,
    cause: str | Iterable[str] | None = None,
) -> Draft:
    if not isinstance(type, str) or not type or type.startswith("lockgroove."):
        raise ValueError("an event's type must be a string that does not start with 'lockgroove.'")
    if not isinstance(content_type, str | None):
        raise TypeError("`content_type` must be a string, such as 'text/plain'")
    own: Headers = []
    for name, value in (headers or {}).items():
        if name.lower().startswith("ce_") or name.lower() == "content-type":
            raise ValueError(f"the runtime sets the header {name}; do not set it yourself")
        own.append((_as_bytes(name).decode(), _as_bytes(value)))
    subject = None if subject is None else _as_bytes(subject).decode()
    key = None if key is None else _as_bytes(key)
    causes = () if cause is None else _other_causes(cause, "")
    content_type = content_type and _as_bytes(content_type).decode()
    return Draft(type, *encode_data(data, content_type), subject, key, own, causes)


def _as_bytes(value: object) -> bytes:
    """What cannot be sent must fail here, in the handler, and not later in the runtime."""
    return value if isinstance(value, bytes) else str(value).encode()


class CallEffects:
    """What one try has emitted, spent and asked for."""

    def __init__(self, reporter: Reporter, *, needs_permits: bool, is_enforced: bool) -> None:
        self.drafts: list[Draft] = []
        self.reporter = reporter
        self.needs_permits = needs_permits
        self.is_enforced = is_enforced
        self.requests: list[Coroutine[Any, Any, None]] = []

    def has_unawaited_request(self) -> bool:
        unawaited = [
            one for one in self.requests if inspect.getcoroutinestate(one) == inspect.CORO_CREATED
        ]
        for request in unawaited:
            request.close()
        return bool(unawaited)


class LineageCarrier(NamedTuple):
    """What it takes to carry a lineage through an outside service."""

    token: str
    baggage: str | None
    expect: Callable[[str, str], None]


class Call:
    def __init__(
        self,
        effects: CallEffects,
        left: BudgetLeft,
        tries: int,
        carrier: LineageCarrier,
        steps: CallSteps,
    ) -> None:
        self._steps = steps
        self._carrier = carrier
        self._effects = effects
        self._left = left
        self.tries = tries
        """How many times the handler has been called for this event, this time included."""

    def emit(
        self,
        type: str,
        data: Any = None,
        *,
        subject: str | None = None,
        key: str | bytes | None = None,
        content_type: str | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        causes: Iterable[str] = (),
    ) -> None:
        """Emit an event once the handler returns. Nothing is sent if it raises.

        The subject and key default to those of the event being handled; "" means no subject.
        `causes` are the `call.token`s of events handled earlier that also led to this one.
        """
        others = _other_causes(causes, self.token)
        event = draft(type, data, subject, key, content_type, headers)
        self._effects.drafts.append(event._replace(causes=others))

    def step(
        self,
        type: str,
        data: Any = None,
        *,
        subject: str | None = None,
        tokens: Amount = 0,
        cost: Amount = 0,
        branch: str | None = None,
    ) -> None:
        """Charge one step of this call and judge it. Raises `LoopDetected` or `BudgetExhausted`.

        A step is compared only with the earlier ones of its `branch`. Nothing is emitted.
        """
        self._steps.take(type, data, subject, branch, self._reported(tokens, cost))

    def spend(self, *, tokens: Amount = 0, cost: Amount = 0) -> None:
        """Charge the lineage, at once. It counts even if the call then fails or crashes."""
        self._effects.reporter.spend(self._reported(tokens, cost))

    def reserve(self, *, tokens: Amount = 0, cost: Amount = 0, top_up: bool = False) -> Any:
        """Get a permit to spend this much more, or raise `BudgetExhausted`.

        With `top_up`, what the try has reserved and not spent counts toward the amount, except
        what its other tasks and threads have topped up to. It waits if only other
        reservations stand in the way. In async code, await it.
        """
        amounts, effects = read_amounts(tokens, cost), self._effects
        holder = effects.reporter.holder(top_up=top_up)

        def ask(*, may_wait: bool = True) -> None:
            if effects.needs_permits:
                effects.reporter.reserve(
                    amounts,
                    holder,
                    top_up=top_up,
                    may_wait=may_wait,
                    is_enforced=effects.is_enforced,
                )

        if not is_on_a_loop():
            return ask()
        if discards_result(sys._getframe(1)):
            return ask(may_wait=False)  # The calls that it would wait for need this loop to end.
        self._effects.requests.append(request := on_its_own_thread(ask))
        return request

    def expect(self, wiring: str, id: str | int) -> None:
        """Record an id that a service returned, so that the source's webhook which names it joins.

        It is sent at once, and stands even if the call then fails.
        """
        if id is None or id == "":
            raise ValueError("the id is empty")
        self._carrier.expect(wiring, str(id))

    @property
    def token(self) -> str:
        """The event's lineage token, for a header or a field that the service will send back."""
        return self._carrier.token

    @property
    def baggage(self) -> str:
        """A W3C `baggage` header: the event's own, with the token."""
        return embedded_tokens.with_token(self._carrier.baggage, self.token)

    def marked(self, text: str, *, invisible: bool = False) -> str:
        """`text` with the token hidden in an HTML comment, or in characters that have no width."""
        return embedded_tokens.marked(text, self.token, invisible=invisible)

    @property
    def budget(self) -> Budget:
        left, effects = self._left, self._effects
        return Budget(
            depth=left.depth,
            events=max(left.events - len(effects.drafts), 0),
            tokens=_less(left.tokens, effects.reporter.spent.tokens),
            cost=_less(left.cost, effects.reporter.spent.cost),
        )

    @property
    def has_cost_limit(self) -> bool:
        """Whether its lineage or its account has a `cost` budget."""
        return self._steps.has_cost_limit

    def _reported(self, tokens: Amount, cost: Amount) -> Amounts:
        """A bad report counts as 0 and raises an alarm, as failing would only spend it again."""
        try:
            return read_amounts(tokens, cost)
        except ValueError:
            self._effects.reporter.has_bad_report = True
            return Amounts(*(parse_amount(str(one)) or ZERO for one in (tokens, cost)))


def left_after(left: BudgetLeft, spent: Amounts) -> BudgetLeft:
    tokens, cost = _less(left.tokens, spent.tokens), _less(left.cost, spent.cost)
    texts = (None if one is None else str(one) for one in (tokens, cost))
    return BudgetLeft(left.depth, left.events, *texts)


def _other_causes(tokens: Iterable[str], own: str) -> tuple[str, ...]:
    named = [tokens] if isinstance(tokens, str) or not isinstance(tokens, Iterable) else [*tokens]
    if not all(isinstance(one, str) and _TOKEN.fullmatch(one) for one in named):
        raise ValueError("causes must be whole lineage tokens; keep `call.token` of each event")
    others = tuple(one for one in dict.fromkeys(named) if one != own)
    if len(others) >= MOST_CAUSES:
        raise ValueError(f"an event may have {MOST_CAUSES} causes, the one in hand included")
    return others


def _less(left: str | None, spent: Decimal) -> Decimal | None:
    return None if left is None else max(subtract(Decimal(left), spent), ZERO)
