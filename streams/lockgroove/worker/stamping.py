"""The stamp stage: raw topics in, journal out."""

from collections.abc import Iterator

import structlog

from lockgroove.core.journal import Entry
from lockgroove.core.words import Reason
from lockgroove.kafka.cluster import Partition
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Batch
from lockgroove.kafka.messages import (
    Output,
    arrival_of,
    offset_of,
    partition_of,
    produce,
    raw_headers_of,
    wall_clock,
)
from lockgroove.kafka.policies import position_output
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import POSITIONS, Position, encode_entry, producer_headers
from lockgroove.wire.grants import stamp_request
from lockgroove.wire.records import RawRecord, Record
from lockgroove.wire.stamp import Stamper
from lockgroove.worker.keys import require_keys_in_use
from lockgroove.worker.stage import OUR_COMMIT, Context, Stage

log = structlog.get_logger()


class StampStage(Stage):
    name = "stamp"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._controls = Controls(context.cluster, self.names)
        self._wirings: dict[str, str] = {}
        self._policy_number = 0
        self._saw_bad_token = False

    def open(self) -> None:
        super().open()
        self._controls.sync()
        self._obey()

    def close(self) -> None:
        super().close()
        self._controls.close()

    def follow_controls(self) -> None:
        if self._controls.poll():
            self._obey()

    def prepare(self, waiting: set[Partition]) -> dict[Partition, int]:
        committed = self.inbox.committed(waiting)
        starts = {at: found.offset for at, found in committed.items()}
        if unsure := {at for at in waiting if at not in committed}:
            starts |= self.context.cluster.start_offsets(unsure)
        unsure |= {at for at, found in committed.items() if found.metadata != OUR_COMMIT}
        # Kafka forgets an idle group's offsets, and an operator can wind them back. Neither may
        # give a record a second verdict, so our own record of positions has the last word.
        for at, offset in self._recorded_positions(unsure):
            reset_to = committed[at].offset if at in committed else 0
            end = self.context.cluster.end_offsets([at])[at]
            starts[at] = reset_to if at in committed and offset > end else max(offset, reset_to)
        return starts

    def process(self, batch: Batch) -> list[Output]:
        now, journal, grants = wall_clock(), self.names.journal, self.names.grants
        outputs = []
        for message in batch.messages:
            topic, partition = partition_of(message)
            raw = RawRecord(
                topic,
                partition,
                offset_of(message),
                arrival_of(message, now),
                message.key(),
                message.value(),
                raw_headers_of(message),
            )
            if topic in self._wirings:
                home, stamp, record = self._stamper.stamp(raw, self._wirings[topic])
                self._saw_bad_token |= stamp.token_fault is Reason.BAD_TOKEN
                outputs.append(_journal_record(journal, home, stamp, record))
            elif topic == grants:
                outputs.append(_journal_record(journal, *stamp_request(self._stamper, raw)))
            else:  # Its wiring was removed a moment ago.
                batch.positions.pop((topic, partition), None)
        return outputs

    def commit(self, batch: Batch, outputs: list[Output]) -> None:
        # The token may be sound, and signed with a key that this worker has yet to hear it lacks.
        if self._saw_bad_token and self._controls.sync():
            self._obey()
        self._saw_bad_token = False
        if batch.positions:
            super().commit(batch, outputs)

    def write_state(self, batch: Batch) -> None:
        for at, offset in batch.positions.items():
            produce(self.producer, position_output(self.names.positions, Position(*at, offset)))

    def _obey(self) -> None:
        context, controls = self.context, self._controls
        require_keys_in_use(controls, context.keyring)
        context.metrics.show_switches(controls)
        if controls.latest.number == self._policy_number:
            return
        self._policy_number, policy = controls.latest.number, controls.policy
        self._stamper = Stamper(policy, self._policy_number, context.keyring, context.message_limit)
        wirings = {policy.topology.raw_topic(name): name for name in policy.topology.wirings}
        if wirings.keys() != self._wirings.keys():
            self.inbox.subscribe([*wirings, self.names.grants])
        self._wirings = wirings
        log.info("following policy", number=self._policy_number, wirings=len(wirings))

    def _recorded_positions(self, partitions: set[Partition]) -> Iterator[tuple[Partition, int]]:
        if not partitions:
            return
        with Reader(self.context.cluster, self.names.readers) as reader:
            values = {one.key(): one.value() for one in reader.read_topic(self.names.positions)}
        for position in map(POSITIONS.decode, values.values()):
            if (position.topic, position.partition) in partitions:
                yield (position.topic, position.partition), position.offset


def _journal_record(topic: str, home: int, entry: Entry, record: Record | None) -> Output:
    """The key and headers are those that the verdict will have, so the judge need not decode."""
    key, headers = (record.key, producer_headers(record)) if record else (None, None)
    return Output(topic, encode_entry(entry, record), key, home, headers)
