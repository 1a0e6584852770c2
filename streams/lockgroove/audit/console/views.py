"""What the console's pages ask for, as JSON."""

import time
from decimal import Decimal
from threading import Lock
from typing import Any

import msgspec

from lockgroove.audit.diagrams import fold_label
from lockgroove.audit.history import History
from lockgroove.audit.index import Row
from lockgroove.audit.outline import OutlineNode, outline, walk
from lockgroove.audit.why import story_json, tell
from lockgroove.core.alarms import messages
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.policy import graph
from lockgroove.recovery.status import fold, status_json
from lockgroove.wire.envelopes import decode_notice
from lockgroove.wire.reports import payload_json

_FRESH_FOR = 1.0
_FEED_ROWS = 50
_EVENTS_FOR_EDGES = 20_000
_POINTS = 200
_PAYLOAD_SHOWN = 100_000

Query = dict[str, str]


class Views:
    def __init__(self, history: History, *, payloads: bool) -> None:
        self._history = history
        self._payloads = payloads
        self._lock = Lock()
        self._refreshed = time.monotonic()
        self._subjects: dict[Row, str | None] = {}

    def answer(self, path: str, query: Query) -> Any:
        views = {
            "/api/about": self._about,
            "/api/refusals": self._refusals,
            "/api/event": self._event,
            "/api/wirings": self._wirings,
            "/api/recovery": self._recovery,
        }
        if path not in views:
            raise LockgrooveError("there is no such page")
        with self._lock:
            if time.monotonic() - self._refreshed > _FRESH_FOR:
                self._history.refresh()
                self._refreshed = time.monotonic()
            return views[path](query)

    def _about(self, _: Query) -> Any:
        topology = self._history.policy().topology
        return {
            "name": topology.name,
            "wirings": list(topology.wirings),
            "reasons": list(Reason),
            "payloads": self._payloads,
        }

    def _refusals(self, query: Query) -> Any:
        history = self._history
        filters = {column: query.get(column) for column in ("verdict", "wiring", "reason")}
        wanted = query.get("rows", "")
        limit = min(int(wanted), 1000) if wanted.isdecimal() and len(wanted) < 9 else _FEED_ROWS
        rows = history.index.refusals(limit, query.get("q"), **filters)
        if len(self._subjects) > 5000:
            self._subjects.clear()
        unread = [row for row in rows if row not in self._subjects]
        read = history.read(unread)
        self._subjects |= {row: read[row][1].subject if row in read else None for row in unread}
        return [history.describe(row) | {"subject": self._subjects[row]} for row in rows]

    def _event(self, query: Query) -> Any:
        history = self._history
        row = history.find(query.get("id", ""))[0]
        story, rows = tell(history, row), history.index.lineage(row.home, row.root)
        budget = history.policy(row.time).topology.budget_of(story.path[0].wiring)
        shown = query.get("payloads") == "1" and self._payloads
        return story_json(history, story._replace(path=[story.path[0], row])) | {
            "events": len(rows),
            "picture": self._picture(outline(rows, row)),
            "burn": _burn(rows),
            "limits": {
                name: getattr(budget, name) for name in ("events", "depth", "tokens", "cost")
            },
            "trend": story.convergence and messages.describe_convergence(story.convergence),
            "payloads": [
                history.describe(one) | {"text": _pretty(payload_json(record))}
                for one, (_, record) in sorted(story.read.items())[-2:]
                if shown
            ],
        }

    def _picture(self, trees: list[OutlineNode]) -> list[dict[str, Any]]:
        nodes = list(walk(trees))
        numbers = {node: number for number, (node, _, _) in enumerate(nodes)}
        return [
            (self._history.describe(node.row) if node.row else {"fold": fold_label(node)})
            | {"parent": numbers[parent] if parent else None, "lane": lane}
            for node, parent, lane in nodes
        ]

    def _wirings(self, _: Query) -> Any:
        history = self._history
        topology = history.policy().topology
        changes = (one for one in history.controls if isinstance(one, SwitchChange))
        switches = {change.wiring: change for change in changes}
        counts = dict.fromkeys(graph.declared_edges(topology), 0)
        for emitter, type, consumer, count in history.index.recent_edges(_EVENTS_FOR_EDGES):
            if {emitter, consumer} <= topology.wirings.keys():
                counts[graph.Edge(emitter, type, consumer)] = count
        cycles = graph.cycles_among(list(counts))
        cyclic = {edge for cycle in cycles for edge in cycle}
        return {
            "wirings": [
                {"name": name, "kind": one.kind, "owner": one.owner, "mode": one.mode}
                | _switch(switches.get(name))
                for name, one in topology.wirings.items()
            ],
            "edges": [
                edge._asdict() | {"events": count, "cyclic": edge in cyclic}
                for edge, count in counts.items()
            ],
            "cycles": list(
                dict.fromkeys(messages.ring([e.emitter for e in one]) for one in cycles)
            ),
        }

    def _recovery(self, _: Query) -> Any:
        recording = self._history.recording
        stored = recording.read("recovery", recording.extent("recovery"))
        grants = map(status_json, reversed(fold(decode_notice(one.value) for one in stored)))
        # The terms name the event's subject and key, which this page has no need of.
        return [one | {"terms": None, "to": (one["terms"] or {}).get("to")} for one in grants]


def _switch(change: SwitchChange | None) -> dict[str, Any]:
    if change is None or not change.stopped:
        return {"state": "running"}
    state = "tripped" if change.tripped else "stopped"
    return {"state": state, "since": format_time(change.time), "by": change.by, "why": change.why}


def _burn(rows: list[Row]) -> list[dict[str, float]]:
    """The lineage's counters as its events came, thinned to what a plot can show."""
    points, delivered, depth, tokens, cost = [], 0, 0, Decimal(0), Decimal(0)
    for number, row in enumerate(rows, 1):
        delivered += row.verdict == Ruling.DELIVERED
        depth = max(depth, row.depth)
        tokens, cost = max(tokens, Decimal(row.total_tokens)), max(cost, Decimal(row.total_cost))
        if number % (len(rows) // _POINTS + 1) == 0 or number in (1, len(rows)):
            spent = {"tokens": float(tokens), "cost": float(cost)}
            points.append({"n": number, "events": delivered, "depth": depth, **spent})
    return points


def _pretty(payload: dict[str, Any]) -> str:
    text = msgspec.json.format(msgspec.json.encode(payload.get("data", payload or None))).decode()
    return text if len(text) <= _PAYLOAD_SHOWN else f"{text[:_PAYLOAD_SHOWN]}\n… (cut short)"
