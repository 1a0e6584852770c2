"""Guards a run of the OpenAI Agents SDK: `Runner.run(agent, input, hooks=GuardHooks(call))`."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lockgroove.agents.adapter import Adapter, CallOrGuard, ModelTurn
from lockgroove.agents.conversation import RunConversations, ToolAnswer, ToolUse
from lockgroove.agents.extras import needs_extra
from lockgroove.agents.prices import ModelName, Price, TokenCount

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        RunHooks,
        Usage,
    )
    from agents.models import get_default_model
    from agents.tool_context import ToolContext

__all__ = ["GuardHooks"]

_Context = RunContextWrapper[Any]

# Where functions, custom tools, computers, shells and patches have their arguments.
_ARGUMENTS = ("arguments", "input", "actions", "action", "operation")


@dataclass
class _Family:
    """A run and the agents that it uses as tools, which all add to one `Usage`.

    It lasts as long as that does, so it must hold nothing that leads back to the run.
    """

    charged: TokenCount
    adapters: weakref.WeakSet[Adapter] = field(default_factory=weakref.WeakSet)
    outermost: int | None = None
    """The id of the top run's agent, as `on_agent_end`'s context does not show who is nested."""


@dataclass
class _AgentRun:
    family: _Family
    conversations: RunConversations = field(default_factory=RunConversations)
    turn: ModelTurn | None = None


_FAMILIES: dict[int, _Family] = {}
"""By the id of the `Usage`, which cannot be hashed."""


class GuardHooks(RunHooks[Any]):
    """Give them to `Runner`, and to each `as_tool`, since the SDK does not pass hooks on."""

    def __init__(
        self,
        guard: CallOrGuard,
        *,
        prices: Mapping[str, Price] | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        """Hooks are not shown the run's `run_config`. Pass it if it sets the model or settings."""
        self._adapter = Adapter(guard, prices)
        self._config = run_config
        self._runs: weakref.WeakKeyDictionary[_Context, _AgentRun] = weakref.WeakKeyDictionary()

    async def on_llm_start(
        self, context: _Context, agent: Agent[Any], system_prompt: str | None, input_items: Any
    ) -> None:
        run = self._runs.setdefault(context, _AgentRun(self._family(context)))
        if not isinstance(context, ToolContext):
            run.family.outermost = id(agent)
        self._catch_up(context, agent)
        config = self._config_of(context)
        settings = agent.model_settings.resolve(config.model_settings if config else None)
        tools = [one for one in agent.tools if isinstance(one, FunctionTool)]
        turn = self._adapter.begin(
            run.conversations,
            [self._model(context, agent)],
            contents=[
                system_prompt,
                *input_items,
                *([one.name, one.description, one.params_json_schema] for one in tools),
            ],
            max_output=settings.max_tokens,
            answers=[
                ToolAnswer(one["call_id"], one["output"])
                for one in input_items
                if "call_id" in one and "output" in one
            ],
            messages=[one.get("content") for one in input_items if one.get("role") == "user"],
        )
        await self._adapter.await_reserve(turn)
        run.turn = turn

    async def on_llm_end(
        self, context: _Context, agent: Agent[Any], response: ModelResponse
    ) -> None:
        run = self._runs.get(context)
        if run is None or run.turn is None:  # A resumed run may be told of an earlier response.
            return
        turn, run.turn = run.turn, None
        count = _count(response.usage)
        self._adapter.finish(turn, count, response.output)
        run.family.charged = TokenCount(*map(int.__add__, run.family.charged, count))
        self._raise_if_stopped(context)
        self._adapter.judge(turn, _tool_uses(response.output))

    async def on_tool_start(self, context: _Context, agent: Agent[Any], tool: Any) -> None:
        self._raise_if_stopped(context)

    async def on_agent_end(self, context: _Context, agent: Agent[Any], output: Any) -> None:
        self._catch_up(context, agent)

    def _catch_up(self, context: _Context, agent: Agent[Any]) -> None:
        """Charge what agents without hooks have used, once none of them is running."""
        family = self._family(context)
        if not isinstance(context, ToolContext) and id(agent) == family.outermost:
            used = _count(context.usage)
            unseen = TokenCount(*(max(one, 0) for one in map(int.__sub__, used, family.charged)))
            if unseen.total:
                family.charged = used
                self._adapter.charge(self._model(context, agent), unseen)
        self._raise_if_stopped(context)

    def _raise_if_stopped(self, context: _Context) -> None:
        """The SDK hands the error of an agent that is used as a tool to the model."""
        for adapter in self._family(context).adapters:
            self._adapter.stop = self._adapter.stop or adapter.stop
        self._adapter.raise_if_stopped()

    def _family(self, context: _Context) -> _Family:
        key = id(context.usage)
        if key not in _FAMILIES:
            _FAMILIES[key] = _Family(_count(context.usage))
            weakref.finalize(context.usage, _FAMILIES.pop, key)
        _FAMILIES[key].adapters.add(self._adapter)
        return _FAMILIES[key]

    def _config_of(self, context: _Context) -> RunConfig | None:
        return context.run_config if isinstance(context, ToolContext) else self._config

    def _model(self, context: _Context, agent: Agent[Any]) -> ModelName:
        config = self._config_of(context)
        model = (config.model if config else None) or agent.model or get_default_model()
        name = model if isinstance(model, str) else getattr(model, "model", type(model).__name__)
        return ModelName(str(name), "openai")


def _count(usage: Usage) -> TokenCount:
    cached = usage.input_tokens_details
    return TokenCount(
        usage.input_tokens,
        usage.output_tokens,
        cached.cached_tokens,
        cached.cache_write_tokens or 0,
    )


def _tool_uses(output: Iterable[Any]) -> Iterable[ToolUse]:
    """The calls that the SDK runs. A hosted tool's call has no `call_id`."""
    for item in output:
        fields = item.model_dump(exclude_none=True)
        if call_id := fields.get("call_id"):
            name = ".".join(filter(None, map(fields.get, ("namespace", "name")))) or item.type
            given = (fields[key] for key in _ARGUMENTS if key in fields)
            yield ToolUse(call_id, name, next(given, None))
