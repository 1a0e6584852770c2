"""What an upgrade of a deployment changes, and what must run the new release before it."""

from confluent_kafka import KafkaException
from msgspec import Struct

from lockgroove.core.policy.versions import NEWEST, VERSIONS
from lockgroove.kafka.cluster import Cluster, client_id
from lockgroove.kafka.control import Controls
from lockgroove.kafka.groups import handler_groups, members_of


class Program(Struct, frozen=True):
    name: str
    owner: str | None = None
    hosts: list[str] | None = None
    """Where it is running, one entry for each process. None if Kafka cannot say."""
    older_hosts: list[str] = []
    """Those of `hosts` whose `client.id` shows that they run an older release."""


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
    programs = [_members(cluster, names.stamp, "every worker")]
    programs += (
        _members(cluster, group, f"any Python handler of {name}", policy.wiring(name).owner)
        for name, group in handler_groups(controls).items()
    )
    programs.append(Program("the notifier, the console, and every copy of the lockgroove command"))
    programs.append(Program("programs that use lockgroove.recovery"))
    changes = [change for version in ahead for change in version.changes]
    return UpgradePlan(policy.version.number, NEWEST.number, changes, programs)


def _members(cluster: Cluster, group: str, name: str, owner: str | None = None) -> Program:
    if cluster.is_mock:
        return Program(name, owner)
    try:
        members = members_of(cluster, [group]).get(group, [])
    except KafkaException:  # The list is a help, and no reason to refuse an upgrade.
        return Program(name, owner)
    older = {client_id(version) for version in VERSIONS[:-1]}
    hosts = [one.host for one in members]
    return Program(name, owner, hosts, [one.host for one in members if one.client_id in older])
