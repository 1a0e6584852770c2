"""Finds the row of the crash-state table that each attempt is in."""

from typing import NamedTuple

from lockgroove.core.journal import EventId, Stamp
from lockgroove.core.recovery.crash_states import CrashState, Output, crash_state
from lockgroove.core.recovery.words import Phase
from lockgroove.core.words import CLAIM
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import raw_headers_of, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.recovery.status import Status
from lockgroove.wire.envelopes import split_entry


class Finding(NamedTuple):
    status: Status
    row: CrashState

    @property
    def needs_worker(self) -> bool:
        """Whether a worker still has to judge an output, or to call a deadline."""
        overdue = self.row.when_overdue and wall_clock() > (self.status.due or 0)
        return bool(overdue) or self.row.output is not Output.NONE


def examine(controls: Controls, status: Status, phase: Phase) -> Finding:
    output = _output_of(controls, status) if phase is Phase.CLAIMED else Output.NONE
    return Finding(status, crash_state(phase, output))


def _output_of(controls: Controls, status: Status) -> Output:
    if status.admission is None:
        return Output.NONE
    cluster, names, topology = controls.cluster, controls.names, controls.policy.topology
    notice, token, _ = status.admission
    attempt = EventId.parse(notice.attempt or "")
    raw = cluster.partitions(topology.raw_topic(notice.to)) if notice.to in topology.wirings else []
    with Reader(cluster, names.readers) as reader:
        # Raw first: a record that is stamped meanwhile is then found in the journal.
        for message in reader.read_unconsumed(names.stamp, raw):
            content = repr(raw_headers_of(message)).encode() + (message.value() or b"")
            if (token or "").encode() in content and CLAIM.encode() not in content:
                return Output.RAW
        for message in reader.read_unconsumed(names.judge, [(names.journal, attempt.partition)]):
            entry, _ = split_entry(message.value())
            cause = entry.cause if isinstance(entry, Stamp) and entry.type != CLAIM else None
            if cause and cause.event == attempt.offset:
                return Output.JOURNALLED
    return Output.NONE
