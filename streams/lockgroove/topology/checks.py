"""What is wrong, or looks wrong, with a topology whose every key is valid on its own."""

from base64 import b64decode
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from lockgroove.core.fingerprint.jsonpath import parse_path
from lockgroove.core.fingerprint.patterns import may_overlap
from lockgroove.core.grants.terms import ANY
from lockgroove.core.model.names import Names
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.reading import GIVE_BYTES
from lockgroove.core.policy.topology import RecoveryDefaults, Topology, When, Wiring
from lockgroove.core.policy.values import listed
from lockgroove.text.display import suggestion
from lockgroove.wire.decoders import protobuf

_KAFKAS_OWN = ("__consumer_offsets", "__transaction_state", "__share_group_state")


class Problem(NamedTuple):
    key: str
    message: str


def errors(topology: Topology) -> Iterator[Problem]:
    ours = Names(topology.name).own_topics() | set(map(topology.backfill_topic, topology.wirings))
    readers: dict[tuple[str, When | None], str] = {}
    inputs = topology.inputs()
    former_topics = {
        f"{topology.name}.raw.{former}"
        for former, name in topology.renames().items()
        if not topology.wirings[name].topic
    }
    # Kafka will not create a topic whose name differs from another's only in `.` and `_`.
    spellings = {one.replace("_", "."): one for one in (*topology.destinations(), *ours, *inputs)}
    for name, wiring in topology.wirings.items():
        topic, key = topology.raw_topic(name), f"wirings.{name}.topic"
        if topic in ours:
            yield Problem(
                key,
                f"{topic} is written by the worker, so reading it as input would create a loop; "
                "remove `topic`, and use `consumes` to react to delivered events",
            )
        elif wiring.topic in former_topics:
            yield Problem(key, f"{topic} is still read for a wiring that was renamed")
        elif (first := readers.setdefault((topic, _in_lower_case(wiring.when)), name)) != name:
            yield Problem(
                key,
                f"{first} also reads {topic}, and nothing tells their records apart. Give each "
                "wiring its own topic, or a `when` of its own; one with none takes the rest",
            )
        if wiring.deliver_to in ours:
            yield Problem(
                f"wirings.{name}.deliver_to",
                f"{wiring.deliver_to} is one of the deployment's own topics; name another",
            )
        elif wiring.deliver_to in inputs:
            yield Problem(
                f"wirings.{name}.deliver_to",
                f"{wiring.deliver_to} is also the raw topic of {inputs[wiring.deliver_to]}, so the "
                "worker would judge its own output; deliver to a topic that no wiring writes",
            )
        elif wiring.deliver_to in _KAFKAS_OWN:
            yield Problem(
                f"wirings.{name}.deliver_to", f"{wiring.deliver_to} is Kafka's own; name another"
            )
        elif (to := wiring.deliver_to) and (twin := spellings[to.replace("_", ".")]) != to:
            yield Problem(
                f"wirings.{name}.deliver_to",
                f"Kafka cannot have both {to} and {twin}, as it takes `_` for `.`; name another",
            )
        if wiring.recovery:
            yield from _recovery_errors(topology, name, wiring.recovery)
        yield from _decode_errors(topology, name)
    may_be_page = Policy(topology).may_be_must_deliver
    emitted_pages = [
        edge
        for edge in graph.declared_edges(topology)
        if may_be_page(edge.type) and edge.type in topology.wirings[edge.emitter].emits
    ]
    yield from map(_unstoppable, graph.cycles_among(emitted_pages))
    yield from _rename_errors(topology)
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
    yield from _delivery_warnings(topology)
    yield from _spending_warnings(topology)
    yield from _own_budget_warnings(topology)
    yield from _chat_warnings(topology)
    # A cycle that `emits` declares is an error. `type` is only a fallback, which may go unused.
    yield from map(_unstoppable, graph.cycles(topology, Policy(topology).may_be_must_deliver))
    declared = all(map(graph.declared_types, wirings.values()))
    emitted = [name for one in wirings.values() for name in graph.declared_types(one)]
    for name, wiring in wirings.items():
        for pattern in wiring.consumes if declared else ():
            if not any(may_overlap(pattern, type) for type in emitted):
                yield Problem(f"wirings.{name}.consumes", f"no wiring emits {pattern}")
        for number, echo in enumerate(wiring.echoes if declared else ()):
            if not any(may_overlap(echo.of, type) for type in emitted):
                yield Problem(f"wirings.{name}.echoes[{number}].of", f"no wiring emits {echo.of}")
        yield from _decode_warnings(name, wiring)
        if wiring.topic and (wiring.subject_limit or topology.has_rate):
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


