"""Which topics have events waiting in the outbox.

The deliver stage commits its way past a record that must wait, so its lag does not show one. Its
changelog does.
"""

from collections import defaultdict
from collections.abc import Callable

from lockgroove.core.model.names import Names
from lockgroove.core.model.store import Store
from lockgroove.core.ordering.resequencer import Resequencer
from lockgroove.kafka.census import MOST_OFFSETS
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import partition_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Partition


def waiting_in_outbox(
    cluster: Cluster, reader: Reader, names: Names, new_store: Callable[[], Store]
) -> dict[str, int] | None:
    """The records, by the topic that holds them up. None if the changelog is too long to read.

    That is the topic that cannot be written, or the raw topic whose earlier record has not come.
    """
    partitions = cluster.with_leaders(cluster.partitions(names.changelog("deliver")))
    starts, ends = cluster.start_offsets(partitions), cluster.stable_offsets(partitions)
    if sum(ends[at] - starts[at] for at in partitions) > MOST_OFFSETS:
        return None
    stores: dict[Partition, Store] = defaultdict(new_store)
    for message in reader.read(starts, ends):
        store, key = stores[partition_of(message)], message.key() or b""
        if (value := message.value()) is None:
            store.delete(key)
        else:
            store.put(key, value)
    waiting: dict[str, int] = defaultdict(int)
    for store in stores.values():
        for head in Resequencer(store, 0).heads():
            blocked = head.parcel.topic if head.parcel else None
            waiting[blocked or head.stream.partition("/")[0]] += head.waiting
    return dict(waiting)
