"""Chains a trace's GenAI spans into one lineage.

Siblings that follow one another in time continue one conversation, and so do the spans inside them.
Siblings that overlap each get a branch. So does what ran inside a tool, such as another agent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from lockgroove.core.model.errors import UnreadableError
from lockgroove.simulation.agent_traces.conversation import (
    Conversation,
    FilePlace,
    ToolExchange,
    Transcript,
    Unmatched,
)
from lockgroove.simulation.agent_traces.genai import Operation, read_operation
from lockgroove.simulation.agent_traces.messages import ASSISTANT, UNRECORDED, ChatMessage, Request
from lockgroove.simulation.agent_traces.spans import Span, read_traces
from lockgroove.text.jsonlines import LineError

_NANOSECONDS_IN_A_MILLISECOND = 1_000_000

_Work = Iterator["_Work"]
"""Yields the work that must be done before it goes on, as spans can nest deeper than calls."""


@dataclass(eq=False)
class Activity:
    """A GenAI span, or a span that holds some."""

    span: Span
    operation: Operation
    children: list["Activity"]
    start: int
    end: int
    has_usage: bool
    has_model: bool
    has_output: bool
    """Each is true if it holds for this span or any inside it."""

    def origin(self, time: int) -> FilePlace:
        return FilePlace(self.span.line, self.span.id, time // _NANOSECONDS_IN_A_MILLISECOND)


@dataclass
class Strand:
    """A conversation, and what its spans have left open."""

    conversation: Conversation
    has_history: bool = False
    unrun: Unmatched = field(default_factory=Unmatched)
    """The calls that the model asked for, and that have had no span yet."""
    takes_any_call: bool = False
    """Whether the model's last output is unknown, so that any call may be part of its turn."""


def read_otlp(text: str, name: str, transcript: Transcript) -> None:
    for spans in read_traces(text, name):
        activities: dict[Span, Activity | None] = {}
        for span in reversed(spans):
            children = [one for child in span.children if (one := activities.pop(child))]
            try:
                activities[span] = _activity(span, children)
            except (ValueError, UnreadableError) as error:
                raise LineError(name, span.line, f"span {span.id}: {error}") from None
            except RecursionError:
                said = f"span {span.id}: the JSON nests too deeply"
                raise LineError(name, span.line, said) from None
        if top := activities[spans[0]]:
            Chainer().run(top, Conversation(transcript))


def _activity(span: Span, children: list[Activity]) -> Activity | None:
    operation = read_operation(span)
    if any(child.has_usage for child in children):
        operation.tokens = None  # It is their total.
    is_wrapper = operation.kind == "other" and operation.tokens is None
    if is_wrapper and not children:
        return None
    children.sort(key=lambda one: (one.start, one.end, one.span.id))
    times = [time for child in children for time in (child.start, child.end)]
    times += [span.start, span.end] if span.end or not children else []
    if is_wrapper and len(children) == 1:
        children[0].start, children[0].end = min(times), max(times)
        return children[0]
    return Activity(
        span,
        operation,
        children,
        min(times),
        max(times),
        operation.tokens is not None or any(child.has_usage for child in children),
        operation.kind == "model" or any(child.has_model for child in children),
        operation.output is not None or any(child.has_output for child in children),
    )


