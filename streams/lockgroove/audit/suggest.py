"""Proposes changes of topology from what was refused, each tried on the recorded traffic."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit

from lockgroove.audit.history import History
from lockgroove.audit.index import Row
from lockgroove.audit.recording import Progress
from lockgroove.audit.replay import Range
from lockgroove.audit.whatif import Effect, WhatIf, what_if
from lockgroove.audit.why import laps_in, tell
from lockgroove.core.alarms.convergence import compare
from lockgroove.core.alarms.fields import says_unfinished
from lockgroove.core.alarms.messages import doubt_about_ids
from lockgroove.core.model.enums import NOTES, Reason, Ruling
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.wire.faults import if_possible
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import Record

_LINEAGES_SAMPLED = 3  # for each wiring and type
_TRIED_AT_ONCE = 12  # Each has a state of its own while the journal is read.
_POLLS_ALLOWED, _RETRIES_ALLOWED = 100, 10
_HOPS_READ = 8
_RELAY_NAME = re.compile(
    r"(?i)(^|[^a-z])(retr[yi]|re-?(deliver|queue|drive|play)|dead-?letter|dl[qt]|delay|backoff|"
    r"attempt|relay|mirror|forward)"
)
_POLL_NAME = re.compile(r"(?i)(^|[^a-z])(poll|retry|retried|heartbeat|wait|pending|check)")


class Proposal(NamedTuple):
    kind: str
    """`ignore`, `poll`, `relay` or `stall`."""
    section: str
    name: str
    settings: dict[str, Any]
    """For a type, the whole table, as tables do not merge."""
    reason: str
    example: str | None

    def toml(self) -> str:
        return tomlkit.dumps({self.section: {self.name: self.settings}})

    def applied_to(self, topology: Topology) -> Topology:
        document = json.loads(topology.document())
        tables = document[self.section]
        tables[self.name] = tables.get(self.name, {}) | self.settings
        return Topology.model_validate(document)


class Suggestion(NamedTuple):
    proposal: Proposal
    result: WhatIf

    @property
    def is_safe(self) -> bool:
        return not self.result.count(Effect.BREAKS_SPIRAL)


def suggest(history: History, progress: Progress | None = None) -> list[Suggestion]:
    """Each proposal that changes something. One that is not safe is there to be warned against."""
    policy, index = history.policy(), history.index
    found = [
        *(
            one
            for row in index.samples(Ruling.EXHAUSTED, None, _LINEAGES_SAMPLED)
            for one in _for_spent(history, row)
        ),
        *(
            one
            for row in index.samples(None, Reason.LOOP, _LINEAGES_SAMPLED)
            for one in _for_loop(history, row)
        ),
    ]
    proposals = [
        one
        for one in {one.toml(): one for one in found}.values()
        if one.applied_to(policy.topology).document() != policy.topology.document()
    ]
    tried = _try(history, proposals, progress)
    # Where lineages like the runaway one do come to an end, the type is a poll.
    polls = [_as_poll(one) for one in tried if not one.is_safe and _looks_like_a_poll(one)]
    return [one for one in tried + _try(history, polls, progress) if one.result.changes]


def edited(text: str, proposals: list[Proposal]) -> str:
    """A topology file with the proposals in it, and its comments and layout kept."""
    document = tomlkit.parse(text)
    for proposal in proposals:
        tables = document.setdefault(proposal.section, tomlkit.table(is_super_table=True))
        if proposal.name not in tables:
            tables[proposal.name] = proposal.settings
            continue
        table = tables[proposal.name]
        for key, value in proposal.settings.items():
            own = list(table.get(key, [])) if isinstance(value, list) else None
            table[key] = value if own is None else own + [one for one in value if one not in own]
    return tomlkit.dumps(document)


def _try(
    history: History, proposals: list[Proposal], progress: Progress | None
) -> list[Suggestion]:
    rounds = (
        proposals[at : at + _TRIED_AT_ONCE] for at in range(0, len(proposals), _TRIED_AT_ONCE)
    )
    return [one for some in rounds for one in _try_in_one_reading(history, some, progress)]


def _try_in_one_reading(
    history: History, proposals: list[Proposal], progress: Progress | None
) -> list[Suggestion]:
    # Changes that the policy in force already makes to old traffic are not due to a proposal.
    topology = _enforced(history.policy().topology)
    topologies = [topology, *(proposal.applied_to(topology) for proposal in proposals)]
    as_it_is, *results = what_if(history.recording, topologies, Range(), progress)
    known = {(change.event, change.verdict, change.reason) for change in as_it_is.changes}
    for result in results:
        result.changes = [c for c in result.changes if (c.event, c.verdict, c.reason) not in known]
    return list(map(Suggestion, proposals, results))


def _enforced(topology: Topology) -> Topology:
    """In observe mode nothing is cut, so every proposal would look safe."""
    wirings = {n: one.model_copy(update={"mode": "enforce"}) for n, one in topology.wirings.items()}
    return topology.model_copy(update={"wirings": wirings})


def _for_spent(history: History, row: Row) -> Iterator[Proposal]:
    laps = tell(history, row).convergence
    if laps and laps.ignore:
        # The report lists only some of the paths, and its hint has them all.
        (hinted,) = tomllib.loads(laps.ignore)["types"].values()
        known = history.policy(row.time).for_type(laps.type).rules.ignore
        paths = [path for path in hinted["ignore"] if path not in known]
        table = _table(history.policy(), laps.type)
        table["ignore"] = list(dict.fromkeys([*table.get("ignore", []), *paths]))
        reason = f"the lineage exhausted its budget while only {', '.join(paths)} changed"
        if doubt := doubt_about_ids(laps):
            reason += f" ({doubt} first)"
        yield Proposal(
            "ignore", "types", laps.type, table, reason, history.id(row.home, row.offset)
        )


def _for_loop(history: History, row: Row) -> Iterator[Proposal]:
    index, policy, example = history.index, history.policy(), history.id(row.home, row.offset)
    first = None if row.repeats is None else index.get(row.home, row.repeats)
    causes = [
        index.get(row.home, one.cause) for one in (first, row) if one and one.cause is not None
    ]
    read = history.read([row, *filter(None, causes)])
    wiring = policy.current_name(row.wiring)
    if row not in read or wiring not in policy.topology.wirings or row.type in NOTES:
        return
    if first and (for_a_retry := list(_for_retry_chain(history, first, row, read[row][1]))):
        yield from for_a_retry
        return
    laps = laps_in(filter(None, causes), read)
    types, between = {one.type for one in causes if one}, None
    with if_possible():
        between = compare(types.pop(), laps, policy, None) if len(types) == 1 else None
    # A sample cannot tell new data from a timestamp.
    if between and between.unexplained and not between.sampled:
        reason = (
            f"{row.type} repeated with the same data, but the {between.type} before it had new data"
        )
        yield Proposal("stall", "wirings", wiring, {"rule": "stall"}, reason, example)
    elif _POLL_NAME.search(row.type) or says_unfinished(comparable_payload(read[row][1])):
        table = {"repeats": _POLLS_ALLOWED} | _table(policy, row.type)
        reason = "it was suppressed as a loop, but its type or status suggests a poll or a retry"
        yield Proposal("poll", "types", row.type, table, reason, example)


def _for_retry_chain(history: History, first: Row, row: Row, record: Record) -> Iterator[Proposal]:
    """A two-way sync has the same shape, so something on the lap must be named like a retry."""
    policy, example = history.policy(), history.id(row.home, row.offset)
    wiring, lap = policy.current_name(row.wiring), [row]
    if policy.current_name(first.wiring) == wiring or policy.wiring(wiring).rule != "repeat":
        return
    while len(lap) < min(row.depth - first.depth, _HOPS_READ) and (cause := lap[-1].cause):
        if not (hop := history.index.get(row.home, cause)):
            break
        lap.append(hop)
    names = [name for hop in lap for name in (hop.type, hop.wiring)]
    if not (sign := next(filter(_RELAY_NAME.search, names + [h.name for h in record.headers]), "")):
        return
    reason = (
        f"it only passed on the {row.type} of {first.wiring}, and the name {sign!a} suggests a "
        "retry chain"
    )
    yield Proposal("relay", "wirings", wiring, {"rule": "relay"}, reason, example)
    if retry := next(filter(_RELAY_NAME.search, (hop.type for hop in lap)), None):
        table = {"repeats": _RETRIES_ALLOWED} | _table(policy, retry)
        reason = "`relay` passes one retry of a record, and this allows for more"
        yield Proposal("poll", "types", retry, table, reason, example)


def _looks_like_a_poll(unsafe: Suggestion) -> bool:
    """Only a clock moved, and the lineages that it would break went on to something else."""
    broken = (one for one in unsafe.result.changes if one.effect is Effect.BREAKS_SPIRAL)
    return unsafe.proposal.kind == "ignore" and all(one.left_out == "noise" for one in broken)


def _as_poll(unsafe: Suggestion) -> Proposal:
    broken = (one for one in unsafe.result.changes if one.effect is Effect.BREAKS_SPIRAL)
    repeats = 2 * (max(change.unreached for change in broken) + 1)
    return unsafe.proposal._replace(
        kind="poll",
        settings=unsafe.proposal.settings | {"repeats": repeats},
        reason=f"{unsafe.proposal.reason}, and similar lineages finished by themselves",
    )


def _table(policy: Policy, type: str) -> dict[str, Any]:
    rules = policy.for_type(type).rules
    return rules.model_dump(mode="json", exclude_defaults=True, exclude={"preset"})
