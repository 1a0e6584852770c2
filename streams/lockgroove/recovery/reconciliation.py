"""Finds the row of the crash-state table that each attempt is in."""

from typing import NamedTuple

from lockgroove.core.grants.crash_states import CrashState, OutputProgress, crash_state
from lockgroove.core.model.enums import CLAIM, TRY_NOTES
from lockgroove.core.model.journal import EventId, Stamp
from lockgroove.core.model.phases import Phase
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import journal_value, raw_headers_of, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.recovery.status import Status
from lockgroove.wire.entries import split_entry

_NO_OUTPUT = (CLAIM, *TRY_NOTES)


class Reconciled(NamedTuple):
    status: Status
    row: CrashState

    @property
    def needs_worker(self) -> bool:
        """Whether a worker still has to judge an output, or to call a deadline."""
        overdue = self.row.when_overdue and wall_clock() > (self.status.due or 0)
        return bool(overdue) or self.row.output is not OutputProgress.NONE


def examine(controls: Controls, status: Status, phase: Phase) -> Reconciled:
    output = _output_of(controls, status) if phase is Phase.CLAIMED else OutputProgress.NONE
    return Reconciled(status, crash_state(phase, output))


def _output_of(controls: Controls, status: Status) -> OutputProgress:
    if status.admission is None:
        return OutputProgress.NONE
    cluster, names, topology = controls.cluster, controls.names, controls.policy.topology
    notice, token, _ = status.admission
    attempt = EventId.parse(notice.attempt or "")
    handler = controls.policy.current_name(notice.to or "")
    raw = cluster.partitions(*topology.raw_topics(handler)) if handler in topology.wirings else []
    with Reader(cluster, names.readers) as reader:
        # Raw first: a record that is stamped meanwhile is then found in the journal.
        for message in reader.read_unconsumed(names.stamp, raw):
            content = repr(raw_headers_of(message)).encode() + (message.value() or b"")
            is_output = not any(type.encode() in content for type in _NO_OUTPUT)
            if (token or "").encode() in content and is_output:
                return OutputProgress.RAW
        for message in reader.read_unconsumed(names.judge, [(names.journal, attempt.partition)]):
            entry, _ = split_entry(journal_value(message))
            cause = (
                entry.cause if isinstance(entry, Stamp) and entry.type not in _NO_OUTPUT else None
            )
            if cause and cause.event == attempt.offset:
                return OutputProgress.JOURNALLED
    return OutputProgress.NONE
