"""The judge stage: journal records in; verdicts, notices, expectations and signals out."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from lockgroove.core.alarms import watch
from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.journal import Barrier, Entry, PolicyChange, Release, Stamp
from lockgroove.core.model.names import Names
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.model.turns import UNCHECKED
from lockgroove.core.model.verdict import Signal, Verdict
from lockgroove.core.timers import Timers
from lockgroove.engine.ports import Stores
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.entries import split_entry
from lockgroove.wire.envelopes import SIGNALS
from lockgroove.wire.framing import unframed
from lockgroove.wire.origins import Origin, split_origin
from lockgroove.wire.records import Headers, Output, RawRecord
from lockgroove.wire.routing import Router

_Decoded = tuple[RawRecord, Headers, Entry, bytes, Origin | None]
"""A journal record, the headers to pass on, its entry, its event still encoded, and its origin."""


class JudgedBatch(NamedTuple):
    """The outputs, and what the metrics count once they are committed."""

    outputs: list[Output]
    verdicts: list[Verdict]
    arrivals: list[int]
    """When each event arrived that was judged for the first time."""
    signals: list[Signal]


class JudgeStage:
    def __init__(
        self,
        names: Names,
        keyring: Keyring,
        stores: Stores,
        partition_counts: Mapping[str, int],
        destinations: Destinations | None = None,
    ) -> None:
        self._signals_topic = names.signals
        self._keyring = keyring
        self._stores = stores
        self._router = Router(names, partition_counts, destinations)

    def process(self, records: Sequence[RawRecord]) -> JudgedBatch:
        states = {one: self.state(one) for one in {raw.partition for raw in records}}
        batch = JudgedBatch([], [], [], [])
        # Events are routed under the policy that judged them, so a change of it ends a run.
        for _, run in groupby(map(_decode, records), lambda one: type(one[2]) is PolicyChange):
            self._judge_run(list(run), states, batch)
        batch.signals[:] = watch.merge(batch.signals)
        if batch.signals:
            version = min((one.policy.version for one in states.values()), key=lambda v: v.number)
            values = (SIGNALS.encode(signal, version) for signal in batch.signals)
            batch.outputs.extend(Output(self._signals_topic, one, None, 0) for one in values)
            batch.signals[:] = [one for one in batch.signals if one.reason != UNCHECKED]
        return batch

    def due(self, partitions: Iterable[int]) -> dict[int, int]:
        """When each partition that has a timer next needs a tick."""
        due = {one: Timers(self._stores(one)).next_due() for one in partitions}
        return {partition: time for partition, time in due.items() if time is not None}

    def state(self, partition: int) -> State:
        return State(self._stores(partition), partition)

    def _judge_run(self, run: list[_Decoded], states: dict[int, State], batch: JudgedBatch) -> None:
        """Each step goes over all the records, which keeps its code in the processor's caches."""
        sign, route = self._keyring.sign, self._router.route
        outputs, verdicts, arrivals, signals = batch
        outcomes = [judge(entry, raw.offset, states[raw.partition]) for raw, _, entry, _, _ in run]
        for (raw, headers, entry, record, origin), outcome in zip(run, outcomes, strict=True):
            state = states[raw.partition]
            if origin and type(entry) is Barrier:
                outputs.append(self._router.outbox.hold(None, origin.serial, state))
                continue
            token = sign(outcome.ticket) if outcome.ticket else None
            outputs += route(outcome, token, state, raw.key, headers, record, origin)
            signals += outcome.signals
            if outcome.verdict:
                verdicts.append(outcome.verdict)
                if type(entry) is Stamp:
                    arrivals.append(entry.time)


def _decode(raw: RawRecord) -> _Decoded:
    value, headers = unframed(raw.value, raw.headers)
    (origin, headers), (entry, record) = split_origin(headers), split_entry(value)
    if origin and type(entry) is Release:  # Its number was used up when it was parked.
        origin = Origin(origin.partition, origin.timestamp)
    return raw, headers, entry, record, origin
