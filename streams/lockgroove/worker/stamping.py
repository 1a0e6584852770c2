"""The stamp stage: raw topics in, journal out."""

import time

import structlog

from lockgroove.core.joins import partition_for
from lockgroove.core.journal import Entry
from lockgroove.core.words import Reason
from lockgroove.kafka.cluster import Partition
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Batch
from lockgroove.kafka.messages import (
    produce,
    raw_record,
    wall_clock,
)
from lockgroove.kafka.policies import position_output, read_positions
from lockgroove.kafka.registry import RETRY_AFTER, Registry, RegistryDownError
from lockgroove.wire.envelopes import (
    Position,
    encode_entry,
    encode_join,
    producer_headers,
)
from lockgroove.wire.grants import stamp_request
from lockgroove.wire.records import Output, Record
from lockgroove.wire.routing import framed
from lockgroove.wire.stamp import Stamped, Stamper
from lockgroove.worker.keys import require_keys_in_use
from lockgroove.worker.stage import OUR_COMMIT, Context, Stage

log = structlog.get_logger()


class StampStage(Stage):
    name = "stamp"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._controls = Controls(context.cluster, self.names)
        self._wirings: dict[str, str] = {}
        self._journal = self.names.journal
        self._policy_number = 0
        self._saw_bad_token = False
        # A partition whose next record needs the registry waits, and the others go on.
        self._stalled: dict[Partition, float] = {}
        self._held: dict[Partition, int] = {}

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
        for at in [at for at in self._held if self._stalled[at] <= time.monotonic()]:
            del self._stalled[at]
            self.inbox.start(at, self._held.pop(at))

    def prepare(self, waiting: set[Partition]) -> dict[Partition, int]:
        committed = self.inbox.committed(waiting)
        starts = {at: found.offset for at, found in committed.items()}
        if unsure := {at for at in waiting if at not in committed}:
            starts |= self.context.cluster.start_offsets(unsure)
        unsure |= {at for at, found in committed.items() if found.metadata != OUR_COMMIT}
        # Kafka forgets an idle group's offsets, and an operator can wind them back. Neither may
        # give a record a second verdict, so our own record of positions has the last word.
        recorded = read_positions(self.context.cluster, self.names, "stamped") if unsure else {}
        for at in unsure & recorded.keys():
            offset = recorded[at]
            reset_to = committed[at].offset if at in committed else 0
            end = self.context.cluster.end_offsets([at])[at]
            starts[at] = reset_to if at in committed and offset > end else max(offset, reset_to)
        return starts

    def process(self, batch: Batch) -> list[Output]:
        """Each step goes over all the records, which keeps its code in the processor's caches."""
        now, outputs, stamped = wall_clock(), [], []
        for raw in [raw_record(message, now) for message in batch.messages]:
            at = raw[:2]
            if at in self._stalled:
                continue
            try:
                if raw.topic in self._wirings:
                    stamped.append(self._stamper.stamp(raw, self._wirings[raw.topic]))
                elif raw.topic == self.names.grants:
                    outputs.append(self._journal_record(*stamp_request(self._stamper, raw)))
                else:  # Its wiring was removed a moment ago.
                    batch.positions.pop(at, None)
            except RegistryDownError:
                batch.positions[at] = raw.offset
                self._stalled[at] = time.monotonic() + RETRY_AFTER
        outputs += map(self._output, stamped)
        return framed(outputs, self._controls.latest.schema_ids)

    def _output(self, stamped: Stamped) -> Output:
        home, stamp, record, arrival = stamped
        if stamp.token_fault:
            self._saw_bad_token |= stamp.token_fault is Reason.BAD_TOKEN
        output = self._journal_record(home, stamp, record)
        if arrival is None:
            return output
        partition = partition_for(arrival.wiring, self._stamper.policy.topology.partitions)
        value = encode_join(arrival, output.value or b"")
        return Output(self.names.joins, value, output.key, partition, output.headers)

    def _journal_record(self, home: int, entry: Entry, record: Record | None) -> Output:
        """The key and headers are those of the verdict, so that the judge need not decode."""
        key, headers = (record.key, producer_headers(record)) if record else (None, None)
        return Output(self._journal, encode_entry(entry, record), key, home, headers)

    def commit(self, batch: Batch, outputs: list[Output]) -> None:
        # The token may be sound, and signed with a key that this worker has yet to hear it lacks.
        if self._saw_bad_token and self._controls.sync():
            self._obey()
        self._saw_bad_token = False
        if batch.positions:
            super().commit(batch, outputs)
        for at in self._stalled.keys() & self.inbox.positions.keys():
            self._held[at] = self.inbox.hold(at)

    def let_go(self, partitions: set[Partition]) -> None:
        super().let_go(partitions)
        for at in partitions:
            self._stalled.pop(at, None)
            self._held.pop(at, None)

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
        url, wirings = policy.topology.schema_registry, policy.topology.inputs()
        schemas, self.waits_on_io = Registry(url).decoder if url else None, bool(url)
        self._stamper = Stamper(
            policy, self._policy_number, context.keyring, context.message_limit, schemas
        )
        if wirings.keys() != self._wirings.keys():
            self.inbox.subscribe([*wirings, self.names.grants])
        self._wirings = wirings
        log.info("following policy", number=self._policy_number, wirings=len(wirings))
