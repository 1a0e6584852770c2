"""What an upgrade of a deployment changes, and what must run the new release before it."""

from contextlib import suppress

from confluent_kafka import KafkaException
from msgspec import Struct

from lockgroove.core.policy.versions import NEWEST, VERSIONS
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.control import Controls


class Program(Struct, frozen=True):
    name: str
    owner: str | None = None
    hosts: list[str] | None = None
    """Where it is running, one entry for each process. None if Kafka cannot say."""


class UpgradePlan(Struct, frozen=True, rename={"current": "from", "newest": "to"}):
    current: int
    newest: int
    changes: list[str]
    must_upgrade: list[Program]


def plan_upgrade(controls: Controls) -> UpgradePlan | None:
    """None if the deployment is at the newest version."""
    names, policy = controls.names, controls.policy
    ahead = VERSIONS[policy.version.number :]
    if not ahead:
        return None
    cluster = controls.cluster
    programs = [Program("every worker", hosts=_hosts(cluster, names.stamp))]
    programs += (
        Program(
            f"the Python handler of {name}", one.owner, _hosts(cluster, names.handler_group(name))
        )
        for name, one in policy.topology.wirings.items()
        if one.kind == "handler"
    )
    programs.append(Program("the notifier, the console, and every copy of the lockgroove command"))
    programs.append(Program("programs that use lockgroove.recovery"))
    changes = [change for version in ahead for change in version.changes]
    return UpgradePlan(policy.version.number, NEWEST.number, changes, programs)


def _hosts(cluster: Cluster, group: str) -> list[str] | None:
    if cluster.is_mock:
        return None
    with suppress(KafkaException):  # The list is a help, and no reason to refuse an upgrade.
        found = cluster.admin.describe_consumer_groups([group], request_timeout=TIMEOUT)[group]
        return sorted(member.host.lstrip("/") for member in found.result().members)
    return None
