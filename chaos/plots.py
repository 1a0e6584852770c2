"""What the traffic says. A plot is one root, and the answer to each event that descends from it.

A root's `planted` header tells the auditor how its lineage must end. An `answers` header names the
cause that the join must find. The worker reads neither.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, ClassVar, NamedTuple

DEPTH_BUDGET, EVENTS_BUDGET = 12, 20
_PAGE = "page.raised"
_FILLER = "The quick brown fox jumps over the lazy dog. " * 4


class Delivered(NamedTuple):
    event: str
    type: str
    depth: int
    token: str


@dataclass
class Raw:
    wiring: str
    value: bytes
    headers: dict[str, str] = field(default_factory=dict)
    gets_verdict: bool = True


class Plot:
    """By itself, a root that nothing answers."""

    root_type: ClassVar[str] = "note.made"
    root_wiring: ClassVar[str] = "people"
    planted = "root"
    size = 1
    """How many verdicts it takes, resends aside."""

    def __init__(self, number: int, random: Random) -> None:
        self.number = number
        self.resends = random.random() < 0.04

    def opening(self) -> Raw:
        root = self._event(self.root_wiring, self.root_type, self._data(0), f"root-{self.number}")
        root.headers["planted"] = self.planted
        return root

    def answers(self, cause: Delivered) -> list[Raw]:
        return []

    def _data(self, lap: int) -> dict[str, Any]:
        return {"plot": self.number, "lap": lap, "text": _FILLER}

    def _event(self, wiring: str, type: str, data: object, id: str) -> Raw:
        headers = {"ce_type": type, "ce_id": id, "ce_subject": f"plot/{self.number}"}
        return Raw(wiring, json.dumps(data).encode(), headers)

    def _child(self, cause: Delivered, type: str, data: object, name: object = 0) -> Raw:
        wiring = "editor" if cause.depth % 2 else "writer"
        child = self._event(wiring, type, data, f"{cause.event}/{name}")
        child.headers["ce_lineagetoken"] = cause.token
        return child

    def _from_outside(self, cause: str, wiring: str, type: str, data: object) -> Raw:
        record = self._event(wiring, type, data, f"{cause}/outside")
        record.headers["answers"] = cause
        return record


class Spiral(Plot):
    """New data on each lap. Its last lap is a pair of twins, which are not a loop."""

    root_type = "draft"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._laps = random.randint(2, DEPTH_BUDGET)
        self.planted, self.size = f"spiral {self._laps}", self._laps + 2

    def answers(self, cause: Delivered) -> list[Raw]:
        lap = cause.depth + 1
        copies = 0 if lap > self._laps else 2 if lap == self._laps else 1
        laps = [self._child(cause, "draft", self._data(lap), copy) for copy in range(copies)]
        for one in laps:
            one.headers |= {"ce_spenttokens": str(self.number % 97), "ce_spentcost": "0.013"}
        return laps


class Loop(Plot):
    """Some honest laps, and then a cycle. Its JSON is spelled another way on each lap."""

    root_type, planted = "contact", "loop"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._lead, self._period = random.randint(0, 4), random.randint(1, 4)
        self.size = self._lead + self._period + 1

    def answers(self, cause: Delivered) -> list[Raw]:
        depth, lead = cause.depth + 1, self._lead
        members = list(self._data(min(depth, lead + (depth - lead) % self._period)).items())
        turn = depth % len(members)
        return [self._child(cause, "contact", dict(members[turn:] + members[:turn]))]


class Spender(Plot):
    """It goes on until a budget stops it. Some of its spending is in notes, with no verdict."""

    root_type, planted = "essay", "spender"
    _WAYS = (  # tokens and cost on each lap, and the lap that is refused
        ("0", "0", DEPTH_BUDGET + 1),
        ("1250", "0", 5),
        ("10", "0.3", 4),
    )

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._tokens, self._cost, refused = random.choice(self._WAYS)
        self.size = refused + 1

    def answers(self, cause: Delivered) -> list[Raw]:
        lap = self._child(cause, self.root_type, self._data(cause.depth + 1))
        report = {"ce_spenttokens": self._tokens, "ce_spentcost": self._cost}
        if cause.depth != 1:
            lap.headers |= report
            return [lap]
        note = self._child(cause, "lockgroove.call", {}, "call")
        return [Raw(note.wiring, note.value, note.headers | report, gets_verdict=False), lap]


class Plan(Spender):
    """Its refusal gets a grant."""

    root_type = "plan.drafted"


class Crowd(Plot):
    """More siblings than the lineage has events for, and a page among the last of them."""

    root_type, planted, size = "export", "spender", EVENTS_BUDGET + 5

    def answers(self, cause: Delivered) -> list[Raw]:
        types = [] if cause.depth else ["row"] * (self.size - 3) + [_PAGE, "row"]
        return [self._child(cause, type, {}, name) for name, type in enumerate(types)]


class PageLoop(Plot):
    """The page comes round and is delivered again. What it causes the second time is cut."""

    root_type, planted, size = _PAGE, "loop", 4

    def answers(self, cause: Delivered) -> list[Raw]:
        return [self._child(cause, "page.seen" if cause.type == _PAGE else _PAGE, self._data(0))]


class Unreadable(Plot):
    """Bad JSON, no type, no token or a forged one. Some are pages, and so are delivered."""

    planted = "unreadable"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._flaw = random.choice(["json", "type", "no token", "forged token"])
        self._type = random.choice([_PAGE, "note.made", "note.made"])

    def opening(self) -> Raw:
        record = super().opening()
        record.headers["ce_type"] = self._type
        if self._flaw == "json":
            record.value = record.value[:-9]
        elif self._flaw == "type":
            record.headers, self.resends = {"planted": self.planted}, False  # It has no id either.
        else:
            record.wiring = "editor"
        if self._flaw == "forged token":
            record.headers["ce_lineagetoken"] = f"AQ{self.number:058}"
        return record


class Task(Plot):
    """A spiral that the Python runtime turns."""

    root_type, planted, size = "task.open", "spiral 3", 4


class Echo(Plot):
    """A ticket that is pushed to a help desk comes back with no token, and is a loop."""

    root_type, root_wiring, planted, size = "ticket.changed", "helpdesk", "loop", 3

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.type != "ticket.pushed":
            return []
        return [self._from_outside(cause.event, "helpdesk", "ticket.changed", self._data(0))]


class Job(Plot):
    """A webhook with no token names the id of a job that a handler started."""

    root_type, planted, size = "job.requested", "spiral 2", 4

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.type == "job.requested":
            self._request = cause.event
        if cause.type == "job.started":
            job = {"job": f"job-{self.number}"}
            return [self._from_outside(self._request, "renderer", "job.finished", job)]
        return [self._child(cause, "job.filed", {})] if cause.type == "job.finished" else []


_MIX: dict[type[Plot], int] = {
    Plot: 30,
    Spiral: 22,
    Loop: 20,
    Spender: 7,
    Crowd: 1,
    PageLoop: 6,
    Unreadable: 6,
    Task: 2,
    Echo: 3,
    Job: 3,
}
_FEWEST_GRANTS, _EVENTS_FOR_A_GRANT = 12, 3000


def script(seed: int, events: int) -> Iterator[Plot]:
    """Plots that come to at least `events` verdicts. Each kind is there, however few those are."""
    random, kinds, weights = Random(f"plots {seed}"), list(_MIX), list(_MIX.values())
    between_grants = min(events / _FEWEST_GRANTS, _EVENTS_FOR_A_GRANT)
    planned = grants = 0
    for number in count():
        if number < len(kinds):
            kind = kinds[number]
        elif planned >= events and grants:
            return
        elif planned >= grants * between_grants:
            kind, grants = Plan, grants + 1
        else:
            (kind,) = random.choices(kinds, weights)
        plot = kind(number, random)
        planned += plot.size
        yield plot
