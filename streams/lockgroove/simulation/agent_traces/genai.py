"""What a span says, by OpenTelemetry's GenAI conventions and their older forms."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from lockgroove.simulation.agent_traces.documents import unpacked, whole_number, word
from lockgroove.simulation.agent_traces.messages import (
    ASSISTANT,
    UNRECORDED,
    ChatMessage,
    Request,
    read_message,
    recorded,
)
from lockgroove.simulation.agent_traces.spans import Span, SpanEvent

SpanKind = Literal["model", "tool", "agent", "other"]

_KINDS: dict[str, SpanKind] = {
    "chat": "model",
    "text_completion": "model",
    "completion": "model",
    "generate_content": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,9})\.(?:tool_calls\.(\d{1,9})\.)?(.+)")


@dataclass
class Operation:
    kind: SpanKind
    tokens: int | None
    inputs: list[ChatMessage] = field(default_factory=list)
    output: ChatMessage | None = None
    request: Request | None = None
    result: Any = UNRECORDED


def read_operation(span: Span) -> Operation:
    fields = span.attributes
    for name, more in span.events:
        if name.startswith(("gen_ai.content.", "gen_ai.client.inference.")):
            fields = more | fields
    operation = Operation(_kind(fields), _tokens(fields))
    if operation.kind == "tool":
        operation.request = Request(
            word(fields, "gen_ai.tool.call.id"),
            word(fields, "gen_ai.tool.name"),
            _content(fields, "gen_ai.tool.call.arguments", "tool_arguments"),
        )
        operation.result = _content(fields, "gen_ai.tool.call.result", "tool_response")
    elif operation.kind != "other":
        numbered = _numbered(fields)
        asked, chosen = _from_events(span.events + _events_in_attribute(fields))
        inputs = _listed(fields, "user", "gen_ai.input.messages", "gen_ai.prompt")
        operation.inputs = list(map(read_message, inputs or numbered["prompt"] or asked))
        if operation.inputs and (system := unpacked(fields.get("gen_ai.system_instructions"))):
            operation.inputs.insert(0, read_message({"role": "system", "parts": system}))
        outputs = _listed(fields, ASSISTANT, "gen_ai.output.messages", "gen_ai.completion")
        operation.output = _merged(outputs or numbered["completion"] or chosen)
    return operation


def _kind(fields: dict[str, Any]) -> SpanKind:
    if name := word(fields, "gen_ai.operation.name", "llm.request.type"):
        return _KINDS.get(name.lower(), "other")
    if "gen_ai.tool.name" in fields:
        return "tool"
    return "model" if "gen_ai.request.model" in fields or "gen_ai.system" in fields else "other"


def _tokens(fields: dict[str, Any]) -> int | None:
    read = whole_number(fields, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
    written = whole_number(fields, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
    if read is None and written is None:
        return whole_number(fields, "gen_ai.usage.total_tokens", "llm.usage.total_tokens")
    return (read or 0) + (written or 0)


def _content(fields: dict[str, Any], *keys: str) -> Any:
    return next((recorded(fields[key]) for key in keys if fields.get(key) is not None), UNRECORDED)


def _listed(fields: dict[str, Any], role: str, current: str, older: str) -> list[Any]:
    """The messages in one attribute. A list that a length limit has cut off is not recorded."""
    found = unpacked(fields.get(current))
    if isinstance(found, list):
        return list(map(unpacked, found))
    found = unpacked(text := fields.get(older))
    if isinstance(found, list) and all(isinstance(one, dict) and "role" in one for one in found):
        return found
    is_cut_off = isinstance(found, str) and found.startswith("[{")
    return [{"role": role, "content": text}] if text and not is_cut_off else []


def _numbered(fields: dict[str, Any]) -> dict[str, list[Any]]:
    """Messages that are spread over attributes such as `gen_ai.prompt.0.content`."""
    spread: dict[tuple[str, int], dict[int, dict[str, Any]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for key, value in fields.items():
        if match := _NUMBERED.fullmatch(key):
            side, number, call, name = match.groups()
            spread[side, int(number)][int(call or -1)][name.removeprefix("function.")] = value
    messages: dict[str, list[Any]] = defaultdict(list)
    for (side, _), parts in sorted(spread.items()):
        message = {"role": "user" if side == "prompt" else ASSISTANT} | parts.pop(-1, {})
        calls = [call for _, call in sorted(parts.items())]
        messages[side].append(_with_blocks(message | {"tool_calls": calls}))
    return messages


def _events_in_attribute(fields: dict[str, Any]) -> list[SpanEvent]:
    """Early releases of pydantic-ai kept a span's events in its `events` attribute."""
    found = unpacked(fields.get("events"))
    listed = found if isinstance(found, list) else []
    return [(word(one, "event.name"), one) for one in listed if isinstance(one, dict)]


def _from_events(events: list[SpanEvent]) -> tuple[list[Any], list[Any]]:
    """The messages that a model was given, and those that it chose."""
    asked, chosen = [], []
    for name, fields in events:
        if isinstance(body := unpacked(fields.get("gen_ai.event.content")), dict):
            fields = body
        if match := _MESSAGE_EVENT.fullmatch(name):
            calls = unpacked(fields.get("tool_calls"))
            asked.append(_with_blocks(fields | {"role": match[1], "tool_calls": calls}))
        elif name == "gen_ai.choice":
            message = unpacked(fields.get("message", fields))
            message = message if isinstance(message, dict) else {"content": message}
            calls = unpacked(message.get("tool_calls") or fields.get("tool_calls"))
            chosen.append(message | {"role": ASSISTANT, "tool_calls": calls})
    return asked, chosen


def _with_blocks(message: dict[str, Any]) -> dict[str, Any]:
    """An attribute holds only text, so a list of content blocks is written as JSON in it."""
    blocks = unpacked(message.get("content"))
    if isinstance(blocks, list) and blocks and all(map(_is_block, blocks)):
        return message | {"content": blocks}
    return message


def _is_block(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in ("text", "tool_use", "tool_result")


def _merged(outputs: list[Any]) -> ChatMessage | None:
    """All that one request gave back is one turn."""
    whole = ChatMessage(ASSISTANT)
    for message in map(read_message, outputs):
        whole.name = whole.name or message.name
        whole.parts += message.parts
        whole.requests += message.requests
        whole.replies += message.replies
    if whole.requests:
        whole.parts = [part for part in whole.parts if part is not UNRECORDED]
    return whole if whole.parts or whole.requests else None
