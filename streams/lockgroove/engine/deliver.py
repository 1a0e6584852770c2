"""The deliver stage: the outbox in; delivered events out, each stream in the order sent."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lockgroove.core.alarms.deliveries import LOST, STALLED, UNDELIVERABLE, delivery_signal
from lockgroove.core.model.durations import MINUTE
from lockgroove.core.model.verdict import Signal
from lockgroove.core.ordering.resequencer import Parcel, Resequencer, StreamHead
from lockgroove.engine.ports import Fetch, Stores
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.envelopes import SIGNALS
from lockgroove.wire.outbox import Delivery, read_delivery
from lockgroove.wire.records import Output, RawRecord

STALLED_AFTER = 5 * MINUTE

_TELL_EVERY = 1 * MINUTE
_MOST_BYTES_CACHED = 32 << 20
_RELEASED_AT_ONCE = 12 << 20  # bytes, so that a long queue leaves in several transactions
_BYTES_OF_A_RECORD = 1500  # besides its key and value

_Address = tuple[int, int]
"""A partition of the outbox, and an offset in it."""


class DeliveredBatch(NamedTuple):
    outputs: list[Output]
    signals: list[Signal]


class DeliverStage:
    """No payload may be in its table, so a waiting record is cached, or else read again."""

    def __init__(
        self, controls: ControlLog, stores: Stores, fetch: Fetch, destinations: Destinations
    ) -> None:
        self._controls = controls
        self._stores = stores
        self._fetch = fetch
        self._destinations = destinations
        self._cached: dict[_Address, Delivery] = {}
        self._cached_bytes = self._room = 0
        self._told: dict[tuple[str, str], int] = {}
        self._signals: list[Signal] = []
        self._ready: dict[tuple[int, str], bool] = {}
        """Streams that may move with no new record, and whether to stop waiting for a gap."""

    @property
    def has_work(self) -> bool:
        """Whether to call `process` even with no records."""
        return bool(self._ready or self._signals)

    @property
    def ready_partitions(self) -> set[int]:
        """Those whose state the next call may change, besides those of its records."""
        return {partition for partition, _ in self._ready}

    def process(self, records: Sequence[RawRecord], now: int) -> DeliveredBatch:
        ready, self._ready, self._room = self._ready, {}, _RELEASED_AT_ONCE
        partitions = {raw.partition for raw in records} | {partition for partition, _ in ready}
        queues = {one: Resequencer(self._stores(one), now) for one in partitions}
        arrived = {(raw.partition, raw.offset): read_delivery(raw) for raw in records}
        moving: dict[tuple[int, str], bool] = {}
        for (partition, offset), delivery in arrived.items():
            slip, queue = delivery.slip, queues[partition]
            parcel = Parcel(offset, _size(delivery), slip.topic)
            if slip.serial and queue.add(slip.serial, parcel):
                moving[partition, slip.serial.stream] = False
            elif slip.topic:
                queue.append(slip.topic, parcel)
                moving[partition, slip.topic] = False

        released: list[_Address] = []
        for (partition, stream), gives_up in (moving | ready).items():
            if gives_up:
                queues[partition].skip_gap(stream)
            parcels = queues[partition].release(stream, self._may_go)
            released += ((partition, parcel.offset) for parcel in parcels if parcel.topic)
            if self._room <= 0:
                self._ready[partition, stream] = False
        for queue in queues.values():
            queue.save()

        outputs = [one.addressed(self._destinations) for one in self._take(released, arrived, now)]
        signals, self._signals = self._signals, []
        names, version = self._controls.names, self._controls.policy.version
        outputs += (Output(names.signals, SIGNALS.encode(one, version), None, 0) for one in signals)
        return DeliveredBatch(outputs, signals)

    def look_around(self, partitions: Iterable[int], now: int) -> int:
        """Find the streams that can move, or are stuck. Returns how many records are waiting."""
        waiting = 0
        for partition in partitions:
            for head in Resequencer(self._stores(partition), now).heads():
                waiting += head.waiting
                self._examine(partition, head, now)
        return waiting

    def forget(self) -> None:
        """Call it when partitions are given up, or a batch is rolled back."""
        self._told.clear()
        self._cached, self._cached_bytes, self._ready = {}, 0, {}

    def _examine(self, partition: int, head: StreamHead, now: int) -> None:
        if head.parcel:
            topic = head.parcel.topic
            if topic and (trouble := self._destinations.describe(topic).trouble):
                self._tell(UNDELIVERABLE, topic, f"events are waiting, as {topic} {trouble}", now)
            else:
                self._ready[partition, head.stream] = False
            return
        topic, _, number = head.stream.partition("/")
        topology = self._controls.policy.topology
        if not any(topology.wirings[one].keeps_order for one in topology.writers().get(topic, ())):
            self._ready[partition, head.stream] = True
        elif now - head.since >= STALLED_AFTER:
            said = f"events of {topic} partition {number} are waiting for an earlier one's verdict"
            self._tell(STALLED, topic, said, now)

    def _may_go(self, parcel: Parcel) -> bool:
        if self._room <= 0 or (parcel.topic and self._destinations.describe(parcel.topic).trouble):
            return False
        self._room -= parcel.size
        return True

    def _take(
        self, released: list[_Address], arrived: dict[_Address, Delivery], now: int
    ) -> Iterator[Delivery]:
        """The released records. What is left of `arrived` is cached."""
        outbox, cached = self._controls.names.outbox, self._cached
        absent = [at for at in released if at not in arrived and at not in cached]
        found = self._fetch(((outbox, at[0]), at[1]) for at in absent) if absent else ()
        arrived |= {(raw.partition, raw.offset): read_delivery(raw) for raw in found}
        for at in released:
            earlier = cached.pop(at, None)
            self._cached_bytes -= _size(earlier) if earlier else 0
            if delivery := arrived.pop(at, earlier):
                yield delivery
            else:
                self._tell(LOST, outbox, f"events were deleted while they waited in {outbox}", now)
        for at, delivery in arrived.items():
            if delivery.slip.topic and at not in cached and self._cached_bytes < _MOST_BYTES_CACHED:
                cached[at] = delivery
                self._cached_bytes += _size(delivery)

    def _tell(self, reason: str, topic: str, detail: str, now: int) -> None:
        if now >= self._told.get((reason, topic), 0):
            self._told[reason, topic] = now + _TELL_EVERY
            self._signals.append(delivery_signal(reason, topic, detail, self._controls.policy, now))


def _size(delivery: Delivery) -> int:
    return len(delivery.key or b"") + len(delivery.value or b"") + _BYTES_OF_A_RECORD
