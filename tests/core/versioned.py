"""`Memory` in a chosen deployment version."""

from itertools import count

from lockgroove.core.policy.versions import version_numbered
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from tests.support.memory import START, Memory, topology_text


class Versioned(Memory):
    """It has one partition, so that every record moves the same clock."""

    def __init__(self, number, *extra, **settings):
        topology = parse_topology(topology_text(*extra, partitions=1, **settings))
        Deployment.__init__(self, topology, START, version_numbered(number))
        self._fresh = count()

    def upgrade(self):
        self.apply(self.policy.topology, upgrade=True)

    def released(self, wiring):
        """The verdicts that a release of the wiring's parked events brings."""
        before = len(self.verdicts)
        self.release(wiring)
        return self.verdicts[before:]

    def issued(self, judged):
        return self.keyring.verify(judged.token.encode()).issued
