"""Runs the watch stage on Kafka. Its one partition goes to one worker of the group."""

import structlog

from lockgroove.engine.watch import WatchedBatch, WatchStage
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import own_record, wall_clock
from lockgroove.kafka.prefetched import Batch
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Output
from lockgroove.worker.runner import Context
from lockgroove.worker.stateful import StatefulRunner
from lockgroove.worker.table import StagedTable

log = structlog.get_logger()


def _log_unexplained(event: str, cause: str) -> None:
    log.warning(
        "could not compare the lineage's laps; sending the alarm without the comparison",
        event_id=event,
        error=cause,
    )


def _log_unread(event: str, cause: str) -> None:
    log.warning("did not check a conversation for `rehash` this time", event_id=event, error=cause)


class WatchRunner(StatefulRunner):
    name = "watch"
    waits_on_io = True

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.signals, table)
        self._input = (self.topic, 0)
        self._controls = Controls(context.cluster, self.names)
        self._journal = Reader(context.cluster, self.names.readers, seeks=True)
        self._stage = WatchStage(
            self._controls, self.store, self._journal.fetch, _log_unexplained, _log_unread
        )
        self._watched = WatchedBatch([], [], [])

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
        due = self._stage.next_due() if self._input in self.inbox.positions else None
        return due is not None and due <= wall_clock()

    def process(self, batch: Batch) -> list[Output]:
        if self._input not in self.inbox.positions:
            return []
        # Even a batch with no input commits its offset, so that a zombie cannot publish.
        batch.positions.setdefault(self._input, self.inbox.positions[self._input])
        self._watched = self._stage.process(map(own_record, batch.messages), wall_clock())
        return self._watched.outputs

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        self.context.metrics.count([], [], self._watched.raised)
        for alarm in (alarm for alarm in self._watched.alarms if alarm.notify):
            log.warning("alarm", kind=str(alarm.kind), detail=alarm.summary, run=alarm.command)
