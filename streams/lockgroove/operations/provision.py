"""The topics of a deployment, for clusters where someone else has to create them."""

import shlex
from typing import NamedTuple

from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.jobs.stores import ACTS_KEPT
from lockgroove.kafka.destination_topics import plan_destination
from lockgroove.kafka.topics import TUNING, TopicPlan, plan, replication_settings


class NeededTopic(NamedTuple):
    name: str
    partitions: int
    replication_factor: int | None
    settings: dict[str, str]
    tuning: dict[str, str]
    """Settings that may be left out."""

    def arguments(self, *, tuned: bool) -> str:
        """For Kafka's kafka-topics.sh."""
        words = ["--create", "--if-not-exists", "--topic", self.name]
        words += ["--partitions", str(self.partitions)]
        if self.replication_factor:
            words += ["--replication-factor", str(self.replication_factor)]
        for name, value in (self.settings | (self.tuning if tuned else {})).items():
            words += ["--config", f"{name}={value}"]
        return shlex.join(words)


def needed_topics(topology: Topology) -> list[NeededTopic]:
    # One that is delivered from an adopted topic is made like it, and only Kafka knows how that is.
    destinations = [
        plan_destination(topology, topic)
        for topic, wirings in topology.destinations().items()
        if not topology.wirings[wirings[0]].topic
    ]
    return [
        NeededTopic(
            one.name,
            one.partitions,
            topology.topics.replication_factor,
            {name: value for name, value in one.config.items() if name not in TUNING}
            | replication_settings(topology.topics),
            {name: value for name, value in one.config.items() if name in TUNING},
        )
        for one in (*plan(topology), *destinations, *_cooldown_topics(topology))
    ]


def _cooldown_topics(topology: Topology) -> list[TopicPlan]:
    names = Names(topology.name)
    loops = [
        names.loop(topology.first_name(name))
        for name, wiring in topology.wirings.items()
        if wiring.cooldown or wiring.max_attempts
    ]
    if not loops:
        return []
    kept = {"cleanup.policy": "delete", "retention.ms": str(ACTS_KEPT)}
    return [
        *(TopicPlan(name, 1, {"cleanup.policy": "compact"}) for name in (*loops, names.loop_keys)),
        TopicPlan(names.loop_log, 1, kept),
    ]
