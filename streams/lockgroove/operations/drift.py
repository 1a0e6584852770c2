"""What `apply` would do to a deployment's topics, found without doing it."""

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.destination_topics import destination_flaws, plan_destination
from lockgroove.kafka.topics import check_topics, missing_topics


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
