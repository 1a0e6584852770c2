"""A plot is a root or a few, and the answer to each event that descends from them.

A root's `planted` header tells the auditor how its lineage must end. An `answers` header names the
cause that the join must find. The worker reads neither.
"""

import json
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, NamedTuple

from chaos.topologies import RETENTION, TOKEN_LIFETIME

DEPTH_BUDGET, EVENTS_BUDGET = 12, 20
SLEEPS = {"retention": RETENTION + 10, "token_lifetime": TOKEN_LIFETIME + 10}
PAGE = "page.raised"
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
    awaited: int = 1
    """How many verdicts of it the plot waits for."""
    outlasts: str | None = None
    """One of SLEEPS, if it is not to be sent until that has passed."""


class Plot:
    """By itself, a root that nothing answers."""

    root_type: ClassVar[str] = "note.made"
    root_wiring: ClassVar[str] = "people"
    child_wiring: ClassVar[str | None] = None
    planted = "root"
    size = 1
    """How many verdicts it takes at least, resends aside."""
    needs_upgrade = False

    def __init__(self, number: int, random: Random) -> None:
        self.number = number
        self.resends = random.random() < 0.04

    def opening(self) -> list[Raw]:
        return [self._root(self._data(0))]

    def answers(self, cause: Delivered) -> list[Raw]:
        return []

    def _data(self, lap: int) -> dict[str, Any]:
        return {"plot": self.number, "lap": lap, "text": _FILLER}

    def _event(self, wiring: str, type: str, data: object, id: str) -> Raw:
        headers = {"ce_type": type, "ce_id": id, "ce_subject": f"plot/{self.number}"}
        return Raw(wiring, json.dumps(data).encode(), headers)

    def _root(self, data: object, name: object = 0) -> Raw:
        root = self._event(self.root_wiring, self.root_type, data, f"root-{self.number}/{name}")
        root.headers["planted"] = self.planted
        return root

    def _child(self, cause: Delivered, type: str, data: object, name: object = 0) -> Raw:
        wiring = self.child_wiring or ("editor" if cause.depth % 2 else "writer")
        child = self._event(wiring, type, data, f"{cause.event}/{name}")
        child.headers["ce_lineagetoken"] = cause.token
        return child

    def _from_outside(self, cause: str, wiring: str, type: str, data: object) -> Raw:
        record = self._event(wiring, type, data, f"{cause}/outside")
        record.headers["answers"] = cause
        return record
