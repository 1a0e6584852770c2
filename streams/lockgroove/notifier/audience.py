"""Which alarms each `[owners]` table gets, and the consumer group that keeps its place."""

import re

from xxhash import xxh32_hexdigest

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.enums import Severity
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.text.display import suggestion

EVERYONE_ELSE = "*"
_RANK = {severity: rank for rank, severity in enumerate(Severity)}


class Audience:
    def __init__(self, topology: Topology, owner: str) -> None:
        self._contacts = topology.owners
        if owner not in self._contacts:
            fix = suggestion(owner, self._contacts) if self._contacts else "add one with a webhook"
            raise LockgrooveError(f"the topology has no [owners] table for {owner}; {fix}")
        self.owner, self.contact, self.names = owner, self._contacts[owner], Names(topology.name)
        self.group = _group(self.names, owner)
        has_had_another = owner != EVERYONE_ELSE and EVERYONE_ELSE in self._contacts
        self.former_group = _group(self.names, EVERYONE_ELSE) if has_had_another else None
        """The group that served this owner until it got a table of its own."""

    def gets(self, alarm: Alarm) -> bool:
        table = alarm.owner if alarm.owner in self._contacts else EVERYONE_ELSE
        is_grave_enough = _RANK[alarm.severity] >= _RANK[self.contact.min_severity]
        return alarm.notify and table == self.owner and is_grave_enough


def _group(names: Names, owner: str) -> str:
    label = re.sub(r"[^\w.-]", "-", owner, flags=re.ASCII)[:60]
    return names.of(f"notify.{label}-{xxh32_hexdigest(owner.encode())}")


def is_audience_group(names: Names, group: str) -> bool:
    """Whether `_group` could have made this name, for any owner."""
    shape = re.escape(names.of("notify.")) + r"[\w.-]{1,60}-[0-9a-f]{8}"
    return re.fullmatch(shape, group, re.ASCII) is not None


def audience_of(topology: Topology, owner: str) -> Audience:
    """The table that serves a wiring's owner, or the one with this name."""
    is_known = any(one.owner == owner for one in topology.wirings.values())
    is_left = owner not in topology.owners and EVERYONE_ELSE in topology.owners
    return Audience(topology, EVERYONE_ELSE if is_known and is_left else owner)


def audiences(topology: Topology) -> list[Audience]:
    if not topology.owners:
        raise LockgrooveError(
            "the topology has no [owners.NAME] table, so there is nowhere to send alarms; add "
            "one with a webhook"
        )
    return [Audience(topology, owner) for owner in topology.owners]
