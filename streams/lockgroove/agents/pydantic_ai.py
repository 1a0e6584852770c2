"""Guards a pydantic-ai run: `agent.run(prompt, capabilities=[GuardCapability(call)])`."""

import copy
from collections.abc import AsyncGenerator, Awaitable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from typing import Any, NoReturn, Self

from lockgroove.agents.adapter import Adapter, CallOrGuard, ModelTurn
from lockgroove.agents.conversation import RunConversations, ToolAnswer, ToolUse
from lockgroove.agents.extras import needs_extra
from lockgroove.agents.prices import ModelName, Price, TokenCount

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import FallbackExceptionGroup
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequestAttempt,
        ModelResponse,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import (
        Model,
        ModelRequestContext,
        ModelRequestParameters,
        StreamedResponse,
    )
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.usage import RequestUsage

__all__ = ["GuardCapability"]


class GuardCapability(AbstractCapability[Any]):
    """Give it to every run that it should guard, also to those inside tools."""

    def __init__(self, guard: CallOrGuard, *, prices: Mapping[str, Price] | None = None) -> None:
        self._adapter = Adapter(guard, prices)
        self._conversations = RunConversations()

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a `Call` or a `Guard`."""

    def get_ordering(self) -> CapabilityOrdering:
        """So that no other capability can recover from our error."""
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._conversations = RunConversations()
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        return _GuardedModel(model, self._adapter, self._conversations)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any
    ) -> Any:
        with self._adapter.enclosing():
            return await handler(args)

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        self._adapter.raise_if_stopped()
        return args

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        self._adapter.raise_if_stopped()
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> NoReturn:
        if isinstance(error, Exception):
            self._adapter.raise_if_stopped()  # As itself, and not in a fallback's group.
        raise error


class _GuardedModel(WrapperModel):
    def __init__(self, wrapped: Model, adapter: Adapter, conversations: RunConversations) -> None:
        super().__init__(wrapped)
        self._adapter = adapter
        self._conversations = conversations

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        turn = await self._begin(messages, model_settings, model_request_parameters)
        request = super().request(messages, model_settings, model_request_parameters)
        return await self._complete(turn, request)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        turn = await self._begin(
            request_context.messages,
            request_context.model_settings,
            request_context.model_request_parameters,
        )
        request = super().compact_messages(request_context, instructions=instructions)
        return await self._complete(turn, request)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        turn = await self._begin(messages, model_settings, model_request_parameters)
        stream = None
        try:
            async with super().request_stream(
                messages, model_settings, model_request_parameters, run_context
            ) as stream:
                yield stream
        except BaseException as error:
            if stream is None:
                self._fail(turn, error)
            else:
                self._charge(turn, stream.get())
            raise
        self._finish(turn, stream.get())

    async def _begin(
        self,
        history: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelTurn:
        parts = [part for message in history for part in message.parts]
        models = _candidates(self.wrapped)
        limits = [{**(one.settings or {}), **(settings or {})} for one in models]
        tools = [*parameters.function_tools, *parameters.output_tools]
        turn = self._adapter.begin(
            self._conversations,
            [ModelName(one.model_name, one.system) for one in models],
            contents=[
                *map(_sent, [*(parameters.instruction_parts or ()), *parts]),
                *([one.name, one.description, one.parameters_json_schema] for one in tools),
            ],
            max_output=max(_max_tokens(one) for one in limits),
            answers=[
                ToolAnswer(one.tool_call_id, one.content)
                for one in parts
                if isinstance(one, ToolReturnPart)
            ],
            messages=[one.content for one in parts if isinstance(one, UserPromptPart)],
        )
        await self._adapter.await_reserve(turn)
        return turn

    async def _complete(self, turn: ModelTurn, request: Awaitable[ModelResponse]) -> ModelResponse:
        try:
            response = await request
        except BaseException as error:
            self._fail(turn, error)
            raise
        self._finish(turn, response)
        return response

    def _finish(self, turn: ModelTurn, response: ModelResponse) -> None:
        self._charge(turn, response)
        calls = (ToolUse(one.tool_call_id, one.tool_name, one.args) for one in response.tool_calls)
        self._adapter.judge(turn, calls)

    def _charge(self, turn: ModelTurn, response: ModelResponse) -> None:
        self._charge_rejected(turn, response.failed_attempts or ())
        self._adapter.finish(
            turn,
            _count(response.usage),
            [_sent(part) for part in response.parts],
            model=_served_by(turn, response.model_name),
            cost=_reported_cost(response),
        )

    def _fail(self, turn: ModelTurn, error: BaseException) -> None:
        if isinstance(error, FallbackExceptionGroup):
            self._charge_rejected(turn, error.attempts)
        self._adapter.fail(turn, error)

    def _charge_rejected(self, turn: ModelTurn, attempts: Iterable[ModelRequestAttempt]) -> None:
        """A `FallbackModel` may turn down an answer that has been paid for."""
        for one in attempts:
            if one.usage:
                model = _served_by(turn, one.model_name)
                self._adapter.charge(model, _count(one.usage), one.usage.cost)


def _candidates(model: Model) -> list[Model]:
    inner = model
    while isinstance(inner, WrapperModel):
        inner = inner.wrapped
    if isinstance(inner, FallbackModel):
        return [one for choice in inner.models for one in _candidates(choice)]
    return [model]


def _served_by(turn: ModelTurn, reported: str | None) -> ModelName:
    """Providers add a date to the name that was asked for."""
    named = [one for one in turn.models if (reported or "").startswith(one.name)]
    return max(named, key=lambda one: len(one.name), default=turn.models[0])


def _max_tokens(settings: Mapping[str, Any]) -> int:
    return settings.get("max_tokens") or 0


def _sent(part: object) -> object:
    return [getattr(part, name, None) for name in ("tool_name", "args", "content")]


def _count(usage: RequestUsage) -> TokenCount:
    return TokenCount(
        usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    )


def _reported_cost(response: ModelResponse) -> Decimal | None:
    if response.usage.cost is None:
        with suppress(LookupError, ValueError):
            return response.cost().total_price
    return response.usage.cost
