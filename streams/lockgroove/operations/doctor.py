"""Checks a cluster against a topology, and says how to fix each problem it finds."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType

from lockgroove.core.alarms.inputs import describe, fix_for
from lockgroove.core.alarms.messages import resume_command
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.model.tokens import Keyring, SigningKey
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.control import Controls, NoDeploymentError
from lockgroove.kafka.destination_topics import destination_flaws
from lockgroove.kafka.groups import members_of, stamped_positions
from lockgroove.kafka.inputs import Inputs, LiveTopic, TopicIds
from lockgroove.kafka.lag import FAR_BEHIND
from lockgroove.kafka.registry import Registry
from lockgroove.kafka.settings import FILE_VARIABLE
from lockgroove.kafka.topics import (
    check_own_topics,
    compacted_inputs,
    input_troubles,
    plan,
    require_adopted_topics,
    untimed_inputs,
    visible_settings,
)
from lockgroove.operations.bypasses import Bypass, Sign, survey_groups
from lockgroove.operations.clients import try_clients
from lockgroove.operations.drift import drifted_settings
from lockgroove.text.display import abridged
from lockgroove.wire.records import Partition
from lockgroove.worker.keys import read_secrets, require_keys_in_use, unwrap_hash_key

OK, WARNING, ERROR = "ok", "warning", "error"


Troubles = Iterator[tuple[str, str, str]]
"""A level, the problem, and its fix."""
_Positions = Callable[[], dict[Partition, int]]


class Diagnosis(NamedTuple):
    level: str
    check: str
    message: str
    mend: str = ""
    """How to fix the problem."""


def examine(cluster: Cluster, topology: Topology) -> Iterator[Diagnosis]:
    # The file and the policy in force may have the same problem.
    yield from dict.fromkeys(_examine(cluster, topology))


def _examine(cluster: Cluster, topology: Topology) -> Iterator[Diagnosis]:
    try:
        metadata = cluster.metadata()
    except LockgrooveError as error:
        yield _failed("connection", error)
        return
    yield Diagnosis(OK, "connection", f"{len(metadata.brokers)} broker(s) at {cluster.bootstrap}")
    broker = _broker_settings(cluster, metadata)
    yield from _guarded("security", _security(cluster, broker))
    yield from _guarded("client settings", _client_settings(cluster, topology, broker))
    if topology.schema_registry:
        yield from _guarded("registry", _registry(topology.schema_registry))
    try:
        require_adopted_topics(topology, metadata.topics)
    except LockgrooveError as error:
        yield _failed("topics", error)
    try:
        controls = Controls.of_deployment(cluster, Names(topology.name))
    except NoDeploymentError:
        yield Diagnosis(
            WARNING, "deployment", "the deployment does not exist yet", "start `lockgroove worker`"
        )
        if any(one.name in metadata.topics for one in plan(topology)):  # created beforehand
            yield from _guarded("topics", _topic_settings(cluster, topology, metadata))
        return
    except LockgrooveError as error:
        yield _failed("deployment", error)
        return
    with controls:
        yield from _guarded("version", _version(controls, topology))
        yield from _guarded("policy", _policy(controls, topology))
        if "LOCKGROOVE_SECRET" in os.environ:
            yield from _guarded("secret", _secret(controls))
        in_force = controls.policy.topology
        yield from _guarded("topics", _topics(cluster, in_force, metadata))
        yield from _guarded("replication", _replication(cluster, in_force, metadata))
        stamped = cache(partial(_stamped, controls))
        yield from _guarded("inputs", _inputs(controls, stamped))
        if in_force.destinations():
            yield from _guarded("deliveries", _deliveries(cluster, in_force))
        if in_force.adopted_topics():
            yield from _guarded("consumers", _consumers(cluster, in_force))
        yield from _guarded("workers", _workers(controls, stamped))


def _guarded(check: str, troubles: Troubles) -> Iterator[Diagnosis]:
    """One check that cannot be made must not hide the others."""
    try:
        found = [Diagnosis(level, check, said, fix) for level, said, fix in troubles]
    except LockgrooveError as error:
        found = [_failed(check, error)]
    except KafkaException as error:
        said = f"the check could not be run: {error.args[0].str()}"
        found = [
            Diagnosis(
                WARNING,
                check,
                said,
                "run this with the operator's credentials; see `lockgroove acls`",
            )
        ]
    yield from found or [Diagnosis(OK, check, "")]


def _failed(check: str, error: LockgrooveError) -> Diagnosis:
    return Diagnosis(ERROR, check, str(error))  # Its message has the fix.


def _broker_settings(cluster: Cluster, metadata: Any) -> dict[str, str | None]:
    """None is a setting with no value. An authorizer or a managed cluster may hide them all."""
    broker = ConfigResource(ResourceType.BROKER, str(min(metadata.brokers)))
    answer = cluster.admin.describe_configs([broker], request_timeout=TIMEOUT)[broker]
    return {} if answer.exception() else {name: one.value for name, one in answer.result().items()}


def _security(cluster: Cluster, broker: dict[str, str | None]) -> Troubles:
    if "ssl" not in cluster.protocol:
        yield (
            WARNING,
            "payloads and lineage tokens are sent unencrypted",
            "set security.protocol=SASL_SSL",
        )
    if "authorizer.class.name" in broker and not broker["authorizer.class.name"]:
        said = "the brokers have no authorizer, so anyone can write as any wiring"
        yield (
            WARNING,
            said,
            "set authorizer.class.name, and add the ACLs that `lockgroove acls` prints",
        )


def _client_settings(
    cluster: Cluster, topology: Topology, broker: dict[str, str | None]
) -> Troubles:
    shown = {name: value for name, value in broker.items() if value}
    for stops_the_role, said in try_clients(cluster.bootstrap, topology, shown):
        if stops_the_role:
            yield ERROR, said, f"correct the file named by {FILE_VARIABLE}, or the variable"
        else:
            yield WARNING, said, "none is needed; remove the setting to end this warning"


def _registry(url: str) -> Troubles:
    try:
        Registry(url).check()
    except LockgrooveError as error:
        yield ERROR, str(error), "check `schema_registry` and LOCKGROOVE_REGISTRY_*"


def _version(controls: Controls, topology: Topology) -> Troubles:
    number = controls.policy.version.number
    if number == NEWEST.number:
        yield OK, f"{number}, the newest", ""
        return
    said = f"the deployment is at version {number}; the newest is {NEWEST.number}"
    if topology.version_needed > number:
        said += f"; the file needs {topology.version_needed}"
    yield WARNING, said, "see `lockgroove apply --upgrade --dry-run`"


def _policy(controls: Controls, topology: Topology) -> Troubles:
    if not controls.policy.follows(topology):
        yield (
            WARNING,
            "the topology file is not the policy in force",
            "see `lockgroove apply --dry-run`",
        )
    for wiring in filter(controls.is_stopped, controls.policy.topology.wirings):
        yield WARNING, f"{wiring} is stopped", resume_command(wiring)


def _secret(controls: Controls) -> Troubles:
    secrets = read_secrets()
    keys = [SigningKey(secret, controls.latest.deployment) for secret in secrets]
    require_keys_in_use(controls, Keyring(keys, unwrap_hash_key(controls, keys)))
    if len(secrets[0]) < 16:
        yield (
            WARNING,
            "LOCKGROOVE_SECRET is short enough to be guessed",
            "rotate to a secret of 32 random characters",
        )


def _topics(cluster: Cluster, topology: Topology, metadata: Any) -> Troubles:
    for one in plan(topology):
        if one.name in metadata.topics:
            continue
        if one.holds_state and not one.is_on_demand:
            fix = "restore the topic, or start over with a new `name` in the topology"
            yield ERROR, f"{one.name} is missing", fix
        elif one.name == Names(topology.name).inputs:  # Older workers do without it.
            fix = "a worker of this release creates it when it starts; see `lockgroove topics`"
            yield WARNING, f"{one.name} does not exist yet", fix
        else:
            yield ERROR, f"{one.name} is missing", "restart a worker"
    yield from _topic_settings(cluster, topology, metadata)


def _topic_settings(cluster: Cluster, topology: Topology, metadata: Any) -> Troubles:
    try:
        check_own_topics(cluster, topology)
    except LockgrooveError as error:
        yield ERROR, str(error), ""
    yield from ((ERROR, trouble, "") for trouble in input_troubles(cluster, topology))
    settings, _ = visible_settings(cluster, list(topology.inputs().keys() & metadata.topics))
    for one in drifted_settings(cluster, topology, topology):
        yield WARNING, one.problem, one.command(cluster.bootstrap)
    for topic in compacted_inputs(topology, settings):
        said = f"{topic} is compacted, so a record can be replaced before it gets a verdict"
        yield WARNING, said, "set min.compaction.lag.ms above the longest outage of the workers"
    for topic in untimed_inputs(topology, settings):
        said = f"rate limits will treat a backlog in {topic} as a burst"
        yield WARNING, said, "set message.timestamp.type=LogAppendTime"


def _replication(cluster: Cluster, topology: Topology, metadata: Any) -> Troubles:
    topics = [one.name for one in plan(topology) if one.name in metadata.topics]
    troubles: dict[tuple[str, str, str], list[str]] = {}
    for topic, settings in visible_settings(cluster, topics)[0].items():
        for trouble in _replica_troubles(metadata.topics[topic].partitions.values(), settings):
            troubles.setdefault(trouble, []).append(topic)
    for (level, said, fix), which in troubles.items():
        yield level, f"{said}: {abridged(which, 1)}", fix


def _replica_troubles(partitions: Collection[Any], settings: Mapping[str, str]) -> Troubles:
    copies = min(len(one.replicas) for one in partitions)
    # A broker without this setting, such as Redpanda, writes to a majority.
    needed = int(settings.get("min.insync.replicas", copies // 2 + 1))
    if copies < 3:
        fix = (
            "set topics.replication_factor = 3, and add replicas to the existing topics "
            "with a partition reassignment"
        )
        yield WARNING, "fewer than three replicas", fix
    elif needed < 2:
        yield WARNING, "writes are acknowledged by one replica", "set min.insync.replicas=2"
    if min(len(one.isrs) for one in partitions) < min(needed, copies):
        fix = "bring the unavailable brokers back online"
        yield ERROR, "too few replicas are in sync to accept writes", fix
    if settings.get("unclean.leader.election.enable") == "true":
        fix = "set unclean.leader.election.enable=false"
        yield ERROR, "a stale replica may become the leader", fix


def _inputs(controls: Controls, read_stamped: _Positions) -> Troubles:
    """What the workers have reported, and what the next one to start would find."""
    cluster, topology = controls.cluster, controls.policy.topology
    with Inputs(cluster, controls.names) as inputs:
        inputs.sync()
    paused = {state.at: state for state in inputs.paused(topology)}
    for state in paused.values():
        assert state.trouble, "a paused partition has its trouble"
        yield ERROR, describe(state, state.trouble), fix_for(state, state.trouble)
    ids = TopicIds(cluster, topology.inputs()).result()
    recreated = {
        topic
        for topic, live in ids.items()
        if isinstance(live, LiveTopic)
        and (first := inputs.states.get((topic, 0)))
        and first.topic_id not in ("", live.id)
    }
    for topic in sorted(recreated):
        said = f"{topic} was deleted and created again, and no worker has read it since"
        yield WARNING, said, "start a worker, which reads it from its start"
    stamped = read_stamped()
    for at, start in cluster.start_offsets(cluster.with_leaders(stamped)).items():
        if start > stamped[at] and at not in paused and at[0] not in recreated:
            said = f"records in {at[0]} partition {at[1]} were deleted before a worker read them"
            yield ERROR, said, "start a worker, and then see `lockgroove input list`"


def _deliveries(cluster: Cluster, topology: Topology) -> Troubles:
    for is_fatal, problem, fix in destination_flaws(cluster, topology):
        yield ERROR if is_fatal else WARNING, problem, fix


def _consumers(cluster: Cluster, topology: Topology) -> Troubles:
    groups, bypasses, unchecked, listing_errors = survey_groups(cluster, topology)
    for bypass in bypasses:
        yield WARNING, *_describe_bypass(bypass)
    for why, names in unchecked.items():
        said = f"these groups could not be checked, and may bypass the guard: {abridged(names)}"
        fix = "check them with kafka-consumer-groups.sh --describe, as an administrator"
        yield WARNING, f"{said} ({why})", fix
    for why in listing_errors:
        said = f"a broker did not list its groups, and they may bypass the guard ({why})"
        yield WARNING, said, "run this again"
    if not (bypasses or unchecked or listing_errors):
        said = f"none of the {len(groups):,} groups that this principal sees bypasses the guard"
        yield OK, said, ""


def _describe_bypass(bypass: Bypass) -> tuple[str, str]:
    """The problem, and its fix."""
    group, topic, instead = bypass.group, bypass.topic, " and ".join(bypass.instead)
    if bypass.sign is Sign.OFFSETS_ON_BOTH:
        return (
            f"the group {group} is assigned nothing now, and has offsets on {topic} as well as on "
            f"{instead}, so it may bypass the guard",
            f"if it has moved, delete its offsets on {topic}, with kafka-consumer-groups.sh "
            "--delete-offsets",
        )
    reads = "reads" if bypass.sign is Sign.ASSIGNMENT else "is assigned nothing now, but last read"
    said = f"the group {group} {reads} {topic} directly, so it bypasses the guard"
    return said, f"point it at {instead}"


def _stamped(controls: Controls) -> dict[Partition, int]:
    raw = controls.cluster.partitions(*controls.policy.topology.inputs())
    return stamped_positions(controls, raw)


def _workers(controls: Controls, read_stamped: _Positions) -> Troubles:
    cluster, names = controls.cluster, controls.names
    if not members_of(cluster, [names.judge]).get(names.judge):
        yield ERROR, "no worker is running", "start `lockgroove worker`"
    stamped, raw = read_stamped(), cluster.partitions(*controls.policy.topology.inputs())
    behind = sum(end - stamped.get(at, 0) for at, end in cluster.end_offsets(raw).items())
    if behind > FAR_BEHIND:
        yield (
            WARNING,
            f"about {behind:,} records are waiting for a worker",
            "add workers, up to one per journal partition (`partitions`)",
        )
