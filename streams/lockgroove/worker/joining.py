"""Runs the join stage on Kafka."""

from lockgroove.engine.join import JoinStage
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import own_record
from lockgroove.kafka.prefetched import Batch
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Output
from lockgroove.worker.runner import Context
from lockgroove.worker.stateful import StatefulRunner
from lockgroove.worker.table import StagedTable


class JoinRunner(StatefulRunner):
    name = "join"
    waits_on_io = True

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.joins, table)
        self._controls = Controls(context.cluster, self.names)
        self._reader = Reader(context.cluster, self.names.readers)
        self._stage = JoinStage(self._controls, self.store, self._reader.fetch)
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
        return self._stage.process(list(map(own_record, batch.messages)))

    def every_second(self) -> None:
        super().every_second()
        self._find_due()

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        self._find_due()

    def _find_due(self) -> None:
        self.due = self._stage.due(partition for _, partition in self.inbox.positions)
