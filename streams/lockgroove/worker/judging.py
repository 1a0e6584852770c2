"""The judge stage: journal in; verdicts, signals and the lineage table's changelog out."""

from itertools import groupby

from confluent_kafka import Message

from lockgroove.core import expiry, watch
from lockgroove.core.journal import Entry, PolicyChange, Stamp
from lockgroove.core.judge import judge
from lockgroove.core.state import State
from lockgroove.core.verdict import Signal, Verdict
from lockgroove.kafka.inbox import Batch
from lockgroove.kafka.messages import headers_of, offset_of, partition_of
from lockgroove.wire.envelopes import (
    SIGNALS,
    split_entry,
)
from lockgroove.wire.records import Output
from lockgroove.wire.routing import Router
from lockgroove.worker.stage import Context
from lockgroove.worker.stateful import StatefulStage
from lockgroove.worker.table import PartitionStore, StagedTable


class JudgeStage(StatefulStage):
    name = "judge"

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.journal, table)
        self._router = Router(self.names, context.cluster.partition_counts())
        self._verdicts: list[Verdict] = []
        self._arrivals: list[int] = []
        self._signals: list[Signal] = []
        self.due: dict[int, int] = {}
        """When each partition next has something to expire."""

    def process(self, batch: Batch) -> list[Output]:
        states = {home: self._state(home) for _, home in batch.positions}
        self._verdicts, self._arrivals = [], []
        outputs: list[Output] = []
        signals: list[Signal] = []
        read = [(message, *split_entry(message.value())) for message in batch.messages]
        # Events are routed under the policy that judged them, so a change of it ends a run.
        for _, run in groupby(read, lambda one: type(one[1]) is PolicyChange):
            outputs += self._take(list(run), states, signals)
        self._signals = watch.merge(signals)
        topic = self.names.signals
        return outputs + [Output(topic, SIGNALS.encode(one), None, 0) for one in self._signals]

    def _take(
        self,
        run: list[tuple[Message, Entry, bytes]],
        states: dict[int, State],
        signals: list[Signal],
    ) -> list[Output]:
        """Each step goes over all the records, which keeps its code in the processor's caches."""
        sign, route = self.context.keyring.sign, self._router.route
        outputs: list[Output] = []
        homes = [states[partition_of(message)[1]] for message, _, _ in run]
        outcomes = [
            judge(entry, offset_of(message), state)
            for (message, entry, _), state in zip(run, homes, strict=True)
        ]
        for (message, entry, record), state, outcome in zip(run, homes, outcomes, strict=True):
            token = sign(outcome.ticket) if outcome.ticket else None
            outputs += route(outcome, token, state, message.key(), headers_of(message), record)
            signals += outcome.signals
            if outcome.verdict:
                self._verdicts.append(outcome.verdict)
                if type(entry) is Stamp:
                    self._arrivals.append(entry.time)
        return outputs

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        self.context.metrics.count(self._verdicts, self._arrivals, self._signals)

    def every_second(self) -> None:
        super().every_second()
        due = {home: expiry.next_due(self._state(home)) for _, home in self.inbox.positions}
        self.due = {home: time for home, time in due.items() if time is not None}

    def _state(self, home: int) -> State:
        return State(PartitionStore(self.table, home), home)
