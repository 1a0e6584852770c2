"""Reads a file of conversations in OpenAI's or Anthropic's message format."""

from collections.abc import Iterator
from typing import Any

from lockgroove.core.model.errors import UnreadableError
from lockgroove.simulation.agent_traces.conversation import Conversation, FilePlace, Transcript
from lockgroove.simulation.agent_traces.documents import (
    member,
    objects,
    read_documents,
    whole_number,
)
from lockgroove.simulation.agent_traces.messages import is_item, read_message
from lockgroove.text.jsonlines import LineError

_Entries = list[tuple[int, Any]]
"""Messages or responses, each with its line."""


def read_chat(text: str, name: str, transcript: Transcript) -> None:
    for number, (entries, whole) in enumerate(_conversations(text, name), 1):
        conversation, place = Conversation(transcript), f"conversation {number}"
        origin = FilePlace(entries[0][0] if entries else 1, f"{number}/0")
        try:
            if system := whole.get("system") or whole.get("instructions"):
                conversation.add(read_message({"role": "system", "content": system}), origin)
            is_itemised = False
            for index, (line, entry) in enumerate(entries, 1):
                origin = FilePlace(line, f"{number}/{index}")
                place = f"conversation {number}, message {index}"
                is_itemised |= _add(conversation, entry, origin)
            place = f"conversation {number}"
            if not is_itemised:  # Otherwise this is the total of what has been counted.
                conversation.spend(_tokens(whole), origin)
            conversation.end_turn(is_last=True)
        except (ValueError, UnreadableError) as error:
            raise LineError(name, origin.line, f"{place}: {error}") from None
        except RecursionError:
            raise LineError(name, origin.line, f"{place}: the JSON nests too deeply") from None


def looks_like_chat(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, dict) and (
        _is_whole(value) or "role" in value or "choices" in value or is_item(value)
    )


def _is_whole(value: Any) -> bool:
    """Whether it is a whole conversation, and not one message of one."""
    return isinstance(value, list) or (
        isinstance(value, dict)
        and ("messages" in value or "input" in value)
        and not ("role" in value or is_item(value))
    )


def _conversations(text: str, name: str) -> Iterator[tuple[_Entries, dict[str, Any]]]:
    """Each conversation's messages, and the object that held them."""
    loose: _Entries = []
    for line, document in read_documents(text, name):
        is_several = isinstance(document, list) and all(map(_is_whole, document))
        for value in document if is_several else [document]:
            if not _is_whole(value):
                loose.append((line, value))
                continue
            if loose:
                yield loose, {}
                loose = []
            whole = value if isinstance(value, dict) else {"messages": value}
            key = "messages" if "messages" in whole else "input"
            messages = whole[key]
            if key == "input" and isinstance(messages, str):
                messages = [{"role": "user", "content": messages}]
            if not isinstance(messages, list):
                raise LineError(name, line, f"`{key}` must be a list of messages")
            if "choices" in whole or isinstance(whole.get("output"), list):
                messages = [*messages, whole]  # It was saved together with its response.
            if messages:
                yield [(line, one) for one in messages], whole
    if loose:
        yield loose, {}


def _add(conversation: Conversation, entry: Any, origin: FilePlace) -> bool:
    """Add a message, or a whole response. Returns whether it said what it spent."""
    messages = [entry]
    if isinstance(entry, dict) and not ("role" in entry or is_item(entry)):
        if "choices" in entry:
            messages = [member(one, "message") for one in objects(entry, "choices")[:1]]
        elif "output" in entry:
            messages = objects(entry, "output")
    for message in messages:
        conversation.add(read_message(message), origin)
    tokens = _tokens(entry)
    conversation.spend(tokens, origin)
    return tokens is not None


def _tokens(holder: dict[str, Any]) -> int | None:
    usage = member(holder, "usage")
    if (total := whole_number(usage, "total_tokens")) is not None:
        return total
    counts = [
        whole_number(usage, "input_tokens", "prompt_tokens"),
        whole_number(usage, "output_tokens", "completion_tokens"),
        # Anthropic leaves these out of `input_tokens`.
        whole_number(usage, "cache_creation_input_tokens"),
        whole_number(usage, "cache_read_input_tokens"),
    ]
    return sum(filter(None, counts)) if any(one is not None for one in counts) else None
