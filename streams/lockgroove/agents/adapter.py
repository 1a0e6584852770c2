"""What every adapter does around a model request: judge, reserve, and then charge."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from threading import Lock
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary, ref

import structlog

from lockgroove.agents.conversation import (
    AgentStep,
    Exchange,
    RunConversations,
    ToolAnswer,
    ToolUse,
    Unanswered,
)
from lockgroove.agents.estimates import Estimator, guess_tokens
from lockgroove.agents.holders import holding_for
from lockgroove.agents.prices import ModelName, Price, TokenCount, UnknownPriceError, cost_of
from lockgroove.core.model.amounts import ZERO
from lockgroove.core.model.errors import LockgrooveError

log = structlog.get_logger()


class CallOrGuard(Protocol):
    @property
    def has_cost_limit(self) -> bool: ...

    def step(
        self, type: str, data: Any = None, *, subject: str | None = None, branch: str | None = None
    ) -> None: ...

    def reserve(self, *, tokens: int = 0, cost: Decimal = ZERO, top_up: bool = False) -> Any: ...

    def spend(self, *, tokens: int = 0, cost: Decimal = ZERO) -> None: ...


@dataclass(eq=False)
class ModelTurn:
    """One model request, from before it is made until it is charged."""

    conversations: RunConversations
    exchange: Exchange
    models: Sequence[ModelName]
    """Those that may serve it."""
    guess: int
    estimate: TokenCount
    cost: Decimal
    id: str = field(default_factory=lambda: secrets.token_hex(8))


class _Flight(NamedTuple):
    turn: ref[ModelTurn]
    """Weak, since a framework may drop a request without a word."""
    tokens: int
    cost: Decimal


@dataclass
class _Spender:
    """What the adapters of one `Call` or `Guard` share."""

    lock: Lock = field(default_factory=Lock)
    estimator: Estimator = field(default_factory=Estimator)
    in_flight: dict[str, _Flight] = field(default_factory=dict)
    unanswered: Unanswered = field(default_factory=Unanswered)


_SPENDERS: WeakKeyDictionary[CallOrGuard, _Spender] = WeakKeyDictionary()
_ENCLOSING: ContextVar[tuple["Adapter", ...]] = ContextVar("enclosing", default=())


class Adapter:
    def __init__(self, guard: CallOrGuard, prices: Mapping[str, Price] | None) -> None:
        self._guard = guard
        self._prices = dict(prices or {})
        if not all(isinstance(price, Price) for price in self._prices.values()):
            raise TypeError("`prices` must map a model's name to a `Price`")
        self._spender = _SPENDERS.setdefault(guard, _Spender())
        self._has_warned = False
        self.stop: LockgrooveError | None = None
        """What it has raised."""

    def raise_if_stopped(self) -> None:
        """Frameworks retry errors, or hand them to the model, so once is not enough."""
        if self.stop:
            raise self.stop

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """Around a tool, so that an adapter which stops inside it stops this one too."""
        token = _ENCLOSING.set((*_ENCLOSING.get(), self))
        try:
            yield
        finally:
            _ENCLOSING.reset(token)

    def begin(
        self,
        conversations: RunConversations,
        models: Sequence[ModelName],
        *,
        contents: Iterable[object],
        max_output: int | None,
        answers: Sequence[ToolAnswer],
        messages: Iterable[object],
    ) -> ModelTurn:
        """Judge what a request tells the model, and estimate it. Reserve for it next."""
        with self._stopping():
            exchange, steps = conversations.request(answers, messages, self._spender.unanswered)
            self._take(steps)
            guess = guess_tokens(*contents)
            with self._spender.lock:
                estimate = self._spender.estimator.estimate(guess, max_output)
            costs = {model: cost_of(model, estimate, self._prices) for model in models}
            for model, cost in costs.items():
                if cost is None and self._guard.has_cost_limit:
                    raise UnknownPriceError(model.name)
        dearest = max(cost or ZERO for cost in costs.values())
        return ModelTurn(conversations, exchange, models, guess, estimate, dearest)

    def reserve(self, turn: ModelTurn) -> None:
        with self._reserving(turn):
            self._guard.reserve(tokens=turn.estimate.total, cost=turn.cost, top_up=True)

    async def await_reserve(self, turn: ModelTurn) -> None:
        with self._reserving(turn):
            await self._guard.reserve(tokens=turn.estimate.total, cost=turn.cost, top_up=True)

    def finish(
        self,
        turn: ModelTurn,
        count: TokenCount,
        output: object,
        *,
        model: ModelName | None = None,
        cost: Decimal | None = None,
    ) -> None:
        """Charge a request that was answered. `cost` is the framework's own figure."""
        if count.total:
            with self._spender.lock:
                self._spender.estimator.learn(turn.guess, count)
        else:
            count, cost = TokenCount(turn.estimate.input, guess_tokens(output)), None
            if not self._has_warned:
                self._has_warned = True
                log.warning("no usage was reported; charging estimates", model=turn.models[0].name)
        cost = cost_of(model or turn.models[0], count, self._prices, cost)
        self._land(turn.id, count.total, cost or ZERO)

    def fail(self, turn: ModelTurn, error: BaseException) -> None:
        """Charge a request that had no answer. One that we gave up on may yet be billed."""
        if _was_given_up(error):
            self._land(turn.id, turn.estimate.total, turn.cost)
        else:
            self.release(turn)

    def release(self, turn: ModelTurn) -> None:
        """End a request that cost nothing."""
        self._land(turn.id, 0, ZERO)

    def charge(self, model: ModelName, count: TokenCount, cost: Decimal | None = None) -> None:
        cost = cost_of(model, count, self._prices, cost)
        self._guard.spend(tokens=count.total, cost=cost or ZERO)

    def judge(self, turn: ModelTurn, calls: Iterable[ToolUse]) -> None:
        """Judge a response's tool calls, before any of them runs."""
        with self._stopping():
            self._take(turn.conversations.response(turn.exchange, calls, self._spender.unanswered))

    def _take(self, steps: Iterable[AgentStep]) -> None:
        for step in steps:
            self._guard.step(step.type, step.data, subject=step.subject, branch=step.branch)

    def _land(self, request: str, tokens: int, cost: Decimal) -> None:
        with holding_for(request):
            self._guard.spend(tokens=tokens, cost=cost)
        with self._spender.lock:
            self._spender.in_flight.pop(request, None)

    def _charge_dropped_requests(self) -> None:
        """Nobody knows whether they were billed, so they are charged as after a crash."""
        flights = self._spender.in_flight
        with self._spender.lock:
            dropped = {id: flights.pop(id) for id, one in list(flights.items()) if not one.turn()}
        for request, flight in dropped.items():
            self._land(request, flight.tokens, flight.cost)

    @contextmanager
    def _reserving(self, turn: ModelTurn) -> Iterator[None]:
        with self._stopping():
            self._charge_dropped_requests()
            flight = _Flight(ref(turn), turn.estimate.total, turn.cost)
            with self._spender.lock:
                self._spender.in_flight[turn.id] = flight
            try:
                with holding_for(turn.id):
                    yield
            except BaseException:
                self.release(turn)
                raise

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        self.raise_if_stopped()
        try:
            yield
        except LockgrooveError as error:
            for adapter in (self, *_ENCLOSING.get()):
                adapter.stop = adapter.stop or error
            raise


def _was_given_up(error: BaseException) -> bool:
    """Whether it is a cancellation, or stems from a timeout."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return not isinstance(error, Exception) or any(isinstance(one, TimeoutError) for one in chain)
