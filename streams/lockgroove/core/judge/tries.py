"""Following one try of a handler: what it has been charged, and what it still holds.

A try is *open* from its first note until it ends or its lease runs out. While it is open, whatever
it is permitted and has not spent is held against its lineage and its account, so `permits` cannot
promise the same money twice.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from lockgroove.core.judge import budgets, expiry
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Holds, State, StoredCall, Try, lineage_key
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts
from lockgroove.core.model.enums import SPENDING, TRY_NOTES
from lockgroove.core.model.journal import Stamp, Ticket
from lockgroove.core.model.permits import TryEnding, TryReport
from lockgroove.core.model.store import u64


class Meter:
    """A try of the call that `case` belongs to. Nothing of it is stored until `save`."""

    def __init__(self, case: Case, id: str) -> None:
        self._case, self.id = case, id
        self._name = call_name(case) + id.encode()
        self._open_key = _open_key(case.lineage.root, self._name)
        self._closed_key = b"%bt%b" % (case.paths.prefix, self._name)
        found = case.state.read(self._open_key, Try) or case.state.read(self._closed_key, Try)
        self.record = found or Try(depth=case.depth - 1)

    @property
    def is_holder(self) -> bool:
        return bool(self.record.due) and self.record.ceiling is not None

    def holds(self) -> list[Holds]:
        """Of its lineage or its grant, and then of its account."""
        case = self._case
        case.ledger.holds = case.ledger.holds or Holds()
        return [case.ledger.holds, *([case.account.holds] if case.account else [])]

    def report(self, amounts: Amounts, fixed: Amounts = NO_AMOUNTS) -> None:
        record = self.record
        record.reported, record.fixed = record.reported.at_least(amounts), record.fixed.plus(fixed)
        self._charge_up_to(record.reported.plus(record.fixed))

    def renew(self, lease: int) -> None:
        """Open it, or keep it open."""
        case, record = self._case, self.record
        due = max(record.due, case.arrived + lease)
        if record.due:
            case.state.timers.cancel(*self._timer())
        else:
            case.lineage.open_tries += 1
        with self._keeping_holds():
            record.due = due
        case.state.timers.set(*self._timer())

    def permit(self, ceiling: Amounts) -> None:
        with self._keeping_holds():
            self.record.ceiling = ceiling.at_least(self.record.ceiling or NO_AMOUNTS)
        self.stop_waiting()

    def wait(self) -> None:
        self.stop_waiting()
        for holds in self.holds():
            holds.waiting += 1
        self.record.waited_in = tuple(holds.releases for holds in self.holds())

    def forfeit(self) -> None:
        if self.record.due:
            self._charge_up_to(self.record.ceiling or NO_AMOUNTS)
            self.close()

    def close(self) -> None:
        if self.record.due:
            self._case.state.timers.cancel(*self._timer())
            self._case.state.store.delete(self._open_key)
            self._case.lineage.open_tries -= 1
            with self._keeping_holds():
                self.record.due = 0

    def save(self) -> None:
        self._case.state.write(self._open_key if self.record.due else self._closed_key, self.record)

    def stop_waiting(self) -> None:
        for holds, releases in zip(self.holds(), self.record.waited_in, strict=False):
            holds.waiting -= holds.releases == releases
        self.record.waited_in = ()

    def _charge_up_to(self, amounts: Amounts) -> None:
        if any(more := amounts.beyond(self.record.charged)):
            budgets.add_spending(self._case, more)
            with self._keeping_holds():
                self.record.charged = self.record.charged.plus(more)

    @contextmanager
    def _keeping_holds(self) -> Iterator[None]:
        """Carry over to the holds whatever the block changes of the try."""
        held, was_holder = self.record.held, self.is_holder
        yield
        for holds in self.holds() if was_holder or self.is_holder else ():
            holds.amounts = holds.amounts.plus(self.record.held).beyond(held)
            holds.holders += self.is_holder - was_holder
            if was_holder and not self.is_holder:
                holds.releases, holds.waiting = holds.releases + 1, 0

    def _timer(self) -> tuple[int, bytes]:
        return expiry.lease_timer(self._case.lineage.root, self._name, self.record.due)


def call_name(case: Case) -> bytes:
    return b"%b%b\x00" % (u64(case.cause_offset), case.stamp.wiring.encode())


def read_call(case: Case) -> StoredCall | None:
    return case.state.read(b"%bc%b" % (case.paths.prefix, call_name(case)), StoredCall)


def write_call(case: Case, call: StoredCall) -> None:
    case.state.write(b"%bc%b" % (case.paths.prefix, call_name(case)), call)


def take_report(case: Case, report: TryReport) -> Meter:
    """Charge what is new in a record's report, and end the try if the record does."""
    meter, type = Meter(case, report.id), case.stamp.type
    record = meter.record
    is_free = type in TRY_NOTES or case.is_free or case.first_copy is not None
    meter.report(budgets.reported(case), NO_AMOUNTS if is_free else case.wiring.charge.amounts)
    if report.records:
        case.charged, record.shown = record.charged.beyond(record.shown), record.charged
        record.records += 1
    ends_call = 0 < report.records <= record.records
    if report.ending is TryEnding.LOST:
        meter.forfeit()
    if ends_call or report.ending:
        _end(case, meter, ends_call=ends_call, is_unused=report.ending is TryEnding.UNUSED)
    elif report.ask and report.ask.starts and not record.due:
        return meter  # Until it is permitted, there is no try.
    elif not record.has_ended:
        meter.renew(report.lease)
    meter.save()
    return meter


def lost_report(state: State, end: expiry.LeaseEnd) -> Stamp | None:
    """The note that a try whose lease has run out did not live to send."""
    record, now = state.read(_open_key(*end), Try), state.header.ticked
    if record is None or record.due >= now:
        return None
    wiring, _, id = end.name[8:].decode().partition("\x00")
    return Stamp(
        wiring=wiring,
        type=SPENDING,
        time=now,
        policy=state.policy_number,
        fingerprint=b"",
        key=bytes(16),
        cause=Ticket(state.partition, end.root, int.from_bytes(end.name[:8]), record.depth, now),
        report=TryReport(id=id),
    )


def _end(case: Case, meter: Meter, *, ends_call: bool, is_unused: bool) -> None:
    record = meter.record
    if (ends_call or is_unused) and (call := read_call(case)):
        call.is_done |= ends_call
        if is_unused and record.number == call.tries > 0 and not record.has_ended:
            call.tries -= 1
        write_call(case, call)
    record.has_ended = True
    meter.close()


def _open_key(root: int, name: bytes) -> bytes:
    return b"%bft%b" % (lineage_key(root), name)
