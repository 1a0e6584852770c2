"""Turns a conversation's messages into events that each name their cause.

A *turn* is what a model says at once, and the tools that it calls. Its events are written when it
ends, each call followed by its own result. They join one chain, which the loop rules read. What
would mislead those rules is put beside the chain, where it is still judged and charged:

- A call that the turn has already made, as making it twice at once is not a lap.
- The model's remarks in a turn whose calls and results are all old, as new words would hide a loop.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from lockgroove.core.fingerprint.jsonvalue import parse
from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.policy.compiled import Policy
from lockgroove.simulation.agent_traces.messages import (
    ASSISTANT,
    UNRECORDED,
    ChatMessage,
    Reply,
    Request,
    encoded,
    joined,
)
from lockgroove.simulation.trace import TraceLine

MESSAGE, CALL, RESULT = "chat.message", "tool.call", "tool.result"


class FilePlace(NamedTuple):
    """Where in the file an event comes from."""

    line: int
    label: str
    time: int | None = None


class Content(NamedTuple):
    type: str
    subject: str
    data: bytes
    key: tuple[str, str, bytes]
    is_recorded: bool


@dataclass(eq=False)
class DraftEvent:
    content: Content
    origin: FilePlace
    cause: "DraftEvent | None"
    tokens: int | None = None


class Transcript:
    """The events of a whole file."""

    def __init__(self, policy: Policy) -> None:
        self.events: list[DraftEvent] = []
        self._policy = policy
        self._gaps = count(1)

    def content(self, type: str, subject: str, data: Any) -> Content:
        is_recorded = data is not UNRECORDED and (
            type != RESULT or all(value is not UNRECORDED for value in data.values())
        )
        if type == RESULT:
            data = {key: self._filled(value) for key, value in data.items()}
        payload = encoded(self._filled(data))
        normaliser = self._policy.for_type(type).normaliser
        try:
            fingerprint = normaliser.fingerprint(parse(payload))
        except UnreadableError:  # The judge will reject it, and say why.
            fingerprint = payload
        key = type, normaliser.mask_subject(subject), fingerprint
        return Content(type, subject, payload, key, is_recorded)

    def _filled(self, value: Any) -> Any:
        return {"not_recorded": next(self._gaps)} if value is UNRECORDED else value

    def lines(self, root_wiring: str, wiring: str) -> list[TraceLine]:
        ids: dict[DraftEvent, str] = {}
        used: Counter[str] = Counter()
        lines = []
        # No event is earlier than its cause, and the sort is stable, so causes stay first.
        for event in sorted(self.events, key=lambda one: one.origin.time or 0):
            line, label, time = event.origin
            used[label] += 1
            ids[event] = label if used[label] == 1 else f"{label}.{used[label]}"
            lines.append(
                TraceLine(
                    number=line,
                    id=ids[event],
                    type=event.content.type,
                    cause=ids[event.cause] if event.cause else None,
                    wiring=wiring if event.cause else root_wiring,
                    source=None,
                    subject=event.content.subject or None,
                    data=event.content.data,
                    time=time,
                    spent_tokens=None if event.tokens is None else str(event.tokens),
                    spent_cost=None,
                )
            )
        return lines


@dataclass(eq=False)
class ToolExchange:
    request: Request
    asked: FilePlace
    result: Any = UNRECORDED
    answered: FilePlace | None = None
    event: DraftEvent | None = None
    """Its `tool.call`, once the turn has ended."""


class Unmatched:
    """Calls that wait for something, to be found by id, or else by tool, or else by age."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], deque[ToolExchange]] = defaultdict(deque)
        self._taken: set[ToolExchange] = set()

    def add(self, use: ToolExchange) -> None:
        id, tool, _ = use.request
        for key in {(id, ""), ("", tool), ("", "")} | (set() if id else {("no id", tool)}):
            self._queues[key].append(use)

    def take(self, id: str, tool: str) -> ToolExchange | None:
        for key in ((id, ""), ("no id", tool)) if id else (("", tool),):
            queue = self._queues.get(key)
            while queue:
                if (use := queue.popleft()) not in self._taken:
                    self._taken.add(use)
                    return use
        return None


@dataclass
class OpenTurn:
    origin: FilePlace
    speaker: str = ASSISTANT
    parts: list[Any] = field(default_factory=list)
    tokens: int | None = None
    uses: list[ToolExchange] = field(default_factory=list)
    unanswered: Unmatched = field(default_factory=Unmatched)
    has_replies: bool = False


