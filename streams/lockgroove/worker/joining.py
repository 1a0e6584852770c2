"""The join stage: arrivals and expectations in, journal out."""

from collections.abc import Iterator

from confluent_kafka import Message

from lockgroove.core.errors import LockgrooveError
from lockgroove.core.joins import Arrival, Joined, Joiner
from lockgroove.core.journal import Stamp
from lockgroove.kafka.cluster import Partition
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Batch
from lockgroove.kafka.messages import headers_of, offset_of, partition_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import decode_join, splice_entry, split_entry
from lockgroove.wire.records import Output
from lockgroove.wire.routing import framed
from lockgroove.worker.stage import Context
from lockgroove.worker.stateful import StatefulStage
from lockgroove.worker.table import PartitionStore, StagedTable

_MOST_BYTES_AT_HAND = 32 << 20

_Place = tuple[Partition, int]


class JoinStage(StatefulStage):
    """No payload may be in its table, so a waiting record is kept at hand, or else read again."""

    name = "join"
    waits_on_io = True

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.joins, table)
        self._controls = Controls(context.cluster, self.names)
        self._reader = Reader(context.cluster, self.names.readers)
        self._at_hand: dict[_Place, Message] = {}
        self.due: dict[int, int] = {}

    def open(self) -> None:
        self._controls.sync()
        super().open()

    def close(self) -> None:
        super().close()
        self._controls.close()
        self._reader.close()

    def follow_controls(self) -> None:
        self._controls.poll()

    def process(self, batch: Batch) -> list[Output]:
        joiners = {at: Joiner(PartitionStore(self.table, at[1])) for at in batch.positions}
        settled: dict[_Place, Joined] = {}
        for message in batch.messages:
            at, offset = partition_of(message), offset_of(message)
            entry, _ = decode_join(message.value())
            if isinstance(entry, Arrival):
                self._at_hand[at, offset] = message
            settled |= {(at, one.offset): one for one in joiners[at].take(entry, offset)}
        outputs = list(self._journal_records(settled))
        if sum(map(len, self._at_hand.values())) > _MOST_BYTES_AT_HAND:
            self._at_hand.clear()
        return framed(outputs, self._controls.latest.schema_ids)

    def every_second(self) -> None:
        super().every_second()
        self._find_due()

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        self._find_due()

    def _find_due(self) -> None:
        stores = {one: PartitionStore(self.table, one) for _, one in self.inbox.positions}
        due = {partition: Joiner(store).next_due() for partition, store in stores.items()}
        self.due = {partition: time for partition, time in due.items() if time is not None}

    def _journal_records(self, settled: dict[_Place, Joined]) -> Iterator[Output]:
        for found in self._reader.pick(settled.keys() - self._at_hand.keys()):
            self._at_hand[partition_of(found), offset_of(found)] = found
        for place, joined in settled.items():
            message = self._at_hand.pop(place, None)
            if message is None:
                raise LockgrooveError(f"{self.topic} lost offset {place[1]} while it was waiting")
            stamp, record = split_entry(decode_join(message.value())[1])
            assert isinstance(stamp, Stamp), "only events arrive"
            value = splice_entry(joined.applied_to(stamp), record)
            yield Output(self.names.journal, value, message.key(), joined.home, headers_of(message))
