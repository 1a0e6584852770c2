"""Founds a deployment, and changes its policy."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator

import structlog

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.changes import require_nothing_stranded
from lockgroove.core.policy.documents import require_version
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.destination_topics import ensure_destinations
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.registry import Registry
from lockgroove.kafka.suppressed import parked_events
from lockgroove.kafka.topics import (
    ensure_topics,
    require_adopted_topics,
    set_retention,
    set_size_limits,
)
from lockgroove.wire.envelopes import POSITIONS, Position
from lockgroove.wire.records import Output, Partition

_ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"

log = structlog.get_logger()


def position_output(topic: str, position: Position) -> Output:
    key = f"{position.topic}/{position.partition}/{position.mark}".encode()
    return Output(topic, POSITIONS.encode(position), key, 0)


def read_positions(cluster: Cluster, names: Names, mark: str) -> dict[Partition, int]:
    return read_marks(cluster, names)[mark]


def read_marks(cluster: Cluster, names: Names) -> dict[str, dict[Partition, int]]:
    """The whole positions topic, by mark."""
    with Reader(cluster, names.readers) as reader:
        values = {one.key(): one.value() for one in reader.read_topic(names.positions)}
    marks: dict[str, dict[Partition, int]] = defaultdict(dict)
    for one in map(POSITIONS.decode, values.values()):
        marks[one.mark][one.topic, one.partition] = one.offset
    return marks


def has_journal(cluster: Cluster, names: Names) -> bool:
    with Reader(cluster, names.readers) as reader:
        return any(True for _ in reader.read({(names.journal, 0): 0}))


def founding(controls: Controls, topology: Topology, by: str) -> tuple[str, list[Output]]:
    """A new deployment's id, and the records that found it."""
    deployment = "".join(secrets.choice(_ID_LETTERS) for _ in range(8))
    return deployment, list(_change(controls, topology, NEWEST, deployment, by, "the first policy"))


def apply(
    controls: Controls,
    topology: Topology,
    *,
    by: str,
    why: str,
    upgrade: bool = False,
    abandon: Collection[str] = (),
) -> bool:
    """Make `topology` the policy, with `upgrade` at the newest version. False if it already is."""
    check_change(controls, topology, upgrade=upgrade, abandon=abandon)
    ensure_topics(controls.cluster, topology, founded=True)
    ensure_destinations(controls.cluster, topology, controls.policy.topology.destinations())
    if topology.journal_retention != controls.policy.topology.journal_retention:
        set_retention(controls.cluster, topology)
    set_size_limits(controls.cluster, controls.policy.topology, topology)

    def decide() -> Iterator[Output]:
        current = controls.policy
        version = NEWEST if upgrade else current.version
        if version != current.version or not current.follows(topology):
            yield from _change(controls, topology, version, controls.latest.deployment, by, why)

    return controls.amend(decide)


def check_change(
    controls: Controls, topology: Topology, *, upgrade: bool = False, abandon: Collection[str] = ()
) -> None:
    """`abandon` are the wirings that may be dropped though stopped, or with parked events."""
    require_version(topology, NEWEST if upgrade else controls.policy.version)
    current = controls.policy.topology
    if topology.partitions != current.partitions:
        raise LockgrooveError(
            f"partitions: the count is fixed at {current.partitions}, because lineage tokens "
            "contain a partition number"
        )
    require_nothing_stranded(
        current,
        topology,
        is_stopped=controls.is_stopped,
        count_parked=lambda wiring: len(parked_events(controls, wiring)),
        abandoned=abandon,
    )
    require_adopted_topics(topology, controls.cluster.partition_counts())
    newly_whole = _read_from_start(topology) - _read_from_start(current)
    if late := newly_whole.intersection(current.adopted_topics()):
        raise LockgrooveError(
            f"read_from: {min(late)} is being read already, so its older records cannot come "
            "first. Apply a topology without its wirings, and then add them again with an empty "
            "`deliver_to` topic"
        )
    kept = topology.inputs()
    for topic, wiring in current.inputs().items():
        if topic not in kept and _has_unstamped(controls, topic):
            raise LockgrooveError(
                f"wirings.{wiring}: {topic} has records with no verdict yet, and they would never "
                "get one; stop its producers, let the worker catch up, and apply again. If the "
                "worker does not catch up, see `lockgroove input list`"
            )


def _read_from_start(topology: Topology) -> set[str]:
    wirings = topology.wirings.values()
    return {one.topic for one in wirings if one.topic and one.read_from == "start"}


def _has_unstamped(controls: Controls, topic: str) -> bool:
    cluster = controls.cluster
    with Reader(cluster, controls.names.readers) as reader:
        return any(
            True for _ in reader.read_unconsumed(controls.names.stamp, cluster.partitions(topic))
        )


def _change(
    controls: Controls, topology: Topology, version: Version, deployment: str, by: str, why: str
) -> Iterator[Output]:
    url = topology.schema_registry
    yield from controls.change_policy(
        topology,
        version,
        deployment=deployment,
        time=wall_clock(),
        by=by,
        why=why,
        schema_ids=Registry(url).register_ours(topology, version) if url else {},
    )
    before = controls.policy.topology.adopted_topics() if controls.policies else []
    adopted = set(topology.adopted_topics()).difference(before)
    cluster, whole = controls.cluster, adopted & _read_from_start(topology)
    starts = cluster.end_offsets(cluster.partitions(*adopted - whole))
    starts |= cluster.start_offsets(cluster.partitions(*whole))
    for (topic, partition), offset in sorted(starts.items()):
        side = "start" if topic in whole else "end"
        log.info(f"reading an existing topic from its {side}", topic=topic, at=(partition, offset))
        # A backfill moves the last two back. One from an earlier adoption must not be resumed.
        for mark in ("stamped", "covered", "from"):
            yield position_output(
                controls.names.positions, Position(topic, partition, offset, mark)
            )
