"""The least that each role needs. The topic is what names a wiring, so these are its guard."""

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import Names
from lockgroove.core.policy import graph
from lockgroove.core.policy.topology import Topology, Wiring
from lockgroove.kafka.settings import wiring_role


class Acl(NamedTuple):
    role: str
    operations: tuple[str, ...]
    resource: str
    """`topic`, `group` or `transactional-id`."""
    name: str
    prefixed: bool = False

    def arguments(self, principal: str) -> str:
        """For Kafka's kafka-acls.sh."""
        words = ["--add", "--allow-principal", principal]
        words += (word for operation in self.operations for word in ("--operation", operation))
        words += [f"--{self.resource}", self.name]
        return shlex.join(words + ["--resource-pattern-type", "prefixed"] * self.prefixed)


def acls(
    topology: Topology, with_hooks: Iterable[str] = (), *, allow_destroy: bool = False
) -> list[Acl]:
    """`with_hooks` are the wirings that have an `on_exhausted` hook, which only their code says."""
    names = Names(topology.name)
    found = [*_worker(topology, names), *_operator(topology, names)]
    for resource in ("topic", "group") if allow_destroy else ():
        found.append(Acl("operator", ("Delete",), resource, names.of(""), prefixed=True))
    for name, wiring in topology.wirings.items():
        found += _wiring(topology, names, name, wiring)
    for name in with_hooks:
        found += [one for one in _hook(topology, names, name) if one not in found]
    found += [
        *(Acl("notifier", ("Read",), "topic", one) for one in (names.alarms, names.control)),
        Acl("notifier", ("Read",), "group", names.of("notify."), prefixed=True),
        Acl("notifier", ("Describe",), "group", names.readers),
    ]
    return found


def _worker(topology: Topology, names: Names) -> Iterator[Acl]:
    ours = names.of("")
    yield Acl(
        "worker", ("Read", "Write", "Create", "DescribeConfigs"), "topic", ours, prefixed=True
    )
    yield Acl("worker", ("Read",), "group", ours, prefixed=True)
    yield Acl("worker", ("Write",), "transactional-id", ours, prefixed=True)
    yield from _adopted("worker", topology)
    for topic in topology.destinations():
        yield Acl("worker", ("Write", "Create", "DescribeConfigs"), "topic", topic)


def _operator(topology: Topology, names: Names) -> Iterator[Acl]:
    role, ours = "operator", names.of("")
    yield Acl(
        role, ("Read", "Create", "DescribeConfigs", "AlterConfigs"), "topic", ours, prefixed=True
    )
    for topic in (names.journal, names.control, names.positions, names.grants, names.inputs):
        yield Acl(role, ("Write",), "topic", topic)
    for stem in ("backfill.", "loop.", "loop-"):
        yield Acl(role, ("Write",), "topic", names.of(stem), prefixed=True)
    yield Acl(role, ("Describe",), "group", ours, prefixed=True)
    yield Acl(role, ("Read",), "group", names.of("release."), prefixed=True)
    yield Acl(role, ("Write",), "transactional-id", names.control)
    for stem in ("release.", "backfill."):
        yield Acl(role, ("Write",), "transactional-id", names.of(stem), prefixed=True)
    yield from _adopted(role, topology)
    for topic in topology.destinations():
        yield Acl(role, ("Read", "Create", "DescribeConfigs"), "topic", topic)


def _adopted(role: str, topology: Topology) -> Iterator[Acl]:
    for topic in topology.adopted_topics():
        yield Acl(role, ("Read", "DescribeConfigs"), "topic", topic)


def _wiring(topology: Topology, names: Names, name: str, wiring: Wiring) -> Iterator[Acl]:
    role = wiring_role(name)
    for writer in (role, "gateway") if wiring.gateway else (role,):
        yield Acl(writer, ("Write",), "topic", topology.raw_topic(name))
    if wiring.kind == "source":
        return
    # The runtime checks a call's outputs against the topic's limit, so that they go all or none.
    yield Acl(role, ("DescribeConfigs",), "topic", topology.raw_topic(name))
    from_the_judge = names.recovery, names.permits, names.halts
    for topic in (*_consumed(topology, names, wiring), names.control, *from_the_judge):
        yield Acl(role, ("Read",), "topic", topic)
    yield Acl(role, ("Read",), "group", names.handler_group(topology.first_name(name)))
    yield Acl(role, ("Describe",), "group", names.readers)
    if wiring.cooldown or wiring.max_attempts:
        for topic in (names.loop(topology.first_name(name)), names.loop_keys, names.loop_log):
            yield Acl(role, ("Read", "Write", "Create"), "topic", topic)


def _hook(topology: Topology, names: Names, name: str) -> Iterator[Acl]:
    role = wiring_role(name)
    for topic in (names.control, names.halts, names.journal):
        yield Acl(role, ("Read",), "topic", topic)
    yield Acl(role, ("Read",), "group", names.hook_group(topology.first_name(name)))
    yield Acl(role, ("Describe",), "group", names.readers)


def _consumed(topology: Topology, names: Names, wiring: Wiring) -> list[str]:
    if topology.destinations() and wiring.consumes:
        return sorted(graph.topics_with(topology, wiring.consumes))
    return [names.of(Ruling.DELIVERED)]
