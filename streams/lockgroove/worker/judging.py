"""Runs the judge stage on Kafka, and counts its verdicts for the metrics."""

from lockgroove.engine.judge import JudgeStage
from lockgroove.kafka.messages import own_record
from lockgroove.kafka.prefetched import Batch
from lockgroove.wire.records import Output
from lockgroove.worker.own_records import OwnRecordsRunner
from lockgroove.worker.runner import Context
from lockgroove.worker.table import StagedTable


class JudgeRunner(OwnRecordsRunner):
    name = "judge"
    avoids_a_topic_for = 300.0  # The deliver stage does the trying, and holds up no verdict.

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.journal, table)
        counts = context.cluster.partition_counts()
        self._stage = JudgeStage(self.names, context.keyring, self.store, counts, self.destinations)
        self._partitions = counts[self.topic]
        self.due: dict[int, int] = {}
        """When each partition next has something to expire."""

    def share(self) -> float:
        """The part of the journal's partitions that this worker judges."""
        return max(len(self.inbox.positions), 1) / self._partitions

    def process(self, batch: Batch) -> list[Output]:
        self._judged = self._stage.process(list(map(own_record, batch.messages)))
        return self._judged.outputs

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        _, verdicts, arrivals, signals = self._judged
        self.context.metrics.count(verdicts, arrivals, signals)

    def every_second(self) -> None:
        super().every_second()
        self.due = self._stage.due(partition for _, partition in self.inbox.positions)
