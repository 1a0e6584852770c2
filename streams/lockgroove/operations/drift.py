"""What `apply` would do to a deployment's topics, and what it would leave different."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.destination_topics import destination_flaws, plan_destination
from lockgroove.kafka.topics import (
    changed_size_limits,
    check_topics,
    missing_topics,
    plan,
    visible_settings,
)


class DriftedSetting(NamedTuple):
    """A topic's setting that is not what the topology says.

    `apply` leaves it alone: someone may have meant it, and a shorter retention deletes records.
    """

    topic: str
    setting: str
    actual: str
    wanted: str
    key: str
    """The topology's key that says so."""

    @property
    def problem(self) -> str:
        said = f"{self.topic} has {self.setting}={self.actual}, but `{self.key}` says {self.wanted}"
        is_longer = self.setting == "retention.ms" and not 0 <= int(self.actual) < int(self.wanted)
        return said + " (restoring that deletes the older records)" * is_longer

    def command(self, bootstrap: str) -> str:
        words = ["kafka-configs.sh", "--bootstrap-server", bootstrap, "--alter"]
        words += ["--entity-type", "topics", "--entity-name", self.topic]
        return shlex.join([*words, "--add-config", f"{self.setting}={self.wanted}"])


def drifted_settings(
    cluster: Cluster, in_force: Topology, wanted: Topology
) -> list[DriftedSetting]:
    """Less those that applying `wanted` would set, and those that the broker does not show."""
    if cluster.is_mock:
        return []
    resized, existing = changed_size_limits(in_force, wanted), cluster.partition_counts()
    to_be_set = {(topic, "max.message.bytes") for topic in resized}
    if wanted.journal_retention != in_force.journal_retention:
        to_be_set |= {(one.name, "retention.ms") for one in plan(wanted)}
    stated = [one for one in _stated(wanted) if one[0] in existing and one[:2] not in to_be_set]
    shown, _ = visible_settings(cluster, sorted({one[0] for one in stated}))
    return [
        DriftedSetting(topic, setting, actual, str(value), key)
        for topic, setting, value, key in stated
        if (actual := shown.get(topic, {}).get(setting, str(value))) != str(value)
    ]


def _stated(topology: Topology) -> Iterator[tuple[str, str, int, str]]:
    """Each topic, setting and value that a key of the topology stands for, with that key."""
    for topic in plan(topology):
        if "retention.ms" in topic.config:
            yield topic.name, "retention.ms", topology.journal_retention, "journal_retention"
        if replicas := topology.topics.min_insync_replicas:
            yield topic.name, "min.insync.replicas", replicas, "topics.min_insync_replicas"
    for name, wiring in topology.wirings.items():
        if wiring.max_bytes and not wiring.topic:
            for raw in topology.raw_topics(name):
                yield raw, "max.message.bytes", wiring.max_bytes, f"wirings.{name}.max_bytes"


def topics_to_create(cluster: Cluster, topology: Topology) -> list[str]:
    """A lost topic that held state is an error, as it is for `apply`."""
    existing = cluster.partition_counts()
    own = [topic.name for topic in missing_topics(topology, existing, founded=True)]
    return own + [topic for topic in topology.destinations() if topic not in existing]


def check_existing_topics(cluster: Cluster, topology: Topology) -> None:
    """Raises what `apply` would, of topics whose partitions or settings are wrong."""
    if cluster.is_mock:
        return
    check_topics(cluster, topology)
    missing = topology.destinations().keys() - cluster.partition_counts().keys()
    planned = [plan_destination(topology, topic, cluster) for topic in missing]
    for flaw in destination_flaws(cluster, topology, planned):
        if flaw.is_fatal:
            raise LockgrooveError(f"{flaw.problem}; {flaw.fix}")
