"""Tries each role's client settings, by building every kind of client with them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.settings import given_settings
from lockgroove.operations.acls import acls

_BROKER_BOUNDS = (
    ("session.timeout.ms", "group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("transaction.timeout.ms", "", "transaction.max.timeout.ms"),
)


class Remark(NamedTuple):
    stops_the_role: bool
    message: str


def try_clients(bootstrap: str, topology: Topology, broker: Mapping[str, str]) -> Iterator[Remark]:
    """`broker` has those of the broker's settings that we may see."""
    roles = sorted({acl.role for acl in acls(topology)})
    alike: dict[frozenset[tuple[str, str]], list[str]] = defaultdict(list)
    for role in roles:
        alike[frozenset(given_settings(role).items())].append(role)
    found: dict[Remark, list[str]] = defaultdict(list)
    for group in alike.values():
        for remark in _try(Cluster(bootstrap, role=group[0]), Names(topology.name), broker):
            found[remark] += group
    for remark, affected in found.items():
        who = "every role" if len(affected) == len(roles) else ", ".join(sorted(affected))
        yield remark._replace(message=f"{who}: {remark.message}")


def _try(cluster: Cluster, names: Names, broker: Mapping[str, str]) -> Iterator[Remark]:
    try:
        settings = cluster.rehearse(names.of("doctor"))
    except LockgrooveError as error:
        yield Remark(True, str(error))
        return
    yield from (Remark(False, note) for note in cluster.notes.values())
    # The broker may list an assignor by its class, whose name need not be the assignor's.
    assignor, known = settings["group.remote.assignor"], broker.get("group.consumer.assignors", "")
    if assignor and known and "." not in known and assignor not in known.split(","):
        yield Remark(True, f"the broker refuses group.remote.assignor={assignor}. It has {known}")
    for name, lowest, highest in _BROKER_BOUNDS:
        value = str(settings.get(name, ""))
        if not (value.isdecimal() and highest in broker):
            continue
        least, most = int(broker.get(lowest, 0)), int(broker[highest])
        if not least <= int(value) <= most:
            yield Remark(
                True, f"the broker refuses {name}={value}. Set it between {least} and {most}"
            )
