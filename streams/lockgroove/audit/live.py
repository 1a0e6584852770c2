"""A running deployment as a recording. It joins no group, and commits nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from confluent_kafka import Message

from lockgroove.audit.destinations import DestinationCheck, Finding
from lockgroove.audit.recording import FAMILIES, Extent, Place, Snapshot, Stored
from lockgroove.audit.status.monitor import StatusMonitor
from lockgroove.core.model.journal import Control
from lockgroove.core.model.names import Names
from lockgroove.core.model.verdict import Verdict
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import (
    journal_value,
    offset_of,
    partition_of,
    raw_headers_of,
    wall_clock,
)
from lockgroove.kafka.reader import Reader
from lockgroove.wire.avro import FormatError
from lockgroove.wire.envelopes import encode_record, encode_verdict, producer_headers
from lockgroove.wire.forwarding import LIST_HEADER, VERDICT_HEADER
from lockgroove.wire.records import OUR_PREFIX
from lockgroove.wire.routing import read_verdict


class LiveRecording:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster, self._names = cluster, names
        self._controls = Controls.of_deployment(cluster, names)
        self._seeker = Reader(cluster, names.readers, seeks=True)
        self._monitor: StatusMonitor | None = None
        self.id = self._controls.latest.deployment

    def controls(self) -> list[Control]:
        self._controls.sync()
        return [*self._controls.policies, *self._controls.switch_history]

    def extent(self, topic: str) -> Extent:
        partitions = self._cluster.partitions(self._names.of(topic))
        starts, ends = (
            self._cluster.start_offsets(partitions),
            self._cluster.end_offsets(partitions),
        )
        return Extent(*({at[1]: offset for at, offset in one.items()} for one in (starts, ends)))

    def snapshot(self) -> Snapshot:
        names, cluster = self._names, self._cluster
        committed = cluster.committed(names.judge, cluster.partitions(names.journal))
        extents = {topic: self.extent(topic) for topic in FAMILIES}
        extents = {topic: extent for topic, extent in extents.items() if extent.starts}
        horizons = {
            topic: max(self._first_time(topic, extent, at) for at in cut)
            for topic, extent in extents.items()
            if (cut := [at for at, start in extent.starts.items() if start])
        }
        judged = {at[1]: offset for at, offset in committed.items()}
        return Snapshot(judged, extents, horizons, wall_clock())

    def read(self, topic: str, extent: Extent) -> Iterator[Stored]:
        name = self._names.of(topic)
        starts, ends = (
            {(name, at): one[at] for at in extent.starts} for one in (extent.starts, extent.ends)
        )
        if extent.size > 1000:
            with Reader(self._cluster, self._names.readers) as reader:
                yield from (_stored(topic, message) for message in reader.read(starts, ends))
        else:
            yield from [_stored(topic, message) for message in self._seeker.read(starts, ends)]

    def fetch(self, places: Iterable[Place]) -> Mapping[Place, Stored]:
        prefix = self._names.of("")
        wanted = (((prefix + one.topic, one.partition), one.offset) for one in places)
        found = (
            _stored(partition_of(message)[0].removeprefix(prefix), message)
            for message in self._seeker.pick(wanted)
        )
        return {one.place: one for one in found}

    def check_destinations(
        self, is_wanted: Callable[[Verdict], bool], folder: Path
    ) -> Iterator[Finding]:
        """An export does not hold these topics."""
        return DestinationCheck(self._controls, is_wanted).run(folder)

    def status(self) -> dict[str, Any]:
        """What `lockgroove status` shows."""
        self._monitor = self._monitor or StatusMonitor(self._controls)
        return self._monitor.status()

    def reconnect(self) -> None:
        self._cluster.drop_admin()

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()
        self._controls.close()
        self._seeker.close()

    def _first_time(self, topic: str, extent: Extent, partition: int) -> int:
        at = (self._names.of(topic), partition)
        for message in self._seeker.read(
            {at: extent.starts[partition]}, {at: extent.ends[partition]}
        ):
            return _stored(topic, message).time
        return wall_clock()


def _stored(topic: str, message: Message) -> Stored:
    time = message.timestamp()[1]
    if topic == "journal":  # Its headers only repeat what its value holds.
        headers, value = [], journal_value(message)
    else:
        headers, value = raw_headers_of(message) or [], message.value() or b""
    if topic == "delivered" and VERDICT_HEADER in dict(headers):
        with suppress(FormatError):
            verdict, token, record = read_verdict(value, headers)
            value = encode_verdict(verdict, token, encode_record(record))
            ours = (one for one in headers if one[0].startswith(OUR_PREFIX))
            headers = [*producer_headers(record), *(one for one in ours if one[0] != LIST_HEADER)]
            time = verdict.time  # Kafka has the producer's.
    place = Place(topic, partition_of(message)[1], offset_of(message))
    value = FAMILIES[topic].single_object(value)
    return Stored(place, time, message.key(), headers, value)
