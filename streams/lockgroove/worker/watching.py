"""The watch stage: signals in; alarms and trips out. One worker of the group runs it."""

import structlog
from confluent_kafka import KafkaException

from lockgroove.core.alarm import Alarm, Convergence
from lockgroove.core.errors import LockgrooveError
from lockgroove.core.verdict import Evidence
from lockgroove.core.watch import Watch
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Batch
from lockgroove.kafka.journal import Journal
from lockgroove.kafka.messages import wall_clock
from lockgroove.wire.envelopes import ALARMS, SIGNALS
from lockgroove.wire.laps import explain
from lockgroove.wire.records import Output
from lockgroove.wire.routing import framed
from lockgroove.worker.stage import Context
from lockgroove.worker.stateful import StatefulStage
from lockgroove.worker.table import PartitionStore, StagedTable

log = structlog.get_logger()


class WatchStage(StatefulStage):
    name = "watch"
    waits_on_io = True

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.signals, table)
        self._input = (self.topic, 0)
        self._controls = Controls(context.cluster, self.names)
        self._journal = Journal(context.cluster, self.names)
        self._alarms: list[Alarm] = []

    def open(self) -> None:
        self._controls.sync()
        super().open()

    def close(self) -> None:
        super().close()
        self._controls.close()
        self._journal.close()

    def follow_controls(self) -> None:
        self._controls.poll()

    def has_timed_work(self) -> bool:
        due = self._watch().next_due() if self._input in self.inbox.positions else None
        return due is not None and due <= wall_clock()

    def process(self, batch: Batch) -> list[Output]:
        if self._input not in self.inbox.positions:
            return []
        # Even a batch with no input commits its offset, so that a zombie cannot publish.
        batch.positions.setdefault(self._input, self.inbox.positions[self._input])
        watch, now, outputs = self._watch(), wall_clock(), []
        for message in batch.messages:
            if trip := watch.hear(SIGNALS.decode(message.value()), now):
                outputs += self._controls.broadcast(trip)
        self._alarms = watch.publish(now, self._explain)
        topic = self.names.alarms
        alarms = [Output(topic, ALARMS.encode(one), one.id.encode()) for one in self._alarms]
        return outputs + framed(alarms, self._controls.latest.schema_ids)

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        for alarm in (alarm for alarm in self._alarms if alarm.notify):
            log.warning("alarm", kind=str(alarm.kind), said=alarm.summary, run=alarm.command)

    def _watch(self) -> Watch:
        return Watch(PartitionStore(self.table, 0), self._controls.policy.topology)

    def _explain(self, evidence: Evidence) -> Convergence | None:
        try:
            return explain(evidence, self._controls.policy, self._journal.records)
        except (KafkaException, LockgrooveError) as error:
            log.warning("an alarm goes out without its laps", said=str(error))
            return None
