"""Guards a LangGraph graph: `graph.invoke(state, {"callbacks": guard_callbacks(call)})`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from lockgroove.agents.adapter import Adapter, CallOrGuard, ModelTurn
from lockgroove.agents.conversation import RunConversations, ToolAnswer, ToolUse
from lockgroove.agents.extras import needs_extra
from lockgroove.agents.prices import ModelName, Price, TokenCount
from lockgroove.agents.values import parse_result
from lockgroove.core.model.errors import LockgrooveError

with needs_extra("langgraph"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        SystemMessage,
        ToolMessage,
    )
    from langchain_core.outputs import ChatGeneration, LLMResult

__all__ = ["guard_callbacks"]

_OUTPUT_LIMITS = ("ls_max_tokens", "max_completion_tokens", "max_output_tokens", "max_tokens")


def guard_callbacks(
    guard: CallOrGuard, *, prices: Mapping[str, Price] | None = None
) -> list[BaseCallbackHandler]:
    """Callbacks for a graph's config. Its subgraphs, and agents inside its tools, inherit them."""
    callbacks = _Callbacks(Adapter(guard, prices))
    return [_AwaitingCallbacks(callbacks), callbacks]


class _Callbacks(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._runs: dict[UUID, RunConversations] = {}
        """For each chain and tool that is running, those of its outermost run."""
        self._turns: dict[UUID, ModelTurn] = {}
        self._streamed: dict[UUID, list[object]] = {}
        self._begun: set[UUID] = set()

    def begin(
        self,
        prompts: Sequence[Sequence[BaseMessage]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        invocation_params: dict[str, Any] | None = None,
        **_: Any,
    ) -> ModelTurn | None:
        """Both handlers hear of each request. The second gets None."""
        if run_id in self._begun:
            self._begun.remove(run_id)
            return None
        self._begun.add(run_id)
        settings = (invocation_params or {}) | (metadata or {})
        name = settings.get("ls_model_name") or settings.get("_type", "unknown")
        messages = [message for prompt in prompts for message in prompt]
        turn = self._turns[run_id] = self.adapter.begin(
            self._conversations(parent_run_id),
            [ModelName(name, settings.get("ls_provider"))],
            contents=[*map(_sent, messages), settings.get("tools")],
            max_output=next(filter(None, map(settings.get, _OUTPUT_LIMITS)), None),
            answers=[_answer(one) for one in messages if isinstance(one, ToolMessage)],
            messages=[_content(one) for one in messages if _is_said(one)],
        )
        return turn

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **run: Any
    ) -> None:
        if turn := self.begin(messages, **run):
            self.adapter.reserve(turn)
        self.adapter.raise_if_stopped()

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(one)] for one in prompts], **run)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        self._streamed.setdefault(run_id, []).append(token)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._streamed.pop(run_id, None)
        if (turn := self._turns.pop(run_id, None)) is None:
            return
        choices = [one for prompt in response.generations for one in prompt]
        # Where there are several choices, each has the whole request's usage.
        first = choices[0].message if choices and isinstance(choices[0], ChatGeneration) else None
        reply = first if isinstance(first, AIMessage) else AIMessage([one.text for one in choices])
        usage: Mapping[str, Any] = reply.usage_metadata or {}
        if usage.get("total_cost") == 0:  # LangChain's mark on an answer from its cache
            self.adapter.release(turn)
        else:
            self.adapter.finish(turn, _count(usage, response), _sent(reply))
        calls: list[Mapping[str, Any]] = [*reply.tool_calls, *reply.invalid_tool_calls]
        self.adapter.judge(
            turn, (ToolUse(one.get("id") or "", one["name"] or "", one["args"]) for one in calls)
        )

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        streamed = self._streamed.pop(run_id, None)
        if (turn := self._turns.pop(run_id, None)) is None:
            return
        if streamed:
            self.adapter.finish(turn, TokenCount(), streamed)
        else:
            self.adapter.fail(turn, error)

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self._enter(**run)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        self._enter(**run)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._runs.pop(run_id, None)
        self.adapter.raise_if_stopped()  # A node may have turned the error into an answer.

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._runs.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._runs.pop(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._runs.pop(run_id, None)

    def _enter(self, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> None:
        self.adapter.raise_if_stopped()
        self._runs[run_id] = self._conversations(parent_run_id)

    def _conversations(self, parent: UUID | None) -> RunConversations:
        return (self._runs.get(parent) if parent else None) or RunConversations()


class _AwaitingCallbacks(BaseCallbackHandler):
    """Reserves in async runs, where waiting for a permit must hold neither the loop nor its pool.

    One handler cannot serve both kinds of run: in a plain one, LangChain runs coroutines after the
    other handlers, and swallows what they raise.
    """

    raise_error = True
    run_inline = True

    def __init__(self, callbacks: _Callbacks) -> None:
        self._callbacks = callbacks

    async def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **run: Any
    ) -> None:
        with suppress(LockgrooveError):  # The other handler raises it.
            if turn := self._callbacks.begin(messages, **run):
                await self._callbacks.adapter.await_reserve(turn)

    async def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        await self.on_chat_model_start(serialized, [[HumanMessage(one)] for one in prompts], **run)


def _sent(message: BaseMessage) -> object:
    return [message.type, message.content, getattr(message, "tool_calls", None)]


def _is_said(message: BaseMessage) -> bool:
    """In a graph, another agent's words steer a model just as a user's do."""
    if isinstance(message, AIMessage):
        return not (message.tool_calls or message.invalid_tool_calls)
    return not isinstance(message, SystemMessage | ToolMessage)


def _answer(message: ToolMessage) -> ToolAnswer:
    result = _content(message)
    if message.artifact is not None:
        result = {"content": parse_result(result), "artifact": message.artifact}
    return ToolAnswer(message.tool_call_id, result)


def _content(message: BaseMessage) -> object:
    """Without the random ids that LangChain gives to blocks."""
    if isinstance(message.content, str):
        return message.content
    return [
        block | {"id": None}
        if isinstance(block, dict) and str(block.get("id")).startswith("lc_")
        else block
        for block in message.content
    ]


def _count(usage: Mapping[str, Any], response: LLMResult) -> TokenCount:
    if not usage:  # Models that complete text report it here.
        totals = (response.llm_output or {}).get("token_usage") or {}
        return TokenCount(totals.get("prompt_tokens") or 0, totals.get("completion_tokens") or 0)
    cached = usage.get("input_token_details") or {}
    return TokenCount(
        usage["input_tokens"],
        usage["output_tokens"],
        cached.get("cache_read") or 0,
        cached.get("cache_creation") or 0,
    )
