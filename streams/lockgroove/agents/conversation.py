"""Makes steps of what goes to a model and what comes back.

Tools finish in any order, so results are read from the next request, and sorted. A request belongs
to the conversation whose tool calls it answers. Any other starts a new one, with a branch of its
own, which keeps parallel conversations apart however a framework runs them.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple

from lockgroove.agents.values import as_json, parse_arguments, parse_result, value_hash

_MOST_CONVERSATIONS = 1024


class ToolUse(NamedTuple):
    id: str
    name: str
    arguments: object


class ToolAnswer(NamedTuple):
    id: str
    result: object


class AgentStep(NamedTuple):
    type: str
    data: Any
    subject: str | None
    branch: str


@dataclass(eq=False)
class Exchange:
    """One response's tool calls, and the conversation that they are the latest of."""

    branch: str = field(default_factory=lambda: secrets.token_hex(8))
    calls: Sequence[ToolUse] = ()
    heard: set[str] = field(default_factory=set)
    """The hashes of the conversation's messages."""
    is_answered: bool = False
    is_continued: bool = False


class Unanswered:
    """Exchanges whose tools have yet to answer. After a person's approval, another run does."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._by_call: dict[str, Exchange | int] = {}
        """An id that several use names none, until all have been answered. They are counted."""

    def add(self, exchange: Exchange) -> None:
        with self._lock:
            for call_id in _ids(exchange):
                other = self._by_call.pop(call_id, 0)
                others = other if isinstance(other, int) else 1
                self._by_call[call_id] = others + 1 if others else exchange
            while len(self._by_call) > _MOST_CONVERSATIONS:
                del self._by_call[next(iter(self._by_call))]

    def is_shared(self, call_id: str) -> bool:
        return isinstance(self._by_call.get(call_id), int)

    def take(self, call_id: str) -> Exchange | None:
        with self._lock:
            found = self._by_call.get(call_id)
            for one in _ids(found) if isinstance(found, Exchange) else [call_id]:
                waiting = self._by_call.pop(one, 0)
                if isinstance(waiting, int) and waiting > 1:
                    self._by_call[one] = waiting - 1
            return found if isinstance(found, Exchange) else None


class RunConversations:
    """Those of one run."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._latest: dict[frozenset[str], Exchange] = {}
        self._unanswered = Unanswered()

    def request(
        self, answers: Sequence[ToolAnswer], messages: Iterable[object], unanswered: Unanswered
    ) -> tuple[Exchange, list[AgentStep]]:
        """Takes all of a request's tool results and user messages, oldest first."""
        said = {value_hash(one): one for one in map(as_json, messages)}
        with self._lock:
            exchange = self._continued_by(answers[-1].id, unanswered) if answers else None
            if exchange is None:
                return Exchange(heard=set(said)), []
            steps = [] if exchange.is_answered else _result_steps(exchange, answers)
            steps += (
                AgentStep("chat.message", message, None, exchange.branch)
                for key, message in said.items()
                if key not in exchange.heard
            )
            exchange.is_answered = True
            exchange.heard.update(said)
            return exchange, steps

    def response(
        self, before: Exchange, calls: Iterable[ToolUse], unanswered: Unanswered
    ) -> list[AgentStep]:
        calls = [one._replace(arguments=parse_arguments(one.arguments)) for one in calls]
        if not calls:
            return []
        with self._lock:
            exchange = Exchange(calls=calls, heard=set(before.heard))
            if not before.is_continued:  # Otherwise the conversation has forked.
                before.is_continued, exchange.branch = True, before.branch
                if self._latest.get(_ids(before)) is before:
                    del self._latest[_ids(before)]
            if self._latest.pop(_ids(exchange), None) is None:
                self._latest[_ids(exchange)] = exchange
            self._unanswered.add(exchange)
            if len(self._latest) > _MOST_CONVERSATIONS:
                del self._latest[next(iter(self._latest))]
        unanswered.add(exchange)
        return _each_once(
            AgentStep("tool.call", one.arguments, one.name, exchange.branch) for one in calls
        )

    def _continued_by(self, call_id: str, of_all_runs: Unanswered) -> Exchange | None:
        """Some models reuse ids. Conversations that cannot be told apart all start anew."""
        is_shared = self._unanswered.is_shared(call_id)
        own, resumed = self._unanswered.take(call_id), of_all_runs.take(call_id)
        return None if is_shared else own or self._answered_by(call_id) or resumed

    def _answered_by(self, call_id: str) -> Exchange | None:
        found = [exchange for ids, exchange in self._latest.items() if call_id in ids]
        return found[0] if len(found) == 1 else None


def _ids(exchange: Exchange) -> frozenset[str]:
    return frozenset(one.id for one in exchange.calls)


def _result_steps(exchange: Exchange, answers: Sequence[ToolAnswer]) -> list[AgentStep]:
    results = defaultdict(list)
    for answer in answers:
        results[answer.id].append(answer.result)
    steps = []
    for call in reversed(exchange.calls):  # Where ids are reused, the latest results are theirs.
        if results[call.id]:
            data = {"arguments": call.arguments, "result": parse_result(results[call.id].pop())}
            steps.append(AgentStep("tool.result", data, call.name, exchange.branch))
    return _each_once(steps)


def _each_once(steps: Iterable[AgentStep]) -> list[AgentStep]:
    distinct = {(one.subject, value_hash(one.data)): one for one in steps}
    return [distinct[key] for key in sorted(distinct)]
