"""Reads one message, as OpenAI, Anthropic or OpenTelemetry's GenAI conventions spell it."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from lockgroove.core.fingerprint.jsonvalue import parse, spell
from lockgroove.simulation.agent_traces.documents import member, objects, unpacked, word
from lockgroove.wire.outgoing import encode_data

ASSISTANT = "assistant"
UNRECORDED: Any = object()
"""Content that the trace leaves out. It is equal to no other content."""

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_LABELS = {"type", "id", "name", "modality", "mime_type", "media_type", "detail"}
_OTHER_ITEMS = ("item_reference", "compaction", "additional_tools", "program", "mcp_")
_REDACTED = re.compile(r"[\[<_*]+redacted[\]>_*]+|REDACTED|\[Scrubbed due to .*\]", re.IGNORECASE)


class Request(NamedTuple):
    """A model's request to call a tool."""

    id: str
    tool: str
    arguments: Any


class Reply(NamedTuple):
    """What a tool gave back."""

    id: str
    tool: str
    result: Any


@dataclass
class ChatMessage:
    role: str
    name: str = ""
    parts: list[Any] = field(default_factory=list)
    """Texts, digests of other parts, and UNRECORDED."""
    requests: list[Request] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)

    @property
    def speaker(self) -> str:
        # Five named people who each say "yes" are not one who repeats it.
        return f"{self.role}/{self.name}" if self.name else self.role


def joined(parts: list[Any]) -> Any:
    """The data of a message with these parts."""
    if any(part is UNRECORDED for part in parts):
        return UNRECORDED
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def recorded(value: Any) -> Any:
    """Arguments or a result, parsed if they are JSON in a text."""
    if isinstance(value, str) and _REDACTED.fullmatch(value):
        return UNRECORDED
    return unpacked(value)


def is_item(found: dict[str, Any]) -> bool:
    """Whether it is one of the Responses API's items that have no role."""
    kind = found.get("type")
    return isinstance(kind, str) and (
        kind in _THOUGHTS or kind.endswith(("_call", "_output")) or kind.startswith(_OTHER_ITEMS)
    )


def read_message(found: Any) -> ChatMessage:
    if not isinstance(found, dict):
        raise ValueError("a message must be an object with a `role`")
    if not (role := word(found, "role").lower()):
        if is_item(found):
            return _item(found)
        raise ValueError("`role` is missing; every message needs one, such as user or assistant")
    content = found.get("parts", found.get("content", UNRECORDED))
    message = ChatMessage(role, word(found, "name"))
    if role in ("tool", "function") and "parts" not in found:
        id = word(found, "tool_call_id", "id")
        message.replies.append(Reply(id, message.name, _result(content)))
        return message
    for part in content if isinstance(content, list) else [content]:
        if part is not None and part is not UNRECORDED:
            _add_part(message, part)
    if refusal := word(found, "refusal"):
        message.parts.append(refusal)
    if audio := member(found, "audio"):
        message.parts.append(_digest({"type": "audio", "audio": audio}))
    for call in objects(found, "tool_calls"):
        called = member(call, "function") or member(call, "custom") or call
        message.requests.append(_request(word(call, "id"), called))
    if called := member(found, "function_call"):
        message.requests.append(_request("", called))
    if message.requests or message.replies:
        message.parts = [part for part in message.parts if part != ""]
    elif not message.parts:
        message.parts.append(UNRECORDED)
    return message


def _add_part(message: ChatMessage, part: Any) -> None:
    kind = word(part, "type") if isinstance(part, dict) else ""
    if kind in _THOUGHTS:
        return  # It is reworded on every lap of a loop, and says nothing to anyone.
    if kind.endswith(("tool_use", "tool_call")):
        message.requests.append(_request(word(part, "id"), part))
    elif kind.endswith("tool_result"):
        result = _result(part.get("content", ""))
        message.replies.append(Reply(word(part, "tool_use_id"), "", result))
    elif kind.endswith("tool_call_response"):
        result = _first(part, "response", "result", "server_tool_call_response")
        message.replies.append(Reply(word(part, "id"), word(part, "name"), recorded(result)))
    else:
        message.parts.append(_part(part))


def _part(part: Any) -> Any:
    if isinstance(part, dict):
        kind = word(part, "type")
        if kind not in _TEXTS and (kind or part.keys() != {"text"}):
            is_empty = all(key in _LABELS or part[key] is None for key in part)
            return UNRECORDED if kind and is_empty else _digest(part)
        part = _first(part, "text", "content", "refusal")
    if part is None or part is UNRECORDED or (isinstance(part, str) and _REDACTED.fullmatch(part)):
        return UNRECORDED
    return part if isinstance(part, str) else encoded(part).decode()


def _digest(part: dict[str, Any]) -> dict[str, str]:
    """An image can be larger than an event may be, and only its equality matters."""
    kept = {key: value for key, value in part.items() if key != "cache_control"}
    return {"type": word(part, "type"), "digest": xxh3_128_hexdigest(spell(parse(encoded(kept))))}


def _result(content: Any) -> Any:
    if isinstance(content, list) and content and all(map(_is_part, content)):
        content = joined(list(map(_part, content)))
    return recorded(content)


def _is_part(value: Any) -> bool:
    kinds = (*_TEXTS, "image", "image_url", "input_image", "input_file", "document")
    return isinstance(value, dict) and value.get("type") in kinds


def _request(id: str, call: dict[str, Any]) -> Request:
    if not (tool := word(call, "name")):
        raise ValueError("a tool call has no `name`")
    return Request(id, tool, recorded(_first(call, "arguments", "input", "server_tool_call")))


def _item(item: dict[str, Any]) -> ChatMessage:
    kind, id = word(item, "type"), word(item, "call_id", "id")
    message = ChatMessage(ASSISTANT)
    rest = {key: item[key] for key in item if key not in ("type", "id", "call_id", "status")}
    if kind.endswith("_output"):
        message.replies.append(Reply(id, "", _result(rest.get("output", rest or UNRECORDED))))
    elif kind.endswith("_call"):
        # A tool that the provider runs has its result in the same item.
        results = [rest.pop(key, None) for key in ("output", "outputs", "result", "results")]
        if kind in ("function_call", "custom_tool_call", "mcp_call"):
            message.requests.append(_request(id, item))
        else:
            message.requests.append(Request(id, kind.removesuffix("_call"), rest or UNRECORDED))
        message.replies += [Reply(id, "", recorded(one)) for one in results if one is not None][:1]
    elif kind not in _THOUGHTS:
        message.role, message.parts = kind, [_digest(item)]
    return message


def _first(holder: dict[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if key in holder), UNRECORDED)


def encoded(data: Any) -> bytes:
    return encode_data(data)[0] or b"null"