class Conversation:
    """One chain of a lineage. Work that ran side by side has a `branch` each."""

    def __init__(self, transcript: Transcript) -> None:
        self.turn: OpenTurn | None = None
        self.last: DraftEvent | None = None
        self.news = 0
        """How many of this chain's events were the first of their kind in the lineage."""
        self._transcript = transcript
        self._seen: set[tuple[str, str, bytes]] = set()

    def branch(self, cause: DraftEvent) -> "Conversation":
        other = Conversation(self._transcript)
        other.last, other._seen = cause, self._seen
        return other

    def root(self, origin: FilePlace) -> DraftEvent:
        """The last event. A lineage that opens with several at once is given one to start from."""
        return self.last or self._chain(self._transcript.content(MESSAGE, "start", ""), origin)

    def has_heard(self, message: ChatMessage) -> bool:
        said = self._transcript.content(MESSAGE, message.speaker, joined(message.parts))
        return not said.is_recorded or said.key in self._seen

    def add(self, message: ChatMessage, origin: FilePlace, tokens: int | None = None) -> None:
        turn = self.turn
        if message.requests or (message.parts and message.role == ASSISTANT):
            # Some APIs give one turn as several messages: its text, and then each call.
            if turn is None or turn.has_replies or (message.parts and not turn.uses):
                self.end_turn()
                turn = self.turn = OpenTurn(origin, message.speaker)
            turn.parts += message.parts
            for request in message.requests:
                self.ask(request, origin)
        for reply in message.replies:
            if not self.answer(reply, origin):
                self.ask(Request(reply.id, reply.tool, UNRECORDED), origin)
                self.answer(reply, origin)
        if message.parts and message.role != ASSISTANT and not message.requests:
            self.end_turn()
            said = self._transcript.content(MESSAGE, message.speaker, joined(message.parts))
            self._chain(said, origin)
        self.spend(tokens, origin)

    def ask(self, request: Request, origin: FilePlace) -> ToolExchange:
        self.turn = self.turn or OpenTurn(origin)
        use = ToolExchange(request, origin)
        self.turn.uses.append(use)
        self.turn.unanswered.add(use)
        return use

    def answer(self, reply: Reply, origin: FilePlace) -> bool:
        """Returns whether this turn has the call that it answers."""
        use = self.turn.unanswered.take(reply.id, reply.tool) if self.turn else None
        if use and self.turn:
            self.turn.has_replies = True
            if use.result is UNRECORDED:
                use.result = reply.result
            use.answered = use.answered or origin
        return use is not None

    def spend(self, tokens: int | None, origin: FilePlace) -> None:
        if tokens is not None:
            payer = self.turn or self.root(origin)
            payer.tokens = (payer.tokens or 0) + tokens

    def end_turn(self, *, is_last: bool = False) -> None:
        """Write the turn's events. In the last turn, a call may be left with no result."""
        turn, self.turn = self.turn, None
        if turn is None:
            return
        content, events = self._transcript.content, self._transcript.events
        alike: dict[object, list[tuple[ToolExchange, Content, Content | None]]] = defaultdict(list)
        is_old = bool(turn.uses)
        for use in turn.uses:
            _, tool, arguments = use.request
            call, result = content(CALL, tool, arguments), None
            if use.answered or not is_last:
                result = content(RESULT, tool, {"arguments": arguments, "result": use.result})
            alike[call.key].append((use, call, result))
            is_old = is_old and result is not None and result.key in self._seen
        first = len(events)
        if turn.parts:
            said = content(MESSAGE, turn.speaker, joined(turn.parts))
            (self._write if is_old else self._chain)(said, turn.origin)
        for copies in alike.values():
            self._write_copies(copies)
        events[first].tokens = turn.tokens

    def _write_copies(self, copies: list[tuple[ToolExchange, Content, Content | None]]) -> None:
        """Calls that are all the same. The chain goes on through one with a new result, if any."""
        cause = self.root(copies[0][0].asked) if len(copies) > 1 else self.last
        ends = []
        for use, call, result in copies:
            self.last, news = cause, self.news
            use.event = self._chain(call, use.asked)
            if result:
                self._chain(result, use.answered or use.asked)
            ends.append((self.news > news, self.last))
        self.last = max(reversed(ends), key=lambda end: end[0])[1]

    def _chain(self, content: Content, origin: FilePlace) -> DraftEvent:
        self.news += content.key not in self._seen
        self.last = self._write(content, origin)
        return self.last

    def _write(self, content: Content, origin: FilePlace) -> DraftEvent:
        if self.last and origin.time is not None:
            origin = origin._replace(time=max(origin.time, self.last.origin.time or 0))
        self._seen.add(content.key)
        event = DraftEvent(content, origin, self.last)
        self._transcript.events.append(event)
        return event
