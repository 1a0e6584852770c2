"""The page of wirings, as JSON."""

from typing import Any

from lockgroove.audit.console.next_steps import NextSteps
from lockgroove.audit.history import History
from lockgroove.core.alarms import messages
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.policy import graph

_EVENTS_FOR_EDGES = 20_000


def wirings_view(history: History, steps: NextSteps) -> dict[str, Any]:
    topology, named = history.policy().topology, history.policy().current_name
    counts = dict.fromkeys(graph.declared_edges(topology), 0)
    for emitter, type, consumer, count in history.index.recent_edges(_EVENTS_FOR_EDGES):
        edge = graph.Edge(named(emitter), type, named(consumer))
        if {edge.emitter, edge.consumer} <= topology.wirings.keys():
            counts[edge] = counts.get(edge, 0) + count
    cycles = graph.cycles_among(list(counts))
    cyclic = {edge for cycle in cycles for edge in cycle}
    return {
        "wirings": _states(history, steps),
        "edges": [
            edge._asdict() | {"events": count, "cyclic": edge in cyclic}
            for edge, count in counts.items()
        ],
        "cycles": list(dict.fromkeys(messages.ring([e.emitter for e in one]) for one in cycles)),
    }


def _states(history: History, steps: NextSteps) -> list[dict[str, Any]]:
    switches = history.switches()
    return [
        {"name": name, "kind": one.kind, "owner": one.owner, "mode": one.mode}
        | _switch(switches.get(name))
        | {"renamed_from": history.names_of(name)[:-1], "next": steps.for_wiring(name)}
        for name, one in history.policy().topology.wirings.items()
    ]


def _switch(change: SwitchChange | None) -> dict[str, Any]:
    if change is None or not change.stopped:
        return {"state": "running"}
    since = format_time(change.time)
    return {"state": change.state, "since": since, "by": change.by, "why": change.why}