class Chainer:
    """Walks one trace."""

    def __init__(self) -> None:
        self._inside_tools: list[tuple[ToolExchange, list[Activity]]] = []
        self._run_calls: set[str] = set()

    def run(self, top: Activity, conversation: Conversation) -> None:
        _finish(self._walk([top], Strand(conversation)))
        conversation.end_turn(is_last=True)
        for use, children in self._inside_tools:  # The list grows as tools are found in tools.
            assert use.event, "its turn has ended"
            branch = conversation.branch(use.event)
            _finish(self._walk(children, Strand(branch)))
            branch.end_turn(is_last=True)

    def _walk(self, siblings: list[Activity], strand: Strand) -> _Work:
        for group in _overlapping(siblings):
            # A model that streams its answer may still be open when its tools start.
            if len(group) == 1 or (
                group[0].operation.kind == "model" and all(map(_is_tool, group[1:]))
            ):
                yield self._one(group[0], strand)
                self._tools(group[1:], strand)
            elif all(map(_is_tool, group)):
                self._tools(group, strand)
            else:
                yield self._side_by_side(group, strand)

    def _side_by_side(self, group: list[Activity], strand: Strand) -> _Work:
        conversation = strand.conversation
        _end_turn(strand)
        cause, ends = conversation.root(group[0].origin(group[0].start)), []
        for activity in group:
            branch = conversation.branch(cause)
            yield self._one(activity, Strand(branch, strand.has_history))
            branch.end_turn(is_last=True)
            conversation.news += branch.news
            ends.append(((branch.news > 0, activity.end), branch.last))
        # If any branch made progress, the whole did.
        conversation.last = max(ends, key=lambda end: end[0])[1]
        strand.has_history = True

    def _one(self, activity: Activity, strand: Strand) -> _Work:
        operation, children = activity.operation, activity.children
        conversation, end = strand.conversation, activity.origin(activity.span.end)
        # Two libraries can record one request, the one inside the other.
        is_told_inside = any(child.has_model for child in children)
        if operation.kind == "tool":
            self._tools([activity], strand)
            return
        if operation.kind == "other" or (
            is_told_inside and (not operation.output or any(one.has_output for one in children))
        ):
            yield self._walk(children, strand)
            conversation.spend(operation.tokens, end)
        elif all(child.operation.kind == "model" and not child.children for child in children):
            self._model(activity, strand, _total([activity, *children]))
        elif operation.kind == "model":
            self._model(activity, strand, operation.tokens)
            yield self._walk(children, strand)
        else:
            self._inputs(activity, strand)
            yield self._walk(children, strand)
            self._output(activity, strand, operation.tokens)
        if operation.kind == "agent":
            _end_turn(strand, is_last=True)

    def _model(self, activity: Activity, strand: Strand, tokens: int | None) -> None:
        if activity.span.has_failed and not (activity.operation.output or tokens):
            return  # Its retry sends the same messages, which are not a second lap.
        self._inputs(activity, strand)
        self._output(activity, strand, tokens)

    def _inputs(self, activity: Activity, strand: Strand) -> None:
        """Each request repeats the history, so take only what it adds."""
        conversation, origin = strand.conversation, activity.origin(activity.span.start)
        inputs, had_history = activity.operation.inputs, strand.has_history
        strand.has_history = True
        if not inputs:
            if activity.operation.output and not (conversation.turn and conversation.turn.uses):
                conversation.add(ChatMessage("user", parts=[UNRECORDED]), origin)
            return
        if not had_history:
            for message in inputs:
                conversation.add(message, origin)
            return
        added = len(list(takewhile(lambda one: one.role != ASSISTANT, reversed(inputs))))
        old, new = inputs[: len(inputs) - added], inputs[len(inputs) - added :]
        requests = {one.id: one for message in old for one in message.requests if one.id}
        for reply in (one for message in new for one in message.replies):
            if not conversation.answer(reply, origin) and reply.id not in self._run_calls:
                unknown = Request(reply.id, reply.tool, UNRECORDED)
                conversation.ask(requests.get(reply.id, unknown), origin)
                conversation.answer(reply, origin)
        _end_turn(strand)
        # An edited history, such as a new system prompt, is a different question.
        for message, is_new in [(one, False) for one in old] + [(one, True) for one in new]:
            if message.parts and (is_new or not conversation.has_heard(message)):
                conversation.add(ChatMessage(message.role, message.name, message.parts), origin)

    def _output(self, activity: Activity, strand: Strand, tokens: int | None) -> None:
        conversation, output = strand.conversation, activity.operation.output
        _end_turn(strand)
        said = output or ChatMessage(ASSISTANT, parts=[UNRECORDED])
        conversation.add(said, activity.origin(activity.span.end), tokens)
        strand.takes_any_call = output is None or any(one is UNRECORDED for one in output.parts)
        for use in conversation.turn.uses if conversation.turn else ():
            strand.unrun.add(use)

    def _tools(self, group: list[Activity], strand: Strand) -> None:
        conversation, has_turn = strand.conversation, strand.takes_any_call
        for activity in group:
            operation, span = activity.operation, activity.span
            assert operation.request, "a tool's span has one"
            id, tool, arguments = operation.request
            if not (use := strand.unrun.take(id, tool) or strand.unrun.take("", tool)):
                if not has_turn:  # No model asked for it, so it is a lap of its own.
                    _end_turn(strand)
                use = conversation.ask(operation.request, activity.origin(span.start))
            has_turn = True
            if use.request.arguments is UNRECORDED:
                use.request = use.request._replace(arguments=arguments)
            if operation.result is not UNRECORDED:
                use.result = operation.result
            use.asked, use.answered = activity.origin(span.start), activity.origin(span.end)
            conversation.spend(operation.tokens, use.answered)
            self._run_calls.add(id)
            if activity.children:
                self._inside_tools.append((use, activity.children))


def _end_turn(strand: Strand, *, is_last: bool = False) -> None:
    strand.conversation.end_turn(is_last=is_last)
    strand.unrun, strand.takes_any_call = Unmatched(), False


def _is_tool(activity: Activity) -> bool:
    return activity.operation.kind == "tool"


def _total(activities: list[Activity]) -> int | None:
    counts = [one.operation.tokens for one in activities if one.operation.tokens is not None]
    return sum(counts) if counts else None


def _overlapping(siblings: list[Activity]) -> list[list[Activity]]:
    """Groups of which each has ended before the next starts."""
    groups: list[list[Activity]] = []
    end = 0
    for activity in sorted(siblings, key=lambda one: one.start):
        if not groups or (activity.start >= end and activity.start > groups[-1][-1].start):
            groups.append([])
        groups[-1].append(activity)
        end = max(end, activity.end)
    return groups


def _finish(work: _Work) -> None:
    stack = [work]
    while stack:
        if (first := next(stack[-1], None)) is None:
            stack.pop()
        else:
            stack.append(first)
