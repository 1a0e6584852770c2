"""What is wrong, or looks wrong, with a topology whose every key is valid on its own."""

from collections.abc import Iterator
from typing import NamedTuple

from lockgroove.core.fingerprint.patterns import may_overlap
from lockgroove.core.model.names import Names
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.text.display import suggestion


class Problem(NamedTuple):
    key: str
    message: str


def errors(topology: Topology) -> Iterator[Problem]:
    ours = Names(topology.name).own_topics() | set(map(topology.backfill_topic, topology.wirings))
    readers: dict[str, str] = {}
    for name in topology.wirings:
        topic, key = topology.raw_topic(name), f"wirings.{name}.topic"
        if topic in ours:
            yield Problem(
                key,
                f"{topic} is written by the worker, so reading it as input would create a loop; "
                "remove `topic`, and use `consumes` to react to delivered events",
            )
        elif readers.setdefault(topic, name) != name:
            yield Problem(
                key,
                f"{readers[topic]} also reads {topic}. A record's topic identifies its wiring, so "
                "give each wiring its own topic",
            )
    for cycle in graph.cycles(topology, Policy(topology).may_be_must_deliver):
        yield Problem(
            f"wirings.{cycle[0].emitter}.emits",
            f"nothing could stop the cycle {graph.draw(cycle)}, because all its types are "
            "must-deliver; remove `must_deliver` from one of them",
        )
    owners = sorted({wiring.owner for wiring in topology.wirings.values()})
    for owner in topology.owners.keys() - {*owners, "*"}:
        yield Problem(f"owners.{owner}", f"no wiring has this owner; {suggestion(owner, owners)}")


def warnings(topology: Topology) -> Iterator[Problem]:
    wirings, rate = topology.wirings, topology.budget.rate
    if rate and rate.longest_wait < rate.per:
        yield Problem(
            "budget.rate.max_delay",
            "it is shorter than `per`, so a fast spiral will be refused rather than paced",
        )
    if rate and rate.per > topology.retention:
        yield Problem(
            "budget.rate.per",
            "it is longer than `retention`, so an idle lineage's rate window will be forgotten "
            "early",
        )
    declared = all(wiring.emits or wiring.type for wiring in wirings.values())
    emitted = [name for one in wirings.values() for name in (*one.emits, one.type) if name]
    for name, wiring in wirings.items():
        for pattern in wiring.consumes if declared else ():
            if not any(may_overlap(pattern, type) for type in emitted):
                yield Problem(f"wirings.{name}.consumes", f"no wiring emits {pattern}")
        if wiring.topic and (wiring.subject_limit or rate):
            yield Problem(
                f"wirings.{name}.topic",
                f"unless {wiring.topic} has message.timestamp.type=LogAppendTime, rate and "
                "subject limits will treat a backlog as a burst",
            )
        has_a_way_back = wiring.needs_joining or wiring.token_header
        if wiring.kind == "source" and not (has_a_way_back or wiring.subject_limit):
            yield Problem(
                f"wirings.{name}",
                "if an outside service can echo events back to this source, each echo will start "
                "a new lineage and the loop will not be detected. Link echoes to their cause "
                "(`token_from`, `token_in_text`, `token_header`, `join_id_from` or `echoes`), or "
                "set a `subject_limit`",
            )
        if wiring.mode == "observe":
            yield Problem(
                f"wirings.{name}.mode", "in observe mode, loops are recorded but not broken"
            )
