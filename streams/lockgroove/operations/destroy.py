"""Lists what ending a deployment would delete and keep, and deletes it."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from msgspec import Struct

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.control import Controls, NoDeploymentError
from lockgroove.kafka.groups import commits_of, handler_groups, members_of
from lockgroove.kafka.lag import measure_handler_lag, measure_lag
from lockgroove.kafka.outbox import waiting_in_outbox
from lockgroove.kafka.reader import Reader
from lockgroove.operations.ownership import Holdings, holdings_of, holdings_of_others
from lockgroove.storage.memory import MemoryStore
from lockgroove.text.display import abridged

_BORROWED = {"topic": "adopted", "deliver_to": "a `deliver_to` topic"}
_RUNTIMES_COMMIT = re.compile(r"\d+:")  # See runtime/progress.py.
_GONE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND)
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Demolition(Struct, kw_only=True):
    deployment: str
    id: str | None = None
    """None if Kafka has no such deployment."""
    topics: list[str] = []
    groups: list[str] = []
    kept_topics: dict[str, str] = {}
    """Each topic that a policy names or that has the prefix, and why it stays."""
    kept_groups: dict[str, str] = {}
    running: dict[str, list[str]] = {}
    """The hosts of each group's members."""
    warnings: list[str] = []


def plan_demolition(cluster: Cluster, topology: Topology, *, keep_loops: bool) -> Demolition:
    names, existing = Names(topology.name), cluster.partition_counts()
    if cluster.is_mock:
        raise LockgrooveError("librdkafka's in-process cluster cannot delete topics; just stop it")
    try:
        controls = Controls.of_deployment(cluster, names)
    except NoDeploymentError:
        alike = sorted(topic for topic in existing if topic.startswith(names.of("")))
        others = holdings_of_others(cluster, names)[0] if alike else []
        kept = {one: _whose(one, others) or "no policy shows whose it is" for one in alike}
        return Demolition(deployment=names.prefix, kept_topics=kept)
    with controls, Reader(cluster, names.readers, seeks=True) as reader:
        ours = holdings_of(controls, reader)
        ours.add_borrowed(topology.document())  # It may be about to be applied.
        others, unread = holdings_of_others(cluster, names)
        plan = Demolition(deployment=names.prefix, id=controls.latest.deployment)
        for topic in sorted(existing):
            if why := _why_topic_stays(topic, ours, others, keep_loops=keep_loops):
                plan.kept_topics[topic] = why
            elif topic in ours.topics:
                plan.topics.append(topic)
        for group in _groups_with_prefix(cluster, names):
            if why := _why_group_stays(cluster, group, ours, others):
                plan.kept_groups[group] = why
            else:
                plan.groups.append(group)
        members = members_of(cluster, plan.groups).items()
        plan.running = {group: [one.host for one in some] for group, some in members if some}
        plan.warnings = list(_unchecked(unread))
        plan.warnings += _losses(controls, reader, plan, ours)
    return plan


def demolish(cluster: Cluster, plan: Demolition) -> None:
    """The control topic goes last, as it tells a second run what is left to delete.

    Groups go after topics. If Kafka refuses the topics, the handlers then still have their offsets.
    """
    require_stopped(plan)
    names = Names(plan.deployment)
    last = [[one] for one in (names.loop_keys, names.control) if one in plan.topics]
    _delete_topics(cluster, [one for one in plan.topics if [one] not in last])
    if plan.groups:
        _await(cluster.admin.delete_consumer_groups(plan.groups, request_timeout=TIMEOUT))
    for topics in last:
        _delete_topics(cluster, topics)


def require_stopped(plan: Demolition) -> None:
    if plan.running:
        raise LockgrooveError(
            f"{plan.deployment} is in use, so nothing was deleted. Stop the workers, handlers and "
            f"notifiers in {', '.join(plan.running)}, and whatever restarts them. One that was "
            "killed is listed until its session times out"
        )


def _why_topic_stays(
    topic: str, ours: Holdings, others: list[Holdings], *, keep_loops: bool
) -> str | None:
    if topic in ours.borrowed:
        return _BORROWED[ours.borrowed[topic]]
    if not topic.startswith(ours.names.of("")):
        return None
    if theirs := _whose(topic, others):
        return theirs
    if keep_loops and topic in ours.loop_topics:
        return "standing loops keep their state in it"
    return None if topic in ours.topics else "no policy names it"