def _delivery_warnings(topology: Topology) -> Iterator[Problem]:
    wirings, destinations = topology.wirings, topology.destinations()
    writers = topology.writers()
    for topic in dict.fromkeys(map(topology.raw_topic, wirings)):
        names = writers[topic]
        if all(wirings[name].when for name in names):
            yield Problem(
                f"wirings.{names[0]}.when",
                f"a record of {topic} that fits no `when` will be rejected; add a wiring on that "
                "topic with no `when`, to take the rest",
            )
        guarded = next(filter(None, (wirings[name].deliver_to for name in names)), None)
        for name in (name for name in names if guarded and not wirings[name].deliver_to):
            yield Problem(
                f"wirings.{name}",
                f"it has no `deliver_to`, so consumers that move from {topic} to {guarded} will "
                "no longer get its records",
            )
    if topology.has_rate and destinations:
        yield Problem(
            "budget.rate",
            "a consumer of a `deliver_to` topic is paced only if it obeys ce_lineagenotbefore; "
            "for any other, the rate refuses events past `max_delay` and delays none",
        )
    for name, wiring in wirings.items():
        if wiring.split and wiring.deliver_to:
            yield Problem(
                f"wirings.{name}.split",
                f"the consumers of {wiring.deliver_to} will get each element as a JSON record of "
                "its own, and not the batch",
            )
        if destinations and wiring.kind == "handler" and not wiring.consumes:
            yield Problem(
                f"wirings.{name}",
                "it has no `consumes`, so `lockgroove acls` lets it read no `deliver_to` topic",
            )


def _rename_errors(topology: Topology) -> Iterator[Problem]:
    holders = {name: name for name in topology.wirings}
    for name, wiring in topology.wirings.items():
        for former in wiring.renamed_from or ():
            if (other := holders.setdefault(former, name)) != name:
                yield Problem(
                    f"wirings.{name}.renamed_from",
                    f"{former} is also a name of the wiring {other}; a name can belong to only one",
                )


def _recovery_errors(topology: Topology, name: str, table: RecoveryDefaults) -> Iterator[Problem]:
    wirings = topology.wirings
    handlers = [one for one, wiring in wirings.items() if wiring.kind == "handler"]
    if table.to and table.to not in handlers:
        fix = suggestion(table.to, handlers)
        yield Problem(f"wirings.{name}.recovery.to", f"there is no handler {table.to}; {fix}")
    for other in (one for one in table.then if one not in (*wirings, ANY)):
        fix = suggestion(other, wirings)
        yield Problem(f"wirings.{name}.recovery.then", f"there is no wiring {other}; {fix}")


def _decode_errors(topology: Topology, name: str) -> Iterator[Problem]:
    for number, step in enumerate(topology.wirings[name].decode or ()):
        key = f"wirings.{name}.decode[{number}]"
        if step.needs_registry and not topology.schema_registry:
            yield Problem(key, "set `descriptors` and `message`, or a `schema_registry`")
        elif step.message and step.descriptors_base64 is not None:
            try:
                protobuf.from_descriptors(b64decode(step.descriptors_base64), step.message)
            except ValueError as error:
                yield Problem(key, f"{step.descriptors or 'descriptors_base64'}: {error}")


def _decode_warnings(name: str, wiring: Wiring) -> Iterator[Problem]:
    gives = {parse_path(step.path): step.formats[-1] for step in wiring.decode or ()}
    for path in map(parse_path, listed(wiring.split)):
        for at, last in gives.items():
            are_the_elements = at == path and bool(at) and at[-1].key is None
            if path[: len(at)] == at and last in GIVE_BYTES and not are_the_elements:
                said = f'{last} gives bytes, which cannot be split; end that `as` with "json"'
                yield Problem(f"wirings.{name}.split", said)
    if "xml" in gives.values():
        after = dropwhile(lambda step: step.formats[-1] != "xml", wiring.decode or ())
        paths = [*listed(wiring.split), *(step.path for step in list(after)[1:])]
        for text in (one for one in paths if "[*]." in one):
            said = f"in XML a name that occurs once is no array, so {text} would miss it; use `..`"
            yield Problem(f"wirings.{name}", said)
    for path in map(parse_path, listed(wiring.token_in_text)):
        if gives.get(path) in ("form", "xml", "mime", "protobuf"):
            said = f'{gives[path]} gives an object there, and not text; name a member, or "$..*"'
            yield Problem(f"wirings.{name}.token_in_text", said)


def _spending_warnings(topology: Topology) -> Iterator[Problem]:
    wirings, cap = topology.wirings, topology.account_budget
    starters = [name for name, wiring in wirings.items() if wiring.may_start_lineages]
    with_accounts = [one for one in starters if wirings[one].account or wirings[one].account_from]
    if cap and not with_accounts:
        said = "it applies to nothing; set `account_from` or `account` on a source"
        yield Problem("account_budget", said)
    for name in with_accounts:
        key = f"wirings.{name}.account{'_from' * bool(wirings[name].account_from)}"
        if not cap:
            yield Problem(key, "nothing caps the account; add an `[account_budget]` table")
        if wirings[name].subject_limit:
            said = "`subject_limit` counts apart the accounts that share a subject"
            yield Problem(key, f"its lineages are placed by account, so {said}")
    for name, wiring in wirings.items():
        if wiring.reserve is None:
            continue
        key, needed = f"wirings.{name}.reserve", wiring.reserve.amounts.plus(wiring.charge.amounts)
        for unit, amount in needed._asdict().items():
            limits = [getattr(topology.budget_of(one), unit) for one in starters]
            caps = [getattr(cap, unit, None)] if with_accounts == starters else []
            for some in (limits, caps):
                if some and all(limit is not None and amount > limit for limit in some):
                    said = f"it is more than the whole {unit} budget, so no call will be permitted"
                    yield Problem(key, said)
            is_limited = any(one is not None for one in (*limits, getattr(cap, unit, None)))
            if is_limited and not amount and any(needed):
                yield Problem(key, f"it has no `{unit}`, so calls can overspend that budget")
        if wiring.topic:
            said = (
                f"requests for permits are written to {wiring.topic}, where its consumers see them"
            )
            yield Problem(key, said)


def _own_budget_warnings(topology: Topology) -> Iterator[Problem]:
    wirings = topology.wirings
    if not any(wiring.budget for wiring in wirings.values()):
        return
    for source, reached in graph.downstream(topology).items():
        for name in sorted(reached):
            if not (reserve := wirings[name].reserve):
                continue
            for unit, amount in (
                reserve.amounts.plus(wirings[name].charge.amounts)._asdict().items()
            ):
                limit = getattr(wirings[source].budget, unit, None)
                if limit is not None and amount > limit:
                    yield Problem(
                        f"wirings.{source}.budget.{unit}",
                        f"it is less than {name} reserves, so {name} will not be called in the "
                        "lineages that this wiring starts",
                    )


def _chat_warnings(topology: Topology) -> Iterator[Problem]:
    policy = Policy(topology)
    for name, wiring in topology.wirings.items():
        # A root has no path, so no rule can fire on a source that never joins a lineage.
        has_causes = wiring.kind == "handler" or wiring.needs_joining or wiring.token_header
        if wiring.rule == "stall" or not has_causes:
            continue
        if types := _chat_types(wiring, policy):
            may = "can emit" if graph.declared_types(wiring) else "has no `emits`, so it may emit"
            yield Problem(
                f"wirings.{name}.rule",
                f"it {may} {', '.join(types)}, with the `chat` preset. `{wiring.rule}` cuts a "
                "conversation as soon as a message or a tool's result comes again, even if it is "
                'getting somewhere; set rule = "stall"',
            )


def _chat_types(wiring: Wiring, policy: Policy) -> list[str]:
    """The tables with that preset that may apply to what it emits. No rule fires on a poll."""
    tables: list[str | None] = []
    for type in graph.declared_types(wiring) or ["*"]:
        # A table that fits the whole of a pattern hides the shorter ones.
        covering = policy.for_type(type).pattern
        tables.append(covering)
        if "*" in type:
            tables += (
                one
                for one in policy.topology.types
                if may_overlap(type, one) and ("*" not in one or len(one) >= len(covering or ""))
            )
    return [
        name
        for name, rules in policy.topology.types.items()
        if name in tables and rules.preset == "chat" and rules.repeats is None
    ]


def _in_lower_case(when: When | None) -> When | None:
    return when.model_copy(update={"header": when.header.lower()}) if when and when.header else when


def _unstoppable(cycle: graph.Cycle) -> Problem:
    return Problem(
        f"wirings.{cycle[0].emitter}.emits",
        f"nothing could stop the cycle {graph.draw(cycle)}, because all its types are "
        "must-deliver; remove `must_deliver` from one of them",
    )