def _whose(topic: str, others: list[Holdings]) -> str | None:
    for other in others:
        if topic in other.topics:
            return f"the deployment {other.names.prefix} owns it"
        if topic in other.borrowed:
            return f"the deployment {other.names.prefix} has used it"
    return None


def _unchecked(unread: Mapping[str, str]) -> Iterator[str]:
    """One warning for each reason, however many deployments share it."""
    for why in dict.fromkeys(unread.values()):
        names = ", ".join(name for name in unread if unread[name] == why)
        yield (
            f"the policies of other deployments cannot be read ({why}): {names}. That matters only "
            "if one of them has adopted, or delivers to, a topic that is to be deleted"
        )


def _groups_with_prefix(cluster: Cluster, names: Names) -> list[str]:
    listing = cluster.admin.list_consumer_groups(request_timeout=TIMEOUT).result()
    if listing.errors:
        raise LockgrooveError(f"a broker did not list its groups: {listing.errors[0]}; try again")
    return sorted(one.group_id for one in listing.valid if one.group_id.startswith(names.of("")))


def _why_group_stays(
    cluster: Cluster, group: str, ours: Holdings, others: list[Holdings]
) -> str | None:
    for other in others:
        is_nearer = len(other.names.prefix) > len(ours.names.prefix)
        if group in other.groups or (is_nearer and other.has_group(group)):
            return f"the deployment {other.names.prefix} owns it"
    if not ours.has_group(group):
        return "no policy names it"
    if ours.borrowed and group.startswith(ours.names.handler_group("")):
        commits = commits_of(cluster, group, cluster.partitions(*ours.borrowed))
        if not all(_RUNTIMES_COMMIT.match(one.metadata or "") for one in commits):
            return "a service that is not a Python handler keeps its place in it"
    return None


def _losses(controls: Controls, reader: Reader, plan: Demolition, ours: Holdings) -> Iterator[str]:
    """Work that would be lost. A deployment that is half deleted may be unable to say."""
    cluster = controls.cluster
    with suppress(LockgrooveError, KafkaException):
        topology = controls.policy.topology
        partitions = cluster.with_leaders(cluster.partitions(*plan.topics, *ours.borrowed))
        if waiting := sum(
            count
            for lag in measure_lag(controls, reader, partitions)
            for topic, count in lag.by_topic.items()
            if topic not in ours.borrowed
        ):
            yield f"records that no worker has finished with would be lost: {waiting:,}"
        in_outbox = waiting_in_outbox(cluster, reader, controls.names, MemoryStore) or {}
        if held := sum(in_outbox.values()):
            yield f"events that wait in the outbox would be lost: {held:,}"
        handlers = [one for one, group in handler_groups(controls).items() if group in plan.groups]
        for lag in measure_handler_lag(controls, reader, partitions, handlers):
            if lag.records:
                yield f"delivered events that {lag.stage} has not got past: {lag.records:,}"
        for wiring in filter(controls.is_stopped, topology.wirings):
            yield f"{wiring} is stopped, and its parked events would be lost"
    if ours.loop_topics.intersection(plan.topics):
        yield "standing loops would forget what they have done; --keep-loops keeps their topics"


def _delete_topics(cluster: Cluster, topics: Collection[str]) -> None:
    if not topics:
        return
    _await(cluster.admin.delete_topics(list(topics), request_timeout=TIMEOUT))
    deadline = time.monotonic() + TIMEOUT
    while left := cluster.partition_counts().keys() & topics:
        if time.monotonic() > deadline:
            raise LockgrooveError(
                f"{min(left)} is still there, or a client has had it created again. Stop whatever "
                "writes to it, and run this again"
            )
        time.sleep(0.1)


def _await(answers: Mapping[str, Future[Any]]) -> None:
    errors = {name: one.exception() for name, one in answers.items()}
    failed = {n: e.args[0] for n, e in errors.items() if e and e.args[0].code() not in _GONE}
    if not failed:
        return
    error, fix = failed[min(failed)], "Run this again to finish"
    if error.code() in _DENIED:
        fix = (
            "Run this again as an administrator, or with the ACLs that "
            "`lockgroove acls --allow-destroy` prints"
        )
    names = abridged(sorted(failed), 1)
    raise LockgrooveError(f"cannot delete {names}: {error.str().rstrip('.')}. {fix}")
